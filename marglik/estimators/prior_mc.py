"""The mean likelihood over prior draws."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from marglik import inputs
from marglik.estimators._shared import by_route
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.results import Estimate
from marglik.routes.prior_draws import DRAWS, mean_likelihood
from marglik.routes.route import Route

SUMS_STATES = True


def prior_mc(
    target: Target, *, rng: np.random.Generator, budget: Budget, n_draws: int | None = None
) -> Estimate:
    """Log evidence as the log of the likelihood's mean over prior draws.

    Unbiased for Z, but the draws that it needs grow exponentially with the information in the
    data, and with too few it falls short. It takes `n_draws`, or by default as many as
    ``target_se`` needs, up to about a million.
    """
    limits = DRAWS[0], budget.or_unlimited(DRAWS[1])
    if n_draws is not None:
        limits = (inputs.whole("n_draws", n_draws, 100),) * 2
    target.draw_prior(1, rng)  # refuses a prior that PyMC cannot draw from
    # From PyMC's own draws, of which those that the prior forbids count as zero.
    route = Route("prior_mc", partial(mean_likelihood, limits=limits))
    result = by_route(target.normalised(0.0), "prior_mc", rng, budget, route)
    return replace(result, value=result.value - target.log_prior_mass)
