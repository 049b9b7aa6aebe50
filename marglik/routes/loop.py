"""The loop that tries routes in turn, until one passes its checks. It names none of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from marglik.errors import EvidenceError, quoted
from marglik.numerics.budget import Budget
from marglik.numerics.integral import DISAGREE, USE_AUTO, Integral, agreement
from marglik.numerics.optimize.multistart import refuse_large
from marglik.numerics.problem import Problem
from marglik.results import Check
from marglik.routes.route import Route

# Past this standard error, an error bar on a log is itself not to be trusted.
LARGEST_SE = 0.2
# The factor on a target_se within which an error still counts as meeting it.
NEARLY = 1.05
MORE_TIME = "raise max_seconds, so that another way of computing the evidence can be tried."


def first_to_pass(problem: Problem, routes: Sequence[Route]) -> Integral:
    """Return the result of the first route whose checks pass, or else the best flagged result."""
    results, tried = list[tuple[Route, Integral]](), dict[str, tuple[Check, ...]]()
    for route in (route for route in routes if route.applies(problem.given.structure)):
        if route.brackets and (results or problem.budget.n_draws):
            continue
        problem.budget.report("Compiling and surveying", route=route.name)
        if (outcome := route.integrate(problem)) is None:
            continue
        if isinstance(outcome, Check):
            tried[route.name] = (outcome,)
            continue
        unbiased = (result for earlier, result in results if earlier.is_unbiased)
        outcome = held_against(with_precision(outcome, problem.budget), unbiased)
        tried[route.name] = outcome.failures
        results.append((route, replace(outcome, route=route.name)))
        if outcome.reliable or outcome.only_bound or problem.budget.expired:
            break

    # With a route that takes any model, only a lack of time leaves the result of an earlier one.
    remedy = MORE_TIME if any(route.is_last_resort for route in routes) else USE_AUTO
    if not results:
        refuse_large(problem.given.dim, unstructured=any(route.is_unbiased for route in routes))
        if problem.budget.evaluations_left < 1:
            remedy = "raise max_evaluations."
        raise EvidenceError(f"No route gave a result (tried: {quoted(tried)}); {remedy}")
    best = max((result for _, result in results), key=_merit)
    checks = (replace(x, advice=x.advice.replace(USE_AUTO, remedy)) for x in best.checks)
    return replace(best, checks=tuple(checks), tried=tried)


def _merit(result: Integral) -> tuple[bool, bool, float]:
    """Return the key by which results are ranked: reliable, then finite, then highest.

    A run that fails has nearly always missed some mass, and by Markov's inequality it can seldom
    have found too much. So the best guess among flagged results is the one that is surely highest.
    """
    lowest = np.nan_to_num(result.value - 2 * (result.se or 0), nan=-np.inf, neginf=-np.inf)
    return result.reliable, bool(np.isfinite(result.value)), lowest


def held_against(outcome: Integral, earlier: Iterable[Integral]) -> Integral:
    """Add a failed check if the outcome lacks mass that an earlier, unbiased route has found."""
    for result in earlier:
        surplus, errors = result.value - outcome.value, (result.se, outcome.se)
        check = agreement(f"surplus of the {result.route} route", surplus, errors, DISAGREE)
        if check.value > check.threshold:
            outcome = outcome.checked(check)
    return outcome


def with_precision(result: Integral, budget: Budget) -> Integral:
    """Add a check on the size of the standard error, and a note if it missed its target."""
    if result.se is None or result.only_bound or result.route:  # an inner loop has judged it
        return result
    advice = (
        "The estimate is so noisy that even its standard error cannot be trusted; raise "
        "max_seconds."
    )
    check = Check.at_most("standard error", result.se, max(LARGEST_SE, budget.target_se), advice)
    if result.se <= NEARLY * budget.target_se or budget.spends_all:
        return result.checked(check)
    if budget.expired:
        note = "The standard error is above target_se, as max_seconds ran out."
    elif result.se <= NEARLY * budget.enough_se:
        note = (
            "This model is costly to evaluate, so sampling stopped early; pass target_se for a "
            "smaller standard error."
        )
    else:
        note = (
            "The standard error is above target_se, as sampling reached its limit on the number of "
            "draws or on the time spent on them."
        )
    return result.checked(check, notes=[note])
