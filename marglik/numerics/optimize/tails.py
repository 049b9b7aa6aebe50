"""Following a mode's long tails, along the profile of each coordinate.

As a spread goes to zero or a share to one, the likelihood levels off and only the prior makes the
density fall. A heavy-tailed prior in conflict with the data leaves such a shoulder too.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.integral import TOLERATED
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.multistart import NEGLIGIBLE
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import EXTREME
from marglik.numerics.proposals.affine import Affine

FIRST_REACH, LAST_REACH = 4.0, 2.0**14  # sds along a tail
FURTHEST = 12.0  # along the tail of a log, beyond which rounding sets in
# The dimensions up to which a tail's ridge is followed without a gradient. That takes the square of
# their number in evaluations, so beyond it each tail is followed in a straight line.
MOST_DIFFERENCED = 12
STEPS, ROUGH = 4, 0.1  # of L-BFGS across the tail, and the nats still promised at which it stops


def long_tails(
    density: Density, mode: Mode, prior_draws: Array, budget: Budget
) -> tuple[list[Mode], float]:
    """Gaussians along each tail while it holds mass; and the mode's share past the end."""
    affine, plateau, tails = mode.affine, 0.0, []
    coordinates, signs = np.repeat(np.arange(density.dim), 2), np.tile([-1, 1], density.dim)
    sds, along = affine.sd[coordinates], signs[:, None] * np.eye(density.dim)[coordinates]
    axes = along @ affine.scale / sds[:, None]  # the same directions, whitened
    is_log = density.structure.mask(lambda block: block.transformed)[coordinates]
    offsets = np.nan_to_num(signs * (prior_draws - mode.center)[:, coordinates])
    extents, ends = offsets.max(axis=0) * is_log, np.where(is_log, FURTHEST, LAST_REACH * sds)

    points, distances = affine.to_x(FIRST_REACH * axes), FIRST_REACH * sds
    going = np.arange(len(points))
    if not density.has_gradient:
        # Slopes then cost differences, so a tail that falls as a Gaussian's does is left. That
        # misses one whose ridge bends away by just as much as it rises.
        falls = mode.log_density - log_joint(density, points)
        going = going[~(np.abs(falls / FIRST_REACH**2 - 0.5) < 0.1)]
    while len(going):
        if density.has_gradient or density.dim <= MOST_DIFFERENCED:
            points[going], logps = ascend(
                density, points[going], affine, STEPS, budget, None, ROUGH, True, axes[going]
            )
        else:
            logps = log_joint(density, points[going])
        further = []
        for i, logp in zip(going, logps, strict=True):
            level = np.exp(logp - mode.log_density) / (np.sqrt(2 * np.pi) * sds[i])
            distance, extent = distances[i], extents[i]
            if not level * max(distance, extent) > NEGLIGIBLE:
                continue
            if level * distance > TOLERATED / 5:
                scale = affine.scale + np.outer(
                    along[i] * distance / 3 - affine.linear(axes[i]), axes[i]
                )
                tails.append(Mode(Affine(points[i].copy(), scale), logp, regular=False))
            if distance >= ends[i]:
                plateau += level * (extent * (extent > EXTREME) if is_log[i] else distance)
                continue
            step = min(distance, ends[i] - distance + 1e-9)
            points[i], distances[i] = points[i] + step * along[i], distance + step
            further.append(i)
        going = np.array(further, dtype=int)
    return tails, plateau
