"""A first copula from the density's profile along each coordinate, before there are any weights.

In twenty dimensions, weighted draws need thousands of evaluations to show which coordinates are
skewed. A profile is the log density as one coordinate moves away from the mode, and a dozen
evaluations of it show the skew directly. Integrated nested Laplace approximations (INLA) correct
their Gaussian in much the same way (Martins and others 2013).
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from marglik.compat import Array
from marglik.numerics.density import Density, log_joint
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.copula import SCORES, Copula, SinhArcsinh

# The distances from the mode, in sds, at which a profile is measured on either side.
DISTANCES = np.array([1.0, 2.0, 3.5, 6.0, 10.0, 16.0, 28.0])
# The nats below the mode at which a profile is followed no further.
DEEPEST = 9.0
# The points of the grid on which a profile is integrated.
N_GRID = 1001
# The factor by which a marginal is taken to be wider than its profile. Where one coordinate moves,
# the others often have more room, which the profile ignores.
WIDER = 1.1


def along_profiles(density: Density, mode: Affine) -> Copula | None:
    """Return the copula whose marginals follow the profiles, and whose correlations are the mode's.

    Returns None if the density is zero at the mode, or the profiles fit no distribution.
    """
    if not np.isfinite(top := log_joint(density, mode.center[None])[0]):
        return None
    left, right = (top - _profiles(density, mode, top, side) for side in (-1, 1))
    falls = np.vstack([left[::-1], np.zeros(density.dim), right])
    quantiles = np.column_stack([_quantiles(column) for column in falls.T])
    marginals = SinhArcsinh.of_quantiles(mode.center + WIDER * mode.sd * quantiles, noise=0.0)
    return Copula.of(marginals.heavier(), mode) if (marginals.width > 0).all() else None


def _profiles(density: Density, mode: Affine, top: float, side: int) -> Array:
    """Return the log density on one side of the mode, shaped (distance, coordinate).

    A true profile maximises over the other coordinates. Here they either follow their regression on
    the coordinate that moves, or stay at the mode, and the higher of the two values is taken.
    """
    following = mode.scale @ mode.scale.T / mode.sd[:, None]
    lines, logps = side * np.array([following, np.diag(mode.sd)]), []
    is_high = np.ones(lines.shape[:2], dtype=bool)
    for distance in DISTANCES:
        found = np.full(is_high.shape, -np.inf)
        if is_high.any():
            found[is_high] = log_joint(density, mode.center + distance * lines[is_high])
        logps.append(found.max(axis=0))
        is_high = found > top - DEEPEST
    return np.array(logps)


def _quantiles(falls: Array) -> Array:
    """Return the quantiles at the normal `SCORES`, in sds from the mode, of one profile.

    `falls` holds the nats by which the profile lies below the mode, from left to right.
    """
    knots = np.concatenate([-DISTANCES[::-1], [0], DISTANCES])
    grid = np.sinh(np.linspace(-1, 1, N_GRID) * np.arcsinh(DISTANCES[-1]))
    # The square root of the fall is linear for a Gaussian, so that is what is interpolated.
    roots = np.sqrt(np.clip(falls - falls.min(), 0, 10 * DEEPEST))
    masses = np.exp(-(np.interp(grid, knots, roots) ** 2)) * np.gradient(grid)
    return np.interp(ndtr(SCORES), (np.cumsum(masses) - masses / 2) / masses.sum(), grid)
