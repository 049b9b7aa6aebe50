"""The mean likelihood over prior draws."""

from __future__ import annotations

import numpy as np

from marglik import inputs
from marglik.compat import Array
from marglik.estimators._shared import by_route
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import or_zero_density
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import effective_size, weighted_mean
from marglik.numerics.problem import Problem
from marglik.results import Check, Estimate
from marglik.routes.route import Route

DRAWS = 2**14, 2**20  # the fewest and the most, by default
MIN_ESS = 400
LARGEST_SHARE = 0.01
ADVICE = "A few prior draws carry the sum; raise n_draws, or use method='auto'."


def prior_mc(
    target: Target, *, rng: np.random.Generator, budget: Budget, n_draws: int | None = None
) -> Estimate:
    """Log evidence as the log of the likelihood's mean over prior draws.

    Unbiased for Z, but the draws that it needs grow exponentially with the information in the
    data, and with too few it falls short. It takes `n_draws`, or by default as many as
    ``target_se`` needs, up to about a million.
    """
    limits = DRAWS if n_draws is None else (inputs.whole("n_draws", n_draws, 100),) * 2
    target.draw_prior(1, rng)  # refuses a prior that PyMC cannot draw from
    density = target.density

    def draw(n: int) -> tuple[Array, Array]:
        points = density.draw_prior(n, rng).points
        log_weights = or_zero_density(density.log_densities(points)[1]) - target.log_prior_mass
        return points, np.where(np.isnan(points).any(axis=1), -np.inf, log_weights)

    def integrate(problem: Problem) -> Integral:
        result, log_weights = weighted_mean(draw, density.dim, limits, rng, budget)
        largest = np.exp(log_weights.max() - result.value) / len(log_weights)
        result = result.checked(
            Check.at_least("effective sample size", effective_size(log_weights), MIN_ESS, ADVICE),
            Check.at_most("share of the largest weight", largest, LARGEST_SHARE, ADVICE),
        )
        if not result.reliable:
            return result
        missed = conflict.beyond_draws(problem, result.draws, result.value)
        return result.checked(*missed.failures(result.se))

    return by_route(target, "prior_mc", rng, budget, Route("prior_mc", integrate))
