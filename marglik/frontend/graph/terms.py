"""A model's log density terms as PyTensor graphs of one flat vector."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.coordinates import coordinates_of, value_at
from marglik.frontend.graph.dims import like, lowered, plain
from marglik.frontend.graph.distributions import (
    is_discrete,
    missing_values,
    unused_missing,
    unused_missing_of_states,
)
from marglik.frontend.graph.folding import folded
from marglik.frontend.graph.numpy_mode import MODE, Batched, rewritten
from marglik.frontend.graph.ops import Tensor, is_random, names
from marglik.frontend.graph.reference import rejecting
from marglik.frontend.graph.states.summing import Elimination
from marglik.frontend.graph.summands import summands
from marglik.numerics.structure import Block


class Graph:
    """A model's prior and likelihood terms by variable name, as functions of the vector `point`.

    With `only`, the graph is the prior of those free variables and Potentials alone, which
    must include their own parents. The Potentials then stand as its likelihood.

    A discrete variable whose entry i affects only row i is always summed out, and each sum is still
    the log likelihood of one row. With a `reach` above 0, variables that tie rows into groups or
    chains are summed out too. Such rows can no longer be separated, so their total is treated like
    a Potential. An unbounded count is summed up to a cutoff that is proportional to `reach`. A
    variable that one of the `constraints` reads is never summed out.

    Attributes
    ----------
    sums
        The discrete variables that were summed out, in that order.
    summed_out
        The names of those variables, and of missing values that nothing depends on.
    rows_given_states
        The pointwise log likelihood of the observed variables that went into groups or chains.
    """

    def __init__(
        self,
        model: pm.Model,
        prior_potentials: Sequence[str],
        only: Sequence[str] | None = None,
        reach: int = 0,
        constraints: Collection[str] = (),
    ) -> None:
        free = [rv for rv in model.free_RVs if only is None or rv.name in only]
        # PyMC 5's sample_posterior_predictive lists the observed variables a second time.
        observed = list(dict.fromkeys(model.observed_RVs)) if only is None else []
        potentials = [p for p in model.potentials if only is None or p.name in only]
        sources = [*free, *observed, *potentials]
        terms = folded(log_density_terms(model, sources))
        shapes = self.shapes = variable_shapes(model)

        self.summed_out: list[str] = []
        self._values: dict[Tensor, Tensor] = {}
        unused = {*unused_missing(model), *(unused_missing_of_states(model) if reach else ())}
        for rv in (rv for rv in free if rv in unused):
            variable = model.rvs_to_values[rv]
            start = model.initial_point(random_seed=0)[variable.name]
            self._values[variable] = like(variable, pt.constant(start))  # which no term reads
            self.summed_out.append(rv.name)
            del terms[rv.name]
        in_prior = prior_potentials if only is None else ()
        self.elimination = elimination = Elimination(model, terms, shapes, in_prior, constraints)
        elimination.sum_out(reach=0)
        rows = {name: elimination.terms[name] for name in elimination.rows}
        if reach:
            elimination.sum_out(reach)
        terms, self.sums = elimination.terms, elimination.sums
        likelihood = {name: terms[name] for name in elimination.rows}
        self.rows_given_states = {name: x for name, x in rows.items() if name not in likelihood}
        self.summed_out += [summed.rv.name for summed in self.sums]
        free = [rv for rv in free if rv.name not in self.summed_out]

        others = [name for name in (*self.rows_given_states, *names(potentials)) if name in terms]
        data = [*likelihood.values(), *(terms[x] for x in others if x not in prior_potentials)]
        self.blocks = _lay_out(model, free, shapes, set(ancestors(data)))
        self.dim = sum(block.size for block in self.blocks)
        self.point = pt.tensor("point", dtype="float64", shape=(self.dim,))
        self.prior, self._unsummed = {}, terms
        self._variables = [model.rvs_to_values[rv] for rv in free]
        for rv, block in zip(free, self.blocks, strict=True):
            variable = model.rvs_to_values[rv]
            value, log_jacobian = value_at(block, self.point)
            self._values[variable] = like(variable, value)
            self.prior[rv.name] = _total(terms[rv.name]) + log_jacobian

        self.potentials: dict[str, Tensor] = {}
        for name in others:
            part = self.prior if name in in_prior else self.potentials
            part[name] = _total(terms[name])
        self.pointwise = {name: pt.cast(term, "float64") for name, term in likelihood.items()}

    @cached_property
    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each observed variable's pointwise log likelihood."""
        outputs = self.at_point([term.shape for term in self.pointwise.values()])
        mode = MODE.including("ShapeOpt", "canonicalize", "local_remove_check_parameter")
        function = pytensor.function([self.point], outputs, mode=mode, on_unused_input="ignore")
        shapes = function(np.zeros(self.dim))
        return {name: tuple(map(int, s)) for name, s in zip(self.pointwise, shapes, strict=True)}

    @property
    def n_rows(self) -> int:
        """The number of observations, over all observed variables."""
        return sum(map(math.prod, self.row_shapes.values()))

    def initial_point(self, model: pm.Model) -> Array:
        """PyMC's initial point."""
        with rejecting(names(model.free_RVs)):
            start = model.initial_point(random_seed=0)
        values = (pt.as_tensor(start[variable.name]) for variable in self._variables)
        return pt.concatenate(list(map(coordinates_of, self.blocks, values))).eval(mode=MODE)

    def at_point(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Rewrite graphs of PyMC's value variables as graphs of `point`."""
        return lowered(clone_replace(list(outputs), self._values))

    def values_at(self, points: Array) -> dict[Tensor, Array]:
        """The values of PyMC's value variables at each point."""
        return dict(zip(self._values, self._batched_values(points), strict=True))

    @cached_property
    def _batched_values(self) -> Batched:
        return Batched([self.point], lowered(list(map(plain, self._values.values()))))

    @cached_property
    def terms(self) -> dict[str, Tensor]:
        """The total log density of each variable and Potential, as a scalar graph of `point`."""
        terms = self.prior | self.pointwise | self.potentials
        return dict(zip(terms, self.at_point([term.sum() for term in terms.values()]), strict=True))

    def log_jacobian_at(self, points: Array) -> Array:
        """The log Jacobian that our own coordinates add to PyMC's log density at each point."""
        total = sum((value_at(block, self.point)[1] for block in self.blocks), pt.zeros(()))
        return Batched([self.point], [total])(points)[0]

    def terms_at(self, points: Array) -> dict[str, Array]:
        """Evaluate `terms` at each point, so that a caller can tell which term is at fault."""
        return dict(zip(self.terms, self._batched_terms(points), strict=True))

    @cached_property
    def _batched_terms(self) -> Batched:
        return Batched([self.point], rewritten(list(self.terms.values())))

    def parts(self) -> list[Tensor]:
        """Log prior, pointwise log likelihood, and the Potentials that count as likelihood."""
        zero = pt.constant(0.0, dtype="float64")
        pointwise = [term.ravel() for term in self.pointwise.values()]
        return self.at_point(
            [
                sum(self.prior.values(), zero),
                pt.concatenate(pointwise) if pointwise else pt.zeros(0, dtype="float64"),
                sum(self.potentials.values(), zero),
            ]
        )

    @cached_property
    def summands(self) -> tuple[list[Tensor], list[Tensor]]:
        """The log joint split into its smallest terms, as the inputs and outputs of a graph.

        The inputs are one vector of coordinates for each block, and the outputs are vectors of
        terms. The first output holds the likelihood, with the observations before the Potentials.
        One output follows for each entry of `prior`.
        """
        pieces = [pt.tensor(dtype="float64", shape=(block.size,)) for block in self.blocks]
        values, log_jacobians = dict(self._values), {}
        for block, variable, piece in zip(self.blocks, self._variables, pieces, strict=True):
            value, log_jacobians[block.name] = value_at(
                replace(block, span=slice(0, block.size)), piece
            )
            values[variable] = like(variable, value)

        def opened(name: str) -> list[Tensor]:
            (total,) = lowered(clone_replace([self._unsummed[name]], values))
            return [*summands(total), *([log_jacobians[name]] if name in remapped else [])]

        def joined(parts: Iterable[Tensor]) -> Tensor:
            return pt.concatenate(
                [pt.cast(x, "float64").ravel() for x in parts] or [pt.zeros(0, "float64")]
            )

        remapped = [block.name for block in self.blocks if block.circular or block.covariance]
        potential_terms = (part for name in self.potentials for part in opened(name))
        rows = lowered(clone_replace(list(self.pointwise.values()), values))
        return pieces, [joined([*rows, *potential_terms]), *map(joined, map(opened, self.prior))]


def variable_shapes(model: pm.Model) -> dict[str, tuple[int, ...]]:
    """The shape of each free variable and of its transformed value, by name."""
    variables = [*model.free_RVs, *model.value_vars]
    shapes = {variable.name: variable.type.shape for variable in variables}
    if any(None in shape for shape in shapes.values()):
        with rejecting(names(model.free_RVs)):
            shapes = model.eval_rv_shapes()
    return {name: tuple(map(int, shape)) for name, shape in shapes.items()}


def _total(term: Tensor) -> Tensor:
    return pt.cast(term, "float64").sum()


def log_density_terms(model: pm.Model, sources: Sequence[Tensor]) -> dict[str, Tensor]:
    """PyMC's log density of each variable or Potential, as a graph of the value variables."""
    try:
        logps = map(plain, model.logp(list(sources), sum=False))
        terms = dict(zip(names(sources), logps, strict=True))
    except (NotImplementedError, RuntimeError, ValueError, IndexError) as error:
        cause = str(error).splitlines()[0][:200]
        raise EvidenceError(
            f"PyMC has no log density for this model ({cause}); check that parameters and data "
            "have the same shapes, and give every variable a density."
        ) from error
    random = [name for name, term in terms.items() if is_random(term)]
    if random:
        raise EvidenceError(
            f"The log density of {quoted(random)} is random (pm.Minibatch or pm.Simulator); "
            "give it all the data and an explicit likelihood."
        )
    return terms


def _lay_out(
    model: pm.Model, free: Sequence[Tensor], shapes: dict[str, Any], read: set[Tensor]
) -> list[Block]:
    """Give each free variable a `Block` of consecutive coordinates.

    `read` holds every variable of the graph that the likelihood depends on.
    """
    blocks, start = [], 0
    gaps = names(missing_values(model))
    for rv in free:
        transform = model.rvs_to_transforms[rv]
        outermost = getattr(transform, "transform_list", [transform])[-1]
        shape = shapes[model.rvs_to_values[rv].name]
        span = slice(start, start := start + math.prod(shape))
        blocks.append(
            Block(
                rv.name,
                span,
                shape,
                discrete=is_discrete(model, rv),
                circular=getattr(outermost, "name", None) == "circular",
                covariance=getattr(transform, "name", None) == "cholesky-cov-packed"
                and len(shape) == 1,
                transformed=transform is not None,
                positive=getattr(transform, "name", None) in ("log", "logodds", "simplex"),
                in_likelihood=model.rvs_to_values[rv] in read,
                missing=rv.name in gaps,
                laplace=isinstance(rv.owner.op, pm.Laplace),
                binary=isinstance(rv.owner.op, pm.Bernoulli),
            )
        )
    return blocks
