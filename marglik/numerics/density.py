"""The log joint density as samplers and optimisers need it: a number or -inf, never NaN.

What this hides is looked for again by `marglik.numerics.diagnostics.floating_point`.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target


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


def is_rounding_noise(target: Target, points: Array) -> Array:
    """Where a change in the last digits of a point moves its log density by a tenth of a nat.

    A Student-t with 1e15 degrees of freedom, say, subtracts two log-gammas that no longer differ.
    """
    signs = np.where(np.arange(points.shape[1]) % 2, 1, -1)
    nudges = np.array([np.ones_like(signs), signs]) * 2.0**-48
    nudged = points * (1 + np.concatenate([[0 * signs], nudges, -nudges]))[:, None]
    heights = log_joint(target, nudged.reshape(-1, points.shape[1])).reshape(-1, len(points))
    with np.errstate(invalid="ignore"):
        changes = np.abs(heights - heights[0])
    steep = 1e-10 * np.abs(heights[0])  # what a mere slope can do, far below the posterior
    return (np.isfinite(changes) & (changes > 0.1 + steep)).any(axis=0)
