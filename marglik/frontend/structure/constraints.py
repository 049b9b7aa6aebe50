"""Recognising a Potential that only allows or forbids, and so constrains the prior.

Such a Potential is 0 where a condition holds, and elsewhere -inf or a very large negative penalty.
It is recognised by working out the set of values that each node of its graph can take.
"""

from __future__ import annotations

from itertools import product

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

# The possible values of a boolean.
INDICATORS = frozenset({0.0, 1.0})
# The set that stands for a variable which may take any value.
ANYTHING = frozenset({np.nan})
# A penalty below this has an exponential of 0, as has the -1e10 that some users write for -inf.
UNDERFLOW = -745.0
# The most distinct values that are tracked for a constant or an operand, before it counts as
# `ANYTHING`.
MOST_VALUES = 4
# The arithmetic through which sets of values are followed.
_ARITHMETIC = {
    ps.Add: np.add,
    ps.Sub: np.subtract,
    ps.Mul: np.multiply,
    ps.Neg: np.negative,
    ps.Log: np.log,
}
# The operations whose results are among the values of their first input.
_KEEPING = ViewOp, DimShuffle, Reshape, SpecifyShape, Alloc, Max, Min, ps.Cast, ps.Identity


def constraints(model: pm.Model) -> dict[str, float]:
    """Return the Potentials that only allow or forbid, each with its mildest penalty, by name.

    A Potential that reads an observed value is never counted as a constraint.
    """
    values = (model.rvs_to_values[rv] for rv in model.observed_RVs)
    data = {*model.observed_RVs, *(v for v in ancestors(values) if isinstance(v, SharedVariable))}
    found = {}
    for potential in model.potentials:
        if data.isdisjoint(ancestors([potential], blockers=model.free_RVs)):
            penalties = _values(lowered([potential])[0]) - {0.0}
            if penalties and all(penalty < UNDERFLOW for penalty in penalties):
                found[potential.name] = max(penalties)
    return found


@np.errstate(all="ignore")
def _values(variable: Tensor) -> frozenset[float]:
    """Return the set of values that a variable's entries can take, where NaN means any value.

    Multiples of a penalty are not listed, since they forbid just as the penalty does.
    """
    node = variable.owner
    if isinstance(variable, Constant):
        unique = np.unique(variable.data).astype(float)
        return frozenset(unique.tolist()) if len(unique) <= MOST_VALUES else ANYTHING
    if variable.dtype == "bool":
        return INDICATORS
    if does(node, CheckParameterValue):
        return _values(node.inputs[0]) | {-np.inf}
    if does(node, *_KEEPING):
        return _values(node.inputs[0])
    if does(node, ps.Switch, ps.Second, MakeVector):
        choices = node.inputs if does(node, MakeVector) else node.inputs[1:]
        return frozenset().union(*map(_values, choices))
    if does(node, Sum, Prod):
        terms = _values(node.inputs[0])
        is_closed = (
            terms <= INDICATORS
            if does(node, Prod)
            else all(x == 0 or abs(x) > -UNDERFLOW for x in terms)
        )
        return terms if is_closed else ANYTHING
    for kind, function in _ARITHMETIC.items():
        if does(node, kind):
            return _combined(function, node.inputs)
    return ANYTHING


def _combined(function: np.ufunc, inputs: list[Tensor]) -> frozenset[float]:
    """The values that `function` takes over all combinations of its inputs' possible values."""
    operands = []
    for variable in inputs:
        operands.append(values := _values(variable))
        if len(values) > MOST_VALUES or any(map(np.isnan, values)):
            return ANYTHING
    apply = function if function.nin == 1 else lambda *x: function.reduce(x)
    return frozenset(float(apply(*chosen)) for chosen in product(*operands))
