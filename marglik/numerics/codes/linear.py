"""Recognising a linear regression with Gaussian noise in a model that the user wrote.

The NML codes of a regression depend only on the space that its means span, and on whether the noise
is known. Both are read from the model's parameters at a few points, so no family has to declare
them.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.codes import gaussian
from marglik.numerics.codes.length import WAY_OUT, Codes, Observations
from marglik.numerics.conjugate.normal_linear import KnownVariance

# The most parameters, since the design is held as a dense matrix.
MOST_PARAMETERS = 2000
# The distances from the origin, in unconstrained coordinates, at which linearity is tested.
DISTANCES = np.geomspace(0.01, 100, 32)
# The relative error within which a mean or a log sd counts as linear.
TOLERANCE = 1e-9
HOW = (
    "give the rows one noise sd that is fixed or may take any positive value, and a mean that is "
    "linear in unbounded coefficients, as in pm.Normal('y', design @ beta, sd) with a Normal beta"
)


def is_gaussian(observations: Observations) -> bool:
    """Whether every observation has Normal noise."""
    return {variable.distribution for variable in observations.variables} == {"Normal"}


def regression_codes(observations: Observations, dim: int, rng: np.random.Generator) -> Codes:
    """Return the codes that need no prior, or refuse a model that is no linear regression."""
    if dim > MOST_PARAMETERS:
        raise EvidenceError(
            f"A regression's NML takes at most {MOST_PARAMETERS:,} parameters, and the model has "
            f"{dim:,}; {WAY_OUT}."
        )
    means, log_sds = _means_and_log_sds(observations, np.vstack([np.zeros(dim), np.eye(dim)]))
    offset, columns = means[0], means[1:] - means[0]
    log_sd, sd_slopes = log_sds[0, 0], log_sds[1:, 0] - log_sds[0, 0]
    is_coefficient = columns.any(axis=1)

    probes = DISTANCES[:, None] * rng.uniform(-1, 1, (len(DISTANCES), dim))
    means, log_sds = _means_and_log_sds(observations, probes)
    mean_sizes = np.abs(offset) * dim * DISTANCES[-1] + np.abs(probes) @ np.abs(columns)
    is_regression = (
        (np.abs(means - offset - probes @ columns) <= TOLERANCE * mean_sizes).all()
        and np.allclose(log_sds, (log_sd + probes @ sd_slopes)[:, None], TOLERANCE, TOLERANCE)
        and is_coefficient.any()
        and not sd_slopes[is_coefficient].any()
    )
    if not is_regression:
        raise EvidenceError(
            f"Gaussian data have NML codes only in a linear regression; {HOW}. For any other model "
            f"use code='fia' with a region if it is regular, or else {WAY_OUT}."
        )

    # The part of the offset that the coefficients could absorb is only a choice of their origin.
    design = columns[is_coefficient].T
    basis = np.linalg.qr(design)[0]
    y = np.concatenate([variable.values.ravel() for variable in observations.variables])
    noise = None if sd_slopes.any() else KnownVariance(float(np.exp(2 * log_sd)))
    return gaussian.without_prior(design, y - offset + basis @ (basis.T @ offset), noise)


def _means_and_log_sds(observations: Observations, points: Array) -> tuple[Array, Array]:
    """Return each observation's mean and log sd, both shaped (point, observation)."""
    means, sds = np.concatenate(observations.parameters(points), axis=2)[..., 0]
    return means, np.log(sds)
