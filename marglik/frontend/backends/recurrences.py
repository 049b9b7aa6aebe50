"""Centring a chain that is written as a ``cumsum`` or ``scan`` of its innovations.

Each state then depends on all earlier innovations, but each innovation on two states only. So
the states take their place as the coordinates, and the Hessian is a band again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp

from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.graph.terms import Graph
from marglik.numerics.structure import Block

MAX_EXTRA = 2  # states without an innovation, or the reverse, at the start of a chain


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The states that `graph` gives are affine in the `block`, whose `axis` is time."""

    graph: JaxGraph
    block: Block
    axis: int
    length: int

    def states(self, point: jax.Array, arrays: Any) -> jax.Array:
        """The last `length` of them, with time first."""
        return jnp.moveaxis(self.graph.parts(point, arrays)[0], self.axis, 0)[-self.length :]

    def last(self, point: jax.Array) -> jax.Array:
        """The block's coordinates that go with those states."""
        values = point[self.block.span].reshape(self.block.shape)
        return jnp.moveaxis(values, self.axis, 0)[-self.length :]

    def innovations(self, point: jax.Array, arrays: Any) -> tuple[jax.Array, jax.Array]:
        """The model's point, from one that holds the states; and the log Jacobian.

        With x the states' response to the innovations z, ``z[t] = a[t] x[t] + b[t] x[t-1]``.
        The responses to a constant and to an alternating z give two equations for a and b.
        """
        wanted = self.last(point)
        values = jnp.moveaxis(point[self.block.span].reshape(self.block.shape), self.axis, 0)

        def with_last(z: jax.Array) -> jax.Array:
            whole = jnp.moveaxis(values.at[-self.length :].set(z), 0, self.axis)
            return point.at[self.block.span].set(whole.ravel())

        def before(x: jax.Array) -> jax.Array:
            return jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]])

        ones = np.ones(wanted.shape)
        signs, first = np.cumprod(-ones, axis=0), np.cumsum(ones, axis=0) == 1
        rest, response = jax.linearize(lambda z: self.states(with_last(z), arrays), 0 * ones)
        p, q = response(ones), response(signs)
        determinant = jnp.where(first, 1, p * before(q) - q * before(p))
        a = jnp.where(first, 1 / p[:1], (before(q) - signs * before(p)) / determinant)
        b, x = (signs * p - q) / determinant, wanted - rest
        return with_last(a * x + b * before(x)), jnp.log(jnp.abs(a)).sum()


def find_recurrences(graph: Graph, latent: Sequence[Block]) -> list[Recurrence]:
    """Those for which the change of coordinates is seen to give the states that it should."""
    found: list[Recurrence] = []
    point = np.random.default_rng(0).normal(0, 0.1, graph.dim)
    for node in (n for n in toposort(graph.summands) if isinstance(n.op, CumOp | Scan)):
        for output in (x for x in node.outputs if x.dtype == "float64"):
            states, axis = JaxGraph([graph.point], [output]), getattr(node.op, "axis", None) or 0
            shape = jax.eval_shape(states.parts, point, states.arrays())[0].shape
            for block in (b for b in latent if all(b is not other.block for other in found)):
                if len(block.shape) != len(shape) or block.transformed:
                    continue
                length = min(block.shape[axis], shape[axis])
                extra = abs(block.shape[axis] - shape[axis])
                alike = block.size // block.shape[axis] == math.prod(shape) // shape[axis]
                recurrence = Recurrence(states, block, axis, length)
                if alike and extra <= MAX_EXTRA and _inverts(recurrence, point):
                    found.append(recurrence)
                    break
    return found


def _inverts(recurrence: Recurrence, point: Any) -> bool:
    @jax.jit
    def error(point: jax.Array, arrays: Any) -> jax.Array:
        reached = recurrence.states(recurrence.innovations(point, arrays)[0], arrays)
        return jnp.abs(reached - recurrence.last(point)).max()

    return bool(error(point, recurrence.graph.arrays()) < 1e-6)
