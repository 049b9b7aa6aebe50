"""Adaptive importance sampling from a mixture placed on the modes (Cappé and others 2008).

`adapt` fits the proposal in a few rounds. `sample` then estimates the evidence from fresh draws,
and looks for posterior mass that the proposal never reached, which the weights cannot show. A
proposal's efficiency is its effective sample size (ESS) as a fraction of its draws.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import affordable, log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import TOLERATED, USE_AUTO, Integral
from marglik.numerics.monte_carlo import (
    PARETO_K,
    effective_size,
    log_mean,
    log_sum,
    tail_check,
    weighted_mean,
)
from marglik.numerics.optimize.tails import long_tails
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.adaptation import (
    MAX_TAILS,
    NEARLY_EXACT,
    Pilot,
    fitted,
    refitted,
    variational,
)
from marglik.numerics.proposals.mixture import Mixture, lightest_df
from marglik.numerics.sampling.mcmc import Moves
from marglik.results import Check

# The number of draws in one round of adaptation.
N_PILOT = 2048
# The most rounds of adaptation.
ROUNDS = 5
# The factor by which a round must raise the efficiency, since a smaller gain is noise.
GAIN = 1.15
# The most coordinates in which weights can fit further components. With more, each mode gets one
# Gaussian.
FEW = 30
# The least efficiency that passes, with up to `FEW` coordinates and with more. Below the first
# value, the weights too often hide arms of the posterior. With many coordinates, slight skews alone
# multiply to give the second.
MIN_EFFICIENCY = 0.25, 0.05
# The efficiency above which one more step of adaptation is safe without a test.
CLOSE = 0.5
# The share of the proposal's weight that the components along long tails take between them.
TAILS_SHARE = 0.15
# The nats by which the proposal must fall short along a tail, for that to need a component.
SHORTFALL = 1.0
# The fewest draws, which are enough to fit the tail of the weights.
FEWEST_DRAWS = 4096
# The range of the limit on the draws, which follows from the target_se.
MOST_DRAWS = 2**14, 2**25
# The number of Markov chains that look for missed mass.
N_CHAINS = 512
# The sweeps of those chains. Together they would visit a region that holds `TOLERATED` of the
# posterior ten times.
N_SWEEPS = 4
ADVICE = f"The proposal fits the posterior badly; {USE_AUTO}"


def adapt(problem: Problem) -> tuple[Mixture, Check]:
    """Fit a proposal in rounds, and return it with the check on its efficiency."""
    density, search, rng, budget = problem.density, problem.search, problem.rng, problem.budget
    components = tuple(mode.affine for mode in search.modes) or (search.best.affine,)
    weights = 0.9 * search.shares + 0.1 / len(components) if search.modes else np.ones(1)
    first = Mixture(components, weights, df=lightest_df(density.dim))
    n = affordable(density, N_PILOT, max(128, 16 * density.dim))
    budget.report("Fitting a proposal", 0)
    pilots = [Pilot.of(density, first, n, rng)]
    proposal = best = _after_first(problem, pilots[0])
    if proposal is first:
        return first, _efficiency_check(pilots[0].efficiency, density.dim)

    best_efficiency = 0.0  # The first round does not count, as it may have missed a tail.
    for done in range(1, ROUNDS):
        budget.report("Fitting a proposal", done / ROUNDS)
        pilots.append(Pilot.of(density, proposal, n, rng))
        latest = pilots[-1].efficiency
        gaining = latest > GAIN * best_efficiency or done < 3
        if latest > best_efficiency:
            best, best_efficiency = proposal, latest
        if not gaining or latest == 0 or latest > NEARLY_EXACT or budget.expired:
            break
        is_poor = latest < CLOSE and density.dim <= FEW
        proposal = refitted(pilots, rng, grow=done > 1 and is_poor, skewed=is_poor)
        if latest > CLOSE:
            return proposal, _efficiency_check(latest, density.dim)
    return best, _efficiency_check(best_efficiency, density.dim)


def _after_first(problem: Problem, pilot: Pilot) -> Mixture:
    """Return the proposal for the second round, or the pilot's own if nothing is changed.

    Weights are slow to show a long tail, or a skew in many dimensions. So tails are searched for
    directly, and a poor proposal in many dimensions is moved by variational steps.
    """
    density, rng, proposal = problem.density, problem.rng, pilot.proposal
    if pilot.efficiency == 0 or problem.budget.expired:
        return proposal
    if density.dim > FEW and pilot.efficiency < CLOSE and density.has_gradient:
        moved = (variational(density, q, len(pilot.points), rng) for q in proposal.components)
        return replace(proposal, components=tuple(moved))
    if pilot.efficiency <= NEARLY_EXACT:
        proposal = refitted([pilot], rng, grow=False)
    if density.dim > FEW:
        return proposal
    return _with_tails(problem, proposal, log_mean(pilot.log_weights)[0])


def _with_tails(problem: Problem, proposal: Mixture, log_evidence: float) -> Mixture:
    """Return the proposal with a component added wherever it falls short along a mode's tail."""
    uncovered = [
        tail
        for mode in problem.search.modes
        for tail in long_tails(problem.density, mode, problem.survey.points, problem.budget)[0]
        if tail.log_density - proposal.log_density(tail.center[None])[0] > log_evidence + SHORTFALL
    ]
    heaviest = sorted(uncovered, key=lambda tail: -tail.log_mass)[:MAX_TAILS]
    return (
        proposal.joined([tail.affine for tail in heaviest], TAILS_SHARE) if uncovered else proposal
    )


