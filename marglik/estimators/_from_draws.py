"""What the estimators that work from posterior draws share: the draws, and the checks on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marglik import routes
from marglik.compat import Array, InferenceData
from marglik.estimators._shared import as_estimate, by_route
from marglik.frontend import Target
from marglik.frontend.trace import read_trace
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics import conflict
from marglik.numerics.diagnostics.mixing import Trace
from marglik.numerics.integral import USE_AUTO, Integral
from marglik.numerics.monte_carlo import tail_checks
from marglik.numerics.optimize.multistart import refuse_large
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.fitting import whitening
from marglik.numerics.proposals.mixture import Mixture, lightest_df
from marglik.numerics.sampling import bridge, unvisited
from marglik.numerics.sampling.posterior import Draws, Sampler, log_mean_of_chains, of_trace
from marglik.results import Check, Estimate
from marglik.routes.route import Route

# The largest Pareto k of reciprocal weights. It is the usual limit, since the part of their tail
# that has not been drawn is measured too, and added to the error.
PARETO_K = 0.7
# The largest share of the reference density g that the posterior draws may leave unvisited.
MOST_UNVISITED = 0.03
# The number of draws of g by which that share is measured.
N_REFERENCE = 2048
# The draws of importance sampling by which a result from the user's draws is checked.
N_CHECKING = 8192


@dataclass(frozen=True)
class Posterior:
    """A problem, and the user's `trace` of its posterior if there is one."""

    problem: Problem
    trace: Trace | None = None

    @classmethod
    def of(
        cls, target: Target, rng: np.random.Generator, budget: Budget, idata: InferenceData | None
    ) -> Posterior:
        """The posterior of a target, with any `idata` checked against it."""
        refuse_large(target.dim)
        with budget.checking():
            trace = None if idata is None else read_trace(target, idata, rng)
        return cls(Problem(target.density, rng, budget), trace)

    def draws(self, error: Callable[[Draws], float], share: float = 1.0) -> Draws:
        """The user's draws, or else new ones until ``error(draws)`` is small enough.

        New draws may take that `share` of the budget.
        """
        if self.trace:
            return of_trace(self.problem, self.trace)
        return Sampler(self.problem).draws(error, share)


def by_draws(
    target: Target,
    method: str,
    rng: np.random.Generator,
    budget: Budget,
    idata: InferenceData | None,
    integrate: Callable[[Posterior], Integral],
) -> Estimate:
    """The evidence that `integrate` gives, with a search for the mass that its draws missed."""
    if not target.dim:
        return by_route(target, method, rng, budget)
    posterior = Posterior.of(target, rng, budget, idata)

    def checked(problem: Problem) -> Integral:
        result = integrate(posterior)
        if posterior.trace:
            result = result.checked(_against_importance(problem, posterior.trace, result))
        return with_missed_mass(problem, result)

    result = routes.solve(posterior.problem, [Route(method, checked)])
    return as_estimate(target, result, method, posterior.trace.points if posterior.trace else None)


def student_t(points: Array) -> Mixture:
    """Return the Student-t that has the mean and the covariance of the points."""
    return Mixture((whitening(points),), np.ones(1), lightest_df(points.shape[1]))


def _against_importance(problem: Problem, trace: Trace, result: Integral) -> Check:
    """Check a result from the user's draws against one that is right whatever they follow."""
    proposal = student_t(np.concatenate(trace.points))
    with problem.budget.checking():
        at_proposal = bridge.proposal_ratios(problem.density, proposal, N_CHECKING, problem.rng)
    return bridge.against_importance(result, at_proposal)


def with_missed_mass(problem: Problem, result: Integral) -> Integral:
    """Add a failed check if a reliable result's draws have missed a mode or a discrete state."""
    if not result.reliable:
        return result
    with problem.budget.checking():
        modes = problem.thorough.search.modes
    missed = conflict.beyond_draws(problem, result.draws, result.value, modes)
    return result.checked(*missed.failures(result.se), *unvisited.failures(problem, result))


def reciprocal(log_ratios: Array) -> tuple[float, float]:
    """Return the log evidence and its error by Gelfand and Dey's identity, ``1/Z = E[g/p]``.

    `log_ratios` holds log g/p at the posterior draws, shaped (chain, draw). Here g is any reference
    density, and p is the prior times the likelihood.
    """
    log_mean, se = log_mean_of_chains(log_ratios)
    return -log_mean, se


def unvisited_share(log_ratios: Array, at_reference: Array) -> float:
    """Return the share of the reference's draws whose ratio g/p exceeds every posterior draw's."""
    return float(np.mean(at_reference > log_ratios.max()))


def with_reciprocal_checks(
    result: Integral, log_ratios: Array, at_reference: Array, reference: str
) -> Integral:
    """Check the tail of the ratios g/p, and how much of the reference g the draws have visited.

    `at_reference` holds the log ratios at draws of g. Where they exceed every posterior draw's, g
    has mass that the mean has not counted, and the evidence is too high by that share (Lenk 2009).
    A share that is small enough to pass is added to the error.
    """
    unvisited = unvisited_share(log_ratios, at_reference)
    advice = (
        f"The estimate averages over {reference}, but the posterior draws seldom reach parts of "
        f"it, so the value may be too high; {USE_AUTO}"
    )
    finite = log_ratios[np.isfinite(log_ratios)]
    checks = [Check.at_most("unvisited share of the reference", unvisited, MOST_UNVISITED, advice)]
    if len(finite) > 1:
        checks += tail_checks(finite, advice, PARETO_K)
    result = result.checked(*checks)
    return result.widened(unvisited) if checks[0].passed else result
