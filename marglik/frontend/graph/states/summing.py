"""Replacing the terms that read a discrete variable by their sum over its values.

The variables are eliminated one at a time, children before their parents. A variable whose terms
form neither groups nor chains keeps its coordinates, and is sampled.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.dims import lowered
from marglik.frontend.graph.distributions import has_point_masses, is_discrete, parts_of
from marglik.frontend.graph.numpy_mode import with_fallback
from marglik.frontend.graph.ops import Tensor, does, names
from marglik.frontend.graph.states import codings, incidence
from marglik.frontend.graph.states.codings import Support, support_of
from marglik.frontend.graph.states.factors import factors_of
from marglik.frontend.graph.states.forward import draw_paths, draw_states
from marglik.frontend.graph.states.incidence import Incidence
from marglik.frontend.graph.states.probing import Evaluator, Point, trial_points
from marglik.frontend.graph.states.tables import Tables

# These counts are tried in turn to find one that the data allow. Each is a fifth above the last.
COUNTS_TRIED = np.unique(np.geomspace(1, 2000, 43).astype(int))
# An unbounded count is summed to this multiple of that count, which allows for a detection rate
# of about a third.
COUNT_MULTIPLE = 4
# The sum goes on for this many more values, since small counts have relatively long tails.
COUNT_MARGIN = 40
# Variables that share rows multiply each other's copies of a graph. XLA would take longer to
# compile more nodes than this than it takes to sample the variable.
MOST_NODES = 10_000


@dataclass(frozen=True, eq=False)
class Sum:
    """A variable that was summed out.

    Attributes
    ----------
    variable
        PyMC's value variable for `rv`.
    sources
        The observed variables and Potentials whose terms went into the sum.
    table
        The log density of each state. It may read the variables that were summed out later.
    is_valid
        Whether the parameters of the variable's own prior are in range.
    keeps_rows
        Whether entry i met only row i, so that the sum is still a pointwise log likelihood.
    """

    rv: Tensor
    variable: Tensor
    sources: tuple[str, ...]
    support: Support
    incidence: Incidence
    evaluator: Evaluator
    table: Tensor
    is_valid: Tensor
    keeps_rows: bool

    @property
    def cutoff(self) -> int | None:
        """The last value in the sum, if the variable's support goes on beyond it."""
        if self.support.greatest is not None:
            return None
        return self.support.least + self.incidence.coding.n_states - 1

    def holds_at(self, points: Sequence[Point]) -> bool:
        """Whether the factors have the structure that was read, at some points."""
        probes = self.evaluator.probes(points, self.incidence.coding)
        return not self.incidence.mismatches(probes).any()

    def draw(self, tables: Array, rng: np.random.Generator) -> Array:
        """The variable's value, drawn from each of a batch of evaluated tables."""
        coding, axis = self.incidence.coding, self.incidence.axis
        if axis is None:
            states = draw_states(tables, rng).reshape(-1, *coding.shape)
        else:
            states = np.moveaxis(draw_paths(tables, rng), -1, axis + 1)
        return coding.decode(states).astype(self.variable.dtype)


