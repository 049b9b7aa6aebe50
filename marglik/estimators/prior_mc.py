"""The mean likelihood over prior draws."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import or_zero_density
from marglik.numerics.diagnostics import conflict as outposts
from marglik.numerics.diagnostics import floating_point as blind_spots
from marglik.numerics.monte_carlo import effective_size, weighted_mean
from marglik.numerics.optimize.survey import draw_forward, survey
from marglik.results import Check, Estimate
from marglik.routes.smc_bridge import without_parameters

MIN_ESS = 400
LARGEST_SHARE = 0.01
ADVICE = "A few prior draws carry the sum; raise n_draws, or use method='auto'."


@np.errstate(all="ignore")
def prior_mc(
    target: Target, *, rng: np.random.Generator, budget: Budget, n_draws: int | None = None
) -> Estimate:
    """Log evidence as the log of the likelihood's mean over prior draws.

    Unbiased for Z, but the draws that it needs grow exponentially with the information in the
    data, and with too few it falls short. It takes `n_draws`, or by default as many as
    ``target_se`` needs, up to about a million.
    """
    if n_draws is not None and not (isinstance(n_draws, int | np.integer) and n_draws >= 100):
        raise EvidenceError(f"n_draws must be a whole number of at least 100, but is {n_draws!r}.")
    if target.dim == 0:
        return without_parameters(target, rng).as_estimate(target, "prior_mc")
    target.draw_prior(1, rng)  # refuses a prior that PyMC cannot draw from
    look = survey(target, rng)

    def draw(n: int) -> tuple[Array, Array]:
        points = draw_forward(target, n, rng).points
        log_weights = or_zero_density(target.log_densities(points)[1]) - target.log_prior_mass
        return points, np.where(np.isnan(points).any(axis=1), -np.inf, log_weights)

    limits = (2**14, 2**20) if n_draws is None else (n_draws, n_draws)
    result, log_weights = weighted_mean(draw, target.dim, limits, "prior_mc", rng, budget)
    largest = np.exp(log_weights.max() - result.value) / len(log_weights)
    checks, notes = blind_spots.nan_check(target, look, result.draws, rng)
    result = result.checked(
        Check.at_least("effective sample size", effective_size(log_weights), MIN_ESS, ADVICE),
        Check.at_most("share of the largest weight", largest, LARGEST_SHARE, ADVICE),
        *checks,
        notes=tuple(notes),
    )
    if result.reliable:
        far = outposts.beyond_draws(target, result.draws, result.value, rng, budget)
        result = result.checked(*far.failures())
    return result.as_estimate(target, "prior_mc")
