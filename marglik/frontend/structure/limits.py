"""Reading the limits of bounds that are data, so that two models' data can be compared."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError
from pytensor import scalar as ps
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.dims import is_labelled, lowered
from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.frontend.graph.ops import Tensor, does, is_random, steps_of
from marglik.frontend.pymc_private import default_transform

ABOVE, BELOW = 1, -1  # the side of its limit on which a value lies
MOST_COMPARISONS = 4  # in a Potential, since every combination of their outcomes is tried
_ELEMENTWISE = ("interval", "log", "log_exp_m1", "logodds")  # the names of monotonic transforms


class VariesError(Exception):
    """The limit depends on parameters, so it is not part of the data."""


@without_compiler()
@np.errstate(all="ignore")
def limits_of(model: pm.Model, name: str) -> Array | None:
    """Two rows: the finite limits of a bounded variable or a 0 or -inf Potential, and their sides.

    None stands for a bound of another form, such as an ordering. Raises `VariesError`.
    """
    read = _of_transform if model[name] in model.free_RVs else _of_potential
    if (found := read(model, model[name])) is None:
        return None
    pairs = np.hstack([np.stack([x.ravel(), np.full(x.size, side)]) for x, side in found])
    # Single precision hides the rounding of a limit that was given as a logarithm.
    return pairs[:, np.isfinite(pairs[0])].astype(np.float32).astype(float)


def _of_transform(model: pm.Model, rv: Tensor) -> list[tuple[Array, int]] | None:
    """The ends of the transform's range, except those at which the support ends anyway."""
    if (ends := _range(rv, model.rvs_to_transforms[rv])) is None:
        return None
    if any(map(is_random, ends)):
        raise VariesError
    shape = model.initial_point(random_seed=0)[model.rvs_to_values[rv].name].shape
    lower, upper = np.sort([np.broadcast_to(x.eval(mode=MODE), shape) for x in ends], axis=0)
    usual = _range(rv, default_transform(rv.owner.op, rv)) or []
    for edge in (x.eval(mode=MODE) for x in usual if not is_random(x)):
        lower, upper = (np.where(x == edge, np.nan, x) for x in (lower, upper))
    return [(lower, ABOVE), (upper, BELOW)]


def _range(rv: Tensor, transform: Any) -> list[Tensor] | None:
    """Where a transform of single entries sends the two infinities."""
    steps = steps_of(transform)
    if is_labelled(rv) or not steps or any(step.name not in _ELEMENTWISE for step in steps):
        return None
    ends = [pt.constant(end, dtype="float64") for end in (-np.inf, np.inf)]
    for step in reversed(steps):
        ends = [step.backward(end, *rv.owner.inputs) for end in ends]
    return ends


def _of_potential(model: pm.Model, potential: Tensor) -> list[tuple[Array, int]] | None:
    """The fixed side of each comparison, if exactly one outcome of them all is allowed."""
    start = model.initial_point(random_seed=0)
    (graph,) = lowered(model.replace_rvs_by_values([potential]))
    variables = {v for v in ancestors([graph]) if v in model.value_vars}

    def varies(x: Tensor) -> bool:
        return not variables.isdisjoint(ancestors([x]))

    def at_start(x: Tensor) -> Array:
        point = {v: start[v.name] for v in variables}
        return np.asarray(x.eval(point, mode=MODE, on_unused_input="ignore"))

    tests = [v for v in ancestors([graph]) if does(v.owner, ps.GT, ps.GE, ps.LT, ps.LE)]
    tests = [test for test in tests if varies(test)]
    if any(all(map(varies, test.owner.inputs)) for test in tests):
        raise VariesError
    if not 0 < len(tests) <= MOST_COMPARISONS:
        return None
    shapes, allowed = [at_start(test).shape for test in tests], []
    for outcomes in product((True, False), repeat=len(tests)):
        given = {
            test: test.type.filter_variable(pt.constant(np.full(shape, outcome)))
            for test, shape, outcome in zip(tests, shapes, outcomes, strict=True)
        }
        try:
            if np.all(at_start(clone_replace(graph, given)) == 0):
                allowed.append(outcomes)
        except ParameterValueError:  # which is how a failed check forbids
            continue
    if len(allowed) != 1:
        return None
    found = []
    for test, shape, holds in zip(tests, shapes, allowed[0], strict=True):
        left, right = test.owner.inputs
        left_is_greater = does(test.owner, ps.GT, ps.GE) == holds
        limit = at_start(right if varies(left) else left)
        side = ABOVE if left_is_greater == varies(left) else BELOW
        found.append((np.broadcast_to(limit, shape), side))
    return found
