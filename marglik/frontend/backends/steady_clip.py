"""A clip whose derivatives survive XLA's fusion.

A Gaussian process clips its squared distances at 0, and on the diagonal they are rounding error
of either sign. XLA recomputes them, rounded differently, in each of the terms of the gradient.
Those terms should cancel, and do not when they disagree on which side of the clip they are on.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.scalar import Clip

MARGIN = 1e-9  # this far below the lower limit, the slope is still 1


def steady_clips(graph: FunctionGraph) -> None:
    """Replace the clips in a graph that is about to be converted to JAX."""
    for node in graph.toposort():
        is_clip = isinstance(getattr(node.op, "scalar_op", None), Clip)
        if is_clip and node.inputs[0].dtype.startswith("float"):
            (output,) = node.outputs
            graph.replace(output, Apply(_SteadyClip(), node.inputs, [output.type()]).outputs[0])


class _SteadyClip(Op):
    __props__ = ()

    def perform(self, *arguments: Any) -> None:
        raise NotImplementedError("This Op exists only on the way to JAX.")


@jax_funcify.register(_SteadyClip)
def _in_jax(op: Op, **options: Any) -> Any:
    def clip(x: Any, low: Any, high: Any) -> jax.Array:
        x, fixed = jax.lax.optimization_barrier(jnp.asarray(x)), jax.lax.stop_gradient
        clipped = jnp.where(x < low, low, jnp.where(x > high, high, x))
        return jnp.where(abs(x - low) < MARGIN, fixed(clipped) + (x - fixed(x)), clipped)

    return clip
