"""Computing a slow special function only on the rows that differ and whose result is used.

PyMC computes the cdf for every row of a censored variable, and then keeps only the rows at the
limit. It also computes the log gamma function for every count, although a thousand counts may have
only a dozen distinct values.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from pytensor import scalar as ps
from pytensor.graph import Constant, FunctionGraph
from pytensor.scalar import math as ps_math
from pytensor.tensor.elemwise import Elemwise

from marglik.compat import Array
from marglik.frontend.graph.ops import Tensor

# The functions worth the trouble. Under JAX each costs as much as 10 exponentials (the log gamma
# with its derivative) to 300.
SLOW = ps_math.GammaLn, ps_math.BetaInc, ps_math.GammaInc, ps_math.GammaIncC
# With fewer rows than this, indexing gains nothing.
FEWEST_ROWS = 32
# Nor does indexing gain anything if more than this fraction of the rows must still be computed.
MOST_KEPT = 0.6


def skip_repeated_rows(graph: FunctionGraph) -> None:
    """Rewrite a graph in place, so that each `SLOW` function skips repeated and unused rows.

    The rewrite relies on constants alone, so it stays valid when ``pm.Data`` change.
    """
    for node in reversed(graph.toposort()):
        if not isinstance(getattr(node.op, "scalar_op", None), SLOW):
            continue
        (output,) = node.outputs
        long_axes = {axis: size or 0 for axis, size in enumerate(output.type.shape) if size != 1}
        if len(long_axes) != 1 or (n := max(long_axes.values())) < FEWEST_ROWS:
            continue
        (axis,) = long_axes
        used = np.flatnonzero(_used(graph, output, n))
        keys = np.column_stack([np.zeros(n), *_deciding(output, n)])[used]
        _, first, source = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if 0 < len(first) <= MOST_KEPT * n:
            source_of_row = np.zeros(n, dtype=int)  # a row that is not used may take any value
            source_of_row[used] = source
            distinct_inputs = (
                x if _is_shared(x) else x.take(used[first], axis) for x in node.inputs
            )
            graph.replace(output, node.op(*distinct_inputs).take(source_of_row, axis))


def _is_shared(x: Tensor) -> bool:
    """Whether `x` is a single value that is broadcast to all rows."""
    return all(x.type.broadcastable)


def _deciding(output: Tensor, n: int) -> list[Array]:
    """Return columns of length `n`, such that rows which agree in all have the same `output`.

    These are the constant inputs, if floats can hold them exactly. If any input varies by row and
    is not such a constant, the column of row numbers is returned, which makes every row distinct.
    """

    @cache
    def leaves(x: Tensor) -> frozenset[Tensor]:
        if _is_shared(x):
            return frozenset()
        if x.owner and isinstance(x.owner.op, Elemwise):
            return frozenset().union(*map(leaves, x.owner.inputs))
        return frozenset([x])

    found = leaves(output)
    exact = all(isinstance(x, Constant) and np.abs(x.data).max() < 2**53 for x in found)
    return [x.data.ravel() for x in found] if exact else [np.arange(n)]


def _used(graph: FunctionGraph, output: Tensor, n: int) -> Array:
    """Return a mask of the `n` rows of `output` that can affect the graph's results.

    A row is unused if switches with constant conditions discard it on every path.
    """

    @cache
    def used(x: Tensor) -> Array:
        mask = np.zeros(n, dtype=bool)
        for node, position in graph.clients[x]:
            if not isinstance(node.op, Elemwise) or node.outputs[0].type.shape != x.type.shape:
                return ~np.zeros(n, dtype=bool)
            onward, condition = np.any([used(y) for y in node.outputs], axis=0), node.inputs[0]
            if (
                position
                and isinstance(node.op.scalar_op, ps.Switch)
                and isinstance(condition, Constant)
            ):
                onward &= condition.data.ravel().astype(bool) == (position == 1)
            mask |= onward
        return mask

    return used(output)
