"""A bridge from posterior draws that the user already has."""

from __future__ import annotations

from functools import partial

import numpy as np

from marglik import compat
from marglik.compat import Array
from marglik.numerics.density import affordable, log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.diagnostics.mixing import Trace
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.optimize.multistart import ModeSearch
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import bridge, smc
from marglik.results import Check
from marglik.routes import ROUTES, first_to_pass, importance
from marglik.routes.route import Route

NAME = "bridge from idata"
N_STRETCHES = 10  # of each chain; they stand in for chains, so that the fit can hold some out
FEWEST_FRESH, MORE = 8192, 16  # draws of the proposal, and the factor by which they may grow
FRESH_SE = 0.03  # of the estimate that ignores the draws; a missed mode is larger than that
MISSED = 0.01  # share of the evidence, at ratios e² above the chains' largest
ADVICE = "The chains missed a mode or a funnel's neck, or come from another model; leave idata out."


def route(trace: Trace) -> Route:
    """The route that takes these draws, however poor."""
    return Route(NAME, partial(integrate, trace))


def among_routes(trace: Trace) -> list[Route]:
    """The usual routes, with this one before the others that sample all parameters together.

    It is passed over at once if the chains have not mixed, or never came to a mode.
    """

    def unless_poor(problem: Problem) -> Integral | Check:
        checks = (*trace.checks, _unvisited(trace, problem.search))
        failed = [check for check in checks if not check.passed]
        return failed[0] if failed else integrate(trace, problem)

    place = ROUTES.index(importance.ROUTE)
    return [*ROUTES[:place], Route(NAME, unless_poor), *ROUTES[place:]]


def _unvisited(trace: Trace, search: ModeSearch) -> Check:
    """The share of the mass, by Laplace, in modes that are the nearest one to no draw."""
    share = 0.0
    if len(search.modes) > 1:
        modes = Mixture(tuple(mode.affine for mode in search.modes), search.shares)
        nearest = modes.radii(np.concatenate(trace.points)).argmin(axis=0)
        share = np.delete(search.shares, np.unique(nearest)).sum()
    return Check.at_most("mass that the chains missed", share, MISSED, ADVICE)


def integrate(trace: Trace, problem: Problem) -> Integral:
    """Fit a proposal to the first half of each chain, and bridge from the second."""
    density, rng, budget = problem.density, problem.rng, problem.budget
    half, dim = trace.points.shape[1] // 2, density.dim
    length = half // N_STRETCHES
    stretches = trace.points[:, : length * N_STRETCHES].reshape(-1, length, dim)
    proposal = fit_mixture(density, rng.permutation(stretches), rng, budget)
    scored, heights = trace.points[:, half:].reshape(-1, dim), trace.heights[:, half:]
    at_posterior = heights - proposal.log_density(scored).reshape(heights.shape)
    solved = _bridge(problem, proposal, at_posterior)
    result = Integral(solved.value, solved.se, scored, trace.n_effective, trace.checks)
    result = result.checked(*solved.checks)

    # Explore the posterior afresh, and look for mass where the chains never went. NUTS has
    # already walked where the Markov chains of the importance route would.
    quick = Route("importance", partial(importance.integrate, walk=not trace.by_nuts))
    routes = [quick if route is importance.ROUTE else route for route in ROUTES]
    fresh = first_to_pass(problem.with_target(FRESH_SE), routes)
    points, copies = np.unique(fresh.draws, axis=0, return_counts=True)
    ratios = np.repeat(log_joint(density, points) - proposal.log_density(points), copies)
    gap = fresh.value - solved.value
    outside = np.mean(ratios > at_posterior.max() + 2) * np.exp(min(gap, 0))
    gap = abs(gap) if fresh.reliable else gap  # a run that mixes badly falls short
    return result.checked(
        *(check for check in fresh.failures if check.name in (smc.REACHED, conflict.MISSED)),
        Check.at_most("mass that the chains missed", outside, MISSED, ADVICE),
        agreement("gap to a fresh estimate", gap, (fresh.se, solved.se), ADVICE),
    )


def _bridge(problem: Problem, proposal: Mixture, at_posterior: Array) -> Integral:
    """With more draws of the proposal until the error meets its target, as the chains are fixed."""
    density, budget, ratios = problem.density, problem.budget, list[Array]()

    def solved() -> Integral:
        result = bridge.solve(at_posterior, np.concatenate(ratios), _variance_of_mean)
        budget.report(se=result.se)
        return result

    first = affordable(density, max(FEWEST_FRESH, 8 * at_posterior.size), at_posterior.size)
    for n in budget.batches(
        "Bridge sampling", lambda: solved().se or 0, first, MORE * first, first
    ):
        ratios.append(bridge.proposal_ratios(density, proposal, n, problem.rng))
    return solved()


def _variance_of_mean(terms: Array) -> float:
    return float(terms.var(ddof=1) / min(compat.ess(terms, "mean"), terms.size))
