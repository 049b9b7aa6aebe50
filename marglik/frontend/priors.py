"""A model's priors in words, for a report."""

from __future__ import annotations

import pymc as pm
from pymc.printing import str_for_dist
from pytensor import scalar as ps
from pytensor.graph import Constant, clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.printing import pprint
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All

from marglik.frontend.graph.ops import Tensor, does
from marglik.frontend.restriction import is_restriction
from marglik.frontend.structure.margins import condition_of

_SIGNS = {ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.AND: "and", ps.OR: "or"}


def in_words(model: pm.Model) -> tuple[str, ...]:
    """As in ``"mu ~ Normal(0, 2)"`` for each free variable, and then each restriction."""
    restrictions = (p for p in model.potentials if is_restriction(p.name))
    conditions = (condition for p in restrictions if (condition := condition_of(p)) is not None)
    return (
        *(f"{rv.name} ~ {str_for_dist(rv).rpartition(' ~ ')[2]}" for rv in model.free_RVs),
        *(f"restricted to {_written(model, condition)}" for condition in conditions),
    )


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
    is_number = isinstance(condition, Constant) and condition.data.size == 1
    return f"{condition.data.item():.7g}" if is_number else pprint(condition)
