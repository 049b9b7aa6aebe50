"""Importance sampling, for a posterior with a few smooth and roughly elliptical modes."""

from __future__ import annotations

from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.joint import adapt, sample
from marglik.results import Check
from marglik.routes.route import Route

# The most times that a failed sample is retried. Each costs about a tenth of what tempering would.
RETRIES = 2


def integrate(problem: Problem, walk: bool = True) -> Integral | Check:
    """Adapt a proposal to the modes, and return the importance sampling estimate.

    As soon as a check is sure to fail, that check is returned instead, unless there is no time left
    for another route.
    """
    search = problem.search
    if not search.check.passed and not (search.modes and problem.budget.expired):
        return search.check
    proposal, efficiency, _ = adapt(problem)
    hopeful = efficiency.passed or problem.budget.expired
    return sample(problem, proposal, retries=RETRIES, walk=walk) if hopeful else efficiency


ROUTE = Route("importance", integrate)
