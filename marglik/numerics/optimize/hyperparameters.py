"""Telling which coordinates set the spread of others' priors, whether the model is centred or not.

A joint maximum says little of such a coordinate. In a centred model it lies where the scale is
tiny, and in a non-centred one where the scale is huge.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.optimize.scales import MOST_LOG_SCALES

# The number of points at which the gradient is compared.
N_PROBES = 8
# The factor on the vector variables at those points, so that no linear predictor overflows.
SHRUNK = 1e-3
# The relative difference within which two slopes, or two ratios of slopes, count as equal.
TOLERANCE = 1e-4


def hyperparameters(density: Density, point: Array, draws: Array) -> Array:
    """Return a mask of the covariances, the scales, and bounded variables that only priors read.

    The tests for scales take the vector variables from the `draws`, and the others from `point`.
    """
    structure = density.structure
    found = structure.mask(lambda x: x.covariance or (x.transformed and not x.in_likelihood))
    if not density.has_gradient:
        return found
    is_vector = structure.mask(lambda block: block.size > 1 and not block.discrete)
    probes = np.where(is_vector, SHRUNK * draws[:: -(-len(draws) // N_PROBES)], point)
    return found | _non_centred(density, probes) | _log_scales(density, point, draws.std(axis=0))


def _non_centred(density: Density, probes: Array) -> Array:
    """Return a mask of the coordinates s that the likelihood reads only in a product f(s) z.

    The log likelihood L then satisfies ∂L/∂s = (f'(s) / f(s)) z · ∂L/∂z, whatever the vector z is.
    """
    slopes, found = density.gradients(probes, prior=0.0)[2], np.zeros(density.dim, dtype=bool)
    for block in (block for block in density.structure.blocks if block.size > 1):
        ratios = slopes / np.vecdot(slopes[:, block.span], probes[:, block.span])[:, None]
        found |= np.ptp(ratios, axis=0) < TOLERANCE * np.abs(ratios).min(axis=0)
    return found


def _log_scales(density: Density, point: Array, sds: Array) -> Array:
    """Return a mask of the coordinates that only priors read, and that change their curvature."""
    structure = density.structure
    found = structure.mask(lambda x: x.size <= MOST_LOG_SCALES and not x.in_likelihood)
    found &= ~structure.discrete
    is_child = structure.mask(lambda block: block.in_likelihood and not block.discrete)
    points = np.vstack([point, point + np.diag(sds)[found]])
    near, far = (density.gradients(x, likelihood=0.0)[2] for x in (points, points + is_child * sds))
    changes = (far - near)[:, is_child]
    found[found] = ~np.isclose(changes[1:], changes[0], TOLERANCE, 0, equal_nan=True).all(axis=1)
    return found
