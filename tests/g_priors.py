"""The evidence of a linear model under g-priors, by quadrature and with none of marglik's code.

With a flat mean and the prior 1/σ, the contrasts of y are multivariate t given the g's (Rouder and
others 2012).
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import null_space
from scipy.special import gammaln, logsumexp


def factor(*columns):
    """The covariance of a factor's or an interaction's effects between rows, for g = 1."""
    parts = [pd.get_dummies(np.asarray(column), dtype=float).to_numpy() for column in columns]
    return np.prod([z @ z.T - 1 / z.shape[1] for z in parts], axis=0)


def covariates(*columns):
    """The same for Zellner and Siow's prior, which is n times a projection."""
    x = np.column_stack(columns).astype(float)
    x -= x.mean(axis=0)
    return len(x) * x @ np.linalg.pinv(x)


def group(labels, slope=None):
    """The same for group intercepts, or for the group slopes of a covariate."""
    same = np.equal.outer(*[np.asarray(labels)] * 2).astype(float)
    return same if slope is None else same * np.outer(*[stats.zscore(np.asarray(slope))] * 2)


def given_covariance(y, covariance):
    """The log evidence when the effects have this covariance, in units of σ²."""
    n, contrasts = len(y), null_space(np.ones((1, len(y))))
    whole, z = contrasts.T @ covariance @ contrasts + np.eye(n - 1), contrasts.T @ np.asarray(y)
    squares = np.linalg.solve(whole, z) @ z
    constant = gammaln((n - 1) / 2) - np.log(2) - np.log(n) / 2
    return constant - np.linalg.slogdet(whole)[1] / 2 - (n - 1) / 2 * np.log(np.pi * squares)


def nodes(scale, step=1.0):
    """The trapezoid rule for g ~ InverseGamma(1/2, scale²/2), as pairs of g and log weight."""
    g = scale**2 * np.exp(np.arange(-4, 13, step))
    return list(
        zip(g, stats.invgamma.logpdf(g, 0.5, scale=scale**2 / 2) + np.log(g * step), strict=True)
    )


def log_evidence(y, covariances=(), scales=()):
    """The log evidence with one g for each covariance."""
    terms = []
    for point in product(*map(nodes, scales)):
        total = sum(
            (g * x for (g, _), x in zip(point, covariances, strict=True)), np.zeros((len(y),) * 2)
        )
        terms.append(given_covariance(y, total) + sum(weight for _, weight in point))
    return logsumexp(terms)
