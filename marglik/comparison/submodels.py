"""A model with some of its terms at 0, for many such sets and one compilation.

Each term is multiplied by a switch, which is data. A term that is switched off keeps its prior,
which integrates to 1.
"""

from __future__ import annotations

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from marglik import compat, routes
from marglik.cells.batch import Fit
from marglik.cells.snapshots import state
from marglik.comparison.scoring import naming, quiet_estimate
from marglik.errors import EvidenceError, quoted
from marglik.estimation import Method
from marglik.estimators._shared import as_estimate
from marglik.estimators.auto import auto
from marglik.frontend import Target
from marglik.frontend.copies import transformed
from marglik.frontend.formula import Formula, Widening, formula_of, with_formula
from marglik.frontend.graph.naming import stored_name
from marglik.frontend.graph.ops import Tensor, names
from marglik.frontend.restriction import is_restriction
from marglik.frontend.trace import MOST_POINTWISE
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS
from marglik.numerics.latent.candidates import may_have_latents
from marglik.numerics.marginal import Marginal
from marglik.results import Estimate
from marglik.seeds import keyed_rng

# `_auto` sums out discrete variables, as does the method that it stands in for.
SUMS_STATES = True
SWITCHES = "marglik_switches"
# All the submodels together keep at most this many values of one variable, or of the log
# likelihood.
MOST_VALUES = 4 * MOST_POINTWISE


