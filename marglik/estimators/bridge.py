"""Bridge sampling, from the user's draws or from tempered particles."""

from __future__ import annotations

import numpy as np

from marglik.compat import InferenceData
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.multistart import find_modes
from marglik.results import Estimate
from marglik.routes import smc_bridge as ladder
from marglik.routes.from_draws import estimate_from_trace


@np.errstate(all="ignore")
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
    if target.dim == 0:
        return ladder.without_parameters(target, rng).as_estimate(target, "bridge")
    if idata is not None:
        return estimate_from_trace(target, idata, "bridge", rng, budget)
    search = find_modes(target, rng, budget)
    result = ladder.by_tempering(target, search, rng, budget)
    return ladder.finished(target, search, result, rng, budget).as_estimate(target, "bridge")
