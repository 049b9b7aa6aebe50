"""Finding where a density's graph makes a discrete choice: comparisons, roundings and indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytensor import scalar as ps
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor import subtensor
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Shape, Shape_i

from marglik.frontend.graph.ops import Tensor, does

# The operations whose result jumps as their input changes.
_CHOICES = ps.LT, ps.GT, ps.LE, ps.GE, ps.Floor, ps.Ceil, ps.RoundHalfToEven, ps.Sign, Argmax


def branches(outputs: Sequence[Tensor], point: Tensor) -> list[Tensor] | None:
    """Return the results of the comparisons and roundings that depend on `point`.

    The result is None if some Op, such as a scan or a user's own Op, may hide such a choice.
    """
    varying = _varying(outputs, point)
    nodes = [v.owner for v in varying if v.owner]
    inner = list(_inside(nodes))
    if any(does(node, Scan) or not _is_library(node.op) for node in nodes + inner):
        return None
    if any(_is_choice(v) for node in inner for v in node.outputs):
        return None
    return list(filter(_is_choice, varying))


def has_varying_index(outputs: Sequence[Tensor], point: Tensor) -> bool:
    """Whether an index depends on `point`, so that it may be out of range at some points only."""
    varying = _varying(outputs, point)
    nodes = [v.owner for v in varying if v.owner]
    if any(_is_indexing(node.op) for node in _inside(nodes)):
        return True
    indexed = (node for node in nodes if _is_indexing(node.op))
    indices = (x for node in indexed for x in node.inputs[1:] if "int" in getattr(x, "dtype", ""))
    return any(index in varying for index in indices)


def _varying(outputs: Sequence[Tensor], point: Tensor) -> dict[Tensor, None]:
    """The variables whose values, and not just their shapes, depend on `point`."""
    varying = {point: None}
    for node in toposort(outputs):
        if not does(node, Shape, Shape_i) and any(x in varying for x in node.inputs):
            varying |= dict.fromkeys(node.outputs)
    return varying


def _inside(nodes: Sequence[Apply]) -> Iterator[Apply]:
    """The nodes within scans and other Ops that have a graph of their own, at any depth."""
    for node in nodes:
        inner = list(toposort(getattr(node.op, "inner_outputs", [])))
        yield from inner
        yield from _inside(inner)


def _is_choice(variable: Tensor) -> bool:
    truncates = does(variable.owner, ps.Cast) and "int" in variable.dtype
    return truncates or does(variable.owner, *_CHOICES)


def _is_indexing(op: object) -> bool:
    return type(op).__module__ == subtensor.__name__


def _is_library(op: object) -> bool:
    """Whether an Op belongs to PyTensor or PyMC, and does not wrap a user's function."""
    is_wrapper = type(op).__name__ in ("FromFunctionOp", "JAXOp")
    return type(op).__module__.startswith(("pytensor.", "pymc.")) and not is_wrapper
