"""Integrals over the few parameters that a model's own algebra leaves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from ..latent.exact import LOG_2PI, _hessian, integrate

LogDensity = Callable[[np.ndarray], float]

GRID_ERROR = 0.002  # The trapezoid rules are spaced to be this accurate, in nats.
LARGEST_GRID = 3  # A grid in more dimensions than this would take too long.
DEGREES_OF_FREEDOM = 6  # The Student-t proposal has longer tails than the posteriors.
ADAPTATIONS = 3  # The proposal is refitted to its weighted points this many times.
REPLICATES = 6  # The spread of this many scrambled Sobol sets gives the uncertainty.
POINTS = 2048  # Each Sobol set has this many points, which must be a power of two.


@dataclass(frozen=True)
class Answer:
    """A log evidence and its standard uncertainty, both in nats."""

    value: float
    uncertainty: float = GRID_ERROR


def log_normal(x: Any, mean: Any = 0.0, sd: Any = 1.0) -> Any:
    """Return the Normal log density, without the overhead of SciPy's."""
    return -0.5 * (LOG_2PI + ((x - mean) / sd) ** 2) - np.log(sd)


def log_normal_vectors(scatter: np.ndarray, covariance: np.ndarray, count: int) -> float:
    """Return the log density of `count` zero-mean Normal vectors, given their scatter matrix."""
    log_volume = 2 * np.log(np.diag(np.linalg.cholesky(covariance))).sum()
    misfit = np.trace(np.linalg.solve(covariance, scatter))
    return -0.5 * (misfit + count * (log_volume + len(scatter) * LOG_2PI))


def log_sum(terms: np.ndarray) -> Any:
    """Return the log-sum-exp along the last axis, without the overhead of SciPy's."""
    peak = terms.max(axis=-1)
    return peak + np.log(np.exp(terms - peak[..., None]).sum(axis=-1))


def regressions(
    grams: np.ndarray, moments: np.ndarray, y: np.ndarray, prior_sds: np.ndarray
) -> Callable[[float], np.ndarray]:
    """Return the log likelihoods of many regressions, as a function of the noise's sd.

    `grams` holds X'X and `moments` holds X'y. The coefficients have zero-mean Normal priors, and
    are integrated out. The leading axis of any argument but `y` may count the regressions.
    """
    spectra, axes = np.linalg.eigh(grams * prior_sds[..., None] * prior_sds[..., None, :])
    squares = np.einsum("...ij,...i->...j", axes, moments * prior_sds) ** 2

    def log_likelihoods(noise: float) -> np.ndarray:
        variance = noise**2
        gains = squares / (variance * (variance + spectra)) - np.log1p(spectra / variance)
        return log_normal(y, 0, noise).sum() + 0.5 * gains.sum(axis=-1)

    return log_likelihoods


def integral(log_density: LogDensity, start: np.ndarray) -> Answer:
    """Integrate a smooth density with one mode, by a grid if it has few enough dimensions."""
    if len(start) > LARGEST_GRID:
        return sobol_integral(log_density, start)
    return Answer(integrate(_guarded(log_density), start))


def sobol_integral(log_density: LogDensity, start: np.ndarray) -> Answer:
    """Integrate a density with one mode by importance sampling, under a fitted Student-t."""
    log_density, dim = _guarded(log_density), len(start)
    with np.errstate(all="ignore"):
        best = optimize.minimize(lambda x: -log_density(x), start, method="BFGS")
    curvatures, axes = np.linalg.eigh(-_hessian(log_density, best.x, h=0.002))
    centre, covariance = best.x, axes / np.maximum(curvatures, 1.0) @ axes.T
    standard = stats.multivariate_t(np.zeros(dim), df=DEGREES_OF_FREEDOM)

    def weighted_points(seed: int) -> tuple[np.ndarray, np.ndarray]:
        uniform = stats.qmc.Sobol(dim + 1, seed=seed).random(POINTS).clip(1e-12)
        radius = stats.chi2.ppf(uniform[:, :1], DEGREES_OF_FREEDOM) / DEGREES_OF_FREEDOM
        z, root = special.ndtri(uniform[:, 1:]) / np.sqrt(radius), np.linalg.cholesky(covariance)
        points = centre + z @ root.T
        heights = np.array([log_density(point) for point in points])
        return points, heights - standard.logpdf(z) + np.log(np.diag(root)).sum()

    for seed in range(ADAPTATIONS):
        points, log_weights = weighted_points(seed)
        weights = special.softmax(log_weights)
        centre = weights @ points
        # The old covariance counts as `dim` points, lest a few heavy weights collapse the fit.
        trust = 1 / (1 + dim * (weights @ weights))
        fitted = (points - centre).T * weights @ (points - centre)
        covariance = trust * fitted + (1 - trust) * covariance
    seeds = range(ADAPTATIONS, ADAPTATIONS + REPLICATES)
    each = np.array([log_sum(weighted_points(seed)[1]) for seed in seeds]) - np.log(POINTS)
    uncertainty = each.std(ddof=1) / np.sqrt(REPLICATES)
    return Answer(float(log_sum(each) - np.log(REPLICATES)), float(uncertainty))


def _guarded(log_density: LogDensity) -> LogDensity:
    """Give no mass to points so far out in the tails that the arithmetic fails."""

    def guarded(point: np.ndarray) -> float:
        try:
            with np.errstate(all="ignore"):
                value = float(log_density(point))
        except (np.linalg.LinAlgError, ValueError):
            return -np.inf
        return value if np.isfinite(value) else -np.inf

    return guarded