class Elimination:
    """A model's terms, from which `sum_out` removes discrete variables.

    Attributes
    ----------
    terms
        The terms that remain, by name. A sum takes the name of the first of its `sources`.
    rows
        The names of the terms that are still the pointwise log likelihood of an observed variable.
    sums
        The variables that were summed out, in that order.
    """

    def __init__(
        self,
        model: pm.Model,
        terms: Mapping[str, Tensor],
        shapes: Mapping[str, tuple[int, ...]],
        prior_potentials: Sequence[str],
        constraints: Collection[str],
    ) -> None:
        self._model, self._shapes, self._prior_potentials = model, shapes, prior_potentials
        self._constraints = constraints
        self.terms = dict(terms)
        self.rows = [name for name in dict.fromkeys(names(model.observed_RVs)) if name in terms]
        self.sums: list[Sum] = []

    def sum_out(self, reach: int) -> None:
        """Sum out every variable that can be. See `Graph` for `reach`."""
        for rv in reversed(self._model.free_RVs):
            if rv.name in self.terms and self._shapes[rv.name] and is_discrete(self._model, rv):
                # Whatever fails here leaves the variable to be sampled, which reports real faults.
                with_fallback(partial(self._eliminate, rv, reach), lambda: None)

    def still_holds(self) -> bool:
        """Whether the sums are right for the model's present data. A cutoff follows the data."""

        def holds() -> bool:
            return all(
                x.cutoff is None and support_of(x.rv) == x.support and x.holds_at(self._points)
                for x in self.sums
            )

        return with_fallback(holds, bool)[0]

    @cached_property
    def _points(self) -> list[Point]:
        return trial_points(self._model)

    def _eliminate(self, rv: Tensor, reach: int) -> None:
        """Replace the terms that read `rv` by their sum, or else leave everything as it is."""
        model, shape, variable = self._model, self._shapes[rv.name], self._model.rvs_to_values[rv]
        support = support_of(rv)
        users = [x for x in self.terms if x != rv.name and variable in ancestors([self.terms[x]])]
        in_prior = [name for name in users if name in self._prior_potentials]
        data = [name for name in users if name not in in_prior]
        if support is None or not data or not self._may_merge(users, reach):
            return
        if not reach and not set(users) <= set(self.rows):
            return
        if support.greatest is None and (in_prior or not reach):
            return  # no check would look at the cutoff of the prior's sum, or of a row's

        factors, conditions = [], {}
        for name in (rv.name, *users):
            (term,) = lowered([self.terms[name]])
            own, conditions[name] = factors_of(name, term, variable, opens_sums=bool(reach))
            factors += own
        evaluator = Evaluator(variable, factors, model.value_vars)
        examples = evaluator.each(self._points[0], np.full((1, *shape), support.least))
        sizes, are_rows = [x.size for x in examples], [not x.is_condition for x in factors]
        if not reach and any(x.shape[1:] != shape for x in compress(examples, are_rows)):
            return
        found = self._read(evaluator, shape, support, sizes, reach)
        if found is None or not (reach or _meets_own_rows(found, np.repeat(are_rows, sizes))):
            return

        tables = Tables(variable, factors, conditions, sizes, found)
        table = tables.of([rv.name, *users])
        merged = {data[0]: tables.summed(table)}
        if in_prior:
            # The Potentials weight the states, and their total weight remains a prior Potential.
            mass = tables.summed(tables.of([rv.name, *in_prior]))
            merged[data[0]] -= pt.switch(pt.isinf(mass), 0.0, mass)
            merged |= dict.fromkeys(in_prior, pt.zeros(())) | {in_prior[0]: mass}
        if len(list(ancestors(merged.values()))) > MOST_NODES:
            return
        is_valid = pt.all([np.array(True), *conditions[rv.name]])
        self.sums.append(
            Sum(rv, variable, tuple(data), support, found, evaluator, table, is_valid, not reach)
        )
        gone = {rv.name, *data[1:]}
        self.terms = {name: x for name, x in (self.terms | merged).items() if name not in gone}
        self.rows = [name for name in self.rows if name not in (data if reach else gone)]

    def _may_merge(self, users: Sequence[str], reach: int) -> bool:
        """False if a term is another variable's prior, or is one that is checked on its own.

        The second kind are constraints, and densities that are truncated or have point masses.
        """
        model = self._model
        if not {*names(model.free_RVs), *self._constraints}.isdisjoint(users):
            return False
        return not reach or not any(
            has_point_masses(model, rv)
            or any(does(part, TruncatedRV, CensoredRV) for part in parts_of(model, rv))
            for rv in model.observed_RVs
            if rv.name in users
        )

    def _read(
        self,
        evaluator: Evaluator,
        shape: tuple[int, ...],
        support: Support,
        sizes: list[int],
        reach: int,
    ) -> Incidence | None:
        """The incidence in the first coding in which the factors form groups or chains."""
        least, greatest = support
        if greatest is None:
            cutoff = reach * (COUNT_MULTIPLE * self._least_count(evaluator, shape) + COUNT_MARGIN)
            candidates = [codings.by_value(shape, least, cutoff)]
        else:
            candidates = [codings.by_value(shape, least, greatest)]
            candidates += codings.alternatives(shape, least, greatest) if reach else ()
        for coding in candidates:
            probes = evaluator.probes(self._points, coding)
            # A coding may decode to a value outside the support, which fails if it is an index.
            found, _ = with_fallback(partial(incidence.read, probes, coding, sizes), lambda: None)
            if found is not None and (not reach or found.was_seen(probes)):
                return found
        return None

    def _least_count(self, evaluator: Evaluator, shape: tuple[int, ...]) -> int:
        """Roughly the least count such that every element is finite at it or at a lower count."""
        counts = np.multiply.outer(np.r_[0, COUNTS_TRIED], np.ones(shape, dtype=int))
        possible = np.isfinite(evaluator.joined(self._points[0], counts))
        return int(counts[possible.argmax(axis=0).max()].max())


def _meets_own_rows(found: Incidence, in_rows: Array) -> bool:
    """Whether the elements that are rows, which have the variable's shape, read their own entry."""
    owners = found.later[in_rows].reshape(-1, math.prod(found.coding.shape))
    return found.axis is None and bool((owners == np.arange(owners.shape[1])).all())
