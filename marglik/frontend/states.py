"""Drawing back the discrete variables that were summed out, and checking the sums at the draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import jax
import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.errors import quoted
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.graph.dims import plain
from marglik.frontend.graph.naming import LARGEST_DETERMINISTIC
from marglik.frontend.graph.numpy_mode import Batched, rewritten, with_fallback, without_compiler
from marglik.frontend.graph.ops import Tensor, is_random, names
from marglik.frontend.graph.states.summing import Sum
from marglik.frontend.graph.terms import Graph
from marglik.numerics.compilation import Jitted
from marglik.numerics.precision import double_precision
from marglik.results import Check

Function: TypeAlias = Callable[..., Sequence[Array]]

# The tables of one batch of draws hold about this many values, which is 16 MB.
BATCH_VALUES = 2**21
# A larger batch would be no faster for each draw, and would waste more on padding.
LARGEST_BATCH = 500
# From this many values for each draw, JAX saves more time than it takes to compile a table.
WORTH_COMPILING = 1000
# The same limit for rows is lower, because their special functions are not folded into constants.
ROWS_WORTH_COMPILING = 100
# The structure of the terms is tested again at this many posterior draws.
N_RETESTED = 4
# A cutoff is judged by this many posterior draws.
N_JUDGED = 2000
# A count is near its cutoff if it lies above this fraction of the cutoff.
NEAR_CUTOFF = 0.75
# At most this fraction of the draws may have a count near its cutoff. The mass beyond the cutoff is
# smaller still for any tail that falls off faster than the count's fourth power.
MOST_NEAR_CUTOFF = 0.002


class States:
    """The variables that a graph has summed out. Each function is compiled when first used."""

    def __init__(self, model: pm.Model, graph: Graph) -> None:
        self._model, self._graph = model, graph
        self._sums = graph.sums[::-1]  # a table reads the variables that were summed out after it
        self._variables = [summed.variable for summed in self._sums]

    def draw(self, points: Array, rng: np.random.Generator) -> dict[str, Array]:
        """At each point, a draw of the variables from their exact conditional distribution."""
        drawn: dict[str, Array] = {}
        for summed, (size, tables) in zip(self._sums, self._tables, strict=True):
            values = []
            for start in range(0, len(points), size):
                # A short batch repeats its last point, since JAX compiles again for each size.
                batch = np.minimum(np.arange(start, start + size), len(points) - 1)
                (table,) = tables(*(x[batch] for x in (points, *drawn.values())))
                with np.errstate(all="ignore"):
                    values.append(summed.draw(table[: len(points) - start], rng))
            drawn[summed.rv.name] = np.concatenate(values)
        return drawn

    def deterministics(self, points: Array, drawn: Mapping[str, Array]) -> dict[str, Array]:
        """The Deterministics that read the drawn variables, unless they would fill the memory."""
        given = points, *drawn.values()
        return {
            name: np.array(function(*given)[0])
            for name, function in self._deterministics.items()
            if function(*(x[:1] for x in given))[0].size <= LARGEST_DETERMINISTIC
        }

    def rows(self, points: Array, drawn: Mapping[str, Array]) -> dict[str, Array]:
        """The pointwise log likelihood, given the drawn variables, of the rows inside the sums."""
        if not self._graph.rows_given_states:
            return {}
        values = map(np.array, self._rows(points, *drawn.values()))
        return dict(zip(self._graph.rows_given_states, values, strict=True))

    def out_of_range(self, points: Array) -> list[str]:
        """The variables whose own prior has a parameter out of range at some of the points."""
        tested, function = self._validity
        valid = function(points) if tested and len(points) else []
        return [name for name, x in zip(tested, valid, strict=False) if not x.all()]

    @np.errstate(all="ignore")
    def failures(self, points: Array) -> list[Check]:
        """The checks of the sums that fail at posterior draws."""
        rng, cut = np.random.default_rng(0), [x for x in self._sums if x.cutoff is not None]
        points = rng.permutation(points)[: N_JUDGED if cut else N_RETESTED]
        drawn = self.draw(points, rng)
        checks = [self._structure_check(points[:N_RETESTED], drawn)]
        checks += [_cutoff_check(summed, drawn[summed.rv.name]) for summed in cut]
        return [check for check in checks if not check.passed]

    def _structure_check(self, points: Array, drawn: Mapping[str, Array]) -> Check:
        """Check at posterior draws that each term reads only the entries that its sum assumed.

        That structure was found at trial points, which may not have reached the posterior.
        """
        values = dict(zip(self._variables, drawn.values(), strict=True))
        values |= self._graph.values_at(points)
        each = [{variable: x[i] for variable, x in values.items()} for i in range(len(points))]
        wrong = [summed.rv.name for summed in self._sums if not summed.holds_at(each)]
        advice = (
            f"In the posterior, the entries of {quoted(wrong)} are tied in a way that the sum over "
            "them ignored; raise max_seconds, so that they can be sampled instead."
        )
        return Check.at_most("wrongly summed variables", len(wrong), 0, advice)

    @cached_property
    @without_compiler()
    def _tables(self) -> list[tuple[int, Function]]:
        return list(map(self._table, range(len(self._sums))))

    def _table(self, index: int) -> tuple[int, Function]:
        """Return a batch size, and a function for the tables of sum number `index`.

        The function takes batches of points and of the variables that are drawn before this one.
        """
        summed, given = self._sums[index], self._variables[:index]
        # A table may hold the sums that were made before it, once for each of its own states.
        inner = sum(earlier.incidence.n_values for earlier in self._sums[index + 1 :])
        n_values = summed.incidence.n_values + summed.incidence.coding.n_states * inner
        size = int(np.clip(BATCH_VALUES // n_values, 1, LARGEST_BATCH))
        return size, self._function([summed.table], given, n_values >= WORTH_COMPILING)

    @cached_property
    @without_compiler()
    def _rows(self) -> Function:
        terms = list(self._graph.rows_given_states.values())
        n_rows = sum(len(summed.incidence.later) for summed in self._sums)
        return self._function(terms, self._variables, n_rows >= ROWS_WORTH_COMPILING)

    def _function(self, logps: list[Tensor], given: list[Tensor], is_costly: bool) -> Function:
        """Log densities as a function of batches of points and of some summed variables."""
        inputs, outputs = [self._graph.point, *given], self._graph.at_point(logps)

        def by_numpy() -> Function:
            return Batched(inputs, rewritten(outputs))

        by_jax = partial(_by_jax, inputs, outputs, self._graph.shapes)
        return with_fallback(by_jax, by_numpy)[0] if is_costly else by_numpy()

    @cached_property
    @without_compiler()
    def _deterministics(self) -> dict[str, Batched]:
        model, graph, summed = self._model, self._graph, {x.rv for x in self._sums}
        missing = {model[name] for name in graph.summed_out} - summed
        above = {x: set(ancestors([x])) for x in model.deterministics}
        wanted = [x for x in above if above[x] & summed and not above[x] & missing]
        outputs = graph.at_point(list(map(plain, model.replace_rvs_by_values(wanted))))
        return {
            name: Batched([graph.point, *self._variables], [output])
            for name, output in zip(names(wanted), outputs, strict=True)
            if not is_random(output)
        }

    @cached_property
    @without_compiler()
    def _validity(self) -> tuple[list[str], Batched]:
        """The names of some summed variables, and a function for whether their priors are valid.

        A prior that reads another summed variable is left out, since a point alone does not decide
        it.
        """
        tested = [x for x in self._sums if set(self._variables).isdisjoint(ancestors([x.is_valid]))]
        outputs = self._graph.at_point([x.is_valid for x in tested])
        return [x.rv.name for x in tested], Batched([self._graph.point], outputs)


def _cutoff_check(summed: Sum, counts: Array) -> Check:
    """Check that few draws of a count lie near the cutoff of its sum.

    The posterior piles up below the cutoff if much of it lies beyond.
    """
    assert summed.cutoff is not None
    near = counts.reshape(len(counts), -1).max(axis=1) > NEAR_CUTOFF * summed.cutoff
    advice = (
        f"The counts {summed.rv.name!r} were summed up to {summed.cutoff}, and their posterior may "
        "reach beyond; raise max_seconds, or give them a prior that bounds them."
    )
    return Check.at_most("draws near a count's cutoff", near.mean(), MOST_NEAR_CUTOFF, advice)


@double_precision()
def _by_jax(
    inputs: list[Tensor], outputs: list[Tensor], shapes: Mapping[str, tuple[int, ...]]
) -> Function:
    """The graph as a function of batches of its inputs. Raises if JAX cannot run it."""
    graph = JaxGraph(inputs, outputs)

    def at_one(arrays: list[jax.Array], point: jax.Array, given: list[jax.Array]) -> Any:
        return graph.parts(point, [*given, *arrays])

    examples = [np.zeros(shapes[x.name], x.dtype) for x in inputs[1:]]
    jax.eval_shape(at_one, graph.arrays(), np.zeros(inputs[0].type.shape), examples)
    function = Jitted(jax.vmap(at_one, (None, 0, 0)))

    @double_precision()
    def at_batch(points: Array, *given: Array) -> list[Array]:
        return list(map(np.asarray, function(graph.arrays(), points, list(given))))

    return at_batch