def sample(
    problem: Problem,
    proposal: Mixture,
    pareto_k: float = PARETO_K,
    retries: int = 0,
    walk: bool = True,
) -> Integral:
    """Estimate the evidence from fresh draws, so that the adaptation cannot bias the mean.

    If the draws fail a check, up to `retries` further attempts are made. Each uses a proposal that
    is fitted to the last draws, and to any region that Markov chains found. A caller that has
    chains of its own turns those chains off with `walk`.
    """
    density, rng, budget = problem.density, problem.rng, problem.budget

    def draw(n: int) -> tuple[Array, Array]:
        points = proposal.draw(n, rng)
        return points, log_joint(density, points) - proposal.log_density(points)

    min_efficiency = MIN_EFFICIENCY[density.dim > FEW]
    max_draws = int(np.clip(1.5 / min_efficiency / budget.target_se**2, *MOST_DRAWS))
    limits = affordable(density, FEWEST_DRAWS, 512), max_draws
    result, log_weights, resampled = weighted_mean(
        draw, density, limits, rng, budget, min_efficiency / 2
    )
    logps = log_weights[resampled] + proposal.log_density(result.draws)
    efficiency = _efficiency_check(effective_size(log_weights) / len(log_weights), density.dim)
    result = replace(result, logps=logps).checked(
        problem.search.check, tail_check(log_weights, ADVICE, pareto_k), efficiency
    )

    def unseen(points: Array, logps: Array) -> Array:
        """Mark the points whose weight would exceed that of every draw."""
        return logps - proposal.log_density(points) > log_weights.max()

    # Pareto k cannot see a part of the posterior that the proposal never drew from.
    budget.report("Looking for missed mass", 1, se=result.se)
    limit, points = max(TOLERATED, (result.se or 0) / 2), result.draws
    missed_far = _found_by_prior(problem, proposal, unseen, len(log_weights), result.value)
    missed_near = 0.0
    elliptical = len(proposal.components) == len(problem.search.modes)
    if walk and result.reliable and not (elliptical and efficiency.value >= NEARLY_EXACT):
        visited, at_visited = _walk(problem, result.draws)
        missed_near = float(unseen(visited, at_visited).mean())
        points, logps = np.concatenate([points, visited]), np.append(logps, at_visited)
    if result.reliable and missed_near <= limit:
        missed = conflict.beyond(problem, proposal, unseen, result.draws, result.value)
        missed_far, result = max(missed_far, missed.share), result.checked(*missed.checks)
    elif retries and missed_far <= limit and np.isfinite(result.value) and not budget.expired:
        points, first, copies = np.unique(points, axis=0, return_index=True, return_counts=True)
        is_small = density.dim <= FEW
        proposal = fitted(proposal, points, logps[first], np.log(copies), rng, is_small, is_small)
        longer = problem.with_target(budget.target_se / 2**0.5)  # more draws leave less unseen
        return sample(longer, proposal, pareto_k, retries - 1, walk)
    return result.checked(
        Check.at_most("mass outside the proposal", max(missed_far, missed_near), limit, ADVICE)
    )


def _efficiency_check(efficiency: float, dim: int) -> Check:
    return Check.at_least("effective share of draws", efficiency, MIN_EFFICIENCY[dim > FEW], ADVICE)


def _found_by_prior(
    problem: Problem, proposal: Mixture, unseen: conflict.Region, n_draws: int, log_evidence: float
) -> float:
    """Return the fraction of the evidence that the survey's prior draws find in `unseen`."""
    survey = problem.survey
    outside = unseen(survey.points, survey.log_joint) & ~survey.clipped & survey.from_prior
    # Either sample could have drawn the point (the balance heuristic of Veach and Guibas 1995).
    log_intensity = np.logaddexp(
        survey.log_prior + np.log(len(outside)),
        proposal.log_density(survey.points) + np.log(n_draws),
    )
    log_mass = log_sum(np.where(outside, survey.log_joint - log_intensity, -np.inf))
    return float(np.exp(log_mass - log_evidence))


def _walk(problem: Problem, draws: Array) -> tuple[Array, Array]:
    """Run Markov chains from posterior draws; return their states and log joint densities."""
    density = problem.density
    points = draws[: affordable(density, 8 * N_CHAINS, 128) // 8].copy()
    moves = Moves(density, points, problem.rng)
    moves.tune(density, points)
    moves.sweep(density, points)
    states = [(moves.sweep(density, points).logps, points.copy()) for _ in range(N_SWEEPS)]
    logps, visited = map(np.concatenate, zip(*states, strict=True))
    return visited, logps
