"""Sparse regressions under horseshoe, lasso and spike-and-slab priors."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from ..latent.exact import LOG_2PI
from .integrals import log_normal, log_sum, regressions
from .problem import Case, Prior, assemble, normal_effects, pick, scale_prior, size_between


def shrinkage(rng: np.random.Generator) -> Case:
    """A regression with a few large coefficients among many that are zero."""
    return pick(rng, [_scale_mixture, _scale_mixture, _spike_and_slab])(rng)


def _scale_mixture(rng: np.random.Generator) -> Case:
    """With orthogonal predictors, each coefficient needs only an integral over its local scale."""
    law, form = pick(rng, ["horseshoe", "lasso"]), pick(rng, ["centred", "non-centred"])
    columns, strength = size_between(rng, 5, 100), pick(rng, [3, 6, 12])
    rows = 2 * columns + 30
    x = np.linalg.qr(rng.normal(size=(rows, columns)))[0] * np.sqrt(rows)
    truth = rng.normal(0, strength / np.sqrt(rows), columns) * (np.arange(columns) % 5 == 0)
    y = rng.normal(x @ truth)
    fitted = x.T @ y / rows
    unexplained = y @ y - rows * fitted @ fitted
    log_scales = np.arange(-14, 18, 0.2)
    scales = np.exp(log_scales)
    mixing = stats.halfcauchy() if law == "horseshoe" else stats.rayleigh()
    log_weights = mixing.logpdf(scales) + log_scales + np.log(0.2)

    def write(tau: Any, noise: Any) -> None:
        if law == "horseshoe":
            b = normal_effects("b", 0, tau * pm.HalfCauchy("lam", 1, shape=columns), columns, form)
        elif form == "centred":
            b = pm.Laplace("b", 0, tau, shape=columns)
        else:
            b = tau * pm.Laplace("b", 0, 1, shape=columns)
        pm.Normal("y", x @ b, noise, observed=y)

    def log_likelihood(tau: float, noise: float) -> float:
        sd = np.sqrt(noise**2 / rows + (tau * scales) ** 2)
        each = log_sum(log_normal(fitted[:, None], 0, sd) + log_weights) - 0.5 * np.log(rows)
        log_volume = (rows - columns) * (LOG_2PI + 2 * np.log(noise))
        return each.sum() - 0.5 * (unexplained / noise**2 + log_volume)

    priors = {"tau": Prior("HalfCauchy", (pick(rng, [0.1, 1.0]),)), "noise": scale_prior(rng)}
    words = f"{law} on {columns} predictors of strength {strength}, {form}"
    return assemble(rng, words, priors, write, log_likelihood)


def _spike_and_slab(rng: np.random.Generator) -> Case:
    """Every subset of the correlated predictors is enumerated, and each is a Gaussian model."""
    columns, rows = int(rng.integers(4, 11)), size_between(rng, 40, 200)
    spike, correlation = pick(rng, [0.0, 0.05]), pick(rng, [0.0, 0.5, 0.9])
    covariance = correlation ** np.abs(np.subtract.outer(*[np.arange(columns)] * 2))
    x = rng.multivariate_normal(np.zeros(columns), covariance, rows, method="cholesky")
    y = rng.normal(x @ (rng.normal(0, 0.8, columns) * (np.arange(columns) % 3 == 0)))
    subsets = np.array(list(itertools.product([False, True], repeat=columns)))
    included = subsets.sum(axis=1)
    likelihoods = regressions(x.T @ x, x.T @ y, y, np.where(subsets, 2, spike))

    def write(share: Any, noise: Any) -> None:
        z = pm.Bernoulli("z", share, shape=columns)
        if spike:
            b = pm.Normal("b", 0, pm.math.switch(z, 2, spike), shape=columns)
        else:
            b = z * pm.Normal("b", 0, 2, shape=columns)
        pm.Normal("y", x @ b, noise, observed=y)

    def log_likelihood(share: float, noise: float) -> float:
        log_priors = included * np.log(share) + (columns - included) * np.log1p(-share)
        return log_sum(log_priors + likelihoods(noise))

    priors = {"share": Prior("Beta", (1, 2)), "noise": scale_prior(rng)}
    words = f"spike of sd {spike} and slab on {columns} predictors, correlated {correlation}"
    return assemble(rng, words, priors, write, log_likelihood)
