"""The routes to the evidence, cheapest first, and the loop that takes the first to pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from marglik.errors import EvidenceError, quoted
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.diagnostics.floating_point import inspect
from marglik.numerics.integral import USE_AUTO, Integral, agreement
from marglik.numerics.optimize.multistart import refuse_large
from marglik.numerics.problem import Problem
from marglik.results import Check
from marglik.routes import ais, importance, nested, no_parameters, smc_bridge
from marglik.routes.route import Route

ROUTES = [
    no_parameters.ROUTE,
    nested.ROUTE,
    ais.ROUTE,
    importance.ROUTE,
    nested.FOR_FEW,
    smc_bridge.ROUTE,
]
MORE_TIME = "raise max_seconds, so that there is time for another route."
LARGEST_SE = 0.2  # past this, an error bar on a log is itself not to be trusted
NEARLY = 1.05  # times target_se, which still counts as meeting it


@np.errstate(all="ignore")
def integrate(
    density: Density, rng: np.random.Generator, budget: Budget, routes: Sequence[Route] = ROUTES
) -> Integral:
    """Integrate the joint density, draw from the posterior, and look where no route can see."""
    return solve(Problem(density, rng, budget), routes)


@np.errstate(all="ignore")
def solve(problem: Problem, routes: Sequence[Route] = ROUTES) -> Integral:
    """`integrate`, for a caller that has a use for the survey or the modes afterwards."""
    result = first_to_pass(problem, routes)
    if not problem.given.dim:
        return result
    if not any(route.joint for route in routes if route.name == result.route):
        return inspect(problem.given, None, result, problem.rng)
    return inspect(problem.density, problem.survey, result, problem.rng).checked(
        notes=problem.notes
    )


def first_to_pass(problem: Problem, routes: Sequence[Route] = ROUTES) -> Integral:
    """The result of the first route whose checks pass; or else of the last one that had time."""
    result, tried = None, dict[str, tuple[Check, ...]]()
    for route in (route for route in routes if route.applies(problem.given.structure)):
        if route.brackets and (result or problem.budget.n_draws):
            continue
        problem.budget.report("Compiling and surveying", route=route.name)
        if (outcome := route.integrate(problem)) is None:
            continue
        if isinstance(outcome, Check):
            tried[route.name] = (outcome,)
            continue
        outcome = _with_precision(outcome, problem.budget)
        if result and result.route == nested.ROUTE.name:  # its checks failed, but it has no bias
            surplus, errors = result.value - outcome.value, (result.se, outcome.se)
            check = agreement("surplus of the nested route", surplus, errors, smc_bridge.DISAGREE)
            outcome = outcome.checked(check) if check.value > check.threshold else outcome
        tried[route.name], late = outcome.failures, problem.budget.expired
        if result is None or outcome.reliable or (np.isfinite(outcome.value) and not late):
            result = replace(outcome, route=route.name)
        if outcome.reliable or outcome.only_bound or late:
            break
    has_last_resort = ROUTES[-1] in routes
    if result is None:
        refuse_large(problem.given.dim, unstructured=nested.ROUTE in routes)
        remedy = MORE_TIME if has_last_resort else USE_AUTO
        raise EvidenceError(f"No route gave a result (tried: {quoted(tried)}); {remedy}")
    if has_last_resort:  # then only a lack of time leaves the result of an earlier route
        checks = (replace(c, advice=c.advice.replace(USE_AUTO, MORE_TIME)) for c in result.checks)
        result = replace(result, checks=tuple(checks))
    return replace(result, tried=tried)


def _with_precision(result: Integral, budget: Budget) -> Integral:
    """With a check on the size of the error, and a note if it missed its target."""
    if result.se is None or result.only_bound:
        return result
    advice = "The estimate is too noisy for its error bar to hold; raise max_seconds."
    check = Check.at_most("standard error", result.se, max(LARGEST_SE, budget.target_se), advice)
    cause = (
        "max_seconds ran out"
        if budget.expired
        else "the limit on draws or on their time was reached"
    )
    missed = bool(result.se > NEARLY * budget.target_se)
    return result.checked(check, notes=[f"The se is above target_se, as {cause}."] * missed)
