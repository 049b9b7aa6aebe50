"""Draws from a ladder of power posteriors, for stepping stones and thermodynamic integration.

The power posterior at β is the prior times the likelihood to the power β. A rung is one value of β.
A pilot run chooses the rungs from 0 to 1, and tunes the Markov moves at each. Independent runs then
climb that fixed ladder. At each rung, a run's chains start from its resampled draws of the rung
below, so they need no burn-in.
"""

from __future__ import annotations

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Tempered, prior_points
from marglik.numerics.integral import N_DRAWS, agreement
from marglik.numerics.monte_carlo import effective_size, log_sum, resample
from marglik.numerics.sampling import smc
from marglik.numerics.sampling.mcmc import Moves
from marglik.results import Check

# The chains of the pilot, and of each run, unless the density is costly or evaluations are limited.
N_CHAINS = 128
# The share of max_evaluations that gives the number of the pilot's chains.
PILOT_SHARE = 0.0006
# The fewest chains of the pilot, from which moves can still be tuned.
FEWEST_PILOTS = 12
# The runs that climb together. They are the fewest whose spread gives a usable error.
N_RUNS = 10
# The most chains in a run.
MOST_CHAINS = 512
# The most times that the ladder is climbed, unless the run is to spend all of max_evaluations.
MOST_CLIMBS = 200
# The effective fraction of a rung's draws that is left when they are weighted to the next rung.
KEPT_SHARE = 0.8
# The highest first rung, so that even a short path has enough rungs for a quadrature.
HIGHEST_FIRST = 1 / 16
# The largest ratio of a rung's β to the one below. Thermodynamic integration works in log β, where
# its rule then has a relative error below a thousandth.
LARGEST_RATIO = 2.0
# A tuning costs the cube of the dimension. So one more rung is skipped between tunings for every so
# many coordinates.
PER_TUNING = 100
# The least effective sample size of the runs' evidences with which their spread is trusted.
FEWEST_EFFECTIVE = 5
# The further sweeps at the posterior that show whether the chains had fallen behind.
N_FURTHER = 4
# The factor on the standard error in the check on drift. That check assumes a normal error, and the
# quantiles of Student's t with so few runs are about this much further out.
DRIFT_WIDENING = 1.5
MIXING = (
    "The chains did not keep up as the power of the likelihood was raised; raise max_seconds, pass "
    "reference='posterior', or use method='auto'."
)


class Rung(NamedTuple):
    """A power of the likelihood, and the moves that were tuned to it."""

    beta: float
    moves: Moves


@dataclass(frozen=True)
class Path:
    """The draws of several independent runs at each of the `betas`, which go from 0 to 1.

    Attributes
    ----------
    log_likelihoods
        The draws' log likelihoods, shaped (rung, run, draw).
    points
        The posterior draws of the latest climb's runs, shaped (run, draw, dim).
    reached
        The highest rung at which the chains were still moved. It is 1 unless the budget ran out.
    """

    betas: Array
    log_likelihoods: Array
    points: Array
    reached: float

    @cached_property
    def log_stones(self) -> Array:
        """Each run's log ratio of the evidences at successive rungs, shaped (rung - 1, run)."""
        log_weights = np.diff(self.betas)[:, None, None] * self.log_likelihoods[:-1]
        return log_sum(np.moveaxis(log_weights, 2, 0)) - np.log(log_weights.shape[2])

    @property
    def least_error(self) -> float:
        """The error of the log evidence if every draw were independent of all the others.

        The spread of a few runs can come out smaller by chance, and this then takes its place.
        """
        log_weights = np.diff(self.betas)[:, None, None] * self.log_likelihoods[:-1]
        n = log_weights[0].size
        return math.sqrt(
            sum(abs(1 / max(effective_size(x.ravel()), 1) - 1 / n) for x in log_weights)
        )

    def joined(self, other: Path) -> Path:
        """Return the path with the runs of both."""
        both = np.concatenate([self.log_likelihoods, other.log_likelihoods], axis=1)
        return Path(self.betas, both, other.points, self.reached)

    def posterior_draws(self, rng: np.random.Generator) -> Array:
        """Return the latest `points`, resampled in proportion to the evidence of their runs."""
        n_runs, size, _ = self.points.shape
        log_weights = np.repeat(self.log_stones.sum(axis=0)[-n_runs:], size)
        return np.concatenate(self.points)[resample(log_weights, min(N_DRAWS, n_runs * size), rng)]


