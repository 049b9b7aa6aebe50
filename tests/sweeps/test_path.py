"""`evidence_path`, against curves that are known in closed form."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import marglik
from marglik import EvidenceError, UnreliableWarning, evidence_path
from marglik.models import mlp
from marglik.numerics.path import planning
from marglik.sweeps import tracing, tuning

QUIET = {"random_seed": 0, "progressbar": False}
SDS = np.geomspace(0.1, 3, 4)


def ridge(n_rows, n_weights, true_sd):
    """A linear model, and its log evidence as a function of the prior's sd and the noise's."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_weights))
    y = rng.normal(x @ rng.normal(0, true_sd, n_weights))
    with pm.Model() as model:
        w = pm.Normal("w", 0, pm.Data("sd", 1.0), shape=n_weights)
        pm.Normal("y", x @ w, pm.Data("noise", 1.0), observed=y)
    values, vectors = np.linalg.eigh(x @ x.T)

    @np.vectorize
    def exact(sd=1.0, noise=1.0):
        return stats.norm.logpdf(vectors.T @ y, 0, np.sqrt(noise**2 + sd**2 * values)).sum()

    return model, exact


def assert_follows(curve, exact, largest_se=0.1):
    curve = curve.squeeze("method")
    assert curve["reliable"].all(), curve["reason"].values[0]
    assert curve["relative_se"].max() < largest_se
    highest = curve["relative"].values.argmax()
    assert (abs(curve["relative"] - exact + exact[highest]) < 4 * curve["relative_se"] + 0.01).all()
    assert (abs(curve["value"] - exact) < 4 * curve["se"] + 0.01).all()


@pytest.fixture(scope="module")
def small():
    return ridge(20, 4, 0.6)


@pytest.fixture(scope="module")
def curve(small):
    return evidence_path(small[0], {"sd": SDS}, **QUIET)


def test_a_prior_scale_gives_the_exact_curve_slope_and_peak(small, curve):
    model, exact = small
    assert_follows(curve, exact(SDS))
    slopes = (exact(SDS + 1e-6) - exact(SDS - 1e-6)) / 2e-6
    assert (abs(curve["slope"][:, 0] - slopes) < 4 * curve["slope_se"][:, 0] + 1e-3).all()
    fine = np.geomspace(0.1, 3, 1000)
    assert float(curve["best"]) == pytest.approx(fine[exact(fine).argmax()], rel=0.03)
    assert curve["best_low"] < curve["best"] < curve["best_high"]
    assert model["sd"].get_value() == 1


def test_the_result_is_a_sweep(small, curve, tmp_path):
    curve.to_netcdf(tmp_path / "curve.nc", engine="h5netcdf")
    loaded = xr.load_dataset(tmp_path / "curve.nc")
    assert marglik.plot_sweep(loaded).get_xlabel() == "sd"
    factors = marglik.bayes_factors(loaded, marglik.estimate(small[0], **QUIET))
    right = small[1](SDS) - small[1](1.0)
    assert factors["log_bf"].values.ravel() == pytest.approx(right, abs=0.25)


def test_the_numbers_depend_on_neither_the_order_nor_the_executor(small, curve, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        options = {"executor": pool, "checkpoint": tmp_path, **QUIET}
        other = evidence_path(small[0], {"sd": SDS[::-1]}, **options)
    xr.testing.assert_allclose(other["value"].sortby("sd"), curve["value"])
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    again = evidence_path(small[0], {"sd": SDS[::-1]}, checkpoint=tmp_path, **QUIET)
    assert again.identical(other)
    assert saved == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}


def test_the_setting_may_be_in_the_likelihood(small):
    noises = np.array([0.7, 1.2, 2.5])
    assert_follows(evidence_path(small[0], {"noise": noises}, **QUIET), small[1](noise=noises))


def test_a_prior_s_mass_is_divided_out_as_the_setting_crosses_zero():
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Data("mean", 0.0))
        pm.Potential("positive", pm.math.switch(mu > 0, 0, -np.inf))
        pm.Normal("y", mu, 1, observed=0.8)
    means = np.array([-1.0, 0.0, 2.0])
    exact = stats.norm.logpdf(0.8, means, 2**0.5) + special.log_ndtr((means + 0.8) / 2**0.5)
    found = evidence_path(model, {"mean": means}, **QUIET)
    assert_follows(found, exact - special.log_ndtr(means))


def test_a_threshold_has_no_slope_and_is_flagged():
    x = np.linspace(0, 1, 12)
    with pm.Model() as model:
        mean = pm.Normal("jump") * (x > pm.Data("threshold", 0.5))
        pm.Normal("y", mean, 0.3, observed=(x > 0.5) * 1.0)
    with pytest.warns(
        UnreliableWarning, match="steps in the density.*gap to the estimates at the ends"
    ):
        found = evidence_path(model, {"threshold": [0.1, 0.7]}, **QUIET)
    assert not found["reliable"].any()


def test_a_comparison_that_changes_without_a_jump_is_no_step():
    """PyMC's Gamma density asks whether its shape is above 1."""
    y, shapes = np.array([3, 5, 7, 2, 9]), np.array([0.7, 2, 5])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", pm.Data("shape", 2.0), 1), observed=y)
    exact = special.gammaln(shapes + y.sum()) - special.gammaln(shapes)
    exact -= (shapes + y.sum()) * np.log(1 + len(y)) + special.gammaln(y + 1).sum()
    assert_follows(evidence_path(model, {"shape": shapes}, **QUIET), exact)


