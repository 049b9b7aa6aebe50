"""Conjugate priors for standardised data, which thus do not depend on the data's units."""

from __future__ import annotations

import numpy as np
import pymc as pm

from marglik.compat import Array
from marglik.models.polynomial import polynomial

# The highest degree of the polynomial from which the noise is first estimated.
PILOT_DEGREE = 10
# The floor of that estimate, in sds of y. Data that lie exactly on a polynomial would give 0.
LEAST_NOISE = 1e-6


def standardised(values: Array) -> Array:
    """Return each column with mean 0 and sd 1."""
    values = values / np.abs(values).max(axis=0)  # so that no square overflows
    return (values - values.mean(axis=0)) / values.std(axis=0)


def pilot_noise(x: Array, y: Array) -> float:
    """The residual sd of a generous least-squares polynomial, of degree n/3 or 10 at most."""
    degree = min(PILOT_DEGREE, len(x) // 3, len(np.unique(x)) - 1)
    curve, _ = np.polynomial.Legendre.fit(x, y, degree, full=True)
    return max(float(np.sqrt(np.sum((y - curve(x)) ** 2) / (len(x) - degree - 1))), LEAST_NOISE)


def piloted_polynomial(x: Array, y: Array, degree: int) -> pm.Model:
    """A polynomial for standardised data, whose prior is the same whichever degrees are compared.

    The conjugate prior ties the coefficients' spread to the noise. With a fixed ratio between
    them, precise data would be explained as noisy, and small terms missed. So the ratio comes
    from a pilot estimate of the noise.
    """
    noise = pilot_noise(x, y)
    prior = {"prior_sd": 1 / noise, "noise_shape": 1.0, "noise_scale": noise**2}
    return polynomial(x, y, degree, basis="orthogonal", noise="unknown", **prior)  # type: ignore[arg-type]
