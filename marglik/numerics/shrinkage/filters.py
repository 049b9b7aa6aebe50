"""Integrating Gaussian estimates over priors that are mixtures, one coefficient after another.

Given a component of each prior, the least-squares estimates are jointly Gaussian, and their
covariance is that of their errors plus the components' variances. A Kalman filter gives their
density: it predicts each estimate's error from the earlier estimates. The component of each
coefficient is then either drawn, which makes a mixture Kalman filter (Chen and Liu 2000), or
averaged over, which makes an assumed-density filter (Maybeck 1982).

A step takes the priors of the later coefficients to be flat, so no weight is unbounded, as it would
be if a Gaussian stood in for their long tails.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.latent.laplace import LOG_ROOT
from marglik.numerics.monte_carlo import log_sum, resample

# The particles are resampled when their effective number falls below this fraction.
DEPLETED = 0.5
# The most entries in the covariances of all the particles that are filtered together.
ELEMENTS = 2**21


class Mixed(NamedTuple):
    """Least-squares `estimates` and their errors' `covariances`, under mixed Gaussian priors.

    The components of the priors are shaped (coefficient, node). Several regressions of one size are
    filtered together, and every array then has a further first axis.
    """

    estimates: Array
    covariances: Array
    variances: Array
    log_weights: Array

    @classmethod
    def stacked(cls, regressions: Sequence[Mixed]) -> Mixed:
        """Join regressions along a new first axis."""
        return cls(*map(np.array, zip(*regressions, strict=True)))

    @property
    def precisions(self) -> Array:
        """The precision of each estimate of one regression, given the other coefficients."""
        return np.linalg.inv(self.covariances).diagonal()


class _Step(NamedTuple):
    """What one estimate says under each component, shaped (regression, particle, node).

    `precisions` are those of the estimate's prediction, and `scores` are the residual times them.
    """

    log_density: Array
    probabilities: Array
    precisions: Array
    scores: Array


class _Kalman:
    """Kalman filters of the estimates' errors, shaped (regression, particle).

    A filter's covariance is the first one less a sum over the steps so far. Each step subtracts its
    gain times the outer product of its column. Only the next column of that sum is ever formed.
    """

    def __init__(self, stacked: Mixed, n_particles: int) -> None:
        self._stacked = stacked
        self._residuals = np.repeat(stacked.estimates[:, None], n_particles, axis=1)
        self._gains = np.zeros_like(self._residuals)
        self._columns = np.zeros((*self._gains.shape, self._gains.shape[-1]))

    def predict(self, j: int) -> _Step:
        """Weigh the components of coefficient j by the density that each gives its estimate."""
        _, covariances, variances, log_weights = self._stacked
        earlier = self._columns[:, :, :j, j:]
        explained = (self._gains[:, :, :j] * earlier[..., 0])[:, :, None] @ earlier
        self._columns[:, :, j, j:] = covariances[:, None, j, j:] - explained[:, :, 0]

        residuals = self._residuals[:, :, j, None]
        precisions = 1 / (self._columns[:, :, j, j, None] + variances[:, None, j])
        scores = residuals * precisions
        exponents = log_weights[:, None, j] - residuals / 2 * scores
        top = exponents.max(axis=-1, keepdims=True)
        masses = np.exp(exponents - top) * np.sqrt(precisions)
        total = masses.sum(axis=-1, keepdims=True)
        return _Step((top + np.log(total))[..., 0] - LOG_ROOT, masses / total, precisions, scores)

    def update(self, j: int, scores: Array, gains: Array) -> None:
        """Condition the errors of the later estimates on the estimate of coefficient j."""
        self._residuals[:, :, j:] -= self._columns[:, :, j, j:] * scores[..., None]
        self._gains[:, :, j] = gains

    def replace(self, regression: int, ancestors: Array) -> None:
        """Replace the particles of one regression by copies of their `ancestors`."""
        for part in (self._residuals, self._gains, self._columns):
            part[regression] = part[regression, ancestors]


def by_moments(regressions: Sequence[Mixed]) -> Array:
    """Return a smooth approximation of the log density of each regression's estimates.

    After each step, one Gaussian with the same mean and covariance replaces the mixture. That is
    exact if the estimates are uncorrelated.
    """
    kalman, log_densities = _Kalman(Mixed.stacked(regressions), 1), np.zeros(len(regressions))
    for j in range(len(regressions[0].estimates)):
        log_density, probabilities, precisions, scores = kalman.predict(j)
        mean_score = (probabilities * scores).sum(axis=-1)
        gain = (probabilities * (precisions - scores**2)).sum(axis=-1) + mean_score**2
        kalman.update(j, mean_score, gain)
        log_densities += log_density[:, 0]
    return log_densities


def by_particles(
    regressions: Sequence[Mixed], n_particles: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the log of an unbiased estimate of each density, and a draw of each one's nodes."""
    at_once = max(1, ELEMENTS // (n_particles * regressions[0].covariances.size))
    batches = (regressions[i : i + at_once] for i in range(0, len(regressions), at_once))
    logs, nodes = zip(
        *(_together(Mixed.stacked(x), n_particles, rng) for x in batches), strict=True
    )
    return np.concatenate(logs), np.concatenate(nodes)


def _together(stacked: Mixed, n_particles: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Do the work of `by_particles` on stacked regressions."""
    (n_regressions, size), kalman = stacked.estimates.shape, _Kalman(stacked, n_particles)
    log_weights = np.zeros((n_regressions, n_particles))
    nodes, each = np.zeros((*log_weights.shape, size), dtype=int), np.indices(log_weights.shape)
    for j in range(size):
        log_density, probabilities, precisions, scores = kalman.predict(j)
        below = probabilities[..., :-1].cumsum(axis=-1) < rng.random(
            (n_regressions, n_particles, 1)
        )
        nodes[:, :, j] = drawn = below.sum(axis=-1)
        kalman.update(j, scores[*each, drawn], precisions[*each, drawn])
        log_weights += log_density

        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        n_effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        for regression in np.flatnonzero(n_effective < DEPLETED * n_particles).tolist():
            kalman.replace(
                regression, ancestors := resample(log_weights[regression], n_particles, rng)
            )
            nodes[regression] = nodes[regression, ancestors]
            log_weights[regression] = log_sum(log_weights[regression]) - np.log(n_particles)
    kept = [resample(row, 1, rng)[0] for row in log_weights]
    return log_sum(log_weights.T) - np.log(n_particles), nodes[np.arange(n_regressions), kept]
