"""Centring a chain that is written as a ``cumsum`` or ``scan`` of its innovations.

Each state then depends on all earlier innovations, but each innovation on two states only. So
the states take their place as the coordinates, and the Hessian is a band again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp

from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.graph.terms import Graph
from marglik.numerics.structure import Block

MAX_EXTRA = 2  # states without an innovation, or the reverse, at the start of a chain


Pieces: TypeAlias = list[Any]  # the coordinates of each block


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The states that `graph` gives are affine in the block at `index`, whose `axis` is time."""

    graph: JaxGraph
    index: int
    shape: tuple[int, ...]
    axis: int
    length: int

    def states(self, pieces: Pieces, arrays: Any) -> jax.Array:
        """The last `length` of them, with time first."""
        (states,) = self.graph.parts(pieces[0], [*pieces[1:], *arrays])
        return jnp.moveaxis(states, self.axis, 0)[-self.length :]

    def own(self, pieces: Pieces) -> jax.Array:
        """The block's coordinates, with time first."""
        return jnp.moveaxis(pieces[self.index].reshape(self.shape), self.axis, 0)

    def innovations(self, pieces: Pieces, arrays: Any) -> tuple[Pieces, jax.Array]:
        """The model's coordinates, from those that hold the states; and the log Jacobian.

        With x the states' response to the innovations z, ``z[t] = a[t] x[t] + b[t] x[t-1]``.
        The responses to a constant and to an alternating z give two equations for a and b.
        """
        earlier, wanted = jnp.split(self.own(pieces), [self.shape[self.axis] - self.length])

        def with_last(z: jax.Array) -> Pieces:
            whole = jnp.moveaxis(jnp.concatenate([earlier, z]) if len(earlier) else z, 0, self.axis)
            return [*pieces[: self.index], whole.ravel(), *pieces[self.index + 1 :]]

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
    found: dict[Block, Recurrence] = {}
    (inputs, outputs), rng = graph.summands, np.random.default_rng(0)
    pieces = [rng.normal(0, 0.1, block.size) for block in graph.blocks]
    for node in (n for n in toposort(outputs) if isinstance(n.op, CumOp | Scan)):
        for output in (x for x in node.outputs if x.dtype == "float64"):
            states, axis = JaxGraph(inputs, [output]), getattr(node.op, "axis", None) or 0
            shape = jax.eval_shape(states.parts, pieces[0], [*pieces[1:], *states.arrays()])[
                0
            ].shape
            above = set(ancestors([output]))
            for index, block in enumerate(graph.blocks):
                free = block in latent and block not in found and not block.transformed
                if not (free and inputs[index] in above and len(block.shape) == len(shape)):
                    continue
                alike = block.size // block.shape[axis] == math.prod(shape) // shape[axis]
                length, longer = sorted([block.shape[axis], shape[axis]])
                recurrence = Recurrence(states, index, block.shape, axis, length)
                if alike and longer - length <= MAX_EXTRA and _inverts(recurrence, pieces):
                    found[block] = recurrence
                    break
    return list(found.values())


def _inverts(recurrence: Recurrence, pieces: Pieces) -> bool:
    @jax.jit
    def error(pieces: Pieces, arrays: Any) -> jax.Array:
        reached = recurrence.states(recurrence.innovations(pieces, arrays)[0], arrays)
        return jnp.abs(reached - recurrence.own(pieces)[-recurrence.length :]).max()

    return bool(error(pieces, recurrence.graph.arrays()) < 1e-6)
