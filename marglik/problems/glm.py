"""Regressions whose likelihood is not Gaussian, and whose posterior is therefore skewed."""

from __future__ import annotations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.compat import Array
from marglik.models import noisy_line
from marglik.problems.problem import Entry


def _design(rng: np.random.RandomState, n_rows: int, n_terms: int) -> Array:
    """An intercept, followed by independent standard normal predictors."""
    return np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, n_terms - 1))])


def logistic() -> pm.Model:
    """A logistic regression with three coefficients and 100 rows."""
    rng = np.random.RandomState(5)
    design = _design(rng, 100, 3)
    y = (rng.logistic(design @ [0.3, 1.0, -0.7]) > 0).astype(int)
    with pm.Model(model=None) as model:
        beta = pm.Normal("beta", 0, 3, shape=3)
        pm.Bernoulli("y", logit_p=pm.Data("design", design) @ beta, observed=y)
    return model


def probit() -> pm.Model:
    """A probit regression with eight coefficients and 60 rows."""
    rng = np.random.RandomState(6)
    design = _design(rng, 60, 8)
    y = (rng.normal(design @ rng.normal(0, 0.7, 8)) > 0).astype(int)
    with pm.Model(model=None) as model:
        score = pm.Data("design", design) @ pm.Normal("beta", 0, 1, shape=8)
        # The probability rounds to 1 at many of the prior's draws, but its log odds stay finite.
        normal = pm.Normal.dist()
        log_odds = pm.logcdf(normal, score) - pm.logcdf(normal, -score)
        pm.Bernoulli("y", logit_p=log_odds, observed=y)
    return model


def poisson() -> pm.Model:
    """A log-linear regression of 50 small counts, with five coefficients."""
    rng = np.random.RandomState(7)
    design = _design(rng, 50, 5)
    y = rng.poisson(np.exp(design @ [0.0, 0.6, -0.4, 0.2, 0.0]))
    with pm.Model(model=None) as model:
        beta = pm.Normal("beta", 0, 1, shape=5)
        pm.Poisson("y", pt.exp(pm.Data("design", design) @ beta), observed=y)
    return model


def robust_line() -> pm.Model:
    """A straight line with Student-t noise of unknown scale and degrees of freedom."""
    x = np.linspace(-1, 1, 50)
    y = 0.5 + x + 0.3 * np.random.RandomState(8).standard_t(2, 50)
    return noisy_line(x, y, "student_t")


ENTRIES = (
    Entry(
        name="logistic",
        build=logistic,
        n_parameters=3,
        tags=("glm",),
        log_evidence=-66.1139,
        uncertainty=0.001,
        source=(
            "The model is a logistic regression of 100 rows on two predictors, and the "
            "reference is importance sampling from a fitted Student-t."
        ),
    ),
    Entry(
        name="probit",
        build=probit,
        n_parameters=8,
        tags=("glm",),
        log_evidence=-23.7126,
        uncertainty=0.001,
        source=(
            "The model is a probit regression of 60 rows on seven predictors, and the reference "
            "is importance sampling from a fitted Student-t."
        ),
    ),
    Entry(
        name="poisson",
        build=poisson,
        n_parameters=5,
        tags=("glm",),
        log_evidence=-76.4058,
        uncertainty=0.001,
        source=(
            "The model is a Poisson regression of 50 small counts on four predictors, and the "
            "reference is importance sampling from a fitted Student-t."
        ),
    ),
    Entry(
        name="robust_line",
        build=robust_line,
        n_parameters=4,
        tags=("glm",),
        log_evidence=-47.6586,
        uncertainty=0.001,
        source=(
            "The model is a straight line through 50 points with Student-t noise of unknown "
            "degrees of freedom, and the reference is importance sampling from a fitted "
            "Student-t."
        ),
    ),
)
