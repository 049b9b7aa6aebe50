"""Finding jumps in the gradient, which automatic differentiation reads as no curvature."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors, io_toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Max, Min
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sort import SortOp

from marglik.compat import Array
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import Tensor, does
from marglik.frontend.target import Target

# The number of bisection steps that locate a change of branch.
HALVINGS = 40
# The most changes of branch that are examined for each operation.
PAIRS = 3
# A relative change in the gradient below this is not a jump, since the pieces of a smooth special
# function meet more closely than this.
RELATIVE_JUMP = 1e-6

_EXTREMES = ps.Maximum, ps.Minimum, ps.Clip, Max, Min
_ROUNDINGS = ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero


def count_kinks(target: Target, points: Array) -> int:
    """How many operations make the gradient jump somewhere between consecutive `points`.

    The graph says where to look: ``abs``, ``maximum``, ``switch`` and their like. Many of these
    are harmless, such as the maximum inside a softmax, so each change of branch is located by
    bisection and the gradient compared on its two sides. A corner inside a scan cannot be
    located, and counts as a kink.
    """
    graph = target.compiled.graph
    nodes = list(_dependent(graph.point, graph.parts()))
    hidden = sum(map(_hides_corner, nodes))
    choices = [choice for node in nodes if (choice := _choice(node)) is not None]
    if not choices:
        return hidden
    branches = Batched([graph.point], choices)
    crossings = [
        (number, i)
        for number, taken in enumerate(branches(points))
        for i in np.flatnonzero(_differ(taken[:-1], taken[1:]))[:PAIRS]
    ]
    if not crossings:
        return hidden

    operations, first = np.array(crossings).T
    near, far = points[first], points[first + 1]
    at_start = branches(near)
    for _ in range(HALVINGS):
        middle = (near + far) / 2
        changed = np.array(list(map(_differ, at_start, branches(middle))))
        crossed = changed[operations, np.arange(len(middle)), None]
        near, far = np.where(crossed, near, middle), np.where(crossed, middle, far)
    jumps = _jumps(target, near, far, (1, 0)) | _jumps(target, near, far, (0, 1))
    return hidden + len(set(operations[jumps]))


def _jumps(target: Target, near: Array, far: Array, weights: tuple[int, int]) -> Array:
    """Whether the gradient changes far more from `near` to `far` than over the step before.

    `weights` are those of the log prior and the log likelihood. The result has one entry per pair.
    """
    gradients = target.gradients(np.concatenate([2 * near - far, near, far]), *weights)[2]
    before, left, right = np.split(gradients, 3)
    with np.errstate(invalid="ignore"):
        smooth = 100 * abs(left - before) + RELATIVE_JUMP * (abs(left) + abs(right)) + 1e-9
        return (abs(right - left) > smooth).any(axis=1)


def _differ(first: Array, second: Array) -> Array:
    return (first != second).reshape(len(first), -1).any(axis=1)


def _dependent(point: Tensor, outputs: Sequence[Tensor]) -> Iterator[Any]:
    """The nodes whose values depend on the point, except those that only check a parameter."""

    def sources(variable: Tensor) -> Sequence[Tensor]:
        node = variable.owner
        return node and node.inputs[: 1 if does(node, CheckParameterValue) else None]

    varying, needed = {point}, {variable.owner for variable in walk(outputs, sources)}
    for node in filter(needed.__contains__, io_toposort([], outputs)):
        if not varying.isdisjoint(node.inputs) and not does(node, Shape, Shape_i):
            varying.update(node.outputs)
            if not does(node, ps.Switch) or node.inputs[0] in varying:
                yield node


def _choice(node: Any) -> Tensor | None:
    """A value that changes where the node changes branch, or None if it has one branch."""
    inputs, result = node.inputs, node.outputs[0]
    if does(node, ps.Abs, ps.Sign):
        return inputs[0] > 0
    if does(node, ps.Sqrt) and does(inputs[0].owner, ps.Sqr, ps.Pow):
        return inputs[0].owner.inputs[0] > 0
    if does(node, *_EXTREMES):
        axis = getattr(node.op, "axis", None)
        return pt.eq(inputs[0], result if axis is None else pt.expand_dims(result, axis))
    if does(node, ps.Switch):
        return None if any(map(_is_wall, inputs[1:])) else inputs[0]
    if does(node, SortOp):
        return pt.argsort(inputs[0])
    if does(node, ps.Mul):  # as in x * (x > 0)
        return next((v for v in inputs if v.dtype == "bool" and v.owner), None)
    return result if does(node, *_ROUNDINGS) else None


def _is_wall(value: Tensor) -> bool:
    """Whether a branch is the constant −inf that marks the end of a support."""
    while does(value.owner, DimShuffle):
        value = value.owner.inputs[0]
    return isinstance(value, Constant) and bool(np.all(value.data == -np.inf))


def _hides_corner(node: Any) -> bool:
    """Whether a scan or an OpFromGraph contains an ``abs``, a maximum or the like.

    Subclasses of OpFromGraph are skipped. They are PyTensor's own smooth functions, such as
    softmax.
    """
    op = node and getattr(node.op, "core_op", node.op)
    inner = ancestors(op.inner_outputs) if type(op) in (Scan, OpFromGraph) else ()
    return any(does(v.owner, ps.Abs, *_EXTREMES) or _hides_corner(v.owner) for v in inner)
