"""Telling which coordinates set the prior of others, whether the model is centred or not.

A joint maximum says little of such a coordinate. In a centred model it lies where the scale is
tiny, and in a non-centred one where the scale is huge.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density

# The number of points at which the gradient is compared.
N_PROBES = 8
# The factor on the vector variables at those points, so that no linear predictor overflows.
SHRUNK = 1e-3
# The relative difference within which two ratios of slopes count as equal.
TOLERANCE = 1e-4


def hyperparameters(density: Density, point: Array, draws: Array) -> Array:
    """Return a mask of the covariances, the non-centred scales, and what only priors depend on.

    If the likelihood reads s and z only through f(s) z, its slope in s is a fixed multiple of its
    slope along z itself. That is tested with the vector variables taken from the `draws`, and with
    the other coordinates at `point`.
    """
    structure = density.structure
    vectors = [block for block in structure.blocks if block.size > 1 and not block.discrete]
    probes = draws[:: -(-len(draws) // N_PROBES)]
    is_vector = structure.mask(lambda block: block in vectors)
    probes = np.where(is_vector, SHRUNK * probes, point)
    slopes = density.gradients(probes, prior=0.0)[2] if density.has_gradient else 0 * probes
    found = structure.mask(lambda block: block.covariance or not block.in_likelihood)
    for block in vectors:
        ratios = slopes / np.vecdot(slopes[:, block.span], probes[:, block.span])[:, None]
        found |= np.ptp(ratios, axis=0) < TOLERANCE * np.abs(ratios).min(axis=0)
    return found
