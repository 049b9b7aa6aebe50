"""The submodels of a model from `models.formula`, each with the priors of its own formula."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pymc as pm
import xarray as xr

from marglik.cells.batch import Fit
from marglik.cells.borrowing import borrowed
from marglik.comparison.scoring import naming, quiet_estimate
from marglik.comparison.submodels import SubmodelSource, with_zero_priors, with_zeros
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.estimation import Method
from marglik.frontend import Target
from marglik.frontend.formula import Formula, formula_of
from marglik.models.formulas.common import WHITENING, under_g_prior, whitening
from marglik.models.formulas.model import Recipe
from marglik.models.formulas.variables import spare_name
from marglik.results import Estimate


class FormulaSubmodels(SubmodelSource):
    """Builds each submodel from the formula's `Recipe`.

    The covariates' joint prior depends on which of them are present, so a term cannot simply be
    switched off. Submodels that differ only in their covariates, and have equally many, share one
    compilation.
    """

    def __init__(self, target: Target, terms: Sequence[str], total: int, recipe: Recipe) -> None:
        own = [term.name for term in recipe.design.parsed.terms]
        if unknown := [name for name in terms if name not in own]:
            raise EvidenceError(
                f"The formula has no term {quoted(unknown)}; choose from: {quoted(own) or 'none'}."
            )
        super().__init__(target, terms, total)
        self._recipe, self._data = recipe, target.data
        self._covariates = under_g_prior(recipe.design, recipe.priors)
        self._matrix = spare_name(recipe.design, WHITENING)
        self._examples = dict[Any, tuple[str, ...]]()
        self._template = lru_cache(maxsize=1)(self._built)

    def shape(self, present: Collection[str]) -> tuple[Any, ...]:
        """Which of the other terms are present, and how many columns the covariates have."""
        absent, names = set(self.absent(present)), [term.name for term in self._covariates]
        kept = (term for term in self._covariates if term.name not in absent)
        n_columns = sum(self._recipe.design.basis(term).shape[1] for term in kept)
        return (*(term in absent for term in self.terms if term not in names), n_columns)

    def fit(
        self, present: Collection[str], method: Method, root: int, options: Mapping[str, Any]
    ) -> Fit:
        """The work of estimating the submodel with these terms."""
        recipe, absent, data = self._recipe, self.absent(present), {}
        model = self._template(self._examples.setdefault(self.shape(present), tuple(absent)))
        if self._matrix in model:
            data[self._matrix] = whitening(recipe.design, self._covariates, recipe.columns, absent)
        label, own = self.label(present), self.options(present, root, options)
        arguments = label, data, absent, self.zeros, formula_of(self.model), method, own
        return Fit(_estimate, model, arguments, {})

    def _built(self, absent: tuple[str, ...]) -> pm.Model:
        """The submodel, with any values that the user has set in the full model's data."""
        model = self._recipe.build(absent)
        own = (self._matrix, spare_name(self._recipe.design, "design"))
        pm.set_data({x: self._data[x] for x in self._data if x in model and x not in own}, model)
        return model


def _estimate(
    model: pm.Model,
    label: str,
    data: Mapping[str, Array],
    absent: Sequence[str],
    zeros: xr.Dataset,
    formula: Formula | None,
    method: Method,
    options: Mapping[str, Any],
) -> Estimate:
    with borrowed(model) as with_data, naming(label):
        result = quiet_estimate(with_data(**data), method, progressbar=False, **options)
    if result.idata is not None and all(term in model for term in absent):
        return with_zero_priors(result, absent)  # An absent covariate is 0 in the draws already.
    return with_zeros(result, absent, zeros[list(absent)], formula)
