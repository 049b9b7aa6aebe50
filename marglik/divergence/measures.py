"""Entropy, cross-entropy and Kullback-Leibler divergence, in nats.

The `options` of each function are those of `expectation`: ``n_nodes`` for quadrature, which is
the default, or ``n_draws`` and ``random_seed`` for Monte Carlo.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from marglik.divergence.integration import Mean, PairFunction, evaluated, expectation
from marglik.divergence.truths import Truth
from marglik.errors import EvidenceError

# Quadrature and rounding may leave a divergence this far below zero.
SLACK = 1e-4


def cross_entropy(truth: Truth, log_q: PairFunction, **options: Any) -> Mean:
    """E[−log q]: the model's expected log loss on one new pair.

    `log_q` may be a joint or a conditional log density. The result is infinite if the model
    rules out something that happens, and its Monte Carlo se is then NaN.
    """
    return expectation(truth, lambda x, y: -evaluated(log_q, x, y), **options)


def entropy(truth: Truth, **options: Any) -> Mean:
    """E[−log p(x, y)]: the least cross-entropy of any model of the pairs."""
    return cross_entropy(truth, truth.log_density, **options)


def conditional_entropy(truth: Truth, **options: Any) -> Mean:
    """E[−log p(y | x)]: the least cross-entropy of any model of y given x."""
    return cross_entropy(truth, truth.log_conditional, **options)


def kl(truth: Truth, log_q: PairFunction, **options: Any) -> Mean:
    """E[log p(x, y) − log q(x, y)]: cross-entropy minus entropy.

    `log_q` must be normalised. One with too much mass is refused if quadrature gives a negative
    divergence; one with too little cannot be told from a poor model. Monte Carlo uses the same
    draws for both terms, so its error vanishes as the model nears the truth.

    References
    ----------
    Kullback and Leibler (1951), On information and sufficiency.
    """
    return _divergence(truth, truth.log_density, log_q, "q(x, y)", options)


def conditional_kl(truth: Truth, log_q: PairFunction, **options: Any) -> Mean:
    """E[log p(y | x) − log q(y | x)]: the divergence at each x, averaged over the true x.

    This is what maximum likelihood minimises for a regression or a classifier, given endless
    data. `log_q` must be normalised over y; see `kl`.
    """
    return _divergence(truth, truth.log_conditional, log_q, "q(y | x)", options)


def _divergence(
    truth: Truth, log_p: PairFunction, log_q: PairFunction, density: str, options: dict[str, Any]
) -> Mean:
    result = expectation(truth, lambda x, y: log_p(x, y) - evaluated(log_q, x, y), **options)
    if result.se is None and np.any(result.value < -SLACK - result.grid_error):
        raise EvidenceError(
            f"The divergence comes to {np.min(result.value):.3g}, and no distribution's is "
            f"negative; pass the log of a normalised density {density}."
        )
    return result