@pytest.mark.slow
def test_a_curve_with_more_ripples_than_nodes_is_flagged():
    x = np.linspace(0, 100, 201)
    y = np.random.default_rng(0).normal(3 * np.exp(-0.5 * (x - 41) ** 2))
    with pm.Model() as model:
        bump = pm.math.exp(-0.5 * (x - pm.Data("centre", 1.0)) ** 2)
        pm.Normal("y", pm.Normal("height", 0, 2) * bump, 1, observed=y)
    with pytest.warns(UnreliableWarning, match="error of the quadrature"):
        evidence_path(model, {"centre": [0, 25, 50, 75, 100]}, **QUIET)


def test_work_that_time_cut_short_is_not_resumed_under_a_longer_limit(small, tmp_path):
    with pytest.raises(EvidenceError, match="max_seconds ran out"):
        evidence_path(small[0], {"sd": [1, 2]}, max_seconds=1e-3, checkpoint=tmp_path, **QUIET)
    found = evidence_path(small[0], {"sd": [1, 2]}, checkpoint=tmp_path, **QUIET)
    assert_follows(found, small[1](np.array([1, 2])))


def test_a_peak_beyond_the_range_gets_a_note(small):
    found = evidence_path(small[0], {"sd": [2, 3]}, **QUIET)
    assert found["best"] == 2
    assert tracing.AT_EDGE in found["notes"].values[0, 0]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"sd": [1]}, {}, "2 to 200 distinct"),
        ({"sd": [1, 2, 1]}, {}, "2 to 200 distinct"),
        ({"sd": [1, np.nan]}, {}, "sd"),
        ({"sd": [1, 2], "noise": [1, 2]}, {}, "one name"),
        ({"width": [1, 2]}, {}, "no pm.Data named 'width'"),
        ({"sd": [1, 2]}, {"max_evaluations": 1000}, "does not take 'max_evaluations'"),
        ({"sd": [1, 2]}, {"n_drawz": 1}, "n_drawz"),
        ({"sd": [1, 2]}, {"max_seconds": 1e-3}, "max_seconds ran out"),
    ],
)
def test_bad_input_is_refused(small, grid, options, message):
    with pytest.raises(EvidenceError, match=message):
        evidence_path(small[0], grid, **QUIET, **options)
    assert small[0]["sd"].get_value() == 1


def test_a_model_without_a_slope_is_refused():
    with pm.Model() as model:
        count = pm.Poisson("count", pm.Data("rate", 3.0))
        pm.Normal("y", count + pm.Data("shift", np.array(1)), observed=pm.Data("y_obs", 2.0))
    for name, message in (("rate", "continuous"), ("shift", "whole"), ("y_obs", "observed data")):
        with pytest.raises(EvidenceError, match=message):
            evidence_path(model, {name: [1, 2]}, **QUIET)


@pytest.mark.slow
def test_the_errors_cover_the_truth_over_seeds(small):
    scores = []
    for seed in range(1, 11):
        found = evidence_path(small[0], {"sd": SDS}, random_seed=seed, target_se=0.2).squeeze()
        assert found["reliable"].all()
        exact, others = small[1](SDS), found["relative_se"].values > 0
        errors = found["relative"].values - exact + exact[~others]
        scores += list(errors[others] / found["relative_se"].values[others])
    assert np.mean(np.abs(scores) < 2) >= 0.85


@pytest.mark.slow
def test_a_model_too_large_for_dense_matrices_has_its_curve():
    (model, exact), sds = ridge(40, 2100, 0.04), np.geomspace(0.015, 0.1, 4)
    found = evidence_path(model, {"sd": sds}, target_se=0.5, **QUIET)
    assert_follows(found, exact(sds), largest_se=0.6)


def test_tune_takes_the_path_for_a_network_alone(small):
    network = mlp(np.linspace(-1, 1, 8), np.zeros(8), [3])
    assert tuning._needs_a_path(network, 0, {})
    assert not tuning._needs_a_path(small[0], 0, {})


def test_tuning_by_the_path_finds_the_peak_or_says_that_it_is_on_a_bound(small, monkeypatch):
    monkeypatch.setattr(tuning, "_needs_a_path", lambda *_: True)
    (model, exact), fine = small, np.geomspace(0.2, 2, 500)
    tuned = marglik.tune(model, {"sd": (0.2, 2)}, **QUIET)
    assert tuned.reliable
    assert tuned.best["sd"] == pytest.approx(fine[exact(fine).argmax()], rel=0.03)
    assert tuned.estimate.value == pytest.approx(exact(fine).max(), abs=0.05)
    monkeypatch.setattr(planning, "LEAST_PER_CHAIN", np.inf)
    monkeypatch.setattr(planning, "MOST_DRAWS", 1)
    with pytest.warns(UnreliableWarning, match="failures of the path.*on a bound"):
        assert marglik.tune(model, {"sd": (2, 3)}, **QUIET).on_bound == ("sd",)
