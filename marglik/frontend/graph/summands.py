"""Taking apart a log density that PyMC has already summed, such as a random walk's."""

from __future__ import annotations

import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import SpecifyShape

from marglik.frontend.graph.ops import Tensor, does


def summands(total: Tensor) -> list[Tensor]:
    """Split `total` as finely as possible into tensors whose entries have the same overall sum."""
    return _opened(total) or [total]


def _opened(total: Tensor) -> list[Tensor] | None:
    """The summands of `total`, or None if it is not a linear function of some sum."""
    node = total.owner
    if node is None or not total.dtype.startswith("float"):
        return None
    inputs = node.inputs
    if does(node, Sum):
        return summands(inputs[0])
    if isinstance(node.op, Dot) and all(total.type.broadcastable):
        return [inputs[0].ravel() * inputs[1].ravel()]
    if does(node, DimShuffle, SpecifyShape, ps.Identity, ps.Cast):
        return _opened(inputs[0])
    if does(node, CheckParameterValue):
        return (parts := _opened(inputs[0])) and [*parts, node.op(pt.zeros(()), *inputs[1:])]
    if does(node, ps.Add, ps.Sub, ps.Neg) and any(map(_opened, inputs)):
        signs = (1, -1) if does(node, ps.Sub) else (-1 if does(node, ps.Neg) else 1,) * len(inputs)
        return [
            part * (sign * _repeats(x, total))
            for sign, x in zip(signs, inputs, strict=True)
            for part in summands(x)
        ]
    if does(node, ps.Mul, ps.TrueDiv):
        for i, x in enumerate(inputs[:1] if does(node, ps.TrueDiv) else inputs):
            others = [*inputs[:i], *inputs[i + 1 :]]
            if all(all(other.type.broadcastable) for other in others) and (parts := _opened(x)):
                return [node.op(part, *(other.squeeze() for other in others)) for part in parts]
    return None


def _repeats(part: Tensor, total: Tensor) -> Tensor:
    """How many times broadcasting to the shape of `total` repeats each entry of `part`."""
    return 1 if part.type.broadcastable == total.type.broadcastable else total.size / part.size
