"""Integrating one of the mirror images that a sign or label symmetry gives each mode.

Folding the images onto one leaves fewer modes, so the other routes are tried again on the folded
density.
"""

from __future__ import annotations

from dataclasses import replace

from marglik.numerics.integral import TOLERATED, Integral
from marglik.numerics.problem import Problem
from marglik.numerics.symmetry.folding import Folded
from marglik.numerics.symmetry.images import MOST_IMAGES, Images
from marglik.numerics.symmetry.search import LIKELIHOOD, find_fold, same_under
from marglik.results import Check
from marglik.routes import importance, smc_bridge
from marglik.routes.loop import first_to_pass
from marglik.routes.route import Route

# The posterior draws at which the symmetry is tested again, which is one batch.
N_TESTED = 64
ADVICE = (
    "One mode was counted for all its symmetric copies, but the symmetry does not hold throughout "
    "the posterior; break it in the model, by ordering the components or fixing a sign."
)


def integrate(problem: Problem) -> Integral | None:
    """Return the integral, with draws spread over all the images; or None if there are none."""
    density, rng, best = problem.density, problem.rng, problem.search.best
    if not best.regular:
        return None
    if (fold := find_fold(density, best.affine, rng)) is None:
        return None if isinstance(problem.given, Folded) else _with_uneven_prior(problem)
    result = _one_image(problem, Folded(density, fold))
    draws = fold.unfolded(result.draws, rng)
    is_same = same_under(density)(result.draws[:N_TESTED], draws[:N_TESTED])
    check = Check.at_most("draws that break the symmetry", (~is_same).sum(), 0, ADVICE)
    return replace(result, draws=draws, logps=None).checked(check)


def _with_uneven_prior(problem: Problem) -> Integral | None:
    """Fold by the symmetries of the likelihood, if the prior leaves mass to more than one image."""
    density, rng, mode = problem.density, problem.rng, problem.search.best.affine
    fold = find_fold(density, mode, rng, [LIKELIHOOD])
    if fold is None or fold.size > MOST_IMAGES:
        return None
    images = Images.of(density, fold, mode.center)
    if images.shares.max() > 1 - TOLERATED:
        return None
    mode = images.highest(mode)
    if (fold := find_fold(density, mode, rng, [LIKELIHOOD])) is None:
        return None
    result = _one_image(problem, Folded(density, fold, is_uneven=True))
    return Images.of(density, fold, mode.center).counted(density, result, rng)


def _one_image(problem: Problem, folded: Folded) -> Integral:
    """Integrate a folded density, which may have further symmetries."""
    inner = Problem(folded, problem.rng, problem.budget)
    result = first_to_pass(inner, [importance.ROUTE, ROUTE, smc_bridge.ROUTE])
    note = (
        f"The likelihood is unchanged by {folded.fold.description}, so the posterior has "
        f"{folded.fold.size:,} mirror images. One was integrated, by the route {result.route!r}, "
        "and the others were counted by symmetry."
    )
    return result.checked(notes=[note])


ROUTE = Route("folded", integrate, is_unbiased=True)
