"""Runs of nested sampling by BlackJAX's slice sampler, and the evidence from their dead points.

A run keeps a set of live points. It repeatedly lets the lowest of them die, and replaces them by
draws of the prior that have a higher likelihood. Each death shrinks the prior mass that is left by
a factor whose distribution is known. Independent runs merge into one run with all their live points
(Skilling 2006).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, prior_points
from marglik.numerics.monte_carlo import log_sum
from marglik.numerics.sampling.smc import log_likelihood_of
from marglik.numerics.terms import Loops

# The fewest live points of a run.
FEWEST_LIVE = 100
# The live points for each coordinate, from which the slices take their covariance.
LIVE_PER_COORDINATE = 10
# One in so many of the live points is replaced at a time.
REPLACED_ONE_IN = 4
# The slices for each coordinate that make a new point forget the point that it started from.
# BlackJAX asks for at least two.
SLICES_PER_COORDINATE = 3
# The fewest slices for a new point.
FEWEST_SLICES = 5
# A run ends when its live points hold less than this share of the evidence. They then join the dead
# points, so that their share is not lost.
LAST_SHARE = 0.02
# The evaluations that one slice is expected to take, until the first step has been counted.
PER_SLICE = 5


@dataclass(frozen=True)
class Dead:
    """The dead points of one run or more, in order of their log likelihoods.

    Each was born as a draw of the prior above the log likelihood in `births`, which is NaN for the
    first live points. `remaining` is the estimated share of the evidence that the live points held
    when the run ended, or the largest such share among merged runs.
    """

    points: Array
    log_likelihoods: Array
    births: Array
    remaining: float

    @classmethod
    def merged(cls, parts: list[Dead]) -> Dead:
        """Return the run that has all the points of the `parts`."""
        log_likelihoods = np.concatenate([part.log_likelihoods for part in parts])
        order = np.argsort(log_likelihoods)
        points = np.concatenate([part.points for part in parts])[order]
        births = np.concatenate([part.births for part in parts])[order]
        return cls(points, log_likelihoods[order], births, max(part.remaining for part in parts))

    def quadrature(self) -> tuple[float, float, Array]:
        """Return the log evidence, its standard error, and the log weight of each point.

        With n points alive, a death shrinks the log of the prior mass by 1/n, give or take 1/n.
        """
        is_first = np.isnan(self.births)
        n_born = is_first.sum() + np.searchsorted(
            np.sort(self.births[~is_first]), self.log_likelihoods
        )
        # The points alive at a death are those born below its likelihood, less those already dead.
        shrinkages = 1 / np.maximum(n_born - np.arange(len(n_born)), 1)
        log_masses = -np.cumsum(shrinkages)
        log_widths = log_masses + np.log(np.expm1(shrinkages))
        log_widths[-1] = log_masses[-1] + shrinkages[-1]  # the last point takes all that is left
        value = float(log_sum(log_weights := self.log_likelihoods + log_widths))
        # The error is by the delta method. A larger shrinkage takes weight from all later points,
        # and gives the prior mass that they lose to this point. `slopes` holds the net effect on
        # log Z.
        later = 1 - np.cumsum(np.exp(log_weights - value))
        slopes = later - np.exp(self.log_likelihoods + log_masses - value)
        return value, float(np.linalg.norm((slopes * shrinkages)[:-1])), log_weights


def run(density: Density, loops: Loops, rng: np.random.Generator, budget: Budget) -> Dead:
    """Make one run, which ends early if the budget does."""
    n_live = max(FEWEST_LIVE, LIVE_PER_COORDINATE * density.dim)
    n_replaced = n_live // REPLACED_ONE_IN
    n_slices = max(FEWEST_SLICES, SLICES_PER_COORDINATE * density.dim)
    points = prior_points(density, n_live, rng)
    logls, births = log_likelihood_of(density, points), np.full(n_live, np.nan)
    # `log_mass` is the prior mass that is left. `log_dead` and `log_live` are rough evidences of
    # the dead and the live points, which serve only to end the run.
    parts, log_mass, log_dead, cost = (
        list[Dead](),
        0.0,
        -math.inf,
        PER_SLICE * n_replaced * n_slices,
    )
    while True:
        log_live = log_mass + float(log_sum(logls)) - math.log(n_live)
        remaining = float(np.exp(log_live - np.logaddexp(log_live, log_dead)))
        lowest = np.argsort(logls)[:n_replaced]
        if not (logls > logls[lowest].max()).any():  # the rest is one plateau of the likelihood
            remaining = 0.0
            break
        budget.report("Nested sampling", 1 - remaining)
        if remaining < LAST_SHARE or budget.expired or budget.evaluations_left < cost:
            break
        seed, sizes = rng.integers(2**31), {"n_replaced": n_replaced, "n_slices": n_slices}
        *found, cost = jax.device_get(loops.run(_replace_lowest, points, births, seed, **sizes))
        loops.count(int(cost))
        dead_points, dead_logls, dead_births = found[0]
        parts.append(Dead(dead_points, dead_logls, dead_births, remaining=0.0))
        shrinkage = np.sum(1 / np.arange(n_live, n_live - n_replaced, -1))
        log_mean = float(log_sum(logls[lowest])) - math.log(n_replaced)
        log_dead = np.logaddexp(log_dead, log_mass + math.log(-math.expm1(-shrinkage)) + log_mean)
        (points, logls, births), log_mass = found[1], log_mass - shrinkage
    return Dead.merged([*parts, Dead(points, logls, births, remaining)])


def _replace_lowest(
    terms: Any, data: Any, points: Any, births: Any, seed: Any, *, n_replaced: int, n_slices: int
) -> Any:
    """Take one step of BlackJAX's sampler; return the dead, the living, and the evaluations."""
    import blackjax

    def part(number: int) -> Any:
        return lambda x: jnp.nan_to_num(terms(x, data, None)[number], nan=-jnp.inf, neginf=-jnp.inf)

    sampler = blackjax.nss(part(0), part(1), n_slices, n_replaced)
    state = sampler.init(points)
    state = state._replace(particles=state.particles._replace(loglikelihood_birth=births))
    state, info = sampler.step(jax.random.key(seed), state)
    # A slice evaluates both ends of its first bracket, and a point for each later change of it.
    cost = jnp.sum(2 + info.update_info.num_expansions + info.update_info.num_shrink)
    dead, living = (
        (x.position, x.loglikelihood, x.loglikelihood_birth)
        for x in (info.particles, state.particles)
    )
    return dead, living, cost
