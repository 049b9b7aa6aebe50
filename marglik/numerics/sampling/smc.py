"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra 2006).

The particles live on islands that never exchange members. The pilot islands choose the
temperatures and tune the moves. The others only follow, so each gives an unbiased estimate of
the evidence, and their spread gives its error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import effective_size, log_mean, resample
from marglik.numerics.proposals.mixture import log_sum
from marglik.numerics.sampling.mcmc import Mover, Particles
from marglik.numerics.sampling.paths import Path
from marglik.results import Check

N_ISLANDS, N_PILOT_ISLANDS = 16, 6
KEPT_SHARE = 0.6  # of the effective sample size, at each step in temperature
MAX_SWEEPS = 5
MAX_STAGES = 1000


@dataclass(frozen=True)
class Tempered:
    """A finished or interrupted run.

    Attributes
    ----------
    log_evidences
        One for each island that is no pilot.
    variance
        What the variance of one of them would be if the moves mixed perfectly.
    beta
        The temperature reached. Below 1, the last step was taken in one leap.
    restarted
        Whether it set out from a mixture that covers what an earlier run had missed.
    failures
        Failed checks on what it missed itself.
    """

    particles: Particles
    mover: Mover
    log_evidences: Array
    variance: float
    beta: float
    restarted: bool = False
    failures: Sequence[Check] = ()


def temper(path: Path, rng: np.random.Generator, budget: Budget) -> Tempered:
    """Carry particles along `path` from beta = 0 to 1."""
    cost = path.target.compiled.backend.cost + 2 * path.target.dim
    size = 128 if cost < 500 else 64 if cost < 5000 else 32
    points = np.nan_to_num(path.draw(N_ISLANDS * size, rng))
    particles = Particles(points, *path.values(points))
    n_pilots = N_PILOT_ISLANDS * size
    mover = Mover(path, points[:n_pilots], rng)

    log_evidences = np.zeros(N_ISLANDS)
    beta = reached = variance = 0.0
    for stage in range(MAX_STAGES + 1):
        hurried = budget.expired or stage == MAX_STAGES
        step = 1 - beta if hurried else _next_step(particles.lift[:n_pilots], 1 - beta)
        log_weights = (step * particles.lift).reshape(N_ISLANDS, size)
        log_evidences += log_sum(log_weights.T) - np.log(size)
        variance += (N_ISLANDS * size / max(effective_size(log_weights.ravel()), 1) - 1) / size
        particles = particles.take(_resample_islands(log_weights, rng))
        beta = 1.0 if step == 1 - beta else beta + step
        if hurried:
            break
        reached = beta
        budget.report("Tempering", beta**0.2)
        _decorrelate(mover, particles, beta, budget)
        if beta == 1:
            break
    return Tempered(particles, mover, log_evidences[N_PILOT_ISLANDS:], variance, reached)


def pooled(runs: list[Tempered], rng: np.random.Generator) -> Integral:
    """The estimate from all the islands of some runs."""
    log_evidences = np.concatenate([run.log_evidences for run in runs])
    variance = float(np.mean([run.variance for run in runs]))
    value, se = log_mean(log_evidences)
    se = max(se, np.sqrt(variance / len(log_evidences)))
    draws = np.concatenate([run.particles.points[run.mover.n_pilots :] for run in runs])
    checks = (
        Check.at_least(
            "temperature reached",
            min(run.beta for run in runs),
            1,
            "Tempering was cut short; raise max_seconds.",
        ),
        Check.at_most(
            "spread of tempering runs",
            float(np.std(np.maximum(log_evidences, value - 1e3), ddof=1)),
            0.5 + 3 * np.sqrt(variance),
            "Independent runs found different evidences, so the moves do not mix or a mode is "
            "rarely found; reparametrise the model (non-centre it, or order a mixture's "
            "components), or pass NUTS draws as idata.",
        ),
        *runs[0].failures,
    )
    return Integral(value, se, "smc", rng.permutation(draws), len(draws) / 4, checks)


def _next_step(lift: Array, remaining: float) -> float:
    """The rise in beta that keeps `KEPT_SHARE` of the sample, among points with any density."""
    lift = lift[np.isfinite(lift)]

    def surplus(log_step: float) -> float:
        return effective_size(np.exp(log_step) * (lift - lift.max())) / len(lift) - KEPT_SHARE

    if len(lift) < 2 or surplus(np.log(remaining)) >= 0:
        return remaining
    if surplus(-700) <= 0:
        return float(np.exp(-700))
    return float(np.exp(optimize.brentq(surplus, -700, np.log(remaining), xtol=0.01)))


def _resample_islands(log_weights: Array, rng: np.random.Generator) -> Array:
    """Resample each island from itself. One with no weight left, whose evidence is 0, borrows."""
    size = log_weights.shape[1]
    alive = np.flatnonzero(np.isfinite(log_weights).any(axis=1))
    if not len(alive):
        return np.arange(log_weights.size)
    sources = [i if i in alive else rng.choice(alive) for i in range(len(log_weights))]
    return np.concatenate([i * size + resample(log_weights[i], size, rng) for i in sources])


def _decorrelate(mover: Mover, particles: Particles, beta: float, budget: Budget) -> None:
    """Sweep until the pilots' likelihoods have all but forgotten their order."""
    mover.tune(particles, beta)
    before = stats.rankdata(particles.lift[: mover.n_pilots])
    for _ in range(MAX_SWEEPS):
        mover.sweep(particles, beta)
        after = stats.rankdata(particles.lift[: mover.n_pilots])
        if np.corrcoef(before, after)[0, 1] < 0.4 or budget.expired:
            break