class Ladder:
    """The rungs that a pilot chooses for a density whose prior can be drawn from."""

    def __init__(self, density: Density, rng: np.random.Generator, budget: Budget) -> None:
        self._density, self._rng, self._budget = density, rng, budget
        self._size = min(N_CHAINS, smc.island_size(density))
        n_pilots, before = budget.within(N_CHAINS, PILOT_SHARE, FEWEST_PILOTS), budget.meter.spent
        self.rungs, self._reached = self._pilot(n_pilots, budget.share(0.5))
        if budget.meter.is_limiting:
            # Size the runs so that a whole number of climbs uses the evaluations that are left. A
            # pilot chain also tunes the moves, so its cost is a safe estimate of a later chain's.
            per_chain = max(budget.meter.spent - before, 1) / n_pilots
            affordable = budget.evaluations_left / per_chain / N_RUNS
            largest = MOST_CHAINS if budget.spends_all else self._size
            self._size = max(2, int(affordable / max(1, math.ceil(affordable / largest))))

    def _pilot(self, n: int, budget: Budget) -> tuple[list[Rung], float]:
        """Return the rungs above 0, and the highest β that `n` pilot chains reached.

        If the budget runs out, that β is below 1, and the last rung leaps from it to 1.
        """
        density, rng, rungs, beta = self._density, self._rng, list[Rung](), 0.0
        points = prior_points(density, n, rng)
        moves = Moves(density, points, rng, budget)
        while beta < 1:
            if budget.expired or len(rungs) == smc.MAX_STAGES:
                return [*rungs, Rung(1.0, moves)], beta
            log_likelihood = smc.log_likelihood_of(density, points)
            highest = min(1.0, LARGEST_RATIO * beta) if beta else HIGHEST_FIRST
            step = smc.next_step(log_likelihood, highest - beta, KEPT_SHARE)
            beta = highest if step == highest - beta else beta + step
            budget.report("Choosing the power posteriors", beta**0.2)
            points = points[resample(step * log_likelihood, n, rng)]
            if len(rungs) % (1 + density.dim // PER_TUNING) == 0:
                moves.tune(Tempered(density, beta), points)
            moves.sweep(Tempered(density, beta), points)
            rungs.append(Rung(beta, copy(moves)))
        return rungs, 1.0

    @property
    def cost(self) -> float:
        """The work of one `climb`."""
        return N_RUNS * self._size * sum(rung.moves.cost(self._density) for rung in self.rungs)

    def climb(self) -> Path:
        """Let `N_RUNS` independent runs climb from the prior to the posterior."""
        density, rng, budget, shape = self._density, self._rng, self._budget, (N_RUNS, self._size)
        points = prior_points(density, math.prod(shape), rng)
        log_likelihoods, below, reached = [smc.log_likelihood_of(density, points)], 0.0, 0.0
        for beta, moves in self.rungs:
            budget.report("Drawing from the power posteriors", beta**0.2)
            chosen = smc.resample_islands((beta - below) * log_likelihoods[-1].reshape(shape), rng)
            points, log_likelihood, below = points[chosen], log_likelihoods[-1][chosen], beta
            if not budget.expired:
                moves.sweep(Tempered(density, beta), points, adapt=False)
                log_likelihood, reached = smc.log_likelihood_of(density, points), beta
            log_likelihoods.append(log_likelihood)
        betas = np.array([0.0, *(rung.beta for rung in self.rungs)])
        by_run = np.reshape(log_likelihoods, (-1, *shape))
        return Path(betas, by_run, points.reshape(*shape, -1), min(reached, self._reached))

    def checks(self, path: Path) -> list[Check]:
        """Check that the runs reached the posterior, agree with each other, and kept up with it."""
        short = (
            "The run ended before the power of the likelihood reached 1, which is the posterior; "
            "raise max_seconds."
        )
        n_effective = effective_size(path.log_stones.sum(axis=0))
        checks = [
            Check.at_least(smc.REACHED, path.reached, 1, short),
            Check.at_least("effective runs", n_effective, FEWEST_EFFECTIVE, MIXING),
        ]
        if not all(check.passed for check in checks):
            return checks
        points = np.concatenate(path.points)
        with self._budget.checking():
            for _ in range(N_FURTHER):
                self.rungs[-1].moves.sweep(self._density, points, adapt=False)
            later = smc.log_likelihood_of(self._density, points).reshape(N_RUNS, -1)
        changes = (later - path.log_likelihoods[-1, -N_RUNS:]).mean(axis=1)
        se = DRIFT_WIDENING * changes.std(ddof=1) / math.sqrt(N_RUNS)
        return [*checks, agreement("drift at the posterior", abs(changes.mean()), (se,), MIXING)]
