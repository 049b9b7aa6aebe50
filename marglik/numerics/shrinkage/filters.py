"""Integrating Gaussian estimates over priors that are mixtures, one coefficient after another.

Given a component of each prior, the least-squares estimates are jointly Gaussian, and their
covariance is that of their errors plus the components' variances. A Kalman filter gives their
density: it predicts each estimate's error from the earlier estimates. The component of each
coefficient is then either drawn, which makes a mixture Kalman filter (Chen and Liu 2000), or
averaged over, which makes an assumed-density filter (Maybeck 1982).

The priors of the later coefficients play no part in a step. So no weight is unbounded, as it would
be if a Gaussian stood in for the long tails of those priors.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.latent.laplace import LOG_ROOT
from marglik.numerics.monte_carlo import log_sum, resample

# The particles are resampled when their effective number falls below this fraction.
DEPLETED = 0.5


class Problems(NamedTuple):
    """Several regressions of one size, which are filtered together along the first axis.

    The `estimates` are shaped (problem, coefficient), and their errors have these `covariances`.
    The components of the priors are shaped (problem, coefficient, node).
    """

    estimates: Array
    covariances: Array
    variances: Array
    log_weights: Array


class _Step(NamedTuple):
    """What one estimate says under each component of its prior, shaped (problem, particle, node).

    `precisions` are those of the estimate's prediction, and `pulls` are the residual times them.
    """

    log_density: Array
    probabilities: Array
    precisions: Array
    pulls: Array


class _Kalman:
    """Kalman filters of the estimates' errors, shaped (problem, particle).

    A filter's covariance is the first one less a sum over the steps so far. Each step subtracts its
    gain times the outer product of its column. Only the next column of that sum is ever formed.
    """

    def __init__(self, problems: Problems, n_particles: int) -> None:
        self._problems = problems
        self._residuals = np.repeat(problems.estimates[:, None], n_particles, axis=1)
        self._gains = np.zeros_like(self._residuals)
        self._columns = np.zeros((*self._gains.shape, self._gains.shape[-1]))

    def predict(self, j: int) -> _Step:
        """Weigh the components of coefficient j by the density that each gives its estimate."""
        _, covariances, variances, log_weights = self._problems
        earlier = self._columns[:, :, :j, j:]
        explained = (self._gains[:, :, :j] * earlier[..., 0])[:, :, None] @ earlier
        self._columns[:, :, j, j:] = covariances[:, None, j, j:] - explained[:, :, 0]

        residuals = self._residuals[:, :, j, None]
        precisions = 1 / (self._columns[:, :, j, j, None] + variances[:, None, j])
        pulls = residuals * precisions
        exponents = log_weights[:, None, j] - residuals / 2 * pulls
        top = exponents.max(axis=-1, keepdims=True)
        masses = np.exp(exponents - top) * np.sqrt(precisions)
        total = masses.sum(axis=-1, keepdims=True)
        return _Step((top + np.log(total))[..., 0] - LOG_ROOT, masses / total, precisions, pulls)

    def update(self, j: int, pulls: Array, gains: Array) -> None:
        """Condition the errors of the later estimates on the estimate of coefficient j."""
        self._residuals[:, :, j:] -= self._columns[:, :, j, j:] * pulls[..., None]
        self._gains[:, :, j] = gains

    def replace(self, problem: int, ancestors: Array) -> None:
        """Replace the particles of one problem by copies of their `ancestors`."""
        for part in (self._residuals, self._gains, self._columns):
            part[problem] = part[problem, ancestors]


def by_moments(problems: Problems) -> tuple[Array, Array]:
    """Return a smooth approximation of the log density of each problem's estimates.

    After each step, one Gaussian with the same mean and covariance replaces the mixture. That is
    exact if the estimates are uncorrelated. The second array holds the probabilities that the nodes
    had at their step.
    """
    kalman, log_densities = _Kalman(problems, 1), np.zeros(len(problems.estimates))
    found = np.empty_like(problems.log_weights)
    for j in range(problems.estimates.shape[1]):
        log_density, probabilities, precisions, pulls = kalman.predict(j)
        mean_pull = (probabilities * pulls).sum(axis=-1)
        gain = (probabilities * (precisions - pulls**2)).sum(axis=-1) + mean_pull**2
        kalman.update(j, mean_pull, gain)
        log_densities += log_density[:, 0]
        found[:, j] = probabilities[:, 0]
    return log_densities, found


def by_particles(
    problems: Problems, n_particles: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the log of an unbiased estimate of each problem's density, and a draw of its nodes."""
    (n_problems, size), kalman = problems.estimates.shape, _Kalman(problems, n_particles)
    log_weights = np.zeros((n_problems, n_particles))
    nodes, each = np.zeros((*log_weights.shape, size), dtype=int), np.indices(log_weights.shape)
    for j in range(size):
        log_density, probabilities, precisions, pulls = kalman.predict(j)
        below = probabilities[..., :-1].cumsum(axis=-1) < rng.random((n_problems, n_particles, 1))
        nodes[:, :, j] = drawn = below.sum(axis=-1)
        kalman.update(j, pulls[*each, drawn], precisions[*each, drawn])
        log_weights += log_density

        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        n_effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
        for problem in np.flatnonzero(n_effective < DEPLETED * n_particles).tolist():
            kalman.replace(problem, ancestors := resample(log_weights[problem], n_particles, rng))
            nodes[problem] = nodes[problem, ancestors]
            log_weights[problem] = log_sum(log_weights[problem]) - np.log(n_particles)
    kept = [resample(row, 1, rng)[0] for row in log_weights]
    return log_sum(log_weights.T) - np.log(n_particles), nodes[np.arange(n_problems), kept]
