"""Computing a slow special function only on the rows that differ and whose result is used.

PyMC takes the cdf of every row of a censored variable, and then keeps those at the limit. And a
thousand counts hold a dozen values, whose log gamma it takes row by row.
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

# Under JAX these cost from 10 exponentials (the log gamma with its slope) to 300.
SLOW = ps_math.GammaLn, ps_math.BetaInc, ps_math.GammaInc, ps_math.GammaIncC
FEWEST_ROWS, MOST_KEPT = 32, 0.6  # with fewer rows, or a larger share left, indexing gains nothing


def skip_repeated_rows(graph: FunctionGraph) -> None:
    """Rewrite a graph in place. It knows only constants, so new ``pm.Data`` cannot outdate it."""
    for node in reversed(graph.toposort()):
        if not isinstance(getattr(node.op, "scalar_op", None), SLOW):
            continue
        (output,) = node.outputs
        long = {axis: size or 0 for axis, size in enumerate(output.type.shape) if size != 1}
        if len(long) != 1 or (n := max(long.values())) < FEWEST_ROWS:
            continue
        (axis,) = long
        used = np.flatnonzero(_used(graph, output, n))
        keys = np.column_stack([np.zeros(n), *_deciding(output, n)])[used]
        _, first, source = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if 0 < len(first) <= MOST_KEPT * n:
            back = np.zeros(n, dtype=int)  # a row that is not used may take any value
            back[used] = source
            few = (x if _is_shared(x) else x.take(used[first], axis) for x in node.inputs)
            graph.replace(output, node.op(*few).take(back, axis))


def _is_shared(x: Tensor) -> bool:
    return all(x.type.broadcastable)


def _deciding(output: Tensor, n: int) -> list[Array]:
    """Columns such that two rows which agree in them all have the same result."""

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
    """A mask of the rows that reach a result, past the switches whose conditions are constant."""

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
