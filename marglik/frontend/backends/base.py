"""What the JAX and NumPy backends have in common.

Each evaluates a graph on the model's current data. ``values`` gives two columns, the log prior and
the log likelihood; ``gradients`` appends the gradient of their weighted sum, if ``has_gradient``.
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
    """Integer scalars, such as a dimension's length, can set shapes and so are compiled in."""
    return shared.ndim == 0 and not shared.dtype.startswith("float")


def detach(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], mode: Any
) -> tuple[FunctionGraph, list[Tensor]]:
    """Return a rewritten graph of `inputs` and the data, and the shared variables for those."""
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
    """False if the gradient is NaN at all of some points near the origin that have a density."""
    points = np.random.default_rng(0).normal(0, 0.5, (n_points, dim))
    finite = np.isfinite(backend.gradients(points, (1.0, 1.0), None))
    supported = finite[:, :2].all(axis=1)
    return bool(finite[supported].all(axis=1).any() or not supported.any())
