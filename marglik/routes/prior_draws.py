"""The mean likelihood over prior draws, which needs no search where the data say little."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_zero_density
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import USE_AUTO, Integral
from marglik.numerics.monte_carlo import effective_size, weighted_mean
from marglik.numerics.problem import Problem
from marglik.results import Check
from marglik.routes.route import Route

DRAWS = 2**14, 2**20  # the fewest and the most, by default
MIN_ESS = 400
LARGEST_SHARE = 0.01
LEAST_EFFICIENCY = 0.04  # in the survey; the most draws then give an se of 0.005
ADVICE = f"A few prior draws carry the sum; raise n_draws, or {USE_AUTO}"


def mean_likelihood(problem: Problem, limits: tuple[int, int] = DRAWS) -> Integral:
    """A draw that failed, or that the prior forbids, counts as zero."""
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
    return result.checked(*missed.failures(result.se))


def integrate(problem: Problem) -> Integral | Check:
    """Give up at once if the survey's draws show that too few would count."""
    look = problem.survey
    log_weights = np.where(np.isfinite(look.log_joint), look.log_likelihood, -np.inf)
    share = effective_size(log_weights) / len(log_weights) * look.from_prior
    check = Check.at_least("effective share of draws", share, LEAST_EFFICIENCY, ADVICE)
    return mean_likelihood(problem) if check.passed else check


ROUTE = Route("prior draws", integrate, applies=lambda structure: structure.dim > 0)
