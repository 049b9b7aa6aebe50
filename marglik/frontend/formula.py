"""What is known of a model that was built from a formula, by Bambi or by `models.formula`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pymc as pm
import xarray as xr

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.parsing import Term

# The attribute of a PyMC model that holds its `Formula`.
_FORMULA = "_marglik_formula"
# The attribute of a posterior that lists its formula's terms.
_TERMS = "formula_terms"
# The first sentence of the note on a formula's default priors, by which a report finds that note.
DEFAULT_PRIORS = "The default priors follow Rouder and others (2012) and Liang and others (2008)."


class StatedPrior(NamedTuple):
    """How a report states the prior of one sampled variable, as ``subject ~ distribution``.

    The `distribution` has braces for the present value of the ``pm.Data`` that `setting` names.
    If it is empty, it is read from the variable itself.
    """

    subject: str
    distribution: str = ""
    setting: str = ""


class Statement(NamedTuple):
    """What a report says of a model from `models.formula`.

    `priors` is by the names of variables. It has None for those that the other lines account for.
    """

    formula: str
    response: str
    priors: Mapping[str, StatedPrior | None]


class Centring(NamedTuple):
    """An intercept, and the mean of each common term's columns."""

    intercept: str
    means: Mapping[str, Array]


class Widening(NamedTuple):
    """Bambi's default priors of intercepts, whose variance has a share from each common term."""

    variables: tuple[str, ...]
    shares: Mapping[str, float]


@dataclass(frozen=True)
class Formula:
    """The facts about a model that its graph does not show. Variables are given by name.

    Attributes
    ----------
    terms
        Every common and group term.
    notes
        What a reader should know about the model.
    requires
        For each term, the terms of the same linear predictor that are marginal to it.
    centrings, scales, widening
        These concern Bambi alone. `scales` has the sd of each group effect that is an offset times
        that sd.
    statement
        The model in words, if `models.formula` built it.
    """

    terms: Mapping[str, Term]
    notes: tuple[str, ...] = ()
    centrings: tuple[Centring, ...] = ()
    scales: Mapping[str, str] = field(default_factory=dict)
    widening: Widening | None = None
    requires: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    statement: Statement | None = None

    @property
    def attrs(self) -> dict[str, str]:
        """The attributes by which a posterior lists the formula's terms."""
        listed = {name: [term.predictors, term.group] for name, term in self.terms.items()}
        return {_TERMS: json.dumps(listed)}

    def reported(self, idata: InferenceData) -> InferenceData:
        """Draws of the PyMC model that list its terms, and are as Bambi's ``fit`` returns them."""
        if (posterior := compat.group(idata, "posterior")) is None:
            return idata
        factors = [dim for dim in posterior.dims if str(dim).endswith("__factor_dim")]
        if not (self.centrings or factors) and posterior.attrs.get(_TERMS) == self.attrs[_TERMS]:
            return idata
        posterior = self._shifted(posterior, -1).transpose(..., *factors).assign_attrs(self.attrs)
        return compat.container(compat.groups(idata) | {"posterior": posterior})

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


def requirements(terms: Mapping[str, Term]) -> dict[str, tuple[str, ...]]:
    """For each term of one linear predictor, the terms that are marginal to it."""
    return {
        name: tuple(lower for lower in terms if terms[lower].is_marginal_to(term))
        for name, term in terms.items()
    }


def terms_of(posterior: xr.Dataset) -> dict[str, Term] | None:
    """The terms that `Formula.reported` listed, or None if the draws come from no formula."""
    if _TERMS not in posterior.attrs:
        return None
    listed = json.loads(posterior.attrs[_TERMS])
    return {name: Term(*map(tuple, parts)) for name, parts in listed.items()}


def formula_of(model: pm.Model) -> Formula | None:
    """The `Formula` of a model that has one, and otherwise None."""
    return getattr(model, _FORMULA, None)


def with_formula(model: pm.Model, formula: Formula | None) -> pm.Model:
    """The model, marked as having that formula."""
    setattr(model, _FORMULA, formula)
    return model
