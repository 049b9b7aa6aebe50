"""The log joint density as samplers and optimisers need it: a number or -inf, never NaN.

What this hides is looked for again by `marglik.engine.blind_spots`.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.target import Target


def or_zero_density(log_density: Array) -> Array:
    """Count NaN and +inf as zero density."""
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def or_flat(gradient: Array) -> Array:
    """Count a gradient that is not finite as zero."""
    return np.where(np.isfinite(gradient), gradient, 0.0)


def log_joint(target: Target, points: Array) -> Array:
    """Log prior plus log likelihood."""
    log_prior, log_likelihood = target.log_densities(points)
    with np.errstate(invalid="ignore", over="ignore"):
        return or_zero_density(log_prior + log_likelihood)
