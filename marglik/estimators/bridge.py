"""Bridge sampling, from the user's draws or from tempered particles."""

from __future__ import annotations

import numpy as np

from marglik import routes
from marglik.compat import InferenceData
from marglik.estimators._shared import as_estimate, by_route
from marglik.frontend import Target
from marglik.frontend.trace import read_trace
from marglik.numerics.budget import Budget
from marglik.results import Estimate
from marglik.routes import from_draws, smc_bridge

SUMS_STATES = True


def bridge(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence by the optimal bridge between posterior draws and a mixture fitted to others.

    It needs only that the two overlap, but is wrong by whatever mass the draws miss, so the
    posterior is also explored afresh. Without `idata` the draws come from tempering.

    References
    ----------
    Meng and Wong (1996), Simulating ratios of normalizing constants via a simple identity.
    """
    if idata is not None and target.dim:
        trace = read_trace(target, idata, rng)
        result = routes.integrate(target.density, rng, budget, [from_draws.route(trace)])
        return as_estimate(target, result, "bridge", trace.points)
    return by_route(target, "bridge", rng, budget, smc_bridge.ROUTE)
