"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra 2006).

The particles live on islands that never exchange members. The pilot islands choose the
temperatures and tune the moves. The others only follow, so each gives an unbiased estimate of
the evidence, and their spread gives its error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, PriorDraws, Tempered, Wrapper, or_zero_density
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import effective_size, log_mean, log_sum, resample
from marglik.numerics.optimize.scan import Scan
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.mcmc import Moves
from marglik.numerics.sampling.switches import find_switches
from marglik.numerics.structure import Block
from marglik.results import Check

# The number of islands. Ten are not pilots, which is the fewest whose spread gives a usable error.
N_ISLANDS = 16
# The number of islands that choose the temperatures and tune the moves.
N_PILOT_ISLANDS = 6
# The particles on an island, keyed by an upper limit on the cost of one point.
SIZES = {500: 128, 5000: 64, np.inf: 32}
# The target_se from which an island has half as many particles, unless it has the fewest already.
# The bridge then still reaches the target with its fewest sweeps.
COARSE_SE = 0.04
# The share of max_evaluations that gives the particles on an island, if that makes them fewer. All
# the islands together then spend about a third of the evaluations on a path of ten steps.
SIZE_SHARE = 1e-4
# The fewest particles on an island.
FEWEST_PARTICLES = 3
# The fraction of the prior that must have a finite density for tempering to start from the prior.
# With less, whole islands of particles would die out.
LEAST_SUPPORT = 0.05
# The fraction of the effective sample size that each step keeps, a little above the usual half.
KEPT_SHARE = 0.6
# A stage's moves stop once the rank correlation of the log likelihoods before and after them falls
# below this.
FORGOTTEN = 0.4
# The most sweeps of moves at one temperature.
MAX_SWEEPS = 5
# The most temperatures. Only a density that cannot be tempered takes this many.
MAX_STAGES = 1000
# The limit on the sd of the islands' log evidences, beyond three times what perfect mixing gives.
# More than this shows a heavy tail.
SPREAD = 0.5
REACHED = "temperature reached"


@dataclass(frozen=True, eq=False)
class Rebased(Wrapper):
    """The same joint density, with `reference` as its prior, for tempering to start from."""

    reference: Mixture

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        *parts, gradient = super().gradients(points, likelihood, likelihood, rows)
        if prior != likelihood:
            gradient = gradient + (prior - likelihood) * self.reference.gradient(points)
        return parts[0], parts[1], gradient

    def altered(
        self, points: Array, log_prior: Array, log_likelihood: Array
    ) -> tuple[Array, Array]:
        base = self.reference.log_density(points)
        return base, log_prior + log_likelihood - base

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        return PriorDraws(self.reference.draw(n, rng), np.zeros(n, dtype=bool))


@dataclass(frozen=True)
class Run:
    """A finished or interrupted run, with its `points` by island, pilots first.

    Attributes
    ----------
    log_evidences
        One for each island that is no pilot.
    variance
        What the variance of one of them would be if the moves mixed perfectly.
    beta
        The temperature reached. Below 1, the last step was taken in one leap.
    unsettled
        The fraction of the points that may be in the wrong state of the discrete variables.
    """

    density: Density
    points: Array
    moves: Moves
    log_evidences: Array
    variance: float
    beta: float
    unsettled: float


def starting_density(problem: Problem) -> Density:
    """Return the density to temper, based on the prior if possible and else on a wide Student-t.

    The prior is preferred because its draws reach every mode.
    """
    survey, dim = problem.survey, problem.density.dim
    supported = np.isfinite(survey.log_joint).mean() > LEAST_SUPPORT
    if survey.from_prior and supported and not survey.clipped.any():
        return problem.density
    wide = problem.search.spread.stretched(1 + 2 / dim)
    return Rebased(problem.density, Mixture((wide,), np.ones(1), 4 + dim / 4))


def island_size(density: Density) -> int:
    """Return the number of particles on an island, which is smaller for a costly density."""
    return next(size for cost, size in SIZES.items() if density.cost + 2 * density.dim < cost)


