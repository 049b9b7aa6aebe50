"""Measuring how far a point is from meeting a constraint, to guide a search to a small region."""

from __future__ import annotations

from functools import reduce

import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.compile import ViewOp
from pytensor.graph import Constant
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any

from marglik.frontend.graph.ops import Tensor, does


def condition_of(potential: Tensor) -> Tensor | None:
    """The condition of a Potential written ``switch(condition, 0, -inf)``, or else None."""
    while does(potential.owner, ViewOp, ps.Identity):
        potential = potential.owner.inputs[0]
    if not does(potential.owner, ps.Switch):
        return None
    condition, allowed, _ = potential.owner.inputs
    return condition if isinstance(allowed, Constant) and not allowed.data.any() else None


def margin(condition: Tensor) -> Tensor:
    """Return a graph that is positive where `condition` holds, and falls with distance from it.

    A condition whose form is not recognised gives 1 where it holds and -1 elsewhere.
    """
    node = condition.owner
    if does(node, ps.GT, ps.GE, ps.LT, ps.LE):
        left, right = (pt.cast(side, "float64") for side in node.inputs)
        return left - right if does(node, ps.GT, ps.GE) else right - left
    if does(node, ps.AND, ps.OR):
        return reduce(pt.minimum if does(node, ps.AND) else pt.maximum, map(margin, node.inputs))
    if does(node, All, Any):
        return (pt.min if does(node, All) else pt.max)(margin(node.inputs[0]), node.op.axis)
    if does(node, ps.Invert):
        return -margin(node.inputs[0])
    if does(node, DimShuffle):
        return margin(node.inputs[0]).dimshuffle(node.op.new_order)
    return pt.switch(condition, 1.0, -1.0).astype("float64")
