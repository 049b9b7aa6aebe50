"""Testing the cdfs by which PyMC normalises truncated and censored distributions.

The derivative of a continuous cdf at each limit must equal the density, which fails for PyMC 5's
Wald. A discrete cdf must equal the sum of its masses, which fails for PyMC 5's DiscreteUniform. The
probability above a count's limit must also equal a sum of masses. PyMC computes it as 1 - cdf,
which has no correct digits left far in the upper tail.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV

from marglik.compat import Array
from marglik.frontend.graph.distributions import base_of, parts_of
from marglik.frontend.graph.numpy_mode import MODE, Batched
from marglik.frontend.graph.ops import Tensor, does, is_random
from marglik.frontend.graph.terms import Graph, log_density_terms
from marglik.frontend.pymc_private import log_cdf_of, log_density_of

# The step of the finite differences, as a fraction of the smaller tail's probability.
STEP = 1e-4
# The largest relative error that passes the test. The differences themselves are good to 1e-4.
TOLERANCE = 1e-3
# If the probability above a limit is less than this, the cdf has too few digits for a derivative.
LEAST_TAIL = 1e-8
# If the log cdf is below this, its differences likewise have too few digits.
LOWEST = -1e8
# The number of masses that are summed from a limit on, before the cdf is trusted with the rest.
N_MASSES = 32
# If the log of a sum of masses is below this, the cdf may underflow without being wrong.
SMALLEST_SUM = -700.0
# A sum needs no further terms if the log of the ratio of its last mass to its total is below this.
NEGLIGIBLE = -14.0

_Error: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class CdfTest:
    """The test of the cdf at one variable's limits, as a function of the model's point.

    `is_constant` says that the result is the same at every point. `is_complete` says that every
    limit can be evaluated from the point and the data alone.
    """

    def __init__(self, model: pm.Model, graph: Graph, rv: Tensor, nodes: list[Any]) -> None:
        sides = [side for node in nodes for side in _sides(node)]
        sides += [(False, x) for x in _censored_tails(model, rv)]
        sides += [(False, x) for node in nodes for x in _truncated_tails(node)]
        self._is_lower = [is_lower for is_lower, _ in sides]
        outputs = graph.at_point(model.replace_rvs_by_values([x for _, x in sides]))
        # The parameters of a distribution inside a scan or a CustomDist cannot be read from
        # outside.
        kept = [x for x in outputs if _is_closed(x, graph.point)]
        self.is_constant = graph.point not in ancestors(outputs)
        self.is_complete = len(kept) == len(outputs)
        rewritten = FunctionGraph(outputs=kept, copy_inputs=False)
        MODE.including("local_check_parameter_to_ninf_switch").optimizer.rewrite(rewritten)
        self._function = Batched([graph.point], rewritten.outputs)

    def __call__(self, points: Array) -> tuple[Array, bool]:
        """Return each point's largest relative error, and whether all truncations were tested."""
        if not self.is_complete:
            return np.zeros(len(points)), False
        errors, tested = [np.zeros(len(points))], True
        for is_lower, found in zip(self._is_lower, self._function(points), strict=True):
            log_cdf, error = np.moveaxis(found.reshape(len(points), 2, -1), 1, 0)
            has_digits = ~(np.abs(log_cdf) < LEAST_TAIL)
            tested &= not is_lower or bool(has_digits.all())
            has_slope = has_digits & (log_cdf > LOWEST) & np.isfinite(error)
            errors.append(np.where(has_slope, error, 0).max(axis=1, initial=0))
        return np.max(errors, axis=0), tested

    def is_doubtful(self, dim: int) -> bool:
        """Whether the prior's mass must be measured, as its cdf is wrong or cannot be tested.

        A prior with parents is not judged here, since it is tested later at posterior draws.
        """
        if not self.is_complete:
            return True
        errors, tested = self(np.zeros((1, dim))) if self.is_constant else (np.zeros(1), True)
        return not tested or errors[0] > TOLERANCE


def cdf_tests(model: pm.Model, graph: Graph) -> dict[str, CdfTest]:
    """A test for each variable of the graph that is limited by some cdf other than the Normal's."""
    tests = {}
    for rv in (rv for rv in model.basic_RVs if rv.name in graph.prior | graph.pointwise):
        limited = (node for node in parts_of(model, rv) if does(node, TruncatedRV, CensoredRV))
        if nodes := [node for node in limited if not does(base_of(node).owner, NormalRV)]:
            tests[rv.name] = CdfTest(model, graph, rv, list(dict.fromkeys(nodes)))
    return tests


def _sides(node: Any) -> list[tuple[bool, Tensor]]:
    """For each limit, return whether it truncates from below, and its stacked log cdf and error."""
    base, (lower, upper) = base_of(node), node.inputs[-2:]
    sides = [(does(node, TruncatedRV), lower), (False, upper)]
    if does(node, TruncatedRV) and not base.dtype.startswith("float"):
        sides[0] = True, lower - 1  # The support of a count includes its lower limit.
    given = (side for side, x in zip(sides, (lower, upper), strict=True) if not _is_absent(x))
    error = _slope_error if base.dtype.startswith("float") else _sum_error
    return [(is_lower, _where_finite(error, base, limit)) for is_lower, limit in given]


