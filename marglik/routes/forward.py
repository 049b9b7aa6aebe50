"""Summing a random walk with long-tailed or kinked steps over a grid, by the forward algorithm.

Such a walk has a mode for each time at which its level may shift, which defeats the collapsed
route. The global parameters are searched and sampled as in that route, and like it this one appears
twice in the list of routes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from marglik.compat import Array
from marglik.errors import quoted
from marglik.numerics.density import log_joint
from marglik.numerics.integral import TOLERATED, Integral
from marglik.numerics.latent.candidates import has_many_latents, may_have_latents
from marglik.numerics.latent.outline import Outline, outline
from marglik.numerics.problem import Problem
from marglik.numerics.sampling import reduced
from marglik.numerics.walks.density import Filtered
from marglik.numerics.walks.forward import Forward
from marglik.numerics.walks.walk import FAVOURED, Walk
from marglik.results import Check
from marglik.routes.collapsed import SEARCH_SHARE, TIME_SHARE
from marglik.routes.other_peaks import with_ripples
from marglik.routes.route import Route

# The most times that the grids are made finer.
REFINEMENTS = 3
# The posterior draws of θ at which the grid is checked, in addition to the mode.
N_CHECKED = 4
# The nats by which the density must lie below its mode wherever its value is only rough. A tail
# beyond that depth holds less than the tolerated mass.
ROUGH_DEPTH = 6.0
# The states, on each side of the grid, at which other modes are looked for.
N_BEYOND = 512
ADVICE = (
    "The random walk could not be summed over a grid of states, since its range is hundreds of "
    "times its uncertainty or its density is not smooth; look for gross outliers in the data, or "
    "give the steps a Normal distribution."
)


def integrate(problem: Problem) -> Integral | Check | None:
    """Return the integral, a failed check if no grid will do, or None if there is no such walk."""
    layout, rng, budget = problem.layout, problem.rng, problem.budget.share(TIME_SHARE)
    if layout is None or layout.restricts_latents:
        return None
    if not (walk := Walk.of(layout)):
        return None
    searching = budget.share(SEARCH_SHARE)
    density = Filtered(walk, rng, searching)
    found = outline(density, rng, searching) if density.dim else Outline(())
    density.lift_deadline()
    mode = found.modes[0].center if found and found.modes else density.initial_point
    if not found or not (at_mode := density.forward(mode)):
        return Check.at_least("modes that a grid resolves", 0, 1, ADVICE)

    tolerance = max(TOLERATED, budget.target_se / 2)
    for _ in range(REFINEMENTS):
        if _change_on_finer_grid(density, mode) < tolerance / 2:
            break
        density.refine()
    highest = log_joint(density, mode[None])[0]
    density.restrict()
    result = reduced.integrate(density, found, rng, budget)

    with budget.checking():
        draws = result.draws[:N_CHECKED]
        thetas = [mode, *draws[:, ~layout.is_latent]]
        change = float(np.mean([_change_on_finer_grid(density, theta) for theta in thetas]))
        checks = [
            Check.at_most("change with a finer grid", change, tolerance, ADVICE),
            Check.at_most(
                "density off the grid", density.highest_rough - highest, -ROUGH_DEPTH, ADVICE
            ),
            Check.at_most("other modes of the latents", _n_beyond(walk, mode, at_mode), 0, ADVICE),
            Check.at_most(
                "terms that read the level", _n_reading_level(walk, thetas, at_mode, rng), 0, ADVICE
            ),
        ]
    names = quoted(block.name for block in layout.latent)
    note = f"The entries of {names} were integrated out by the forward algorithm, on a grid."
    result = result.widened(change).checked(*checks, *found.checks, notes=[note])
    return with_ripples(problem, result, density.unrestricted(), layout)[0]


def _change_on_finer_grid(density: Filtered, theta: Array) -> float:
    """Return the change in the log integral at twice the nodes, or 0 if θ needs no grid."""
    if not (coarse := density.forward(theta)):
        return 0.0
    grid = coarse.grid._replace(n_nodes=2 * coarse.grid.n_nodes)
    fine = Forward.run(density.walk, theta, np.diff(coarse.trend), grid)
    return abs(fine.log_integral - coarse.log_integral)


def _n_beyond(walk: Walk, theta: Array, forward: Forward) -> int:
    """Count the states whose own terms rise again beyond the grid, as at a mirror image."""
    grid, rises = forward.grid, np.zeros(walk.length, dtype=bool)
    reach = 4 * np.abs(forward.trend[:, None] + [grid.low, grid.high]).max()
    for end, direction in (grid.low, -1), (grid.high, 1):
        states = end + direction * np.linspace(0, reach, N_BEYOND)
        logps = walk.state_logps(theta, forward.trend + states[:, None])
        rises |= logps.max(axis=0) > logps[0] + 2 * FAVOURED
    return int(rises.sum())


def _n_reading_level(
    walk: Walk, thetas: Sequence[Array], forward: Forward, rng: np.random.Generator
) -> int:
    """Count the values of θ at which the density of a step depends on where the walk is."""
    return sum(not walk.reads_only_steps(theta, forward.draw(rng)) for theta in thetas)


ROUTE = Route("forward", integrate, has_many_latents, joint=False, is_unbiased=True)
FOR_FEW = ROUTE._replace(applies=lambda s: may_have_latents(s) and not has_many_latents(s))
