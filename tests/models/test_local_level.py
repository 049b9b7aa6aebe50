"""The local level family against SciPy's densities and a Kalman filter."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import marglik
from marglik import EvidenceError, Target
from marglik.models import local_level

Y = np.array([np.nan, 0.2, 0.9, np.nan, 1.6, 1.1, 2.3, np.nan])
SEEN = ~np.isnan(Y)
FIRST = {"prior_mean": 0.4, "prior_sd": 1.5}


def kalman(step_sd, noise_variance):
    """The log likelihood, with the levels integrated out."""
    mean, variance, total = 0.4, 1.5**2, 0.0
    for y in Y:
        if not np.isnan(y):
            total = total + stats.norm.logpdf(y, mean, np.sqrt(variance + noise_variance))
            gain = variance / (variance + noise_variance)
            mean, variance = mean + gain * (y - mean), (1 - gain) * variance
        variance = variance + step_sd**2
    return total


def test_the_model_has_the_stated_density_and_follows_set_data():
    model = local_level(Y)
    pm.set_data(FIRST | {"step_scale": 0.6, "noise_shape": 3, "noise_scale": 0.8}, model=model)
    target, level = Target(model), np.sin(np.arange(8))
    assert (target.dim, target.n_observations) == (10, 5)
    point = target.from_named({"level": [level], "step_sd": [0.3], "variance": [0.25]})
    log_prior, log_likelihood = target.log_densities(point)
    walk = stats.norm.logpdf(level[0], 0.4, 1.5) + stats.norm.logpdf(np.diff(level), 0, 0.3).sum()
    scales = stats.halfnorm.logpdf(0.3, 0, 0.6) + stats.invgamma.logpdf(0.25, 3, scale=0.8)
    assert log_prior[0] == pytest.approx(walk + scales + np.log(0.3 * 0.25))
    assert log_likelihood[0] == pytest.approx(stats.norm.logpdf(Y, level, 0.5)[SEEN].sum())


@pytest.mark.parametrize("step", [0, 0.3])
def test_known_scales_match_the_kalman_filter(step):
    result = marglik.estimate(local_level(Y, step=step, noise=0.5, **FIRST), "laplace")
    assert result.value == pytest.approx(kalman(step, 0.25), abs=1e-4)


def test_unknown_scales_match_quadrature_over_the_kalman_filter():
    logs, width = np.linspace(-12, 5, 200, retstep=True)
    sd, variance = np.meshgrid(np.exp(logs), np.exp(logs))
    prior = stats.halfnorm.logpdf(sd, 0, 0.6) + stats.invgamma.logpdf(variance, 2, scale=0.5)
    expected = special.logsumexp(kalman(sd, variance) + prior + np.log(sd * variance * width**2))
    series = pd.Series(Y, range(2001, 2009))
    model = local_level(series, step_scale=0.6, **FIRST)
    result = marglik.estimate(model, random_seed=0, target_se=0.03)
    assert result.value == pytest.approx(expected, abs=4 * result.se + 1e-3)
    assert result.se < 0.06
    level = result.idata["posterior"]["level"]
    assert level.dims == ("chain", "draw", "time")
    assert list(level["time"].values) == list(series.index)


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 3],
        np.ma.array([1, np.inf, 3], mask=[0, 1, 0]),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pd.Series([1, np.nan, 3], pd.date_range("2020", periods=3, tz="UTC")),
        pd.Series([1, np.nan, 3], pd.period_range("2020", periods=3, freq="M")),
    ],
)
def test_gaps_of_any_kind_are_left_out_of_the_likelihood(y):
    model = local_level(y)
    data = Target(model).data
    assert (list(data["y_obs"]), list(data["time_index"])) == ([1, 3], [0, 2])
    assert len(model.coords["time"]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1.0]}, "two times or more"),
        ({"y": [[1, 2], [3, 4]]}, "1-dimensional"),
        ({"y": [np.nan, np.nan]}, "Every value of y is missing"),
        ({"y": [1, np.inf]}, "infinite value.*NaN"),
        ({"y": ["a", "b"]}, "not an array of real numbers"),
        ({"y": [1j, 2]}, "not an array of real numbers"),
        ({"y": [[1], [2, 3]]}, "not an array of real numbers"),
        ({"step": -1}, "step is -1.*constant level"),
        ({"step": "large"}, "step is 'large'"),
        ({"step_scale": 0}, "step_scale has the value 0"),
        ({"prior_sd": [1, 2]}, "prior_sd has shape"),
        ({"noise": 0}, "noise has the value 0"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(EvidenceError, match=message):
        local_level(**{"y": Y} | change)
