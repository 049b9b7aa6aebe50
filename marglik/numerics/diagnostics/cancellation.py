"""Telling whether the data ask for huge effects that cancel, which a wider prior would allow.

Take a covariate that differs mostly between groups, and acts within them. A huge slope fits the
differences within the groups, if huge group effects undo it between them. That makes a second mode
at a far larger group sd, which no draw of the prior comes near. At the first mode, it shows as a
nearly flat direction in which the likelihood would rise by much, over a long distance. This is
the contrast of Hausman's (1978) test, found without knowing which variables are effects.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.optimize.scales import widening_signs

# The step of the central differences, in posterior sds.
STEP = 1e-4
# A direction is nearly flat if its curvature is below this, where each coordinate's own is 1.
NEARLY_FLAT = 0.2
# The smallest curvature that the differences resolve.
RESOLVED = 1e-10
# The rise in nats above which a direction is suspect. By chance a rise is half of a chi-squared
# variable with one degree of freedom, which exceeds this once in 70 times.
SUSPECT = 3.0
# The most transformed variables that are tried as slopes.
MOST_BOUNDED = 8


@np.errstate(all="ignore")
def effects_may_cancel(density: Density, draws: Array) -> bool:
    """Whether, from the posterior's middle, the likelihood rises far along a nearly flat direction.

    The untransformed coordinates move together, as the predictor is usually linear in them. Each
    transformed variable joins them in turn, as it may be a slope with a bound. The answer is False
    if no parameter can be a scale of the effects.
    """
    structure, middle = density.structure, np.median(draws, axis=0)
    is_plain = structure.mask(lambda block: block.in_likelihood and not block.transformed)
    if is_plain.sum() < 2:
        return False
    is_centred = not all(block.in_likelihood for block in structure.blocks)
    if not ((is_centred or widening_signs(density, middle)[0].any()) and density.has_gradient):
        return False

    shifts = STEP * np.diag(draws.std(axis=0))
    gradients = density.gradients(middle + np.vstack([0 * middle, shifts, -shifts]), prior=0.0)[2]
    slopes, (ahead, behind) = gradients[0] @ shifts, np.split(gradients[1:] @ shifts, 2)
    hessian = ((behind - ahead) + (behind - ahead).T) / 4
    # This takes away the curvature that a log transform adds.
    hessian += shifts * slopes * structure.mask(lambda block: block.positive)
    bounded = [block for block in structure.blocks if block.in_likelihood and block.transformed]
    moved = [
        is_plain,
        *(is_plain | structure.mask(block.__eq__) for block in bounded[:MOST_BOUNDED]),
    ]
    return any(_rises_far(slopes[mask], hessian[mask][:, mask]) for mask in moved)


def _rises_far(slopes: Array, hessian: Array) -> bool:
    """Whether a quadratic rises by more than `SUSPECT` along one of its nearly flat axes."""
    if not np.isfinite(hessian).all():
        return False
    sizes = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), np.inf))
    curvatures, axes = np.linalg.eigh(hessian / sizes / sizes[:, None])
    rises = (slopes / sizes @ axes) ** 2 / np.maximum(np.abs(curvatures), RESOLVED) / 2
    is_flat = (curvatures > -(RESOLVED**0.5)) & (curvatures < NEARLY_FLAT)
    return bool((rises[is_flat] > SUSPECT).any())
