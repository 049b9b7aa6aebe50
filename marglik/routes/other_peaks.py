"""The last check of each route that integrates latents out, for peaks that its search missed."""

from __future__ import annotations

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.diagnostics.ripples import find_ripples
from marglik.numerics.integral import Integral
from marglik.numerics.latent.layout import Layout
from marglik.numerics.problem import Problem


def with_ripples(
    problem: Problem, result: Integral, marginal: Density, layout: Layout
) -> tuple[Integral, list[Array]]:
    """Scan the global parameters if they have many peaks, among which a search could get lost.

    `marginal` is their density. Returns the result with the checks and the note of any scan, and
    the points from which a second search would do better.
    """
    rng, budget = problem.rng, problem.budget.with_overtime()
    with budget.checking():
        if not (ripples := find_ripples(problem.given, result.draws[0], rng, budget)):
            return result, []
        check = ripples.check(result.draws, marginal, ~layout.is_latent, rng, budget)
    checks = check, *ripples.scan.checks, budget.in_time()
    return result.checked(*checks, notes=[ripples.scan.note]), ripples.starts
