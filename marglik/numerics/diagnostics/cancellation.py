"""Telling whether the data ask for huge effects that cancel, which a wider prior would allow.

Take a covariate that differs mostly between groups, and acts within them. A huge slope fits the
differences within the groups, if huge group effects undo it between them. That makes a second mode
at a far larger group sd, which no draw of the prior comes near. Its sign at the first mode is a
nearly flat direction of the likelihood, along which the likelihood would still rise by much. This
is the contrast of Hausman's (1978) test, found without knowing which variables are effects.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.optimize.scales import are_scales

# The step of the central differences, in posterior sds.
STEP = 1e-4
# A direction is nearly flat if its curvature is below this, where each coordinate's own is 1.
NEARLY_FLAT = 0.2
# The smallest curvature that the differences resolve.
RESOLVED = 1e-10
# The rise in nats above which a direction is suspect. By chance a rise is half of a chi-squared
# variable with one degree of freedom, which exceeds this once in 70 times.
SUSPECT = 3.0


@np.errstate(all="ignore")
def effects_may_cancel(density: Density, draws: Array) -> bool:
    """Whether, from a posterior draw, the likelihood rises far along a nearly flat direction.

    Only the untransformed coordinates are moved, as the predictor is usually linear in them. The
    answer is False if no parameter is a scale of the effects.
    """
    is_effect = density.structure.mask(lambda block: block.in_likelihood and not block.transformed)
    # The scale of centred effects is one that only priors read.
    is_scale = density.structure.mask(lambda block: block.transformed and not block.in_likelihood)
    if is_effect.sum() < 2 or not (is_scale.any() or are_scales(density, draws[0]).any()):
        return False
    if not density.has_gradient:
        return False
    shifts = STEP * np.diag(draws.std(axis=0))[is_effect]
    points = draws[0] + np.vstack([np.zeros(density.dim), shifts, -shifts])
    slopes = density.gradients(points, prior=0.0)[2] @ shifts.T
    ahead, behind = np.split(slopes[1:], 2)
    hessian = ((behind - ahead) + (behind - ahead).T) / 4
    if not np.isfinite(hessian).all():
        return False
    sizes = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), np.inf))
    curvatures, axes = np.linalg.eigh(hessian / sizes / sizes[:, None])
    rises = (slopes[0] / sizes @ axes) ** 2 / np.maximum(np.abs(curvatures), RESOLVED) / 2
    is_flat = (curvatures > -(RESOLVED**0.5)) & (curvatures < NEARLY_FLAT)
    return bool((rises[is_flat] > SUSPECT).any())
