"""Adaptive importance sampling from a mixture placed on the modes (Cappé and others 2008)."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import affordable, log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import TOLERATED, Integral
from marglik.numerics.monte_carlo import effective_size, log_sum, tail_check, weighted_mean
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.mcmc import Moves
from marglik.results import Check

N_PILOT, ROUNDS = 2048, (3, 6)  # draws in a round of adaptation, and the fewest and most rounds
GAIN = 1.15  # in the effective share, below which a round's gain is noise
# Effective shares of the draws. Below the first, weights hide arms of the posterior too often.
# From the second, one more step is safe untested; from the third, there is nothing to gain.
MIN_EFFICIENCY, CLOSE, NEARLY_EXACT = 0.25, 0.5, 0.85
PARETO_K = 0.6  # stricter than the usual 0.7, near which the standard error comes out too small
FEWEST_DRAWS, MOST_DRAWS = 4096, (2**14, 2**25)  # enough for a Pareto tail; bounds on the limit
N_CHAINS, N_SWEEPS = 512, 4  # enough to see a share of `TOLERATED` ten times
ADVICE = (
    "The proposal fits the posterior badly; use method='auto', which then samples by tempering."
)


def adapt(problem: Problem) -> tuple[Mixture, Check]:
    """Fit a proposal in rounds; return it, and the check on the effective share of its draws."""
    density, search, budget = problem.density, problem.search, problem.budget
    components = tuple(mode.affine for mode in search.modes) or (search.best.affine,)
    shares = 0.9 * search.shares + 0.1 / len(components) if search.modes else np.ones(1)
    proposal = best = Mixture(components, shares, df=6.0 + 6 * density.dim)
    efficiency, n = 0.0, affordable(density, N_PILOT, max(128, 16 * density.dim))
    for done in range(ROUNDS[1]):
        budget.report("Fitting a proposal", done / ROUNDS[1])
        points = proposal.draw(n, problem.rng)
        heights = log_joint(density, points)
        log_weights = heights - proposal.log_density(points)
        share = effective_size(log_weights) / n
        gaining = share > GAIN * efficiency or done < ROUNDS[0]
        if share > efficiency:
            best, efficiency = proposal, share
        if not gaining or share == 0 or share > NEARLY_EXACT or budget.expired:
            break
        proposal = proposal.adapted(points, heights, log_weights)
        if done and share > CLOSE:
            return proposal, _efficiency_check(share)
    return best, _efficiency_check(efficiency)


def sample(problem: Problem, proposal: Mixture, pareto_k: float = PARETO_K) -> Integral:
    """Estimate from fresh draws, so that the adaptation cannot bias the mean."""
    density, rng, budget = problem.density, problem.rng, problem.budget

    def draw(n: int) -> tuple[Array, Array]:
        points = proposal.draw(n, rng)
        return points, log_joint(density, points) - proposal.log_density(points)

    most = int(np.clip(1.5 / MIN_EFFICIENCY / budget.target_se**2, *MOST_DRAWS))
    fewest = affordable(density, FEWEST_DRAWS, 512)
    result, log_weights = weighted_mean(draw, density, (fewest, most), rng, budget)
    efficiency = _efficiency_check(effective_size(log_weights) / len(log_weights))
    result = result.checked(
        problem.search.check, tail_check(log_weights, ADVICE, pareto_k), efficiency
    )

    def unseen(points: Array, heights: Array) -> Array:
        return heights - proposal.log_density(points) > log_weights.max()

    # Pareto k cannot see a part of the posterior that the proposal never drew from.
    outside = [_found_by_prior(problem, proposal, unseen, len(log_weights), result.value)]
    if result.reliable:
        outside.append(conflict.beyond(problem, proposal, unseen, result.draws, result.value).share)
        if efficiency.value < NEARLY_EXACT:
            starts = result.draws[: affordable(density, 8 * N_CHAINS, 128) // 8].copy()
            outside.append(_found_by_chains(problem, starts, unseen))
    limit = max(TOLERATED, (result.se or 0) / 2)
    return result.checked(Check.at_most("mass outside the proposal", max(outside), limit, ADVICE))


def _efficiency_check(share: float) -> Check:
    return Check.at_least("effective share of draws", share, MIN_EFFICIENCY, ADVICE)


def _found_by_prior(
    problem: Problem, proposal: Mixture, unseen: conflict.Region, n_draws: int, log_evidence: float
) -> float:
    """The share of the evidence that the survey's prior draws find in the region."""
    look = problem.survey
    outside = unseen(look.points, look.log_joint) & ~look.clipped & look.from_prior
    # Either sample could have drawn the point (the balance heuristic of Veach and Guibas 1995).
    chances = np.logaddexp(
        look.log_prior + np.log(len(outside)), proposal.log_density(look.points) + np.log(n_draws)
    )
    log_mass = log_sum(np.where(outside, look.log_joint - chances, -np.inf))
    return float(np.exp(log_mass - log_evidence))


def _found_by_chains(problem: Problem, points: Array, unseen: conflict.Region) -> float:
    """The share of Markov chains, started at posterior draws, that walk into the region."""
    density, moves = problem.density, Moves(problem.density, points, problem.rng)
    moves.tune(density, points)
    moves.sweep(density, points)
    shares = [unseen(points, moves.sweep(density, points).heights).mean() for _ in range(N_SWEEPS)]
    return float(np.mean(shares))
