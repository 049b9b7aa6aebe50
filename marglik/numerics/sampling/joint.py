"""Importance sampling of all the parameters together, and the search for mass that it missed.

The weights cannot show a part of the posterior that the proposal never drew from. So three searches
look for such a part. The first weighs the prior draws of the survey. The second runs Markov chains
from the sample. The third climbs the likelihood alone, to find modes on the data's side of a
conflict with the prior (see `diagnostics/conflict.py`).
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import affordable
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import TOLERATED, USE_AUTO, Integral
from marglik.numerics.monte_carlo import PARETO_K, effective_size, log_sum
from marglik.numerics.optimize.tails import long_tails
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.adaptation import NEARLY_EXACT
from marglik.numerics.proposals.copula import Blend
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import importance
from marglik.numerics.sampling.importance import FEW, N_PILOT, Adapted, Integrand, Sample
from marglik.numerics.sampling.mcmc import Moves
from marglik.results import Check

# The most rounds of adaptation.
ROUNDS = 5
# The least effective sample size that passes, as a fraction of the draws. The first value is for up
# to `FEW` coordinates, where less too often hides an arm of the posterior. The second is for more
# coordinates, whose slight skews alone multiply to bring the fraction that low.
MIN_EFFICIENCY = 0.25, 0.05
# The fewest draws, which are enough to fit the tail of the weights.
FEWEST_DRAWS = 4096
# The fewest draws of a density so costly that `FEWEST_DRAWS` would take over a second.
FEWEST_COSTLY = 512
# The number of Markov chains that look for missed mass.
N_CHAINS = 512
# The sweeps of those chains. Together they would visit a region that holds `TOLERATED` of the
# posterior ten times.
N_SWEEPS = 4
# The evaluations that one sweep of one chain is expected to take.
PER_SWEEP = 8
ADVICE = f"The proposal for importance sampling fits the posterior badly; {USE_AUTO}"


def adapt(problem: Problem) -> Adapted:
    """Fit a proposal that starts on the problem's modes."""
    density, search, budget = problem.density, problem.search, problem.budget
    # Long tails are followed out from each mode only if there are few coordinates.
    followed = search.modes if density.dim <= FEW else ()
    draws = problem.survey.points
    tails = [tail for mode in followed for tail in long_tails(density, mode, draws, budget)[0]]
    first = importance.on_modes(search.modes or [search.best])
    return importance.adapt(_integrand(problem), first, problem.rng, budget, tails)


def sample(
    problem: Problem,
    proposal: Mixture,
    pareto_k: float = PARETO_K,
    retries: int = 0,
    walk: bool = True,
) -> Integral:
    """Return the importance sampling estimate, with the checks for missed mass.

    `pareto_k` is the limit of the check on the weights' tail. A sample that fails a check is drawn
    again from a refitted proposal, up to `retries` times. ``walk=False`` leaves out the Markov
    chains, for a caller whose draws from NUTS have already explored the same region.
    """
    integrand = replace(_integrand(problem, walk), pareto_k=pareto_k)
    return importance.sample(integrand, proposal, problem.rng, problem.budget, retries)


def _integrand(problem: Problem, walk: bool = True) -> Integrand:
    """Describe the joint density to the sampler."""
    density = problem.density
    return Integrand(
        density,
        pilot_sizes=[affordable(density, N_PILOT, max(128, 16 * density.dim))] * ROUNDS,
        fewest_draws=affordable(density, FEWEST_DRAWS, FEWEST_COSTLY),
        least_efficiency=MIN_EFFICIENCY[density.dim > FEW],
        advice=ADVICE,
        examined=partial(_examined, problem, walk),
    )


def _examined(problem: Problem, walk: bool, drawn: Sample) -> tuple[Sample, bool]:
    """Add the checks for missed mass, and say whether a better proposal might pass them.

    A refitted proposal might pass if the weights failed their checks, or if the Markov chains found
    mass near the draws. It cannot reach mass that lies far away.
    """
    problem, proposal, log_weights = problem.thorough, drawn.proposal, drawn.log_weights
    result, modes = drawn.result.checked(problem.search.check), problem.search.modes

    def unseen(points: Array, logps: Array) -> Array:
        """Mark the points whose weight would exceed that of every draw."""
        return logps - proposal.log_density(points) > log_weights.max()

    problem.budget.report("Looking for missed mass", 1, se=result.se)
    limit = max(TOLERATED, (result.se or 0) / 2)
    missed_far = _found_by_prior(problem, proposal, unseen, len(log_weights), result.value)
    missed_near = 0.0
    # The chains are spared if one ellipsoid on each mode already gives nearly even weights.
    is_elliptical = len(proposal.components) == len(modes) and not isinstance(proposal, Blend)
    is_exact = effective_size(log_weights) >= NEARLY_EXACT * len(log_weights)
    if walk and result.reliable and not (is_elliptical and is_exact):
        visited, at_visited = _walk(problem, result.draws)
        missed_near = float(unseen(visited, at_visited).mean())
        # A retry fits its proposal to the chains' states too.
        points, logps = np.vstack([drawn.points, visited]), np.append(drawn.logps, at_visited)
        drawn = drawn._replace(points=points, logps=logps)
    fits_nearby = result.reliable and missed_near <= limit
    if fits_nearby:
        missed = conflict.beyond(problem, proposal, unseen, result.draws, result.value, modes)
        missed_far, result = max(missed_far, missed.share), result.checked(*missed.checks)
    check = Check.at_most("mass outside the proposal", max(missed_far, missed_near), limit, ADVICE)
    return drawn._replace(result=result.checked(check)), not fits_nearby and missed_far <= limit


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
    points = draws[: affordable(density, PER_SWEEP * N_CHAINS, 128) // PER_SWEEP].copy()
    moves = Moves(density, points, problem.rng)
    moves.tune(density, points)
    moves.sweep(density, points)  # burn-in
    states = [(moves.sweep(density, points).logps, points.copy()) for _ in range(N_SWEEPS)]
    logps, visited = map(np.concatenate, zip(*states, strict=True))
    return visited, logps
