"""Bambi models as PyMC models, with their draws in Bambi's own parametrisation.

Bambi samples the intercept of centred predictors and the standardised offsets of group effects.
It reports the intercept of the predictors as given, and the effects themselves.
"""

from __future__ import annotations

import sys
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
from marglik.frontend.copies import view_of

_ATTRIBUTE, _ROWS = "_marglik_bambi", "__obs__"
SCALED = (
    "Bambi scales its default priors by the data, and a Bayes factor is sensitive to them; give "
    "priors that you mean, or vary them."
)
UNCENTRED = (
    "Bambi does not centre the predictors of an ordinal model, so its thresholds' priors, and the "
    "Bayes factor, depend on where their zero is; write center(x) for x."
)


class Centring(NamedTuple):
    """An intercept, and the mean of each common term's columns."""

    intercept: str
    means: Mapping[str, Array]


@dataclass(frozen=True)
class Formula:
    """What is known of a Bambi model beyond its graph. Variables are given by name.

    `scales` has the sd of each group effect that is an offset times it. `requires` has every
    common and group term, with the terms that are marginal to it.
    """

    centrings: tuple[Centring, ...]
    scales: Mapping[str, str]
    requires: Mapping[str, tuple[str, ...]]
    has_scaled_priors: bool

    def reported(self, idata: InferenceData) -> InferenceData:
        """Draws of the PyMC model as Bambi's ``fit`` would return them."""
        groups = compat.any_groups(idata)
        if "posterior" not in groups:
            return idata
        posterior = self._shifted(groups["posterior"], -1)
        factors = [dim for dim in posterior.dims if str(dim).endswith("__factor_dim")]
        return compat.container(groups | {"posterior": posterior.transpose(..., *factors)})

    def sampled(self, idata: InferenceData) -> InferenceData:
        """The inverse of `reported`, with any offsets that were dropped."""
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
    """The PyMC model of a Bambi model, which is built if need be. Anything else stays as it is."""
    bambi = sys.modules.get("bambi")  # an extra, which whoever has such a model has imported
    if bambi is None or not isinstance(model, bambi.Model):
        return model
    if not model.built:
        model.build()
    if not hasattr(model.backend, _ATTRIBUTE):
        _refuse_fractions(compat.bambi_response(model), view := view_of(model.backend.model))
        dims = view.named_vars_to_dims
        view.deterministics = [x for x in view.deterministics if _ROWS not in dims.get(x.name, ())]
        setattr(model.backend, _ATTRIBUTE, with_formula(view, _read(model)))
    return getattr(model.backend, _ATTRIBUTE)


def formula_of(model: pm.Model) -> Formula | None:
    """That of a model which came from Bambi through `as_pymc`."""
    return getattr(model, _ATTRIBUTE, None)


def with_formula(model: pm.Model, formula: Formula | None) -> pm.Model:
    """The model, marked as having that formula."""
    setattr(model, _ATTRIBUTE, formula)
    return model


def notes(model: pm.Model) -> list[str]:
    """What a reader should know of a model that Bambi built."""
    if formula := formula_of(model):
        return [SCALED] * formula.has_scaled_priors + [UNCENTRED] * ("threshold" in model)
    if _ROWS in model.coords and any("Intercept" in rv.name for rv in model.free_RVs):
        return [
            "Bambi centres its predictors, so the intercept in idata is the centred one, and its "
            "predict is wrong on these draws; pass the Bambi model itself."
        ]
    return []


def _refuse_fractions(response: Any, built: pm.Model) -> None:
    values = np.asarray(response.data)
    is_count = not built.observed_RVs[0].dtype.startswith("float")
    if is_count and values.dtype.kind == "f" and len(odd := values[values % 1 > 0]):
        raise EvidenceError(
            f"The response has the value {odd[0]:g}, which this family would cut to a whole "
            "number; pass counts, or choose another family."
        )


def _read(model: Any) -> Formula:
    built, centrings, scales = model.backend.model, [], {}
    requires: dict[str, tuple[str, ...]] = {}
    constant, predicted = compat.bambi_parameters(model)
    priors = [component.prior for component in constant]
    for component in predicted:
        common, groups = component.common_terms.values(), component.group_specific_terms.values()
        if component.intercept_term and model.center_predictors:
            means = {_name(term): np.mean(term.data, axis=0) for term in common}
            centrings.append(Centring(_name(component.intercept_term), means))
        for name in (name for name in map(_name, groups) if f"{name}_offset" in built):
            offset = built[f"{name}_offset"]
            above = ancestors([built[name]], blockers=built.free_RVs)
            scales[name] = next(x.name for x in above if x in built.free_RVs and x is not offset)
        parts = {_name(term): _parts(term.term) for term in (*common, *groups)}
        requires |= {a: tuple(b for b in parts if _is_marginal(parts[b], parts[a])) for a in parts}
        priors += [term.prior for term in component.terms.values() if hasattr(term, "prior")]
    scaled = model.auto_scale and any(getattr(prior, "auto_scale", False) for prior in priors)
    return Formula(tuple(centrings), scales, requires, scaled)


def _name(term: Any) -> str:
    return term.alias or term.name


def _parts(term: Any) -> tuple[set[str], set[str]]:
    """The variables that a term of formulae multiplies, and those by which it is grouped."""
    sides = (term.expr, term.factor) if hasattr(term, "factor") else (term, None)
    product, group = ({x.name for x in getattr(side, "components", ())} for side in sides)
    return product, group


def _is_marginal(lower: tuple[set[str], set[str]], higher: tuple[set[str], set[str]]) -> bool:
    """As ``a`` is to ``a:b``, and as both ``a`` and ``1|g`` are to ``a|g`` (Nelder 1977)."""
    return lower != higher and lower[0] <= higher[0] and lower[1] in (set(), higher[1])