def temper(
    density: Density,
    rng: np.random.Generator,
    budget: Budget,
    earlier: Run | None = None,
    scan: Scan | None = None,
) -> Run:
    """Carry particles from the prior to the posterior, raising the likelihood to a power beta.

    Switches between discrete states are found at the posterior. Until then, those of an `earlier`
    run serve. The moves visit the peaks of the `scan`, or of that run's scan.
    """
    size = island_size(density)
    if budget.target_se >= COARSE_SE:
        size = max(size // 2, min(SIZES.values()))
    size = budget.within(size, SIZE_SHARE, FEWEST_PARTICLES)
    start = points = np.nan_to_num(density.draw_prior(N_ISLANDS * size, rng).points)
    scan = earlier.moves.scan if earlier else scan
    moves = Moves(density, points[: N_PILOT_ISLANDS * size], rng, budget, scan=scan)
    moves.switches = earlier.moves.switches if earlier else []
    log_likelihood = log_likelihood_of(density, points)
    log_evidences = np.zeros(N_ISLANDS)
    beta = variance = 0.0
    for stage in range(MAX_STAGES + 1):
        hurried = budget.expired or stage == MAX_STAGES
        step = 1 - beta if hurried else next_step(log_likelihood[: moves.n_pilots], 1 - beta)
        log_weights = (step * log_likelihood).reshape(N_ISLANDS, size)
        log_evidences += log_sum(log_weights.T) - np.log(size)
        variance += (N_ISLANDS * size / max(effective_size(log_weights.ravel()), 1) - 1) / size
        chosen = resample_islands(log_weights, rng)
        points = points[chosen]
        if hurried:
            break
        beta = 1.0 if step == 1 - beta else beta + step
        budget.report("Tempering", beta**0.2)

        before = scipy.stats.rankdata(log_likelihood[chosen[: moves.n_pilots]])
        moves.tune(tempered := Tempered(density, beta), points)
        if beta == 1:
            moves.switches = find_switches(density, points[: moves.n_pilots], start, budget)
        for _ in range(MAX_SWEEPS):
            moves.sweep(tempered, points)
            log_likelihood = log_likelihood_of(density, points)
            after = scipy.stats.rankdata(log_likelihood[: moves.n_pilots])
            if np.corrcoef(before, after)[0, 1] < FORGOTTEN or budget.expired:
                break
        if beta == 1:
            break
    unsettled = moves.settle(density, points, budget)
    return Run(density, points, moves, log_evidences[N_PILOT_ISLANDS:], variance, beta, unsettled)


def pooled(runs: list[Run], rng: np.random.Generator) -> Integral:
    """The estimate from all the islands of some runs."""
    log_evidences = np.concatenate([run.log_evidences for run in runs])
    variance = float(np.mean([run.variance for run in runs]))
    value, se = log_mean(log_evidences)
    n = len(log_evidences)  # so few that the error over their spread is Student's t
    se = max(se, np.sqrt(variance / n)) * np.sqrt((n - 1) / (n - 3))
    draws = np.concatenate([run.points[run.moves.n_pilots :] for run in runs])
    beta = min(run.beta for run in runs)
    checks = (
        Check.at_least(
            REACHED,
            beta,
            1,
            "Tempering was cut short before its particles reached the posterior; raise "
            "max_seconds.",
        ),
        Check.at_most(
            "spread of tempering runs",
            float(np.std(np.maximum(log_evidences, value - 1e3), ddof=1)),
            SPREAD + 3 * np.sqrt(variance),
            "Independent runs of tempering found different evidences, so their Markov chains do "
            "not mix or a mode is rarely found; reparametrise the model (non-centre it, or order a "
            "mixture's components), or pass NUTS draws as idata.",
        ),
    )
    result = Integral(value, se, rng.permutation(draws), len(draws) / 4, checks)
    return result.widened(max(run.unsettled for run in runs))


def log_likelihood_of(density: Density, points: Array) -> Array:
    """Return the log likelihood, with −inf where it is undefined or the prior is zero."""
    log_prior, log_likelihood = density.log_densities(points)
    return or_zero_density(np.where(np.isfinite(log_prior), log_likelihood, -np.inf))


def next_step(log_likelihood: Array, remaining: float, kept: float = KEPT_SHARE) -> float:
    """Return the rise in beta that leaves the fraction `kept` of the effective sample size.

    The fraction is of the points that have any density, and the rise is at most `remaining`.
    """
    finite, least = log_likelihood[np.isfinite(log_likelihood)], -700

    def surplus(log_step: float) -> float:
        return effective_size(np.exp(log_step) * (finite - finite.max())) / len(finite) - kept

    if len(finite) < 2 or surplus(np.log(remaining)) >= 0:
        return remaining
    if surplus(least) <= 0:
        return float(np.exp(least))
    return float(np.exp(scipy.optimize.brentq(surplus, least, np.log(remaining), xtol=0.01)))


def resample_islands(log_weights: Array, rng: np.random.Generator) -> Array:
    """Resample within each island, and return the indices of the chosen particles.

    An island with no weight left has an evidence of 0, and borrows another's particles.
    """
    size, alive = log_weights.shape[1], np.isfinite(log_weights).any(axis=1)
    lender = alive.argmax()
    sources = np.where(alive, np.arange(len(alive)), lender)
    return np.concatenate([i * size + resample(log_weights[i], size, rng) for i in sources])
