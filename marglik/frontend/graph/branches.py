"""The choices that a density's graph makes: comparisons, roundings and indices."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor import scalar as ps
from pytensor.graph.traversal import toposort
from pytensor.tensor import subtensor
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Shape, Shape_i

from marglik.frontend.graph.ops import Tensor, does

_CHOICES = ps.LT, ps.GT, ps.LE, ps.GE, ps.Floor, ps.Ceil, ps.RoundHalfToEven, ps.Sign, Argmax


def branches(outputs: Sequence[Tensor], point: Tensor) -> list[Tensor] | None:
    """The choices that depend on `point`; None if an Op, such as a scan, may hide its own."""
    varying = _varying(outputs, point)
    ops = [v.owner.op for v in varying if v.owner]
    if any(hasattr(op, "inner_outputs") or not _is_library(op) for op in ops):
        return None
    return [v for v in varying if does(v.owner, *_CHOICES) or _is_truncation(v)]


def has_varying_index(outputs: Sequence[Tensor], point: Tensor) -> bool:
    """Whether an index depends on `point`, so that it may be out of range at some points only."""
    varying = _varying(outputs, point)
    if any(_holds_an_index(v.owner.op) for v in varying if v.owner):
        return True
    indexed = (v.owner for v in varying if v.owner and _is_indexing(v.owner.op))
    indices = (x for node in indexed for x in node.inputs[1:] if "int" in getattr(x, "dtype", ""))
    return any(index in varying for index in indices)


def _varying(outputs: Sequence[Tensor], point: Tensor) -> dict[Tensor, None]:
    """The variables whose values, and not just their shapes, depend on `point`."""
    varying = {point: None}
    for node in toposort(outputs):
        if not does(node, Shape, Shape_i) and any(x in varying for x in node.inputs):
            varying |= dict.fromkeys(node.outputs)
    return varying


def _is_truncation(variable: Tensor) -> bool:
    return does(variable.owner, ps.Cast) and "int" in variable.dtype


def _is_indexing(op: object) -> bool:
    return type(op).__module__ == subtensor.__name__


def _holds_an_index(op: object) -> bool:
    """Whether a scan, or another Op with a graph of its own, indexes something inside."""
    inner = toposort(getattr(op, "inner_outputs", []))
    return any(_is_indexing(node.op) or _holds_an_index(node.op) for node in inner)


def _is_library(op: object) -> bool:
    is_wrapper = type(op).__name__ in ("FromFunctionOp", "JAXOp")
    return type(op).__module__.startswith(("pytensor.", "pymc.")) and not is_wrapper
