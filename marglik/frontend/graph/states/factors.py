"""Taking the terms that read a discrete variable apart into their smallest factors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All
from pytensor.tensor.shape import Reshape, SpecifyShape

from marglik.frontend.graph.ops import Tensor, does, reads_values
from marglik.frontend.graph.summands import summands

# These Ops only rearrange or repeat their first input, so a check inside them covers their output.
_RESHAPING = Alloc, DimShuffle, Reshape, SpecifyShape


class Factor(NamedTuple):
    """An array of log densities that is part of the term of the variable or Potential `source`.

    A factor that `is_condition` is 0 where a distribution's parameters are in range, and -inf
    elsewhere.
    """

    source: str
    values: Tensor
    is_condition: bool = False


def factors_of(
    source: str, term: Tensor, variable: Tensor, opens_sums: bool
) -> tuple[list[Factor], list[Tensor]]:
    """Factors that add up to `term`, and those of its conditions that do not read `variable`.

    PyMC joins the conditions on the parameters of all rows into one. They are taken apart here, so
    that a state which is impossible for one row does not rule out that state for the other rows.
    """
    factors, shared = [], []
    for part in summands(term) if opens_sums else [term]:
        values, checks = _peeled(part)
        factors.append(Factor(source, values))
        for condition in (conjunct for check in checks for conjunct in _conjuncts(check)):
            if reads_values(condition, variable):
                factors.append(Factor(source, pt.switch(condition, 0.0, -np.inf), True))
            else:
                shared.append(pt.all(condition))
    return [x._replace(values=_without_checks(x.values)) for x in factors], shared


def _peeled(values: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The log densities without the checks that enclose them whole, and the checks' conditions."""
    node = values.owner
    if not does(node, CheckParameterValue, *_RESHAPING):
        return values, []
    inner, conditions = _peeled(node.inputs[0])
    if does(node, CheckParameterValue):
        return inner, [*conditions, *node.inputs[1:]]
    return node.op(inner, *node.inputs[1:]) if conditions else values, conditions


def _conjuncts(condition: Tensor) -> Iterator[Tensor]:
    """Arrays whose entries are all true exactly when those of `condition` are."""
    if does(condition.owner, All, MakeVector):
        for part in condition.owner.inputs:
            yield from _conjuncts(part)
    else:
        yield condition


def _without_checks(values: Tensor) -> Tensor:
    """The graph in which each remaining check gives -inf, as it does in PyMC's samplers."""
    while check := next((x for x in toposort([values]) if does(x, CheckParameterValue)), None):
        (checked,), (inner, *conditions) = check.outputs, check.inputs
        guarded = pt.switch(pt.all(conditions), inner, -np.inf).astype(checked.dtype)
        values = guarded if values is checked else graph_replace(values, {checked: guarded})
    return values
