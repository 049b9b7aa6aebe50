"""Bambi models as PyMC models, with their draws in Bambi's own parametrisation.

Bambi samples the intercept of centred predictors and the standardised offsets of group effects.
It reports the intercept of the predictors as given, and the effects themselves.

Bambi does not always build what its formula says, so `as_pymc` first checks the built model against
Bambi's own design matrices and priors.
"""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from marglik import compat
from marglik.errors import EvidenceError
from marglik.frontend.bambi_defaults import refuse_undefined_priors
from marglik.frontend.bambi_identity import identity
from marglik.frontend.bambi_predictors import refuse_other_predictors
from marglik.frontend.bambi_priors import CENTRE, refuse_other_priors
from marglik.frontend.bambi_response import refuse_other_likelihood
from marglik.frontend.bambi_terms import name_of, parts_with_priors, terms_with_priors
from marglik.frontend.copies import view_of
from marglik.frontend.formula import (
    Centring,
    Formula,
    Widening,
    formula_of,
    requirements,
    with_formula,
)
from marglik.frontend.graph.ops import graph_signature
from marglik.parsing import Term
from marglik.syntax import refuse_misread_powers

# The attribute that holds a model's digest. It is separate since no changed copy may inherit it.
_IDENTITY = "_marglik_model_id"
# The attribute of Bambi's backend that keeps the checked model.
_CHECKED = "_marglik_checked"
# Bambi's name for the dimension of the observations.
_ROWS = "__obs__"
# The distributions of the default priors that Bambi widens.
_WIDENED = ("Normal", "HalfNormal")
SCALED = (
    "Bambi scales its default priors by the data, and a Bayes factor is sensitive to them; give "
    "priors that you mean, or use marglik.models.formula, whose defaults were made for testing."
)
UNCENTRED = (
    "Bambi does not centre the predictors of an ordinal model, so its thresholds' priors, and the "
    "Bayes factor, depend on where their zero is; write center(x) for x."
)
UNCORRELATED = (
    "Bambi's group effects are uncorrelated: its (1 + x|g) is lme4's (1 + x||g), the same model as "
    "(1|g) + (0 + x|g). To let them correlate, build the model with marglik.models.formula."
)


def as_pymc(model: Any) -> Any:
    """The PyMC model of a Bambi model, built if need be and checked. Anything else is unchanged."""
    bambi = sys.modules.get("bambi")  # an extra, which whoever has such a model has imported
    if bambi is None or not isinstance(model, bambi.Model):
        return model
    try:
        return _checked(model)
    except EvidenceError as error:
        raise EvidenceError(f"For {model.formula.main!r}: {error}") from error


def _checked(model: Any) -> pm.Model:
    """A view of the built model, without the Deterministics that have a value for every row."""
    for text in model.formula.get_all_formulas():
        refuse_misread_powers(text)
    if not model.built:
        refuse_undefined_priors(model)
        _build(model)
    built = model.backend.model
    signature, view = getattr(model.backend, _CHECKED, (None, None))
    if signature != graph_signature(built):  # which differs too if the user has added a Potential
        refuse_undefined_priors(model)
        refuse_other_likelihood(model)
        refuse_other_predictors(model)
        refuse_other_priors(model)
        view, dims = with_formula(view_of(built), _read(model)), built.named_vars_to_dims
        view.deterministics = [x for x in view.deterministics if _ROWS not in dims.get(x.name, ())]
        setattr(view, _IDENTITY, identity(model))
        setattr(model.backend, _CHECKED, (graph_signature(built), view))
    return view


def identity_of(model: pm.Model) -> str | None:
    """A digest that is the same for two ways to write one Bambi model, and None for any other."""
    return getattr(model, _IDENTITY, None)


def notes(model: pm.Model) -> list[str]:
    """What a reader should know of a model that was built from a formula."""
    if formula := formula_of(model):
        return list(formula.notes)
    if _ROWS in model.coords and any("Intercept" in rv.name for rv in model.free_RVs):
        return [
            "Bambi centres its predictors, so the intercept in idata is the centred one, and its "
            "predict is wrong on these draws; pass the Bambi model itself."
        ]
    return []


def _build(model: Any) -> None:
    try:
        model.build()
    except Exception as error:  # from Bambi, PyMC or PyTensor, with no class in common
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        way_out = "change the part of the model that this error names, or write the model in PyMC"
        way_out = CENTRE if "non-centered" in cause else way_out
        raise EvidenceError(f"Bambi cannot build this model ({cause}); {way_out}.") from error


def _read(model: Any) -> Formula:
    built, centrings, scales = model.backend.model, [], {}
    terms, requires = dict[str, Term](), dict[str, tuple[str, ...]]()
    n_effects = Counter[tuple[str, str]]()
    for component in compat.bambi_parameters(model)[1]:
        common, groups = component.common_terms.values(), component.group_specific_terms.values()
        if component.intercept_term and model.center_predictors:
            means = {name_of(term): np.mean(term.data, axis=0) for term in common}
            centrings.append(Centring(name_of(component.intercept_term), means))
        for name in (name for name in map(name_of, groups) if f"{name}_offset" in built):
            offset = built[f"{name}_offset"]
            above = ancestors([built[name]], blockers=built.free_RVs)
            scales[name] = next(x.name for x in above if x in built.free_RVs and x is not offset)
        own = {name_of(term): _parts(term.term) for term in (*common, *groups)}
        terms, requires = terms | own, requires | requirements(own)
        for term in groups:
            n_effects[component.name, term.term.factor.name] += np.size(term.predictor[0])
    applies = {
        SCALED: model.auto_scale and any(x.prior.auto_scale for x in parts_with_priors(model)),
        UNCENTRED: "threshold" in built,
        UNCORRELATED: any(count > 1 for count in n_effects.values()),
    }
    notes = tuple(note for note in applies if applies[note])
    return Formula(terms, notes, tuple(centrings), scales, _widening(model), requires)


def _parts(term: Any) -> Term:
    """The variables that a term of formulae multiplies, and those by which it is grouped."""
    sides = (term.expr, term.factor) if hasattr(term, "factor") else (term, None)
    return Term(*(tuple(x.name for x in getattr(side, "components", ())) for side in sides))


def _widening(model: Any) -> Widening | None:
    """Bambi adds each slope's prior variance, times its mean squared, to that of the intercepts."""
    if not (model.auto_scale and model.scaler.priors):
        return None
    built, parent = model.backend.model, model.scaler.parent_component
    sd, shares = model.scaler.get_intercept_stats()[1], {}
    for name, prior in model.scaler.priors.items():
        term = parent.common_terms[name]
        shares[name_of(term)] = float(np.sum((prior["sigma"] * term.data.mean(axis=0) / sd) ** 2))
    widened = []
    for term in (term for term in terms_with_priors(parent) if term.kind == "intercept"):
        prior, variable = term.prior, built[name_of(term)]
        if hasattr(term, "group_index"):
            prior, above = prior.args.get("sigma"), set(ancestors([variable])) - {variable}
            variable = next((x for x in built.free_RVs if x in above and not x.ndim), variable)
        is_default = term.prior.auto_scale and getattr(prior, "name", None) in _WIDENED
        if is_default and np.array_equal(prior.args.get("sigma"), sd):
            widened.append(variable.name)
    return Widening(tuple(widened), shares)
