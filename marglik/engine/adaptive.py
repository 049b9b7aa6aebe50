"""Adaptive importance sampling from a mixture placed on the modes."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.engine.budget import Budget
from marglik.engine.density import log_joint
from marglik.engine.integral import Integral
from marglik.engine.mixture import Mixture, log_sum
from marglik.engine.modes import ModeSearch
from marglik.engine.survey import Survey
from marglik.engine.weights import effective_size, tail_check, weighted_mean
from marglik.results import Check
from marglik.target import Target

N_PILOT = 2048
MAX_ROUNDS = 6
MIN_EFFICIENCY = 0.15
PARETO_K = 0.6  # stricter than the usual 0.7, near which the standard error comes out too small
ADVICE = (
    "The proposal fits the posterior badly; use method='auto', which then samples by tempering."
)


def adapt(
    target: Target, search: ModeSearch, rng: np.random.Generator, budget: Budget
) -> tuple[Mixture, float]:
    """Fit a proposal in rounds; return it, and the effective share of its draws."""
    frames = tuple(mode.frame for mode in search.modes) or (search.best.frame,)
    shares = 0.9 * search.shares + 0.1 / len(frames) if search.modes else np.ones(1)
    proposal = best = Mixture(frames, shares, df=6.0 + 6 * target.dim)
    efficiency = 0.0
    for round_ in range(MAX_ROUNDS):
        budget.report("Fitting a proposal", round_ / MAX_ROUNDS)
        points = proposal.draw(N_PILOT, rng)
        heights = log_joint(target, points)
        log_weights = heights - proposal.log_density(points)
        share = effective_size(log_weights) / N_PILOT
        gaining = share > 1.15 * efficiency or round_ < 3
        if share > efficiency:
            best, efficiency = proposal, share
        if not gaining or share == 0 or share > 0.85 or budget.expired:
            break
        proposal = proposal.adapted(points, heights, log_weights)
        if round_ and share > 0.5:  # near enough for one more step to be safe
            return proposal, share
    return best, efficiency


def sample(
    target: Target,
    search: ModeSearch,
    proposal: Mixture,
    rng: np.random.Generator,
    budget: Budget,
    pareto_k: float = PARETO_K,
) -> Integral:
    """Estimate from fresh draws, so that the adaptation cannot bias the mean."""

    def draw(n: int) -> tuple[Array, Array]:
        points = proposal.draw(n, rng)
        return points, log_joint(target, points) - proposal.log_density(points)

    most = int(np.clip(1.5 / MIN_EFFICIENCY / budget.target_se**2, 2**14, 2**25))
    result, log_weights = weighted_mean(draw, target.dim, (4096, most), "importance", rng, budget)
    efficiency = effective_size(log_weights) / len(log_weights)
    checks = [
        search.check,
        tail_check(log_weights, ADVICE, pareto_k),
        Check.at_least("effective share of draws", efficiency, MIN_EFFICIENCY, ADVICE),
    ]
    if search.survey.from_prior:
        share = _uncovered(search.survey, proposal, log_weights.max(), result.value)
        checks.append(Check.at_most("mass outside the proposal", share, 0.005, ADVICE))
    return result.checked(*checks)


def _uncovered(survey: Survey, proposal: Mixture, largest: float, log_evidence: float) -> float:
    """The share of the evidence that prior draws find where the proposal's draws never went."""
    outside = (survey.log_joint - proposal.log_density(survey.points) > largest) & ~survey.clipped
    found = log_sum(np.where(outside, survey.log_likelihood, -np.inf)) - np.log(len(outside))
    return float(np.exp(found - log_evidence))
