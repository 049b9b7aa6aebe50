"""Integrating over the variances of a Gaussian formula, whose other parameters have a closed form.

Nothing has to be compiled for this. One variance is integrated by the trapezoid rule. Several are
sampled by importance, just as the collapsed route samples its global parameters.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.conjugate.g_priors import GPriors
from marglik.numerics.density import affordable, log_joint
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.latent.outline import outline
from marglik.numerics.monte_carlo import log_sum
from marglik.numerics.optimize.scales import along_rays
from marglik.numerics.sampling import reduced
from marglik.results import Check
from marglik.routes.loop import with_precision

NAME = "conjugate"
# The standard error of a result that has no Monte Carlo error. It is the smallest that a printout
# shows, and is far above the error of rounding and of the trapezoid rule.
LEAST_SE = 1e-4
# The step in log g. With k effects, the posterior's sd is at least about √(2 / (k + 1)), which is
# over twice this step for a few hundred effects.
STEP = 0.04
# How far the grid reaches below the prior's mode, where the prior falls as exp(-1 / g).
BELOW = 12.0
# How far it reaches above that mode, and above g = 1.
ABOVE = 45.0
# The distinct values of several variances among the posterior draws, as each needs a factorisation.
N_DISTINCT = 1000
# The fraction of the draws whose variances may be near the limit of floating point.
MOST_NEAR_LIMIT = 0.01
# The fraction of the time that this route may use, so that others can follow it.
TIME_SHARE = 0.8
ADVICE = "The effects are extremely large beside the noise; check the prior's scales."


@np.errstate(all="ignore")
def integrate(density: GPriors, rng: np.random.Generator, budget: Budget) -> Integral:
    """Return the integral, with draws of the variances alone."""
    if density.dim == 0:
        result = Integral(log_joint(density, np.empty((1, 0)))[0], LEAST_SE, np.empty((N_DRAWS, 0)))
    elif density.dim == 1:
        result = _by_trapezoid(density, rng)
    else:
        result = _by_importance(density, rng, budget.share(TIME_SHARE))
    result = with_precision(result, budget.with_target(max(budget.target_se, LEAST_SE)))
    return replace(result, route=NAME, tried={NAME: result.failures})


def completed(density: GPriors, result: Integral, rng: np.random.Generator) -> dict[str, Array]:
    """Posterior draws of the model's variables by name, in random order."""
    if density.dim <= 1:
        return density.completed(result.draws, 1, rng)
    distinct = rng.permutation(result.draws)[:N_DISTINCT]
    named, order = density.completed(distinct, N_DRAWS // N_DISTINCT, rng), rng.permutation(N_DRAWS)
    return {name: draws[order] for name, draws in named.items()}


def _by_trapezoid(density: GPriors, rng: np.random.Generator) -> Integral:
    """The trapezoid rule in log g, whose error falls exponentially as its step shrinks."""
    (mode,) = density.initial_point
    grid = np.arange(mode - BELOW, max(mode, 0) + ABOVE, STEP)
    logps = log_joint(density, grid[:, None])
    fine, coarse = log_sum(logps) + np.log(STEP), log_sum(logps[::2]) + np.log(2 * STEP)
    heights = np.exp(logps - fine)
    below = STEP * (np.cumsum(heights) - heights / 2)
    draws = np.interp(rng.random(N_DRAWS), below, grid)[:, None]
    checks = (
        Check.at_most("change with a coarser grid", abs(fine - coarse), LEAST_SE, ADVICE),
        Check.at_most("density at the ends of the grid", heights[[0, -1]].max(), LEAST_SE, ADVICE),
    )
    return Integral(float(fine), LEAST_SE, draws, N_DRAWS, checks)


def _by_importance(density: GPriors, rng: np.random.Generator, budget: Budget) -> Integral:
    """Search for the modes of several variances, and sample them."""
    widened = partial(along_rays, n_variances=density.n_variances)
    if (found := outline(density, rng, budget, widened=widened)) is None or found.fold:
        check = Check.at_least("modes of the global parameters", 0, 1, reduced.ADVICE)
        return Integral(np.nan).checked(check)
    # A few variances can have a long curved tail, which only many draws show.
    budget = replace(budget, n_draws=min(N_DRAWS, affordable(density, 8 * N_DRAWS, 0) // 8))
    result = reduced.integrate_exact(density, found, rng, budget).checked(*found.checks)
    share = density.are_near_limit(result.draws).mean()
    return result.checked(
        Check.at_most("share of draws near overflow", share, MOST_NEAR_LIMIT, ADVICE)
    )
