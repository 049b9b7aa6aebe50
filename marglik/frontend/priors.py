"""A model's priors in words, for a report."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.continuous import HalfStudentTRV
from pymc.printing import str_for_dist
from pytensor import scalar as ps
from pytensor.graph import Constant, clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.printing import pprint
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All
from pytensor.tensor.random.basic import ExponentialRV, GammaRV, HalfNormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import Subtensor, get_idx_list

from marglik.compat import Array
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor, current, does, is_random
from marglik.frontend.restriction import is_restriction
from marglik.frontend.structure.margins import condition_of
from marglik.frontend.target import Target

MOST_LISTED = 8  # entries of a vector
_AS_IN_PYMC: dict[type, Any] = {  # where PyTensor's parameters are other ones
    ExponentialRV: lambda scale: [1 / scale],
    GammaRV: lambda shape, scale: [shape, 1 / scale],
    HalfNormalRV: lambda _, sd: [sd],
}
_SIGNS = {ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.AND: "and", ps.OR: "or"}


def in_words(target: Target) -> tuple[str, ...]:
    """As in ``"mu ~ Normal(0, 2)"``; then each prior Potential, and each value that is fixed."""
    model = target.model
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    data = {v.name for v in ancestors(observed)}
    fixed = {name: x for name, x in target.data.items() if name not in data and _is_one_number(x)}
    return (
        *(f"{rv.name} ~ {_distribution(model, rv)}" for rv in model.free_RVs),
        *(_potential(model, name) for name in target.prior_potentials),
        *(f"{name} = {_numbers(x)}" for name, x in fixed.items()),
    )


def _distribution(model: pm.Model, rv: Tensor) -> str:
    """PyMC's own text has no numbers for a parameter that it derives, and rounds the others."""
    text, node = str_for_dist(rv).rpartition(" ~ ")[2], rv.owner
    if not (does(node, RandomVariable) or isinstance(node.op, HalfStudentTRV)):
        return text
    parameters = _AS_IN_PYMC.get(type(node.op), lambda *x: x)(*node.op.dist_params(node))
    return f"{text.partition('(')[0]}({', '.join(_parameter(model, x) for x in parameters)})"


def _parameter(model: pm.Model, parameter: Tensor) -> str:
    above = set(ancestors([parameter], blockers=[*model.basic_RVs, *model.deterministics]))
    if parents := sorted(x.name for x in (*model.basic_RVs, *model.deterministics) if x in above):
        while does(parameter.owner, DimShuffle, ps.Cast) and parameter.name not in parents:
            parameter = parameter.owner.inputs[0]
        return parents[0] if parameter.name in parents else f"f({', '.join(parents)})"
    if is_random(parameter) or any(getattr(x, "broadcastable", ()).count(False) > 1 for x in above):
        return "..."  # a matrix would be slow to compute, and too long to print
    return _numbers(_value(parameter))


def _value(variable: Tensor) -> Any:
    """Most parameters are a constant or data, and need no function."""
    while does(variable.owner, DimShuffle, ps.Cast):
        variable = variable.owner.inputs[0]
    if variable.owner is None:
        return variable.data if isinstance(variable, Constant) else current(variable)
    return variable.eval(mode=MODE)


def _is_one_number(values: Array) -> bool:
    return 0 < values.size <= MOST_LISTED and values.min() == values.max()


def _numbers(values: Any) -> str:
    flat = np.ravel(values).astype(float)
    if len(flat) and flat.min() == flat.max():
        return f"{flat[0]:.6g}"
    listed = ", ".join(f"{x:.6g}" for x in flat[:MOST_LISTED])
    return f"[{listed}{', ...' * (len(flat) > MOST_LISTED)}]"


def _potential(model: pm.Model, name: str) -> str:
    condition = condition_of(model[name]) if is_restriction(name) else None
    if condition is None:
        return f"times the exponential of the Potential {name}"
    return f"restricted to {_written(model, condition)}"


def _written(model: pm.Model, condition: Tensor) -> str:
    named = list(model.named_vars.values())
    used = set(ancestors([condition], blockers=named))
    letters = {variable: variable.type(variable.name) for variable in named if variable in used}
    return _infix(clone_replace(condition, letters))


def _infix(condition: Tensor) -> str:
    """PyTensor prints arithmetic as people write it, but not comparisons."""
    node = condition.owner
    if does(node, All, DimShuffle):
        return _infix(node.inputs[0])
    for kind, sign in _SIGNS.items():
        if does(node, kind):
            sides = (
                f"({_infix(x)})" if does(x.owner, ps.AND, ps.OR) else _infix(x) for x in node.inputs
            )
            return f" {sign} ".join(sides)
    if does(node, ps.Invert):
        return f"not ({_infix(node.inputs[0])})"
    if does(node, Subtensor):  # whose slices PyTensor 2 prints by their type
        indices = get_idx_list(node.inputs, node.op.idx_list)
        ends = (
            [x.start, x.stop, x.step][: 2 + (x.step is not None)] if isinstance(x, slice) else [x]
            for x in indices
        )
        written = (":".join("" if x is None else _infix(x) for x in each) for each in ends)
        return f"{_infix(node.inputs[0])}[{', '.join(written)}]"
    if isinstance(condition, Constant):
        return _numbers(condition.data)
    return pprint(condition).replace("\\", "")  # which it puts before the names of Greek letters
