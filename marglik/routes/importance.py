"""Importance sampling, for a posterior with a few smooth and roughly elliptical modes."""

from __future__ import annotations

from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.importance import adapt, sample
from marglik.results import Check
from marglik.routes.route import Route

RETRIES = 2  # each costs a tenth or so of what tempering would


def integrate(problem: Problem, walk: bool = True) -> Integral | Check:
    """Give up as soon as a check is sure to fail, unless there is no time for another route."""
    search = problem.search
    if not search.check.passed and not (search.modes and problem.budget.expired):
        return search.check
    proposal, efficiency = adapt(problem)
    hopeful = efficiency.passed or problem.budget.expired
    return sample(problem, proposal, retries=RETRIES, walk=walk) if hopeful else efficiency


ROUTE = Route("importance", integrate)
