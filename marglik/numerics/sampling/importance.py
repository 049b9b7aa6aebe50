"""Adaptive importance sampling from a mixture placed on the modes."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.diagnostics import conflict as outposts
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import effective_size, log_mean, tail_check, weighted_mean
from marglik.numerics.optimize.multistart import ModeSearch
from marglik.numerics.optimize.survey import Survey
from marglik.numerics.proposals.mixture import Mixture, log_sum
from marglik.numerics.sampling.mcmc import Mover, Particles
from marglik.numerics.sampling.paths import PosteriorPath
from marglik.results import Check

N_PILOT = 2048
MAX_ROUNDS = 6
MIN_EFFICIENCY, NEARLY_EXACT = 0.25, 0.85
N_CHAINS, N_SWEEPS = 512, 5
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
    ceiling = log_weights.max()
    outside = (
        _found_by_prior(search.survey, proposal, log_weights) if search.survey.from_prior else 0.0
    )
    if efficiency < NEARLY_EXACT and all(check.passed for check in checks):
        outside = max(outside, _found_by_moves(target, result.draws, proposal, ceiling, rng))
    if all(check.passed for check in checks):

        def unseen(points: Array, heights: Array) -> Array:
            return heights - proposal.log_density(points) > ceiling

        far = outposts.beyond(target, proposal, unseen, result.draws, result.value, rng, budget)
        outside = max(outside, far.share)
    limit = max(0.005, (result.se or 0) / 2)
    return result.checked(
        *checks, Check.at_most("mass outside the proposal", outside, limit, ADVICE)
    )


def _found_by_prior(survey: Survey, proposal: Mixture, log_weights: Array) -> float:
    """The share of the evidence that prior draws find at weights above all of the proposal's."""
    log_proposal = proposal.log_density(survey.points)
    outside = (survey.log_joint - log_proposal > log_weights.max()) & ~survey.clipped
    # Either sample could have drawn the point (the balance heuristic of Veach and Guibas 1995).
    chances = np.logaddexp(
        survey.log_prior + np.log(len(outside)), log_proposal + np.log(len(log_weights))
    )
    found = log_sum(np.where(outside, survey.log_joint - chances, -np.inf))
    return float(np.exp(found - log_mean(log_weights)[0]))


def _found_by_moves(
    target: Target, draws: Array, proposal: Mixture, ceiling: float, rng: np.random.Generator
) -> float:
    """The share of Markov chains, started at the draws, that go on to weights above `ceiling`.

    Pareto k cannot see an arm of the posterior that the proposal never drew from; chains walk in.
    """
    path, points = PosteriorPath(target), draws[:N_CHAINS].copy()
    particles, mover = Particles(points, *path.values(points)), Mover(path, points, rng)
    mover.tune(particles, 1.0)
    shares = []
    for _ in range(N_SWEEPS):
        mover.sweep(particles, 1.0)
        shares.append(np.mean(particles.lift - proposal.log_density(particles.points) > ceiling))
    return float(np.mean(shares[1:]))
