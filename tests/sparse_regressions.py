"""Regressions under shrinkage priors whose evidence is known, as their predictors come in pairs.

The predictors of a pair are correlated, and are orthogonal to all the others. So the integral over
the local scales is a product of integrals in two dimensions, which a fine grid gives.
"""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp

# The logs of the local scales at which their prior is summed.
LOG_SCALES = np.arange(-13, 21, 0.25)
# The logs of the global scale at which its half-Cauchy prior is summed.
LOG_TAUS = np.arange(-10, 5, 0.125)
LAWS = {"horseshoe": stats.halfcauchy(), "lasso": stats.rayleigh()}


def in_pairs(n_pairs, correlation, strength, seed):
    """Return predictors of unit length, and a response whose noise has an sd of 1.

    Every fifth predictor has an effect on the response.
    """
    rng = np.random.default_rng(seed)
    size = 2 * n_pairs
    pair = np.linalg.cholesky([[1, correlation], [correlation, 1]]).T
    x = np.linalg.qr(rng.normal(size=(2 * size, size)))[0] @ np.kron(np.eye(n_pairs), pair)
    return x, rng.normal(x @ (rng.normal(0, strength, size) * (np.arange(size) % 5 == 0)))


def coefficients(law, size, tau, centred=True):
    if law == "lasso":
        return (
            pm.Laplace("b", 0, tau, shape=size)
            if centred
            else tau * pm.Laplace("z", 0, 1, shape=size)
        )
    sds = tau * pm.HalfCauchy("scales", 1, shape=size)
    return pm.Normal("b", 0, sds, shape=size) if centred else sds * pm.Normal("z", shape=size)


def regression(x, y, law, centred=True):
    with pm.Model() as model:
        b = coefficients(law, x.shape[1], pm.HalfCauchy("tau", 1), centred)
        pm.Normal("y", x @ b, 1, observed=y)
    return model


def log_likelihood(x, y, law, tau):
    """Return the log density of the response given the global scale."""
    scales = np.exp(LOG_SCALES)
    log_weights = LAWS[law].logpdf(scales) + LOG_SCALES + np.log(LOG_SCALES[1] - LOG_SCALES[0])
    first, second = (tau * scales[:, None]) ** 2, (tau * scales) ** 2
    r, (a, b) = x[:, 0] @ x[:, 1], (x.T @ y).reshape(-1, 2).T[..., None, None]
    determinant = 1 + first + second + (1 - r**2) * first * second
    gain = a**2 * first + b**2 * second + (a**2 + b**2 - 2 * r * a * b) * first * second
    logs = (gain / determinant - np.log(determinant)) / 2 + log_weights[:, None] + log_weights
    return stats.norm.logpdf(y).sum() + logsumexp(logs, axis=(1, 2)).sum()


def log_evidence(x, y, law):
    priors = stats.halfcauchy.logpdf(np.exp(LOG_TAUS)) + LOG_TAUS + np.log(np.diff(LOG_TAUS)[0])
    return logsumexp(priors + [log_likelihood(x, y, law, tau) for tau in np.exp(LOG_TAUS)])
