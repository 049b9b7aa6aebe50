"""Straight lines fitted to many samples at once, in closed form.

Samples lie along the last axis of x and y. The posterior is that of `noisy_line` with `PRIORS`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from marglik.compat import Array
from marglik.divergence.integration import PairFunction

PARAMETERS = ["intercept", "slope", "sd"]
PRIORS: dict[str, Any] = {"prior_sd": 10.0, "noise_shape": 1.0, "noise_scale": 0.01}


def log_line(parameters: Array) -> PairFunction:
    """log q(y | x) of Gaussian lines that have `PARAMETERS` along the last axis."""
    intercept, slope, sd = np.moveaxis(parameters, -1, 0)[..., None]
    return lambda x, y: stats.norm.logpdf(y, intercept + slope * x, sd)


def maximum_likelihood(x: Array, y: Array) -> Array:
    """The best-fitting `PARAMETERS` of each sample."""
    beta, _, squares = _ridge(x, y, 0.0)
    return np.concatenate([beta, np.sqrt(squares / y.shape[-1])[..., None]], axis=-1)


@dataclass(frozen=True)
class Posterior:
    """variance ~ InverseGamma(shape, scale), and beta ~ Normal(mean, variance × spread)."""

    mean: Array
    spread: Array
    shape: float
    scale: Array

    @classmethod
    def of(cls, x: Array, y: Array) -> Posterior:
        """The posterior of each sample."""
        mean, spread, squares = _ridge(x, y, PRIORS["prior_sd"] ** -2)
        shape, scale = PRIORS["noise_shape"] + y.shape[-1] / 2, PRIORS["noise_scale"] + squares / 2
        return cls(mean, spread, shape, scale)

    def quantile(self, p: float) -> Array:
        """That quantile of each of the `PARAMETERS`."""
        scale = self.scale[..., None]
        width = np.sqrt(scale / self.shape * self.spread.diagonal(0, -2, -1))
        sd = np.sqrt(scale * stats.invgamma.ppf(p, self.shape))
        return np.concatenate([self.mean + width * stats.t.ppf(p, 2 * self.shape), sd], axis=-1)

    def log_predictive(self, x: Array, y: Array) -> Array:
        """log q(y | x) of new pairs under each posterior: a Student-t."""
        design = np.stack([np.ones_like(x), x])
        inflation = 1 + np.sum(design * (self.spread @ design), axis=-2)
        width = np.sqrt(self.scale[..., None] / self.shape * inflation)
        return stats.t.logpdf(y, 2 * self.shape, self.mean @ design, width)


def _ridge(x: Array, y: Array, penalty: float) -> tuple[Array, Array, Array]:
    """The coefficients, the inverse of their precision, and the penalised sum of squares."""
    design = np.stack([np.ones_like(x), x], axis=-2)
    spread = np.linalg.inv(design @ design.mT + penalty * np.eye(2))
    projection = design @ y[..., None]
    beta = spread @ projection
    return beta[..., 0], spread, np.sum(y**2, axis=-1) - np.sum(beta * projection, axis=(-2, -1))
