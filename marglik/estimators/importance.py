"""Adaptive importance sampling alone."""

from __future__ import annotations

import numpy as np

from marglik.estimators._shared import by_route
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.sampling.joint import adapt, sample
from marglik.results import Estimate
from marglik.routes.route import Route

SUMS_STATES = True


def importance(target: Target, *, rng: np.random.Generator, budget: Budget) -> Estimate:
    """Log evidence as the mean weight of draws from a Student-t mixture fitted to the modes.

    Fast and precise where the posterior has a few smooth, roughly elliptical modes. Elsewhere
    the weights grow a heavy tail, and the checks on Pareto k and the sample size fail.
    """
    route = Route("importance", lambda problem: sample(problem, adapt(problem).proposal))
    return by_route(target, "importance", rng, budget, route)
