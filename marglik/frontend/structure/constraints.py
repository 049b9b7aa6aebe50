"""Recognising a Potential that only allows or forbids, and so constrains the prior."""

from __future__ import annotations

import numpy as np
import pymc as pm
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Max, Min, Prod, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape

from marglik.frontend.graph.dims import lowered
from marglik.frontend.graph.ops import Tensor, does

LOGS, INDICATORS = frozenset({0.0, -np.inf}), frozenset({0.0, 1.0})
_KEEPING = ViewOp, DimShuffle, Reshape, SpecifyShape, Alloc, Max, Min, ps.Cast, ps.Identity


def constraints(model: pm.Model) -> list[str]:
    """The Potentials that are 0 or -inf whatever the parameters, and read no observed value."""
    values = (model.rvs_to_values[rv] for rv in model.observed_RVs)
    data = {*model.observed_RVs, *(v for v in ancestors(values) if isinstance(v, SharedVariable))}
    return [
        potential.name
        for potential in model.potentials
        if data.isdisjoint(ancestors([potential], blockers=model.free_RVs))
        and _values(lowered([potential])[0]) == LOGS
    ]


def _values(variable: Tensor) -> frozenset[float]:
    """All that a variable's entries can be, with NaN standing for anything."""
    node, anything = variable.owner, frozenset({np.nan})
    if isinstance(variable, Constant):
        return frozenset(np.unique(variable.data).astype(float)[:3].tolist())
    if variable.dtype == "bool":
        return INDICATORS
    if does(node, CheckParameterValue):
        return _values(node.inputs[0]) | {-np.inf}
    if does(node, *_KEEPING):
        return _values(node.inputs[0])
    if does(node, ps.Switch, ps.Second):
        return frozenset().union(*map(_values, node.inputs[1:]))
    if does(node, ps.Log):
        return LOGS if _values(node.inputs[0]) <= INDICATORS else anything
    for ops, closed in (((ps.Add, Sum, MakeVector), LOGS), ((ps.Mul, Prod), INDICATORS)):
        if does(node, *ops):
            return closed if all(_values(x) <= closed for x in node.inputs) else anything
    return anything
