"""What the Laplace approximation and the BIC share: a smooth maximum, and a test of the result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics.floating_point import inspect
from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.joint import adapt, sample
from marglik.results import Check

# The nats by which an approximation may be off, which is a factor of 1.3 in a Bayes factor.
TOLERANCE = 0.25
# The evaluations for which a search is planned if it is to climb from only a few starts.
PLAIN_SEARCH = 2000


def with_plain_search(target: Target, rng: np.random.Generator, budget: Budget) -> Problem:
    """Return the problem of finding a maximum, which under max_evaluations has only a few starts.

    That is what these methods cost as they are usually run. Their checks then search thoroughly.
    """
    return Problem(target.density, rng, replace(budget, planned=min(budget.planned, PLAIN_SEARCH)))


def labelled(target: Target, method: str, *notes: str) -> dict[str, Any]:
    """An Estimate's ``method`` and ``notes``, which call it a heuristic on a singular model."""
    if (form := target.structure.singular) is None:
        return {"method": method, "notes": notes}
    warning = (
        f"The parameters of a {form} are not identified, so {method} is a heuristic here: it "
        "need not approach the log evidence as the data grow."
    )
    return {"method": f"{method} (heuristic)", "notes": (warning, *notes)}


@np.errstate(all="ignore")
def accuracy_checks(problem: Problem, value: float) -> list[Check]:
    """Test an approximate log evidence against a short run of importance sampling."""
    with problem.budget.checking():
        problem = problem.thorough.with_target(TOLERANCE / 5)
        # A rough answer will do, so the weights may have a heavier tail than usual.
        sampled = sample(problem, adapt(problem).proposal, pareto_k=1.0)
        sampled = inspect(problem.density, problem.survey, sampled, problem.rng)
    return [gap_check(value, sampled), *sampled.checks]


def gap_check(value: float, sampled: Integral) -> Check:
    """Whether an approximate log evidence is near one that was sampled."""
    advice = (
        "The approximation is far from a sampled estimate of the evidence, so it is poor for this "
        "posterior; use method='auto'."
    )
    return Check.at_most(
        "gap to importance sampling", abs(value - sampled.value), TOLERANCE, advice
    )
