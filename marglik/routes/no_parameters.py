"""With nothing to integrate over, the evidence is the likelihood."""

from __future__ import annotations

from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.routes.route import Route


def integrate(problem: Problem) -> Integral:
    """Return the log density at the model's only point."""
    return Integral(problem.survey.log_joint[0])


ROUTE = Route("no parameters", integrate, applies=lambda structure: structure.dim == 0)
