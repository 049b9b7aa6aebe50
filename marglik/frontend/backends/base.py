"""What the JAX and NumPy backends have in common.

A backend evaluates a graph at points shaped (n, dim), on the model's current data. Its method
``values`` returns two columns, the log prior and the log likelihood. If ``has_gradient()`` is true,
``gradients`` returns those two columns followed by the gradient of their weighted sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, clone_replace

from marglik.frontend.graph.dims import like, lowered, plain
from marglik.frontend.graph.ops import Tensor, current, shared_inputs


def is_structural(shared: Tensor) -> bool:
    """Whether a shared variable must be compiled in as a constant, since it may set a shape.

    That holds for every scalar that is not a float, such as the length of a dimension.
    """
    return shared.ndim == 0 and not shared.dtype.startswith("float")


def detach(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], mode: Any
) -> tuple[FunctionGraph, list[Tensor]]:
    """Turn a graph's data into ordinary inputs, and apply the rewrites of `mode`.

    Returns the new graph, whose inputs are `inputs` followed by the data, and the shared variables
    that hold those data, in the same order.
    """
    data: dict[Tensor, Tensor] = {}
    replacements: dict[Tensor, Tensor] = {}
    for shared in shared_inputs(outputs):
        if is_structural(shared):
            value = pt.constant(current(shared), dtype=shared.dtype)
        else:
            data[shared], shape = plain(shared).type(), current(shared).shape
            value = pt.specify_shape(data[shared], shape) if shape else data[shared]
        replacements[shared] = like(shared, value)
    replaced = lowered(clone_replace(list(outputs), replacements))
    graph = FunctionGraph([*inputs, *data.values()], replaced)
    # Without this rewrite a parameter out of range raises, or under JAX passes unnoticed.
    mode.including("local_check_parameter_to_ninf_switch").optimizer.rewrite(graph)
    return graph, list(data)


def has_usable_gradient(backend: Any, dim: int, n_points: int) -> bool:
    """Whether the gradient is finite at one or more of `n_points` random points near the origin.

    Only points with a finite log density count. If there are none, the gradient is taken as usable.
    """
    points = np.random.default_rng(0).normal(0, 0.5, (n_points, dim))
    finite = np.isfinite(backend.gradients(points, (1.0, 1.0), None))
    supported = finite[:, :2].all(axis=1)
    return bool(finite[supported].all(axis=1).any() or not supported.any())
