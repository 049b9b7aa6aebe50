"""The mean likelihood over prior draws, which needs no search where the data say little."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_zero_density
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import USE_AUTO, Integral
from marglik.numerics.monte_carlo import effective_size, weighted_mean
from marglik.numerics.problem import Problem
from marglik.numerics.sampling import unvisited
from marglik.results import Check
from marglik.routes.route import Route

# The fewest and the most prior draws, by default.
DRAWS = 2**14, 2**20
# The smallest effective sample size with which the mean is trusted.
MIN_ESS = 400
# The largest fraction of the sum that a single draw may carry.
LARGEST_SHARE = 0.01
# The smallest effective fraction of the survey's draws with which the route is tried. The most
# draws then give a standard error of 0.005.
LEAST_EFFICIENCY = 0.04
ADVICE = (
    "A few prior draws dominate the average of the likelihood, so that average is unreliable; "
    f"raise n_draws, or {USE_AUTO}"
)


def mean_likelihood(problem: Problem, limits: tuple[int, int] = DRAWS) -> Integral:
    """Return the log of the mean likelihood over prior draws, with its checks.

    `limits` are the fewest and the most draws. A draw that failed, or that the prior forbids,
    counts as zero.
    """
    density, rng = problem.density, problem.rng

    def draw(n: int) -> tuple[Array, Array]:
        points, clipped = density.draw_prior(n, rng)
        log_prior, log_likelihood = density.log_densities(points)
        allowed = (np.isfinite(log_prior) | clipped) & ~np.isnan(points).any(axis=1)
        return points, np.where(allowed, or_zero_density(log_likelihood), -np.inf)

    result, log_weights, _ = weighted_mean(draw, density, limits, rng, problem.budget)
    largest = np.exp(log_weights.max() - result.value) / len(log_weights)
    result = result.checked(
        Check.at_least("effective sample size", effective_size(log_weights), MIN_ESS, ADVICE),
        Check.at_most("share of the largest weight", largest, LARGEST_SHARE, ADVICE),
    )
    if not result.reliable:
        return result
    missed = conflict.beyond_draws(problem, result.draws, result.value)
    return result.checked(*missed.failures(result.se), *unvisited.failures(problem, result))


def integrate(problem: Problem) -> Integral | Check:
    """Return the mean likelihood, or a failed check if the survey shows that few draws count."""
    survey = problem.survey
    log_weights = np.where(np.isfinite(survey.log_joint), survey.log_likelihood, -np.inf)
    efficiency = effective_size(log_weights) / len(log_weights) if survey.from_prior else 0.0
    check = Check.at_least("effective share of draws", efficiency, LEAST_EFFICIENCY, ADVICE)
    return mean_likelihood(problem) if check.passed else check


ROUTE = Route("prior draws", integrate, applies=lambda structure: structure.dim > 0)
