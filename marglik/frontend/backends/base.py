"""What the JAX and NumPy backends have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, clone_replace

from marglik.compat import Array
from marglik.frontend.graph.terms import Tensor, shared_inputs


class Backend(Protocol):
    """Evaluates a graph at points shaped (n, dim), on the model's current data.

    ``rows`` is None, or a mask of the observations that count in the likelihood.
    """

    has_gradient: bool
    cost: int  # the size of the largest array that one point needs

    def values(self, points: Array, rows: Array | None) -> Array:
        """Columns: log prior, log likelihood."""

    def gradients(self, points: Array, weights: tuple[float, float], rows: Array | None) -> Array:
        """Columns: log prior, log likelihood, then the gradient of their weighted sum."""

    def pointwise(self, points: Array) -> Array:
        """One column per observation."""


def current(shared: Tensor) -> Array:
    """A shared variable's array. ``pm.set_data`` replaces it, so identity shows a change."""
    return shared.get_value(borrow=True)


def is_structural(shared: Tensor) -> bool:
    """Integer scalars, such as a dimension's length, can set shapes and so are compiled in."""
    return shared.ndim == 0 and not shared.dtype.startswith("float")


def detach(
    point: Tensor, outputs: Sequence[Tensor], mode: Any
) -> tuple[FunctionGraph, list[Tensor]]:
    """Return a rewritten graph of `point` and the data, and the shared variables for those."""
    arguments: list[Tensor] = []
    inputs: list[Tensor] = []
    replacements: dict[Tensor, Tensor] = {}
    for shared in shared_inputs(outputs):
        if is_structural(shared):
            replacements[shared] = pt.constant(current(shared), dtype=shared.dtype)
        else:
            arguments.append(shared)
            inputs.append(shared.type())
            replacements[shared] = _with_shape(inputs[-1], current(shared).shape)
    graph = FunctionGraph([point, *inputs], clone_replace(list(outputs), replacements))
    # Without this rewrite a parameter out of range raises, or under JAX passes unnoticed.
    mode.including("local_check_parameter_to_ninf_switch").optimizer.rewrite(graph)
    return graph, arguments


def _with_shape(variable: Tensor, shape: tuple[int, ...]) -> Tensor:
    return pt.specify_shape(variable, shape) if shape else variable


def in_chunks(function: Any, points: Array, size: int) -> Array:
    """Apply `function` to `size` points at a time, so that memory stays bounded."""
    return np.concatenate([function(points[i : i + size]) for i in range(0, len(points), size)])


def by_name(shared: Sequence[Tensor]) -> Mapping[str, Array]:
    """The current values of named shared variables."""
    return {variable.name: current(variable) for variable in shared}
