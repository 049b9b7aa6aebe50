"""Measuring the mass in states that the filter is too unlikely to visit.

When the filter reaches a coefficient, later predictors are still free to explain its effect. Under
a very sparse prior it then hardly ever makes that coefficient large, although the posterior may do
so often. The filter draws each coefficient's node given the earlier coefficients alone, whereas
the posterior draws it given all the others. This module compares those two distributions.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.latent.laplace import LOG_ROOT
from marglik.numerics.monte_carlo import log_sum
from marglik.numerics.shrinkage.filters import Mixed

# The factors by which the filter may understate the probability of a node. Each defines a set.
UNDERSTATEMENTS = 10.0 ** np.arange(0.5, 6, 0.5)
# The largest prior variance, as a multiple of the estimate's. A larger one is just as flat, and
# subtracting it would leave only rounding error.
FLAT = 1e6


class BlindSpots(NamedTuple):
    """The posterior `masses` of sets of nodes, and the `chances` that a particle visits them.

    Both are shaped (understatement, coefficient).
    """

    masses: Array
    chances: Array

    @classmethod
    def of(cls, mixed: Mixed, nodes: Array) -> BlindSpots:
        """Find them for a regression in the filter's order, from draws of its `nodes`."""
        filtered, posterior = (softmax(x, axis=-1) for x in _log_masses(mixed, nodes))
        sets = posterior > UNDERSTATEMENTS[:, None, None, None] * filtered
        return cls(*((x * sets).sum(axis=-1).mean(axis=1) for x in (posterior, filtered)))

    def missed_by(self, n_particles: int) -> float:
        """Return the expected share of the mass that lies in sets which no particle visits."""
        return float((self.masses * np.exp(-n_particles * self.chances)).max(axis=0).sum())


def log_path_weights(mixed: Mixed, nodes: Array) -> Array:
    """Return the log estimate that a lone particle would give if it drew each row of `nodes`."""
    return log_sum(_log_masses(mixed, nodes)[0].T).sum(axis=0)


def _log_masses(mixed: Mixed, nodes: Array) -> tuple[Array, Array]:
    """Weigh each coefficient's nodes by the density that they give its estimate.

    The first result is given the drawn `nodes` of the earlier coefficients, and the second is given
    those of all the others. Both are shaped (draw, coefficient, node).
    """
    size, least = len(mixed.estimates), 1 / mixed.precisions
    drawn = np.minimum(mixed.variances[np.arange(size), nodes], FLAT * mixed.covariances.diagonal())
    roots = np.linalg.cholesky(mixed.covariances + drawn[:, None] * np.eye(size))
    inverses, pivots = np.linalg.inv(roots), roots.diagonal(axis1=1, axis2=2)
    whitened, precisions = inverses @ mixed.estimates, (inverses**2).sum(axis=1)
    scores = np.einsum("dij,di->dj", inverses, whitened)

    def weighed(residuals: Array, variances: Array) -> Array:
        totals = np.maximum(variances - drawn, least)[..., None] + mixed.variances
        exponents = (np.log(totals) + residuals[..., None] ** 2 / totals) / 2
        return mixed.log_weights - exponents - LOG_ROOT

    return weighed(whitened * pivots, pivots**2), weighed(scores / precisions, 1 / precisions)
