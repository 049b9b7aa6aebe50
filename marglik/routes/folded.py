"""Integrating one of the mirror images that a sign or label symmetry gives each mode.

Folding the images onto one leaves fewer modes, so the other routes are tried again on the folded
density.
"""

from __future__ import annotations

from dataclasses import replace

from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.symmetry.folding import Folded
from marglik.numerics.symmetry.search import find_fold, same_under
from marglik.results import Check
from marglik.routes import importance, smc_bridge
from marglik.routes.loop import first_to_pass
from marglik.routes.route import Route

# The posterior draws at which the symmetry is tested again, which is one batch.
N_TESTED = 64
ADVICE = (
    "A symmetry that holds at the mode does not hold throughout the posterior; break it in the "
    "model, by ordering the components or fixing a sign."
)


def integrate(problem: Problem) -> Integral | None:
    """Return the integral over all mirror images, or None if the best mode has no images.

    The draws are spread over all of the images.
    """
    density, rng, best = problem.density, problem.rng, problem.search.best
    if not best.regular or (fold := find_fold(density, best.affine, rng)) is None:
        return None
    inner = Problem(Folded(density, fold), rng, problem.budget)
    result = first_to_pass(inner, [importance.ROUTE, ROUTE, smc_bridge.ROUTE])
    draws = fold.unfolded(result.draws, rng)
    is_same = same_under(density)(result.draws[:N_TESTED], draws[:N_TESTED])
    check = Check.at_most("draws that break the symmetry", (~is_same).sum(), 0, ADVICE)
    note = (
        f"The model is unchanged by {fold.description}, so one of its {fold.size:,} mirror images "
        f"was integrated for all of them, by the route {result.route!r}."
    )
    return replace(result, draws=draws, logps=None).checked(check, notes=[note])


ROUTE = Route("folded", integrate)
