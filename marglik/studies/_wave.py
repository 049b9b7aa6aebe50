"""A regression network on a wave, whose true evidence plain Monte Carlo can find.

Given the hidden layer, the output layer integrates exactly and leaves the data jointly Normal.
"""

from __future__ import annotations

import numpy as np
import pymc as pm
from scipy import stats

from marglik.compat import Array
from marglik.models import mlp
from marglik.numerics.monte_carlo import log_mean

N_ROWS, NOISE_SD, PRIOR_SD = 24, 0.4, 1.5
BATCH, MOST_DRAWS, GOOD_SE = 2000, 400_000, 0.02  # of the hidden layer


def wave(x: Array) -> Array:
    """The true curve."""
    return np.sin(2 * x)


def simulate(rng: np.random.Generator) -> tuple[Array, Array]:
    """Inputs and responses."""
    x = rng.uniform(-2, 2, N_ROWS)
    return x, rng.normal(wave(x), NOISE_SD)


def network(x: Array, y: Array, width: int) -> pm.Model:
    """Tanh units, and one prior sd throughout. Width 0 is a linear model."""
    return mlp(x, y, [width] if width else [], prior_sd=PRIOR_SD, noise=NOISE_SD)


def log_evidence(
    x: Array,
    y: Array,
    width: int,
    rng: np.random.Generator,
    scaled: bool = False,
    prior_sd: float = PRIOR_SD,
) -> tuple[float, float]:
    """That of `network`, and its error. If `scaled`, the output weights' sd is over √width."""
    if not width:
        covariance = _covariance(np.outer(x, x), prior_sd)
        return float(stats.multivariate_normal.logpdf(y, cov=covariance)), 0.0
    log_densities = np.empty(0)
    while len(log_densities) < MOST_DRAWS:
        units = _units(x, (BATCH, 1, width), rng, prior_sd)
        gram = units @ units.transpose(0, 2, 1) / (width if scaled else 1)
        log_densities = np.append(log_densities, _log_normal(y, _covariance(gram, prior_sd)))
        if (found := log_mean(log_densities))[1] <= GOOD_SE:
            break
    return found


def limit(x: Array, y: Array, rng: np.random.Generator) -> float:
    """The evidence of the Gaussian process that scaled networks tend to (Neal 1996)."""
    units = _units(x, (1, MOST_DRAWS), rng)
    return float(stats.multivariate_normal.logpdf(y, cov=_covariance(units @ units.T / MOST_DRAWS)))


def _units(
    x: Array, shape: tuple[int, ...], rng: np.random.Generator, sd: float = PRIOR_SD
) -> Array:
    weight, bias = rng.normal(0, sd, (2, *shape))
    return np.tanh(x[:, None] * weight + bias)


def _covariance(gram: Array, sd: float = PRIOR_SD) -> Array:
    return sd**2 * (gram + 1) + NOISE_SD**2 * np.eye(gram.shape[-1])


def _log_normal(y: Array, covariances: Array) -> Array:
    misfit = np.linalg.solve(covariances, y[None, :, None])[..., 0] @ y
    return -(misfit + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2
