"""Linear regressions with conjugate priors, whose evidence has a closed form."""

from __future__ import annotations

from functools import partial

import numpy as np
import pymc as pm

from marglik.models import linear_gaussian, noisy_line, polynomial
from marglik.problems.problem import Entry


def normal_mean() -> pm.Model:
    """The mean of 20 normal observations with known noise."""
    y = np.random.RandomState(1).normal(1.5, 1, 20)
    return linear_gaussian(np.ones((20, 1)), y, noise=1.0, prior_sd=10.0)


def fit_to_a_cubic(degree: int) -> pm.Model:
    """Monomials up to `degree`, with unknown noise, on 50 points from a cubic."""
    x = np.linspace(-1, 1, 50)
    y = np.random.RandomState(2).normal(0.4 - x + 0.6 * x**2 + 2 * x**3, 0.3)
    return polynomial(x, y, degree, prior_sd=5.0)


def misspecified_line() -> pm.Model:
    """A straight line with constant noise, for data that curve and whose noise grows with x."""
    x = np.linspace(-1, 1, 40)
    y = np.random.RandomState(3).normal(0.5 + x + 0.8 * x**2, 0.3 * np.exp(x))
    return noisy_line(x, y)


def correlated_predictors() -> pm.Model:
    """Thirty predictors, each with a correlation of 0.9 with the next, and known noise."""
    rng = np.random.RandomState(4)
    lags = abs(np.subtract.outer(np.arange(30), np.arange(30)))
    design = rng.normal(size=(100, 30)) @ np.linalg.cholesky(0.9**lags).T
    return linear_gaussian(design, rng.normal(design @ rng.normal(size=30)), noise=1.0)


ENTRIES = (
    Entry(
        name="normal_mean",
        build=normal_mean,
        n_parameters=1,
        tags=("regression", "gaussian", "conjugate"),
        log_evidence=-34.28452612,
        uncertainty=0.0,
        source=(
            "The model is the mean of 20 normal observations under a wide normal prior, and the "
            "reference is the closed-form normal density of the data."
        ),
    ),
    Entry(
        name="cubic",
        build=partial(fit_to_a_cubic, 3),
        n_parameters=5,
        tags=("regression", "conjugate"),
        log_evidence=-26.224449907,
        uncertainty=0.0,
        source=(
            "The model is a cubic with unknown noise on 50 points, and the reference is the "
            "closed-form Student-t density of the data."
        ),
    ),
    Entry(
        name="collinear_polynomial",
        build=partial(fit_to_a_cubic, 9),
        n_parameters=11,
        tags=("regression", "conjugate"),
        log_evidence=-29.540269048,
        uncertainty=0.0,
        source=(
            "The model is a polynomial of degree 9 in nearly collinear monomials on 50 points "
            "from a cubic, and the reference is the closed-form Student-t density of the data."
        ),
    ),
    Entry(
        name="misspecified_line",
        build=misspecified_line,
        n_parameters=3,
        tags=("regression", "conjugate"),
        log_evidence=-38.706567572,
        uncertainty=0.0,
        source=(
            "The model is a straight line with constant noise, fitted to 40 points that curve "
            "and spread out, and the reference is the closed-form Student-t density of the "
            "data."
        ),
    ),
    Entry(
        name="correlated_predictors",
        build=correlated_predictors,
        n_parameters=30,
        tags=("regression", "gaussian", "conjugate"),
        log_evidence=-187.810528683,
        uncertainty=0.0,
        source=(
            "The model is a regression of 100 rows on 30 correlated predictors with known "
            "noise, and the reference is the closed-form normal density of the data."
        ),
    ),
)
