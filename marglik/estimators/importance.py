"""Adaptive importance sampling alone."""

from __future__ import annotations

import numpy as np

from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.multistart import find_modes
from marglik.numerics.sampling import importance as adaptive
from marglik.results import Estimate
from marglik.routes import smc_bridge as ladder


@np.errstate(all="ignore")
def importance(target: Target, *, rng: np.random.Generator, budget: Budget) -> Estimate:
    """Log evidence as the mean weight of draws from a Student-t mixture fitted to the modes.

    Fast and precise where the posterior has a few smooth, roughly elliptical modes. Elsewhere
    the weights grow a heavy tail, and the checks on Pareto k and the sample size fail.
    """
    if target.dim == 0:
        return ladder.without_parameters(target, rng).as_estimate(target, "importance")
    search = find_modes(target, rng, budget)
    proposal, _ = adaptive.adapt(target, search, rng, budget)
    result = adaptive.sample(target, search, proposal, rng, budget)
    return ladder.finished(target, search, result, rng, budget).as_estimate(target, "importance")
