"""The routes to the evidence, cheapest first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.diagnostics.floating_point import inspect
from marglik.numerics.integral import Integral
from marglik.numerics.latent.candidates import has_many_latents
from marglik.numerics.problem import Problem
from marglik.routes import (
    ais,
    collapsed,
    folded,
    forward,
    importance,
    no_parameters,
    shrinkage,
    smc_bridge,
    wide_scales,
)
from marglik.routes.loop import first_to_pass
from marglik.routes.route import Route

ROUTES = [
    no_parameters.ROUTE,
    shrinkage.ROUTE,
    forward.ROUTE,
    collapsed.ROUTE,
    ais.ROUTE,
    importance.ROUTE,
    shrinkage.FOR_FEW,
    forward.FOR_FEW,
    collapsed.FOR_FEW,
    folded.ROUTE,
    smc_bridge.ROUTE,
]


@np.errstate(all="ignore")
def integrate(
    density: Density, rng: np.random.Generator, budget: Budget, routes: Sequence[Route] = ROUTES
) -> Integral:
    """Return the integral of the joint density, with posterior draws and checks.

    The routes are tried in turn. The result is then inspected for failures of floating point, which
    no route can see.
    """
    return solve(Problem(density, rng, budget), routes)


@np.errstate(all="ignore")
def solve(problem: Problem, routes: Sequence[Route] = ROUTES) -> Integral:
    """Do as `integrate` does, for a caller that wants the problem's survey or modes afterwards."""

    def is_joint(result: Integral) -> bool:
        return any(route.joint for route in routes if route.name == result.route)

    result = first_to_pass(problem, routes)
    if not problem.given.dim:
        return result
    with problem.budget.checking():
        # With many latents, the collapsed route has made the same search without a joint gradient.
        if is_joint(result) or not has_many_latents(problem.given.structure):
            result = wide_scales.examined(problem, result, may_replace=collapsed.ROUTE in routes)
        if not is_joint(result):
            return inspect(problem.given, None, result, problem.rng)
        problem = problem.thorough
        result = inspect(problem.density, problem.survey, result, problem.rng)
        return result.checked(notes=problem.notes)
