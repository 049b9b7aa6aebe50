"""Testing the cdfs by which PyMC normalises truncated and censored distributions.

Their slope at each limit must be the density there. PyMC 5's Wald, for one, fails that.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV

from marglik.compat import Array
from marglik.frontend.graph.distributions import base_of, parts_of
from marglik.frontend.graph.numpy_mode import MODE, Batched
from marglik.frontend.graph.ops import Tensor, does, is_random
from marglik.frontend.graph.terms import Graph
from marglik.frontend.pymc_private import log_cdf_of, log_density_of

STEP = 1e-4  # of the differences, as a share of the smaller tail's probability
TOLERANCE = 1e-3  # on the slope, relative; the differences themselves are good to 1e-4
LEAST_TAIL = 1e-8  # probability above a limit, below which a cdf has too few digits for a slope
LOWEST = -1e8  # log cdf, below which the same holds of its differences


class CdfTest:
    """The test of one variable's limits, as a function of the model's point."""

    def __init__(self, model: pm.Model, graph: Graph, nodes: list[Any]) -> None:
        sides = [side for node in nodes for side in _sides(node)]
        self._is_lower = [is_lower for is_lower, _ in sides]
        outputs = graph.at_point(model.replace_rvs_by_values([x for _, x in sides]))
        # What lies inside a scan or a CustomDist has no parameters that could be read from here.
        kept = [x for x in outputs if _is_closed(x, graph.point)]
        self.is_constant = graph.point not in ancestors(outputs)
        self.is_complete = len(kept) == len(outputs)
        rewritten = FunctionGraph(outputs=kept, copy_inputs=False)
        MODE.including("local_check_parameter_to_ninf_switch").optimizer.rewrite(rewritten)
        self._function = Batched([graph.point], rewritten.outputs)

    def __call__(self, points: Array) -> tuple[Array, bool]:
        """Each point's largest error in a slope, and whether all truncations could be tested."""
        if not self.is_complete:
            return np.zeros(len(points)), False
        errors, tested = [np.zeros(len(points))], True
        for is_lower, found in zip(self._is_lower, self._function(points), strict=True):
            log_cdf, error = np.moveaxis(found.reshape(len(points), 2, -1), 1, 0)
            in_reach = ~(np.abs(log_cdf) < LEAST_TAIL)
            tested &= not is_lower or bool(in_reach.all())
            has_slope = in_reach & (log_cdf > LOWEST) & np.isfinite(error)
            errors.append(np.where(has_slope, error, 0).max(axis=1, initial=0))
        return np.max(errors, axis=0), tested

    def is_doubtful(self, dim: int) -> bool:
        """Whether a prior's mass must be measured. One with parents is tested at the posterior."""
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
            tests[rv.name] = CdfTest(model, graph, list(dict.fromkeys(nodes)))
    return tests


def _sides(node: Any) -> list[tuple[bool, Tensor]]:
    """For each limit, whether it truncates from below, and its log cdf on top of its error."""
    base, (lower, upper) = base_of(node), node.inputs[-2:]
    sides = [(does(node, TruncatedRV), lower), (False, upper)]
    if does(node, TruncatedRV) and not base.dtype.startswith("float"):
        sides[0] = True, lower - 1  # a count's lower limit is kept
    given = (side for side, x in zip(sides, (lower, upper), strict=True) if not _is_absent(x))
    return [(is_lower, _slope_error(base, limit)) for is_lower, limit in given]


def _is_absent(limit: Tensor) -> bool:
    value = pt.get_underlying_scalar_constant_value(limit, raise_not_constant=False)
    return value is not limit and bool(np.isinf(value))


def _slope_error(base: Tensor, limit: Tensor) -> Tensor:
    x = pt.cast(limit, "float64")
    finite = ~pt.isinf(x)
    x = pt.switch(finite, x, 1.0)  # where there is no limit, nothing is read
    log_cdf = log_cdf_of(base, x)
    slope = pt.exp(log_density_of(base, x) - log_cdf)  # of the log cdf
    if base.dtype.startswith("float"):
        step = STEP * pt.minimum(pt.expm1(-log_cdf), 1) / slope
        low, high = x - step, x + step
        found = (log_cdf_of(base, high) - log_cdf_of(base, low)) / (high - low)
    else:
        found = -pt.expm1(log_cdf_of(base, x - 1) - log_cdf)
    both = pt.broadcast_arrays(log_cdf, pt.abs(found / slope - 1))
    return pt.switch(finite, pt.stack(both), np.nan)


def _is_closed(output: Tensor, point: Tensor) -> bool:
    """Whether a graph needs no input but the point and the data."""
    roots = (v for v in ancestors([output]) if v.owner is None and v is not point)
    return not is_random(output) and all(
        hasattr(v, "data") or hasattr(v, "get_value") for v in roots
    )
