"""Bambi models as PyMC models, with their draws in Bambi's own parametrisation.

Bambi samples the intercept of centred predictors and the standardised offsets of group effects.
It reports the intercept of the predictors as given, and the effects themselves.

Bambi does not always build what its formula says, so `as_pymc` first checks the built model against
Bambi's own design matrices and priors.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.frontend.bambi_defaults import refuse_undefined_priors
from marglik.frontend.bambi_identity import identity
from marglik.frontend.bambi_predictors import refuse_other_predictors
from marglik.frontend.bambi_priors import CENTRE, refuse_other_priors
from marglik.frontend.bambi_response import refuse_other_likelihood
from marglik.frontend.bambi_terms import name_of, parts_with_priors
from marglik.frontend.copies import view_of
from marglik.frontend.graph.ops import graph_signature

# The attribute of a PyMC model that holds its `Formula`.
_FORMULA = "_marglik_bambi"
# The attribute that holds a model's digest. It is separate since no changed copy may inherit it.
_IDENTITY = "_marglik_model_id"
# The attribute of Bambi's backend that keeps the checked model.
_CHECKED = "_marglik_checked"
# Bambi's name for the dimension of the observations.
_ROWS = "__obs__"
SCALED = (
    "Bambi scales its default priors by the data, and a Bayes factor is sensitive to them; give "
    "priors that you mean, or vary them."
)
UNCENTRED = (
    "Bambi does not centre the predictors of an ordinal model, so its thresholds' priors, and the "
    "Bayes factor, depend on where their zero is; write center(x) for x."
)
UNCORRELATED = (
    "Bambi's group effects are uncorrelated: its (1 + x|g) is lme4's (1 + x||g), the same model as "
    "(1|g) + (0 + x|g). To let them correlate, write the model in PyMC with pm.LKJCholeskyCov."
)


class Centring(NamedTuple):
    """An intercept, and the mean of each common term's columns."""

    intercept: str
    means: Mapping[str, Array]


@dataclass(frozen=True)
class Formula:
    """What is known of a Bambi model beyond its graph. Variables are given by name.

    `scales` has the sd of each group effect that is an offset times it. `requires` has every
    common and group term, with the terms that are marginal to it. `has_several_effects` says
    whether some group has several effects, which lme4 would let correlate.
    """

    centrings: tuple[Centring, ...]
    scales: Mapping[str, str]
    requires: Mapping[str, tuple[str, ...]]
    has_scaled_priors: bool
    has_several_effects: bool

    def reported(self, idata: InferenceData) -> InferenceData:
        """Draws of the PyMC model as Bambi's ``fit`` would return them."""
        groups = compat.any_groups(idata)
        if "posterior" not in groups:
            return idata
        posterior = self._shifted(groups["posterior"], -1)
        factors = [dim for dim in posterior.dims if str(dim).endswith("__factor_dim")]
        return compat.container(groups | {"posterior": posterior.transpose(..., *factors)})

    def sampled(self, idata: InferenceData) -> InferenceData:
        """The inverse of `reported`, which also restores any offsets that were dropped."""
        groups = compat.any_groups(idata)
        if "posterior" not in groups:
            return idata
        posterior = self._shifted(groups["posterior"], 1)
        for effect, sd in self.scales.items():
            if f"{effect}_offset" not in posterior and {effect, sd} <= set(posterior):
                posterior[f"{effect}_offset"] = posterior[effect] / posterior[sd]
        return compat.container(groups | {"posterior": posterior})

    def _shifted(self, posterior: xr.Dataset, sign: int) -> xr.Dataset:
        posterior = posterior.copy()
        for name, means in (each for each in self.centrings if each.intercept in posterior):
            for term in (term for term in means if term in posterior):
                slopes = posterior[term]
                columns = [dim for dim in slopes.dims if dim not in posterior[name].dims]
                mean = xr.DataArray(
                    means[term].reshape([slopes.sizes[x] for x in columns]), dims=columns
                )
                posterior[name] = posterior[name] + sign * (slopes * mean).sum(columns)
        return posterior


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


def formula_of(model: pm.Model) -> Formula | None:
    """The `Formula` of a model that came from Bambi through `as_pymc`, and otherwise None."""
    return getattr(model, _FORMULA, None)


def with_formula(model: pm.Model, formula: Formula | None) -> pm.Model:
    """The model, marked as having that formula."""
    setattr(model, _FORMULA, formula)
    return model


def notes(model: pm.Model) -> list[str]:
    """What a reader should know of a model that Bambi built."""
    if formula := formula_of(model):
        applies = {
            SCALED: formula.has_scaled_priors,
            UNCENTRED: "threshold" in model,
            UNCORRELATED: formula.has_several_effects,
        }
        return [note for note in applies if applies[note]]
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
        way_out = "change what that concerns, or write the model in PyMC"
        way_out = CENTRE if "non-centered" in cause else way_out
        raise EvidenceError(f"Bambi cannot build this model ({cause}); {way_out}.") from error


def _read(model: Any) -> Formula:
    built, centrings, scales = model.backend.model, [], {}
    requires: dict[str, tuple[str, ...]] = {}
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
        parts = {name_of(term): _parts(term.term) for term in (*common, *groups)}
        requires |= {a: tuple(b for b in parts if _is_marginal(parts[b], parts[a])) for a in parts}
        for term in groups:
            n_effects[component.name, term.term.factor.name] += np.size(term.predictor[0])
    scaled = model.auto_scale and any(part.prior.auto_scale for part in parts_with_priors(model))
    several = any(count > 1 for count in n_effects.values())
    return Formula(tuple(centrings), scales, requires, scaled, several)


def _parts(term: Any) -> tuple[set[str], set[str]]:
    """The variables that a term of formulae multiplies, and those by which it is grouped."""
    sides = (term.expr, term.factor) if hasattr(term, "factor") else (term, None)
    product, group = ({x.name for x in getattr(side, "components", ())} for side in sides)
    return product, group


def _is_marginal(lower: tuple[set[str], set[str]], higher: tuple[set[str], set[str]]) -> bool:
    """Whether one term is marginal to another (Nelder 1977).

    For example, ``a`` is marginal to ``a:b``, and both ``a`` and ``1|g`` are marginal to ``a|g``.
    """
    return lower != higher and lower[0] <= higher[0] and lower[1] in (set(), higher[1])
