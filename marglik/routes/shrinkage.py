"""Integrating out the coefficients of a horseshoe or lasso regression, and their local scales.

Each local scale has a skewed posterior, often with two modes, so no proposal fits dozens of them
together. A filter takes them one at a time. The global parameters are searched and sampled as in
the collapsed route, and like that route this one appears twice in the list of routes.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.errors import quoted
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.latent.inner import LARGEST_SD, N_REPLICATES
from marglik.numerics.latent.layout import FEWEST_LATENT
from marglik.numerics.latent.outline import Outline, outline
from marglik.numerics.problem import Problem
from marglik.numerics.sampling import reduced
from marglik.numerics.shrinkage.density import Shrunk
from marglik.numerics.shrinkage.regression import Regression, variables
from marglik.numerics.structure import Structure
from marglik.results import Check
from marglik.routes.collapsed import N_CHECKED, TIME_SHARE
from marglik.routes.route import Route

# The numbers of particles that are tried, in turn.
PARTICLES = (1, 4, 16, 64, 256)
# The sd of the filter's log estimate at which more particles gain less than more values of θ would.
ENOUGH_SD = 0.3
ADVICE = (
    "The predictors are so strongly correlated that many sets of them explain the data; combine "
    "or drop those that nearly repeat others."
)


def integrate(problem: Problem) -> Integral | Check | None:
    """Return the integral, a failed check if it gives up, or None for another kind of model."""
    rng, budget = problem.rng, problem.budget.share(TIME_SHARE)
    # If each row reads few coefficients, the collapsed route is quicker.
    if problem.layout and problem.layout.patterns:
        return None
    regression = Regression.of(problem.given, rng)
    if regression is None or (layout := regression.layout).restricts_latents:
        return None
    smooth = Shrunk(regression, rng, budget.share(0.6))
    found = outline(smooth, rng, budget.share(0.6)) if smooth.dim else Outline(())
    if not found:
        return Check.at_least("modes of the global parameters", 0, 1, ADVICE)
    smooth.lift_deadline()
    mode = found.modes[0].center if found.modes else smooth.initial_point

    density, checks = _with_enough_particles(smooth, mode, budget)
    if failed := next((check for check in checks if not check.passed), None):
        return failed
    density.restrict()
    result = reduced.integrate(density, found, rng, budget)
    with budget.checking():
        draws = [(x[~layout.is_latent], x[layout.is_latent]) for x in result.draws[:N_CHECKED]]
        n_wrong = sum(not regression.explains(*draw) for draw in draws)
    checks.append(Check.at_most("latents that only looked Gaussian", n_wrong, 0, ADVICE))
    names = quoted(block.name for block in layout.latent)
    note = f"The entries of {names} were integrated out by a mixture Kalman filter."
    return result.checked(*checks, *found.checks, notes=[note])


def _with_enough_particles(
    density: Shrunk, theta: Array, budget: Budget
) -> tuple[Shrunk, list[Check]]:
    """Return the density with the fewest particles that vary little at θ, and checks on them."""
    budget.report("Choosing the inner integral", 0)
    needed, thetas = density.tune(theta), np.tile(theta, (N_REPLICATES, 1))
    checks = [Check.at_most("particles needed", needed, PARTICLES[-1], ADVICE)]
    for n_particles in (n for n in PARTICLES if n >= needed):
        sd = np.std(log_joint(density := density.with_particles(n_particles), thetas))
        if sd < ENOUGH_SD or n_particles == PARTICLES[-1] or budget.expired:
            checks.append(Check.at_most("sd of the inner log integral", sd, LARGEST_SD, ADVICE))
            break
    return density, checks


def _has_many(structure: Structure) -> bool:
    """Whether there may be so many shrunken coefficients that importance sampling would fail."""
    return any(block.size >= FEWEST_LATENT for block in variables(structure))


ROUTE = Route("shrinkage", integrate, _has_many, joint=False, is_unbiased=True)
FOR_FEW = ROUTE._replace(applies=lambda s: bool(variables(s)) and not _has_many(s))