class SubmodelSource(ABC):
    """What every way of making the fits of `total` submodels has in common."""

    def __init__(self, target: Target, terms: Sequence[str], total: int) -> None:
        self.model, self.terms = target.model, list(terms)
        point = target.density.initial_point[None, None]
        self.example = compat.groups(target.to_idata(point, "approximate"))["posterior"]
        if unknown := [name for name in terms if name not in self.example]:
            raise EvidenceError(
                f"The term {quoted(unknown)} is no parameter of the model; choose from: "
                f"{quoted(self.example)}."
            )
        free = map(stored_name, names(self.model.free_RVs))
        kept = [name for name in dict.fromkeys([*free, *terms]) if name in self.example]
        self.zeros = xr.zeros_like(self.example[kept].isel(chain=0, draw=0, drop=True))
        self.room = MOST_VALUES // (N_DRAWS * total)
        self.has_room = target.n_observations <= self.room

    @abstractmethod
    def shape(self, present: Collection[str]) -> tuple[Any, ...]:
        """A key that is equal for the submodels which share a compilation."""

    @abstractmethod
    def fit(
        self, present: Collection[str], method: Method, root: int, options: Mapping[str, Any]
    ) -> Fit:
        """The work of estimating the submodel with these terms."""

    def absent(self, present: Collection[str]) -> list[str]:
        """The other terms."""
        return [term for term in self.terms if term not in present]

    def label(self, present: Collection[str]) -> str:
        """The submodel's row in the table."""
        return name_of([term for term in self.terms if term in present])

    def options(
        self, present: Collection[str], root: int, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The user's options, with the submodel's own seed."""
        seed = keyed_rng(root, self.label(present))
        return {"log_likelihood": self.has_room, **options, "random_seed": seed}


class Submodels(SubmodelSource):
    """Makes the submodels of any model, by switching its terms off.

    A vector with hyperparameters of its own, such as a group's effects, is taken out and not
    switched off, since it would leave a hierarchy with no data. Each set of those compiles anew.
    """

    def __init__(self, target: Target, terms: Sequence[str], total: int) -> None:
        super().__init__(target, terms, total)
        sizes = {name: x.size for name, x in self.example.items()}
        self._bulky = {name for name in sizes if sizes[name] > self.room and name not in terms}
        self.grouped = [name for name in terms if sizes[name] > 1 and _has_parents(target, name)]
        self._variant = cache(self._switchable)

    def shape(self, present: Collection[str]) -> tuple[Any, ...]:
        """Which of the terms that cannot be switched off are present."""
        return tuple(term in present for term in self.grouped)

    def fit(
        self, present: Collection[str], method: Method, root: int, options: Mapping[str, Any]
    ) -> Fit:
        """The work of estimating the submodel with these terms."""
        absent = self.absent(present)
        removed = tuple(term for term in self.grouped if term in absent)
        switched = {term: term in present for term in self.terms if term not in self.grouped}
        label, own = self.label(present), self.options(present, root, options)
        arguments = label, switched, absent, self.zeros, formula_of(self.model), method, own
        return Fit(_estimate, self._variant(removed), arguments, {})

    def _switchable(self, removed: tuple[str, ...]) -> pm.Model:
        switched = [term for term in self.terms if term not in self.grouped]
        formula = formula_of(self.model)
        switches = pytensor.shared(np.ones(len(switched)), name=SWITCHES)

        def change(model: pm.Model) -> pm.Model:
            model.deterministics = [x for x in model.deterministics if x.name not in self._bulky]
            if removed:
                zeros = {term: self.zeros[term].to_numpy() for term in removed}
                model = pm.do(model, zeros)
            scaled = {
                x: model[x] * switches[i].astype(model[x].dtype) for i, x in enumerate(switched)
            }
            with warnings.catch_warnings(action="ignore"):  # that the products are named do_TERM
                model = pm.do(model, scaled)
            _restrict_when_present(model, switched)
            if formula and formula.widening:
                _narrow_when_absent(model, formula.widening, switched, switches)
            return _pruned(model) if removed else model

        return with_formula(
            transformed(self.model, change), formula and replace(formula, centrings=())
        )


def name_of(present: Sequence[str]) -> str:
    """A submodel's row in the table."""
    return " + ".join(present) or "(none)"


def _restrict_when_present(model: pm.Model, switched: Sequence[str]) -> None:
    """A restriction such as a > 0 is about the term's prior, and not about its being absent."""
    priors = {model[f"do_{term}"]: model[term] for term in switched}
    for old in [potential for potential in model.potentials if is_restriction(potential.name)]:
        model.potentials.remove(model.named_vars.pop(old.name))
        pm.Potential(old.name, graph_replace(old, priors, strict=False), model=model)


def _narrow_when_absent(
    model: pm.Model, widening: Widening, switched: Sequence[str], switches: Tensor
) -> None:
    """Give the intercepts the priors that Bambi would give them without the absent terms."""
    shares = np.array([widening.shares.get(term, 0.0) for term in switched])
    if not shares.any():
        return
    ratio = pt.sqrt(1 - pt.dot(shares, 1 - switches))
    for node in (model[name].owner for name in widening.variables if name in model):
        # The model is our own copy, so its graph can be changed in place. The scale comes last.
        node.inputs[-1] = (node.inputs[-1] * ratio).astype(node.inputs[-1].dtype)


def _pruned(model: pm.Model) -> pm.Model:
    """Without the variables that only a removed term needed."""
    needed = set(ancestors([*model.observed_RVs, *model.potentials, *model.deterministics]))
    for rv in [rv for rv in model.free_RVs if rv not in needed]:
        model.free_RVs.remove(rv)
    return model


def _has_parents(target: Target, name: str) -> bool:
    lineage = target.structure.lineage
    if name in lineage:
        return len(lineage[name]) > 1
    above = set(ancestors([target.model[name]]))
    return sum(rv in above for rv in target.model.free_RVs) > 1


def _estimate(
    model: pm.Model,
    label: str,
    switched: Mapping[str, bool],
    absent: Sequence[str],
    zeros: xr.Dataset,
    formula: Formula | None,
    method: Method,
    options: Mapping[str, Any],
) -> Estimate:
    switches = [shared for shared in state(model) if shared.name == SWITCHES]
    own = {"absent": absent} if method == "auto" else {}
    try:
        for shared in switches:
            shared.set_value(np.array(list(switched.values()), dtype=float))
        with naming(label):
            result = quiet_estimate(
                model, _auto if own else method, progressbar=False, **own, **options
            )
    finally:
        for shared in switches:  # by which a checkpoint knows the model
            shared.set_value(np.ones(len(switched)))
    groups = compat.any_groups(result.idata)
    if "posterior" in groups:
        posterior = groups["posterior"]
        products = {f"do_{term}": term for term in switched if f"do_{term}" in posterior}
        groups["posterior"] = posterior.drop_vars(products.values(), errors="ignore").rename(
            products
        )
    priors = tuple(re.sub(r"\bdo_", "", text) for text in result.priors)
    return with_zeros(
        replace(result, idata=compat.container(groups), priors=priors), absent, zeros, formula
    )


def with_zeros(
    result: Estimate, absent: Sequence[str], zeros: xr.Dataset, formula: Formula | None
) -> Estimate:
    """The result of a submodel, with its `absent` terms at 0 in the draws and among the priors."""
    groups = compat.any_groups(result.idata)
    posterior = groups.get("posterior", xr.Dataset(coords={"chain": [0], "draw": [0]}))
    leading = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    # What was pruned is 0 too, or PyMC's predictions would draw it from its prior.
    zeros = zeros[[name for name in zeros if name in absent or name not in posterior]]
    groups["posterior"] = posterior.assign(zeros.expand_dims(leading))
    if "constant_data" in groups:
        groups["constant_data"] = groups["constant_data"].drop_vars(absent, errors="ignore")
    idata = compat.container(groups)
    result = replace(result, idata=formula.reported(idata) if formula else idata)
    return with_zero_priors(result, absent)


def with_zero_priors(result: Estimate, absent: Sequence[str]) -> Estimate:
    """The result of a submodel, whose priors say that its `absent` terms are 0."""
    priors = [text for text in result.priors if not text.startswith(_lines_of(absent))]
    return replace(result, priors=(*priors, *(f"{term} = 0" for term in absent)))


def _lines_of(terms: Sequence[str]) -> tuple[str, ...]:
    """How the lines of `Estimate.priors` that define these terms begin."""
    return tuple(f"{term} {sign} " for term in terms for sign in "~=")


def _auto(
    target: Target, *, rng: np.random.Generator, budget: Budget, absent: Sequence[str]
) -> Estimate:
    """`auto`, without the coordinates of absent terms where nothing else depends on them."""
    structure = target.structure
    tied = {name for above in structure.lineage.values() if len(above) > 1 for name in above}
    tied |= {name for p in target.prior_potentials for name in structure.lineage[p]}
    free = set(names(target.model.free_RVs)) - tied - {*structure.undrawable, *structure.summed_out}
    dropped = tuple(name for name in absent if name in free)
    if not dropped or structure.singular or may_have_latents(structure):
        return auto(target, rng=rng, budget=budget)
    density = Marginal(target.density, dropped)
    result = routes.integrate(density, rng, budget)
    draws = density.embedded(result.draws if density.dim else np.empty((N_DRAWS, 0)))
    return as_estimate(target, replace(result, draws=draws, logps=None), f"auto ({result.route})")
