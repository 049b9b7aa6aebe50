"""Raising an evidence lower bound (ELBO) in stages, and measuring it on fresh draws.

The bound of a distribution q is the mean of log joint − log q under q. `climb` lowers the learning
rate whenever a stage stops raising it. The bound that is reported comes from `fresh_bound`, since
draws that chose the fit would overstate it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import xarray as xr

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.proposals.affine import Affine
from marglik.results import Check

# The limit on draws times coordinates times rows in one score.
SCORING_ELEMENTS = 2**30
# The limit on draws times coordinates that are held at once.
DRAW_ELEMENTS = 2**22
# The most batches of fresh draws, however far the standard error is from its target.
MOST_BATCHES = 32
# The factor by which a stage lengthens each time that the learning rate falls.
GROWTH = 1.5

Q = TypeVar("Q")


@dataclass(frozen=True)
class Bound:
    """The evidence lower bound of a distribution q, estimated from its draws.

    If q has mass where the model's density is zero or NaN, its bound is −inf. So this is the bound
    of q restricted to the rest of the space, and `outside` is the fraction of q that was cut off.
    """

    value: float
    se: float
    log_joint: float
    outside: float

    @classmethod
    def of(cls, log_joint: Array, log_q: Array) -> Bound:
        """Estimate the bound from the two log densities at independent draws of q."""
        inside = np.isfinite(log_joint)
        count, fraction = inside.sum(), inside.mean()
        if count < 2:
            return cls(-math.inf, math.inf, -math.inf, 1 - fraction)
        ratios = log_joint[inside] - log_q[inside]
        with np.errstate(over="ignore"):
            se = math.sqrt((ratios.var(ddof=1) + 1 - fraction) / count)
            return cls(
                ratios.mean() + math.log(fraction), se, log_joint[inside].mean(), 1 - fraction
            )


@dataclass(frozen=True)
class Fit(Generic[Q]):
    """A fitted distribution, and the bound after each stage of the search.

    `gain` is the most that the last stage at any one rate added to the bound. It is inf if the
    search failed, or was cut short before that could be judged.
    """

    q: Q
    steps: list[int]
    bounds: list[Bound]
    gain: float
    tolerance: float

    def checks(self, final: Bound) -> tuple[Check, Check]:
        """Return the checks that the `final` bound is as tight as this family allows."""
        return (
            Check.at_most(
                "gain of the last stage",
                self.gain,
                self.tolerance,
                "The fit has not converged, so the bound is loose; raise max_steps or max_seconds.",
            ),
            Check.at_most(
                "share of draws with no density",
                final.outside,
                0.01,
                "The density is zero or NaN where the Gaussian has mass, and gradients cannot see "
                "that edge, so the bound is loose; give the variable a prior with that support.",
            ),
        )

    def curves(self) -> xr.Dataset:
        """The bound and its two parts by step."""
        bound, log_joint = np.array([(b.value, b.log_joint) for b in self.bounds]).T
        parts = {"bound": bound, "entropy": bound - log_joint, "log_joint": log_joint}
        return xr.Dataset({name: ("step", x) for name, x in parts.items()}, {"step": self.steps})


def climb(
    q: Q,
    bound: Bound,
    stage: Callable[[Q, float, int], tuple[Q, int]],
    score: Callable[[Q], Bound],
    *,
    rates: Sequence[float],
    length: int,
    tolerance: float,
    max_steps: int,
    budget: Budget,
) -> Fit[Q]:
    """Run ``stage(q, rate, n_steps)`` from `q`, lowering the rate when a stage gains nothing.

    The rate also falls when `max_steps` leaves only enough for one stage at each lower rate,
    since most of a short run's gap is the jitter of a high one. Such a fit has not converged.
    """
    if bound.value == -math.inf:
        raise EvidenceError(
            "The log density is NaN or infinite around every starting point; check the data "
            "and the priors, or pass initvals."
        )
    steps, bounds, best = [0], [bound], bound.value
    rates_left, gain, unfinished = list(rates), math.inf, 0.0
    while rates_left and steps[-1] < max_steps and not budget.expired:
        budget.report("Raising the bound", 1 - len(rates_left) / (len(rates) + 1))
        proposal, taken = stage(q, rates_left[0], min(length, max_steps - steps[-1]))
        trial = score(proposal)
        change = trial.value - bound.value
        if accepted := trial.value >= best - 10 * tolerance:
            q, bound, best = proposal, trial, max(best, trial.value)
        steps.append(steps[-1] + taken)
        bounds.append(bound)
        complete, rising = taken >= length, change > tolerance
        judged = complete and accepted and (len(rates_left) == 1 or rising)
        gain = max(change, unfinished) if judged else math.inf
        needed = sum(length * GROWTH**i for i in range(len(rates_left)))
        hurried = len(rates_left) > 1 and max_steps / 2 <= steps[-1] > max_steps - needed
        if complete and (hurried or not rising):
            unfinished = max(unfinished, change)
            rates_left.pop(0)
            length = int(GROWTH * length)
    return Fit(q, steps, bounds, gain, tolerance)


def affordable_draws(density: Density, most: int, least: int) -> int:
    """How many draws one score may take."""
    cost = density.dim * max(density.n_observations, 1)
    return int(np.clip(SCORING_ELEMENTS // cost, least, most))


def bound_of(density: Density, q: Affine, z: Array) -> Bound:
    """The bound of a Gaussian, on all the data and in float64, at its draws ``q.to_x(z)``."""
    return Bound.of(log_joint(density, q.to_x(z)), q.log_density(z))


def fresh_bound(density: Density, q: Affine, rng: np.random.Generator, budget: Budget) -> Bound:
    """The bound from draws that played no part in the fit."""
    size = affordable_draws(density, max(min(4096, DRAW_ELEMENTS // density.dim), 8), 8)
    most = 4 * size * affordable_draws(density, MOST_BATCHES // 4, 2)
    parts: list[tuple[Array, Array]] = []

    def bound() -> Bound:
        return Bound.of(*np.concatenate(parts, axis=1))

    for n in budget.batches("Scoring the bound", lambda: bound().se, max(size, 16), most, size):
        z = rng.standard_normal((n, density.dim))
        parts.append((log_joint(density, q.to_x(z)), q.log_density(z)))
    return bound()
