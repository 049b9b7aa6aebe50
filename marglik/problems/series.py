"""Time series, written without a loop so that they compile quickly."""

from __future__ import annotations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.problems.problem import QUADRATURE_ERROR, Entry


def autoregression() -> pm.Model:
    """A stationary AR(2) near a unit root, conditional on its first two values.

    Uniform priors on the two partial autocorrelations cover exactly the stationary coefficients.
    """
    series = np.random.RandomState(22).normal(0, 0.5, 62)
    for t in range(2, len(series)):
        series[t] += 1.3 * series[t - 1] - 0.35 * series[t - 2]
    with pm.Model(model=None) as model:
        lags = pm.Data("lags", np.column_stack([series[1:-1], series[:-2]]))
        pacf = pm.Uniform("pacf", -1, 1, shape=2)
        mean = pacf[0] * (1 - pacf[1]) * lags[:, 0] + pacf[1] * lags[:, 1]
        pm.Normal("y", mean, pm.HalfNormal("sd", 1), observed=series[2:])
    return model


def local_level() -> pm.Model:
    """A random walk from zero, seen through noise. Its 98 standardised steps are parameters."""
    rng = np.random.RandomState(23)
    y = rng.normal(np.cumsum(rng.normal(0, 0.3, 98)), 0.6)
    with pm.Model(model=None) as model:
        step_sd, noise_sd = pm.LogNormal("step_sd", -1, 1), pm.LogNormal("noise_sd", -1, 1)
        level = step_sd * pt.cumsum(pm.Normal("steps", shape=98))
        pm.Normal("y", level, noise_sd, observed=y)
    return model


ENTRIES = (
    Entry(
        name="autoregression",
        build=autoregression,
        n_parameters=3,
        tags=("series",),
        log_evidence=-46.490205,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a stationary autoregression of order 2 on 60 values near a unit root, "
            "and the reference is quadrature."
        ),
    ),
    Entry(
        name="local_level",
        build=local_level,
        n_parameters=100,
        tags=("series", "large"),
        log_evidence=-117.095669,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a random walk of 98 steps seen through noise, and the reference is a "
            "Kalman filter within quadrature over the two scales."
        ),
    ),
)
