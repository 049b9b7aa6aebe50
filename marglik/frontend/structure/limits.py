"""Reading the numerical limits of the bounds that count as data, such as detection limits.

Two models can be compared only if they have the same data, and these limits are part of the data.
"""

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

# The side of its limit on which a value lies.
ABOVE = 1
BELOW = -1
# The most comparisons that a Potential may contain, since every combination of outcomes is tried.
MOST_COMPARISONS = 4
# The names of PyMC's transforms that are monotonic and act on each entry separately.
_ELEMENTWISE = ("interval", "log", "log_exp_m1", "logodds")


class VariesError(Exception):
    """The limit depends on parameters, so it is not part of the data."""


@without_compiler()
@np.errstate(all="ignore")
def limits_of(model: pm.Model, name: str) -> Array | None:
    """Return the finite limits of a bounded variable, or of a Potential that is 0 or -inf.

    The result is shaped (2, n), with the limits in the first row and `ABOVE` or `BELOW` in the
    second. It is None for a bound of another form, such as an ordering. `VariesError` is raised if
    a limit depends on parameters.
    """
    read = _of_transform if model[name] in model.free_RVs else _of_potential
    if (found := read(model, model[name])) is None:
        return None
    pairs = np.hstack([np.stack([x.ravel(), np.full(x.size, side)]) for x, side in found])
    # Single precision hides the rounding of a limit that was given as a logarithm.
    return pairs[:, np.isfinite(pairs[0])].astype(np.float32).astype(float)


def _of_transform(model: pm.Model, rv: Tensor) -> list[tuple[Array, int]] | None:
    """Return the lower and the upper end of the transform's range, each with its side.

    An end is NaN where the distribution's support ends anyway, since nothing is cut off.
    """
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
    """The images of -inf and +inf under an elementwise transform, or None for any other kind."""
    steps = steps_of(transform)
    if is_labelled(rv) or not steps or any(step.name not in _ELEMENTWISE for step in steps):
        return None
    ends = [pt.constant(end, dtype="float64") for end in (-np.inf, np.inf)]
    for step in reversed(steps):
        ends = [step.backward(end, *rv.owner.inputs) for end in ends]
    return ends


def _of_potential(model: pm.Model, potential: Tensor) -> list[tuple[Array, int]] | None:
    """Return the fixed operand of each comparison in a Potential, with the side that is allowed.

    The result is None unless exactly one combination of the comparisons' outcomes is allowed.
    """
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
        except ParameterValueError:  # A failed parameter check also forbids these outcomes.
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
