"""The forward algorithm as a PyTensor Op, and backward sampling of the states.

All functions take ``steps``, shaped (..., time, state before, state). It holds the log density that
each step adds. The first step has no state before it, so all of its rows are equal.

References
----------
Rabiner (1989), A tutorial on hidden Markov models. Chib (1996), Calculating posterior distributions
and modal estimates in Markov mixture models.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node
from pytensor.link.jax.dispatch import jax_funcify

from marglik.compat import Array
from marglik.frontend.graph.ops import Tensor

# This stands for log 0 under JAX, where the gradient of a sum of -inf alone would be NaN. It is
# below any log density that matters, and a million of them still add up within float32.
IMPOSSIBLE = -1e30


class Forward(Op):
    """The log of the sum over all paths of each chain."""

    __props__ = ()

    def make_node(self, steps: Tensor) -> Apply:
        total = pt.tensor(dtype=steps.dtype, shape=steps.type.shape[:-3])
        return Apply(self, [steps], [total])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.asarray(np.logaddexp.reduce(_filtered(inputs[0])[-1], axis=-1))


@_vectorize_node.register(Forward)
def _(op: Forward, node: Apply, steps: Tensor) -> Apply:
    return op.make_node(steps)


@jax_funcify.register(Forward)
def _(op: Forward, **options: Any) -> Callable[[jax.Array], jax.Array]:
    def advance(before: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
        return jax.nn.logsumexp(before[..., None] + step, axis=-2), None

    def forward(steps: jax.Array) -> jax.Array:
        steps = jnp.moveaxis(jnp.where(steps < IMPOSSIBLE, IMPOSSIBLE, steps), -3, 0)
        last, _ = jax.lax.scan(advance, steps[0, ..., 0, :], steps[1:])
        total = jax.nn.logsumexp(last, axis=-1)
        return jnp.where(total < IMPOSSIBLE / 2, -jnp.inf, total)

    return forward


def draw_paths(steps: Array, rng: np.random.Generator) -> Array:
    """A path of each chain from its exact distribution, shaped (..., time)."""
    filtered = _filtered(steps)
    path = [draw_states(filtered[-1], rng)]
    for time in range(len(filtered) - 1, 0, -1):
        onward = np.take_along_axis(steps[..., time, :, :], path[-1][..., None, None], axis=-1)
        path.append(draw_states(filtered[time - 1] + onward[..., 0], rng))
    return np.stack(path[::-1], axis=-1)


def draw_states(log_weights: Array, rng: np.random.Generator) -> Array:
    """An index along the last axis, drawn in proportion to the weights by inverting their cdf."""
    cumulative = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True)).cumsum(axis=-1)
    level = rng.random(cumulative.shape[:-1]) * cumulative[..., -1]
    return (cumulative[..., :-1] <= level[..., None]).sum(axis=-1)


def _filtered(steps: Array) -> list[Array]:
    """For each time, the log of the sum over the paths that end in each state."""
    filtered = [steps[..., 0, 0, :]]
    for time in range(1, steps.shape[-3]):
        paths = filtered[-1][..., None] + steps[..., time, :, :]
        filtered.append(np.logaddexp.reduce(paths, axis=-2))
    return filtered
