"""Bridge sampling from posterior draws that the user already has.

A bridge cannot see mass that the chains never visited. So it is checked against a rough, fresh
estimate that ignores the draws.
"""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from marglik import compat
from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, affordable, log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.diagnostics.mixing import Trace
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.optimize.multistart import ModeSearch
from marglik.numerics.parallel import generators
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import bridge, smc
from marglik.results import Check
from marglik.routes import ROUTES, importance
from marglik.routes.loop import NEARLY, first_to_pass
from marglik.routes.route import Route

NAME = "bridge from idata"
# The stretches into which each chain's first half is cut. They stand in for chains, so that the fit
# of the proposal can hold some out.
N_STRETCHES = 10
# The fewest draws of the proposal, unless the density is costly.
FEWEST_DRAWS = 4096
# The largest factor by which the number of those draws may grow.
MORE = 32
# The target standard error of the fresh estimate. The effect of a missed mode is larger than this.
FRESH_SE = 0.03
# The largest fraction of the evidence that the chains may miss. Mass counts as missed where the
# ratio of posterior to proposal is e² times the largest ratio in the chains.
MISSED = 0.01
ADVICE = "The chains missed a mode or a funnel's neck, or come from another model; leave idata out."
LONGER = (
    "An estimate that ignores your draws is more precise; sample for longer, or leave idata out."
)


def route(trace: Trace) -> Route:
    """Return a route that bridges from these draws, however poor they are."""
    return Route(NAME, lambda problem: integrate(trace, problem)[0])


def among_routes(trace: Trace) -> list[Route]:
    """Return the usual routes, with the bridge inserted before importance sampling.

    The bridge is passed over at once if the chains have not mixed, or have missed a mode. Its
    result is also passed over if it misses the target error and even the fresh estimate is more
    precise.
    """

    def unless_poor(problem: Problem) -> Integral | Check:
        checks = (*trace.checks, _unvisited(trace, problem.search))
        if failed := [check for check in checks if not check.passed]:
            return failed[0]
        result, fresh = integrate(trace, problem)
        limit = max(NEARLY * problem.budget.target_se, fresh.se or 0)
        precise = Check.at_most("standard error from the draws", result.se or 0, limit, LONGER)
        can_do_better = fresh.reliable and not (precise.passed or problem.budget.expired)
        return result.checked(precise) if can_do_better else result

    place = ROUTES.index(importance.ROUTE)
    return [*ROUTES[:place], Route(NAME, unless_poor), *ROUTES[place:]]


def _unvisited(trace: Trace, search: ModeSearch) -> Check:
    """Check the fraction of the mass, by Laplace, in modes that are nearest to no draw."""
    unvisited = 0.0
    if len(search.modes) > 1:
        modes = Mixture(tuple(mode.affine for mode in search.modes), search.shares)
        nearest = modes.radii(np.concatenate(trace.points)).argmin(axis=0)
        unvisited = np.delete(search.shares, np.unique(nearest)).sum()
    return Check.at_most("mass that the chains missed", unvisited, MISSED, ADVICE)


def integrate(trace: Trace, problem: Problem) -> tuple[Integral, Integral]:
    """Fit a proposal to the first half of each chain, and bridge from the second half.

    Returns the bridge's estimate, and the fresh estimate against which it was checked.
    """
    density, rng, budget = problem.density, problem.rng, problem.budget
    half, dim = trace.points.shape[1] // 2, density.dim
    length = half // N_STRETCHES
    stretches = trace.points[:, : length * N_STRETCHES].reshape(-1, length, dim)
    proposal = fit_mixture(density, rng.permutation(stretches), rng, budget)
    scored, logps = trace.points[:, half:].reshape(-1, dim), trace.logps[:, half:]
    at_posterior = logps - proposal.log_density(scored).reshape(logps.shape)
    (bridge_rng,) = generators(rng, 1)  # so that its draws do not depend on the checks

    # Explore the posterior afresh, and look for mass where the chains never went. NUTS has
    # already walked where the Markov chains of the importance route would.
    quick = Route("importance", partial(importance.integrate, walk=not trace.by_nuts))
    routes = [quick if route is importance.ROUTE else route for route in ROUTES]
    fresh = first_to_pass(problem.with_target(FRESH_SE), routes)
    # If it failed with no time left for another route, it says nothing of what the chains missed.
    cut_short = [budget.in_time()] if budget.expired and not fresh.reliable else []
    at_fresh = log_joint(density, fresh.draws) if fresh.logps is None else fresh.logps
    excess = at_fresh - proposal.log_density(fresh.draws) - at_posterior.max()

    # The bridge is low by about the fraction of the mass beyond the chains' reach, and its own
    # error omits that.
    beyond = float(np.mean(excess > 0))
    solved = _bridge(density, proposal, at_posterior, bridge_rng, budget.beside(beyond))
    gap = fresh.value - solved.value
    # This turns a fraction of the fresh estimate into a fraction of the larger of the two.
    scale = np.exp(min(gap, 0))
    gap = abs(gap) if fresh.reliable else gap  # a run that mixes badly falls short
    result = Integral(solved.value, solved.se, scored, trace.n_effective, trace.checks).checked(
        *solved.checks,
        *cut_short,
        *(check for check in fresh.failures if check.name in (smc.REACHED, conflict.MISSED)),
        Check.at_most("mass that the chains missed", np.mean(excess > 2) * scale, MISSED, ADVICE),
        agreement("gap to a fresh estimate", gap, (fresh.se, solved.se), ADVICE),
    )
    return result.widened(beyond * scale), fresh


def _bridge(
    density: Density,
    proposal: Mixture,
    at_posterior: Array,
    rng: np.random.Generator,
    budget: Budget,
) -> Integral:
    """Return the bridge's estimate, drawing from the proposal until the error meets its target.

    The chains cannot be made longer. `at_posterior` is the log ratio of the joint density to the
    proposal at their draws, shaped (chain, draw).
    """
    ratios: list[Array] = []

    @lru_cache(maxsize=1)
    def after(n: int) -> Integral:
        return bridge.solve(at_posterior, np.concatenate(ratios[:n]), _variance_of_mean)

    def error() -> float:
        budget.report(se=(se := after(len(ratios)).se))
        return se or 0.0

    first = affordable(density, max(FEWEST_DRAWS, 4 * at_posterior.size), at_posterior.size)
    for n in budget.batches("Bridge sampling", error, first, MORE * first, first, density.cost):
        ratios.append(bridge.proposal_ratios(density, proposal, n, rng))
    return after(len(ratios))


def _variance_of_mean(terms: Array) -> float:
    """Return the variance of a mean over chains, allowing for their autocorrelation."""
    return float(terms.var(ddof=1) / min(compat.ess(terms, "mean"), terms.size))
