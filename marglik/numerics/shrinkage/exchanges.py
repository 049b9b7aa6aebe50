"""Looking for modes that the filter would seldom visit, where an effect has changed predictors.

When the filter reaches a coefficient, it takes the later ones to be free. So if a later predictor
can explain an effect, the filter seldom pays the prior's price for giving it to an earlier one,
although the later one must pay as much. A run that never does so shows no sign of what it missed.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.monte_carlo import log_sum
from marglik.numerics.shrinkage.filters import Problems, by_moments


def particles_needed(problems: Problems, draws: Array) -> float:
    """Return how many particles it takes to visit the states that one exchange leads to.

    There is a single problem, and the `draws` of its nodes are shaped (draw, coefficient). A node
    with posterior probability f, which the filter draws with probability q, adds f²/q to the
    variance of a particle's weight. The result is the largest such sum for any coefficient.
    """
    _, (proposed,) = by_moments(problems)
    exchanged = np.mean([_after_exchange(problems, nodes) for nodes in draws], axis=0)
    surplus = np.maximum(exchanged - proposed, 0)
    return float(np.max(np.sum(surplus**2 / (proposed + np.finfo(float).tiny), axis=1)))


def _after_exchange(problems: Problems, nodes: Array) -> Array:
    """Return the probability that each coefficient's nodes gain, if a later, large one may vanish.

    The highest gain over all the large ones is taken. The result is shaped (coefficient, node).
    """
    (estimates,), (covariance,), (variances,), (log_weights,) = problems
    current = variances[np.arange(len(nodes)), nodes]
    precision = np.linalg.inv(covariance + np.diag(current))
    pulls, diagonal = precision @ estimates, precision.diagonal()

    def log_fits(pulls: Array, diagonal: Array, variances: Array) -> Array:
        """The change in the estimates' log density, as each prior alone takes these variances."""
        change = variances - current
        growth = np.maximum(1 + change * diagonal, np.finfo(float).eps)
        return (pulls**2 * change / growth - np.log(growth)) / 2

    log_masses = log_sum(unchanged := log_weights.T + log_fits(pulls, diagonal, variances.T))
    # A coefficient vanishes with the prior probability that the data cannot tell it from zero.
    errors = np.maximum(1 / diagonal - current, np.finfo(float).eps * current)
    log_small = log_sum(log_weights.T - np.log1p(variances.T / errors) / 2)
    log_dropped = log_small + log_fits(pulls, diagonal, 0 * current) - log_masses

    best = np.zeros_like(variances.T)
    for large in np.flatnonzero(current > errors):
        column = precision[large]
        gain = current[large] / (errors[large] * diagonal[large])
        freed = pulls + gain * pulls[large] * column, diagonal + gain * column**2
        log_odds = log_dropped[large] + log_weights.T + log_fits(*freed, variances.T) - log_masses
        log_odds[:, large:] = -np.inf  # The filter passes an effect to a later predictor freely.
        best = np.maximum(best, np.exp(log_odds - np.logaddexp(0, log_sum(log_odds))))
    return np.maximum(best - np.exp(unchanged - log_masses), 0).T
