"""Following a mode's long tails, along the profile of each coordinate.

As a scale goes to zero or a proportion to one, the likelihood levels off and only the prior makes
the density fall. It also falls slowly where a heavy-tailed prior conflicts with the data. The
Gaussian at the mode misses this mass, so a proposal needs further components along the tail.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.integral import TOLERATED
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.maxima import NEGLIGIBLE
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import EXTREME
from marglik.numerics.proposals.affine import Affine

# The distance from the mode, in sds, at which a tail is first examined. It then doubles.
FIRST_REACH = 4.0
# The distance, in sds, at which the tail of an untransformed coordinate is given up.
LAST_REACH = 2.0**14
# A log coordinate is followed for at most this distance. Beyond it, rounding spoils the density.
FURTHEST = 12.0
# Without a gradient, maximising over the other coordinates costs about dim² evaluations. Above this
# dimension, each tail is therefore followed in a straight line.
MOST_DIFFERENCED = 12
# The steps of L-BFGS across the tail, which bring each point back to the tail's ridge.
STEPS = 4
# The predicted further gain, in nats, at which those steps stop.
ROUGH = 0.1


def long_tails(
    density: Density, mode: Mode, prior_draws: Array, budget: Budget
) -> tuple[list[Mode], float]:
    """Return Gaussians along the tails that hold mass, and the mass beyond the tails' ends.

    Each coordinate is followed in both directions, and the others are maximised over where that is
    affordable. The mass beyond the ends is a fraction of the mode's mass. `prior_draws` show how
    far the tail of a log coordinate may extend.
    """
    affine, plateau, tails = mode.affine, 0.0, []
    coordinates, signs = np.repeat(np.arange(density.dim), 2), np.tile([-1, 1], density.dim)
    sds, along = affine.sd[coordinates], signs[:, None] * np.eye(density.dim)[coordinates]
    axes = along @ affine.scale / sds[:, None]  # the same directions, whitened
    is_log = density.structure.mask(lambda block: block.transformed)[coordinates]
    offsets = np.nan_to_num(signs * (prior_draws - mode.center)[:, coordinates])
    extents, ends = offsets.max(axis=0) * is_log, np.where(is_log, FURTHEST, LAST_REACH * sds)

    points, distances = affine.to_x(FIRST_REACH * axes), FIRST_REACH * sds
    active = np.arange(len(points))
    if not density.has_gradient:
        # Slopes then need finite differences, so a tail that falls as a Gaussian's does is not
        # followed. This misses a curved tail, if the straight line happens to fall in that way.
        falls = mode.log_density - log_joint(density, points)
        active = active[~(np.abs(falls / FIRST_REACH**2 - 0.5) < 0.1)]
    while len(active):
        if density.has_gradient or density.dim <= MOST_DIFFERENCED:
            points[active], logps = ascend(
                density, points[active], affine, STEPS, budget, None, ROUGH, True, axes[active]
            )
        else:
            logps = log_joint(density, points[active])
        further = []
        for i, logp in zip(active, logps, strict=True):
            marginal_density = np.exp(logp - mode.log_density) / (np.sqrt(2 * np.pi) * sds[i])
            distance, extent = distances[i], extents[i]
            if not marginal_density * max(distance, extent) > NEGLIGIBLE:
                continue
            # A stretch with a fifth of the tolerated mass gets a Gaussian. That is as wide as the
            # mode's across the tail, and a third of its distance from the mode along it.
            if marginal_density * distance > TOLERATED / 5:
                scale = affine.scale + np.outer(
                    along[i] * distance / 3 - affine.linear(axes[i]), axes[i]
                )
                tails.append(Mode(Affine(points[i].copy(), scale), logp, regular=False))
            # At a tail's end the density is taken to stay level: for a log coordinate as far as a
            # vague prior's draws reach, and for any other over the same distance again.
            if distance >= ends[i]:
                plateau += marginal_density * (
                    extent * (extent > EXTREME) if is_log[i] else distance
                )
                continue
            step = min(distance, ends[i] - distance + 1e-9)
            points[i], distances[i] = points[i] + step * along[i], distance + step
            further.append(i)
        active = np.array(further, dtype=int)
    return tails, plateau
