"""Centring a latent chain that is written as a ``cumsum`` or ``scan`` of its innovations.

In such a model each state depends on all earlier innovations, so the Hessian in the innovations is
dense. But each innovation depends on only two states. The states therefore replace the innovations
as coordinates, which makes the Hessian banded.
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
from marglik.numerics.compilation import UNOPTIMISED, Jitted
from marglik.numerics.structure import Block

# The most by which the numbers of states and of innovations may differ. The surplus lies at the
# start of the chain.
MAX_EXTRA = 2

# A point, as a list with one flat array of coordinates for each block.
Pieces: TypeAlias = list[Any]


@dataclass(frozen=True, eq=False)
class Recurrence:
    """A chain whose states, which `graph` computes, are affine in one block of innovations.

    The block is number `index` among the model's blocks. It has the given `shape`, with time along
    `axis`. Its last `length` steps are the ones that states replace.
    """

    graph: JaxGraph
    index: int
    shape: tuple[int, ...]
    axis: int
    length: int

    def states(self, pieces: Pieces, arrays: Any) -> jax.Array:
        """The last `length` states, with time along the first axis."""
        (states,) = self.graph.parts(pieces[0], [*pieces[1:], *arrays])
        return jnp.moveaxis(states, self.axis, 0)[-self.length :]

    def own(self, pieces: Pieces) -> jax.Array:
        """The coordinates that `pieces` holds for this block, with time along the first axis."""
        return jnp.moveaxis(pieces[self.index].reshape(self.shape), self.axis, 0)

    def innovations(self, pieces: Pieces, arrays: Any) -> tuple[Pieces, jax.Array]:
        """Convert pieces that hold states to pieces that hold the model's innovations.

        Returns the new pieces and the log Jacobian of the change. Let x be the states minus their
        values at zero innovations z. Then ``z[t] = a[t] x[t] + b[t] x[t-1]``. The responses of x to
        a constant z and to an alternating z give two equations for a and b.
        """
        earlier, wanted = jnp.split(self.own(pieces), [self.shape[self.axis] - self.length])

        def with_last(z: jax.Array) -> Pieces:
            whole = jnp.moveaxis(jnp.concatenate([earlier, z]) if len(earlier) else z, 0, self.axis)
            return [*pieces[: self.index], whole.ravel(), *pieces[self.index + 1 :]]

        def lagged(x: jax.Array) -> jax.Array:
            return jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]])

        ones = np.ones(wanted.shape)
        signs, is_first = np.cumprod(-ones, axis=0), np.cumsum(ones, axis=0) == 1
        # The states are linearised at zero innovations, which `0 * ones` stands for.
        baseline, response = jax.linearize(lambda z: self.states(with_last(z), arrays), 0 * ones)
        p, q = response(ones), response(signs)
        determinant = jnp.where(is_first, 1, p * lagged(q) - q * lagged(p))
        a = jnp.where(is_first, 1 / p[:1], (lagged(q) - signs * lagged(p)) / determinant)
        b, x = (signs * p - q) / determinant, wanted - baseline
        return with_last(a * x + b * lagged(x)), jnp.log(jnp.abs(a)).sum()


def find_recurrences(graph: Graph, latent: Sequence[Block]) -> list[Recurrence]:
    """Find the `latent` blocks that are innovations of a chain, and can be replaced by states.

    A candidate is kept only if the change of coordinates gives the right states at a random point.
    """
    found: dict[Block, Recurrence] = {}
    (inputs, outputs), rng = graph.summands, np.random.default_rng(0)
    pieces = [rng.normal(0, 0.1, block.size) for block in graph.blocks]
    for node in (n for n in toposort(outputs) if isinstance(n.op, CumOp | Scan)):
        for output in (x for x in node.outputs if x.dtype == "float64"):
            states, axis = JaxGraph(inputs, [output]), getattr(node.op, "axis", None) or 0
            shape = jax.eval_shape(states.parts, pieces[0], [*pieces[1:], *states.arrays()])[
                0
            ].shape
            upstream = set(ancestors([output]))
            for index, block in enumerate(graph.blocks):
                is_candidate = block in latent and block not in found and not block.transformed
                if not (
                    is_candidate and inputs[index] in upstream and len(block.shape) == len(shape)
                ):
                    continue
                same_width = block.size // block.shape[axis] == math.prod(shape) // shape[axis]
                length, longer = sorted([block.shape[axis], shape[axis]])
                recurrence = Recurrence(states, index, block.shape, axis, length)
                if same_width and longer - length <= MAX_EXTRA and _inverts(recurrence, pieces):
                    found[block] = recurrence
                    break
    return list(found.values())


def _inverts(recurrence: Recurrence, pieces: Pieces) -> bool:
    """Whether the innovations computed from some states lead back to the same states."""

    def error(arrays: Any, pieces: Pieces) -> jax.Array:
        reached = recurrence.states(recurrence.innovations(pieces, arrays)[0], arrays)
        return jnp.abs(reached - recurrence.own(pieces)[-recurrence.length :]).max()

    return float(Jitted(error, **UNOPTIMISED)(recurrence.graph.arrays(), pieces)) < 1e-6
