"""Raising an evidence lower bound in stages of falling rate, and measuring it afresh."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import xarray as xr

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.results import Check

SCORING_ELEMENTS = 2**30  # bound on draws times coordinates times rows in one score
DRAW_ELEMENTS = 2**22  # bound on draws times coordinates held at once
MOST_BATCHES = 32  # of fresh draws, however far the standard error is from its target
GROWTH = 1.5  # of a stage's length, each time the rate falls

Q = TypeVar("Q")


@dataclass(frozen=True)
class Bound:
    """The evidence lower bound of a distribution q, from its draws.

    Where the model's density is zero or NaN, the bound of the whole of q would be −inf.
    This is the bound of q restricted to the rest: `outside` is the share cut off.
    """

    value: float
    se: float
    log_joint: float
    outside: float

    @classmethod
    def of(cls, log_joint: Array, log_q: Array) -> Bound:
        """From the two log densities at independent draws."""
        inside = np.isfinite(log_joint)
        count, share = inside.sum(), inside.mean()
        if count < 2:
            return cls(-math.inf, math.inf, -math.inf, 1 - share)
        ratios = log_joint[inside] - log_q[inside]
        with np.errstate(over="ignore"):
            se = math.sqrt((ratios.var(ddof=1) + 1 - share) / count)
            return cls(ratios.mean() + math.log(share), se, log_joint[inside].mean(), 1 - share)


@dataclass(frozen=True)
class Fit(Generic[Q]):
    """A fitted distribution, and the bound after each stage of the search.

    `gain` is what the last stage at some rate added to the bound, at most; it is inf if the
    search failed, or was cut short before that could be judged.
    """

    q: Q
    steps: list[int]
    bounds: list[Bound]
    gain: float
    tolerance: float

    def checks(self, final: Bound) -> tuple[Check, Check]:
        """Whether the `final` bound is as tight as this family allows."""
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
    left, gain, unfinished = list(rates), math.inf, 0.0
    while left and steps[-1] < max_steps and not budget.expired:
        budget.report("Raising the bound", 1 - len(left) / (len(rates) + 1))
        proposal, taken = stage(q, left[0], min(length, max_steps - steps[-1]))
        trial = score(proposal)
        change = trial.value - bound.value
        if accepted := trial.value >= best - 10 * tolerance:
            q, bound, best = proposal, trial, max(best, trial.value)
        steps.append(steps[-1] + taken)
        bounds.append(bound)
        complete, rising = taken >= length, change > tolerance
        judged = complete and accepted and (len(left) == 1 or rising)
        gain = max(change, unfinished) if judged else math.inf
        needed = sum(length * GROWTH**i for i in range(len(left)))
        hurried = len(left) > 1 and max_steps / 2 <= steps[-1] > max_steps - needed
        if complete and (hurried or not rising):
            unfinished = max(unfinished, change)
            left.pop(0)
            length = int(GROWTH * length)
    return Fit(q, steps, bounds, gain, tolerance)


def affordable_draws(target: Target, most: int, least: int) -> int:
    """How many draws one score may take."""
    cost = target.dim * max(target.n_observations, 1)
    return int(np.clip(SCORING_ELEMENTS // cost, least, most))


def fresh_bound(
    target: Target,
    log_densities: Callable[[Array], tuple[Array, Array]],
    rng: np.random.Generator,
    budget: Budget,
) -> Bound:
    """The bound from draws that played no part in the fit.

    `log_densities` takes standard normals to the log joint and log q at their points.
    """
    size = affordable_draws(target, max(min(4096, DRAW_ELEMENTS // target.dim), 8), 8)
    batches = []
    for done in range(1, 4 * affordable_draws(target, MOST_BATCHES // 4, 2) + 1):
        batches.append(log_densities(rng.standard_normal((size, target.dim))))
        bound = Bound.of(*np.concatenate(batches, axis=1))
        if budget.expired or (bound.se <= budget.target_se and done * size >= 16):
            break
    return bound
