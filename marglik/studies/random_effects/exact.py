"""The evidence and LOO of a balanced Normal mixed model, by algebra and quadrature.

Each of G groups has the same n rows X, with XᵀX = nI, and the noise has sd 1. Given the covariance
Σ of a group's effects, the data fall into three independent parts: the residuals from each group's
least-squares line; those lines' differences from their mean, governed by V = Σ + I/n; and √G times
that mean, whose covariance is W = V + G × the prior covariance of the fixed effects. That leaves
two sds and a correlation for quadrature. Nothing here is shared with the estimators.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from marglik.compat import Array

PRIOR: dict[str, Any] = {"prior_sd": 1.0, "group_scale": 1.0, "eta": 2.0, "noise": 1.0}
LARGEST_SD = 2.5  # far beyond the posterior of any data set in the study
NEGLIGIBLE = 30  # nats below the heaviest node; more than leaving out one row can make up


def covariance(intercept_sd: Any, slope_sd: Any, correlation: Any) -> Array:
    """Σ, on the last two axes."""
    cross = correlation * intercept_sd * slope_sd
    return np.moveaxis(np.array([[intercept_sd**2, cross], [cross, slope_sd**2]]), (0, 1), (-2, -1))


def quadrature(n_free: int, n_nodes: int = 32) -> tuple[Array, Array]:
    """Values of Σ and their log prior weights, with all but `n_free` of its parameters at 0."""
    sd = _legendre(stats.halfnorm(0, PRIOR["group_scale"]), 0, LARGEST_SD, n_nodes)
    correlation = _legendre(stats.beta(PRIOR["eta"], PRIOR["eta"], -1, 2), -1, 1, n_nodes // 2)
    rules = [sd, sd, correlation][:n_free] + [(np.zeros(1), np.zeros(1))] * (3 - n_free)
    nodes, log_weights = (
        np.reshape(np.meshgrid(*part), (3, -1)) for part in zip(*rules, strict=True)
    )
    return covariance(*nodes), log_weights.sum(axis=0)


def _legendre(prior: Any, low: float, high: float, n: int) -> tuple[Array, Array]:
    unit, weights = special.roots_legendre(n)
    nodes = low + (high - low) * (unit + 1) / 2
    return nodes, np.log(weights * (high - low) / 2) + prior.logpdf(nodes)


def scores(x: Array, ys: Array, sigma: Array, log_weights: Array) -> Array:
    """The log evidence and LOO of each data set in `ys`, which is (data set, group, row).

    `x` is one group's predictor, with mean 0 and variance 1. The rest is from `quadrature`.
    """
    _, n_groups, n = ys.shape
    design = np.column_stack([np.ones(n), x])
    v = sigma + np.eye(2) / n
    w = v + n_groups * PRIOR["prior_sd"] ** 2 * np.eye(2)
    log_det = (n_groups - 1) * np.linalg.slogdet(n * v)[1] + np.linalg.slogdet(n * w)[1]
    constant = log_weights - (log_det + n_groups * n * np.log(2 * np.pi)) / 2
    by_v, by_w = np.linalg.inv(v), np.linalg.inv(w)
    # Given Σ and the other rows, row i has variance 1 / Pᵢᵢ and residual (Py)ᵢ / Pᵢᵢ, where P is
    # the precision of all the data.
    between = ((n_groups - 1) * by_v + by_w) / (n_groups * n**2) - np.eye(2) / n
    diagonal = 1 + np.einsum("ia,kab,ib->ki", design, between, design)[:, None]

    def score(y: Array) -> tuple[float, float]:
        lines = y @ design / n
        residuals, mean = y - lines @ design.T, lines.mean(axis=0)
        apart = lines - mean
        squares = np.tensordot(by_v, apart.T @ apart) + n_groups * by_w @ mean @ mean
        log_joint = constant - (squares + np.sum(residuals**2)) / 2
        log_evidence = special.logsumexp(log_joint)
        kept = log_joint > log_joint.max() - NEGLIGIBLE
        p_y = residuals + (apart @ by_v[kept] + (by_w[kept] @ mean)[:, None]) @ design.T / n
        inverse = np.sqrt(2 * np.pi / diagonal[kept]) * np.exp(p_y**2 / (2 * diagonal[kept]))
        # 1 / p(yᵢ | the rest) is the posterior mean of 1 / p(yᵢ | the rest, Σ).
        posterior = np.exp(log_joint[kept] - log_evidence)
        return log_evidence, -np.log(np.tensordot(posterior, inverse, 1)).sum()

    return np.array([score(y) for y in ys])