def _censored_tails(model: pm.Model, rv: Tensor) -> list[Tensor]:
    """The error in the probability of the counts that were censored from above, if `rv` has any.

    Rows that were not censored are left out, since a limit that is never reached does no harm.
    """
    if rv not in model.observed_RVs:
        return []
    has_gaps = does(rv.owner, PartialObservedRV)
    censored = rv.owner.inputs[0] if has_gaps else rv
    if not does(censored.owner, CensoredRV):
        return []
    base, upper = base_of(censored.owner), censored.owner.inputs[-1]
    if base.dtype.startswith("float") or _is_absent(upper):
        return []
    tail = _log_upper_tail(base, pt.switch(pt.isinf(upper), 1, upper))
    if has_gaps:
        missing = rv.owner.inputs[1]
        tail, upper = (pt.broadcast_to(x, missing.shape)[~missing] for x in (tail, upper))
    gap = _log_gap(log_density_terms(model, [rv])[rv.name], tail)
    gap = pt.switch(model.rvs_to_values[rv] >= upper, gap, 0)
    # The -1 stands in for a log cdf, so that the test is never skipped for a lack of digits.
    return [pt.stack([pt.full_like(gap, -1), gap])]


def _truncated_tails(node: Any) -> list[Tensor]:
    """The error in the normalising probability of a count that is truncated from below only."""
    base, (lower, upper) = base_of(node), node.inputs[-2:]
    is_count = does(node, TruncatedRV) and not base.dtype.startswith("float")
    if not is_count or _is_absent(lower) or not _is_absent(upper):
        return []
    least = pt.cast(pt.ceil(lower), "int64")
    used = log_density_of(base, least) - log_density_of(node.default_output(), least)
    gap = _log_gap(used, _log_upper_tail(base, least))
    return [pt.stack([pt.full_like(gap, -1), gap])]


def _log_upper_tail(base: Tensor, x: Tensor) -> Tensor:
    """The log probability of a count of `x` or more, using the cdf only beyond `N_MASSES` terms."""
    masses = _log_masses(base, x, +1)
    near = pt.logsumexp(masses, axis=0)
    rest = pt.log1mexp(pt.minimum(log_cdf_of(base, x + N_MASSES - 1), 0))
    return pt.switch(masses[-1] - near < NEGLIGIBLE, near, pt.logaddexp(near, rest))


def _is_absent(limit: Tensor) -> bool:
    """Whether a limit is an infinite constant, and so limits nothing."""
    value = pt.get_underlying_scalar_constant_value(limit, raise_not_constant=False)
    return value is not limit and bool(np.isinf(value))


def _where_finite(error: _Error, base: Tensor, limit: Tensor) -> Tensor:
    """Stack the log cdf and its error along a new first axis, with NaN at infinite limits."""
    x = pt.cast(limit, "float64")
    finite = ~pt.isinf(x)
    both = pt.broadcast_arrays(*error(base, pt.switch(finite, x, 1.0)))
    return pt.switch(finite, pt.stack(both), np.nan)


def _slope_error(base: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log cdf at `x`, and the relative error of its numerical derivative.

    The exact derivative is the density divided by the cdf.
    """
    log_cdf = log_cdf_of(base, x)
    exact = pt.exp(log_density_of(base, x) - log_cdf)
    step = STEP * pt.minimum(pt.expm1(-log_cdf), 1) / exact
    low, high = x - step, x + step
    numerical = (log_cdf_of(base, high) - log_cdf_of(base, low)) / (high - low)
    return log_cdf, pt.abs(numerical / exact - 1)


def _sum_error(base: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The log of the sum of the masses up to `x`, and how far the log cdf is from that."""
    near = pt.logsumexp(_log_masses(base, x, -1), axis=0)
    log_cdf = log_cdf_of(base, x)
    # Where the masses already add up to the cdf, it is not asked for a value below the support.
    is_complete = _log_gap(log_cdf, near) < TOLERANCE
    total = pt.switch(is_complete, near, pt.logaddexp(near, log_cdf_of(base, x - N_MASSES)))
    gap = _log_gap(log_cdf, total)
    return pt.maximum(total, SMALLEST_SUM), pt.switch(total > SMALLEST_SUM, gap, 0)


def _log_masses(base: Tensor, x: Tensor, direction: int) -> Tensor:
    """The log masses of `N_MASSES` counts from `x` on, along a new first axis."""
    steps = direction * np.arange(N_MASSES).reshape(-1, *(1,) * max(base.ndim, x.ndim))
    return log_density_of(base, pt.cast(pt.floor(x) + steps, "int64"))


def _log_gap(found: Tensor, right: Tensor) -> Tensor:
    """The distance between two logs, capped at 1 so that it is finite for a zero probability."""
    return pt.minimum(pt.abs(found - right), 1)


def _is_closed(output: Tensor, point: Tensor) -> bool:
    """Whether a graph needs no input but the point and the data."""
    roots = (v for v in ancestors([output]) if v.owner is None and v is not point)
    return not is_random(output) and all(
        hasattr(v, "data") or hasattr(v, "get_value") for v in roots
    )
