"""What the Laplace approximation and the BIC share: a smooth maximum, and a test of the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from marglik.frontend import Target
from marglik.numerics.diagnostics.floating_point import inspect
from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.joint import adapt, sample
from marglik.results import Check

TOLERANCE = 0.25  # nats, or a factor of 1.3 in a Bayes factor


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
    advice = "The approximation is poor for this posterior; use method='auto'."
    return Check.at_most(
        "gap to importance sampling", abs(value - sampled.value), TOLERANCE, advice
    )
