"""Integrating out the coefficients and local scales of a horseshoe, lasso or spike and slab.

Each local scale has a skewed posterior, often with two modes, so no proposal fits dozens of them
together. A filter takes them one at a time. The global parameters are searched and sampled as in
the collapsed route, and like that route this one appears twice in the list of routes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.errors import quoted
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.integral import SMALL_LOSS, TOLERATED, Integral
from marglik.numerics.latent.inner import LARGEST_SD, N_REPLICATES
from marglik.numerics.latent.layout import FEWEST_LATENT
from marglik.numerics.latent.outline import Outline, outline
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.problem import Problem
from marglik.numerics.sampling import reduced
from marglik.numerics.shrinkage.density import Shrunk
from marglik.numerics.shrinkage.elsewhere import missed_elsewhere
from marglik.numerics.shrinkage.filters import Mixed
from marglik.numerics.shrinkage.recognition import find_regression, variables
from marglik.numerics.shrinkage.strata import Piloted, Scouts, stratified
from marglik.numerics.structure import Structure
from marglik.results import Check
from marglik.routes.collapsed import N_CHECKED, NO_MODE, SEARCH_SHARE, TIME_SHARE
from marglik.routes.other_peaks import with_ripples
from marglik.routes.route import Route

# The numbers of particles that are tried, in turn.
PARTICLES = (4, 16, 64, 256)
# The sd of the filter's log estimate at which more particles gain less than more values of θ would.
ENOUGH_SD = 0.3
# The strata that cost less than further particles would.
FEW_STRATA = 4
# The most strata. Each independent choice between sets of predictors doubles their number.
MOST_STRATA = 16
# The error that is added where several sets of predictors were found, since a lesser one may have
# been missed. On nearly collinear designs, such a set holds up to four times this mass.
LESSER_SET = 0.01
# The limit on `ignored_slope`. With more, a run of the filter seldom reaches a ridge's far end.
STEEPEST = 6.0
# The fraction of the time left after the search in which the particles and the strata are chosen.
TUNING_SHARE = 0.5
# The values of θ that a run usually takes. The route is skipped if max_evaluations allows fewer.
USUAL_POINTS = 1000
# The evaluations that the nodes take at one θ. Each Gaussian coordinate takes one more.
NODE_EVALUATIONS = 150
ADVICE = (
    "The predictors are so strongly correlated that many sets of them explain the data; combine "
    "or drop those that nearly repeat others."
)
UNSEEN = "mass that the filter seldom visits"
NOT_GAUSSIAN = "The model is a Gaussian regression only at some values of its other parameters."


def integrate(problem: Problem) -> Integral | Check | None:
    """Return the integral, a failed check if it gives up, or None if the model does not suit it."""
    rng, budget = problem.rng, problem.budget.share(TIME_SHARE)
    effects = variables(problem.given.structure)[0]
    if budget.evaluations_left < USUAL_POINTS * (NODE_EVALUATIONS + effects.size):
        return None
    # If each row reads few coefficients, the collapsed route is quicker.
    if problem.layout and effects in problem.layout.patterns:
        return None
    regression = find_regression(problem.given, rng)
    if regression is None or (layout := regression.layout).restricts_latents:
        return None
    searching = budget.share(SEARCH_SHARE)
    smooth = Shrunk(regression, rng, searching)
    if not (found := outline(smooth, rng, searching) if smooth.dim else Outline(())):
        return NO_MODE
    smooth.lift_deadline()

    density, checks, unseen = _tuned(smooth, found.modes, rng, budget.share(TUNING_SHARE))
    if failed := next((check for check in checks if not check.passed), None):
        return failed
    density.restrict()
    result = reduced.integrate(density, found, rng, budget).widened(unseen)
    if len(density.strata) > 1:
        result = result.widened(LESSER_SET)
    with budget.checking():
        draws = [(x[~layout.is_latent], x[layout.is_latent]) for x in result.draws[:N_CHECKED]]
        n_wrong = sum(not regression.explains(*draw) for draw in draws)
    checks.append(Check.at_most("latents that only looked Gaussian", n_wrong, 0, NOT_GAUSSIAN))
    names = quoted(block.name for block in layout.latent)
    note = f"The entries of {names} were integrated out by a mixture Kalman filter."
    result = result.checked(*checks, *found.checks, notes=[note])
    return with_ripples(problem, result, smooth, layout)[0]


def _tuned(
    density: Shrunk, modes: Sequence[Mode], rng: np.random.Generator, budget: Budget
) -> tuple[Shrunk, list[Check], float]:
    """Choose enough particles and strata at the first mode.

    Returns the density that has them, their checks, and the share of the mass that they may miss.
    """
    theta = modes[0].center if modes else density.initial_point
    budget.report("Choosing the inner integral", 0)
    if (mixed := density.pilot(theta)) is None:
        return density, [NO_MODE], 0.0
    whole = Piloted.of(mixed, density.strata[0], rng)
    if not (slope := _slope_check(mixed, [whole])).passed:
        return density, [slope], 0.0
    tuned, sd = _with_enough_particles(density, [whole], PARTICLES[0], theta, budget)
    few, scouts = min(tuned.n_particles, PARTICLES[1]), Scouts.of(mixed, rng)
    for n_particles, most in (few, FEW_STRATA), (tuned.n_particles, MOST_STRATA):
        if strata := stratified(mixed, whole, scouts, n_particles, most, rng, budget):
            break
    else:
        return tuned, [Check.at_most("sets of predictors", np.inf, MOST_STRATA, ADVICE)], 0.0
    elsewhere = missed_elsewhere(density, mixed, strata, modes, n_particles, rng) if modes else 0.0
    fewest, unseen = _to_visit_blind_spots(mixed, strata, n_particles, elsewhere, budget)
    if unseen.passed and (len(strata) > 1 or fewest > tuned.n_particles):
        tuned, sd = _with_enough_particles(density, strata, fewest, theta, budget)
    spread = Check.at_most("sd of the inner log integral", sd, LARGEST_SD, ADVICE)
    return tuned, [_slope_check(mixed, strata), spread, unseen], unseen.value


def _to_visit_blind_spots(
    mixed: Mixed, strata: list[Piloted], fewest: int, elsewhere: float, budget: Budget
) -> tuple[int, Check]:
    """Return the particles with which a sample misses little mass, and the check on that mass.

    It includes the mass that is missed `elsewhere`, at other values of θ.
    """
    shares = softmax([piloted.log_integral for piloted in strata])
    spots = [piloted.blind_spots(mixed) for piloted in strata]
    most = max(TOLERATED, min(budget.target_se / 2, SMALL_LOSS))
    for n_particles in (n for n in PARTICLES if n >= fewest):
        n_paths = n_particles * reduced.FEWEST_COSTLY
        missed = elsewhere + shares @ [x.missed_by(n_paths) for x in spots]
        if missed <= most:
            break
    return n_particles, Check.at_most(UNSEEN, missed, most, ADVICE)


def _slope_check(mixed: Mixed, strata: list[Piloted]) -> Check:
    """Check that no large effect can slide far along a ridge that the filter does not follow."""
    slope = max(piloted.ignored_slope(mixed) for piloted in strata)
    return Check.at_most("slope of the later priors", slope, STEEPEST, ADVICE)


def _with_enough_particles(
    density: Shrunk, strata: list[Piloted], fewest: int, theta: Array, budget: Budget
) -> tuple[Shrunk, float]:
    """Add particles until the estimates at θ vary little, and return the density and their sd."""
    for n_particles in (n for n in PARTICLES if n >= fewest):
        larger = density.with_particles(n_particles, [piloted.stratum for piloted in strata])
        sd = float(np.std(log_joint(larger, np.tile(theta, (N_REPLICATES, 1)))))
        if sd < ENOUGH_SD or n_particles * len(strata) >= PARTICLES[-1] or budget.expired:
            break
    return larger, sd


def _has_many(structure: Structure) -> bool:
    """Whether there may be so many shrunken coefficients that importance sampling would fail.

    Importance sampling of all the parameters cannot handle indicators, however few they are.
    """
    return any(block.size >= FEWEST_LATENT or block.binary for block in variables(structure))


ROUTE = Route("shrinkage", integrate, _has_many, joint=False, is_unbiased=True)
FOR_FEW = ROUTE._replace(applies=lambda s: bool(variables(s)) and not _has_many(s))
