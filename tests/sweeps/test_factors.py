"""Bayes factors along a sweep, their plot, and a sweep that an earlier version saved."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import optimize, stats

import marglik
from marglik import EvidenceError, bayes_factors, plot_bayes_factors, plot_sweep, sweep
from marglik.studies import prior_sensitivity
from marglik.study import Results, Settings

Y = 2.5
# `effect` swept over SDS and -1 by auto and loo, with seed 0. Never write this file again.
SAVED = Path(__file__).parents[1] / "saved" / "sweep-v1.nc"
SDS = np.geomspace(1, 100, 9)


def effect():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 1.0)), 1, observed=Y)
    return model


def log_evidence(sd):
    return stats.norm.logpdf(Y, 0, np.hypot(1, sd))


FLIP = optimize.brentq(lambda sd: log_evidence(sd) - log_evidence(0), 1, 100)


@pytest.fixture(scope="module")
def zero():
    with pm.Model() as model:
        pm.Normal("y", 0, 1, observed=Y)
    return marglik.estimate(model)


@pytest.fixture(scope="module")
def curves():
    return sweep(effect(), {"sd": SDS}, ["auto", "laplace", "loo"], random_seed=0)


def test_factors_and_their_flip_meet_the_closed_form(curves, zero):
    factors = bayes_factors(curves, zero)
    assert factors["method"].values.tolist() == ["auto", "laplace"]
    for column in factors["log_bf"].T:
        np.testing.assert_allclose(column, log_evidence(SDS) - log_evidence(0), atol=0.02)
    np.testing.assert_allclose(factors["flip"], [[FLIP], [FLIP]], rtol=0.02)
    assert ((factors["flip_low"] < FLIP) & (factors["flip_high"] > FLIP)).all()
    assert factors["se"].isnull().all("sd").values.tolist() == [False, True]
    assert bayes_factors(curves.sel(sd=slice(10)), zero).sizes["crossing"] == 0


def test_a_flagged_or_undecided_point_brackets_no_flip(curves, zero):
    doubtful = curves.copy(deep=True)
    doubtful["reliable"][5] = False
    doubtful["se"][6] = 1.0
    factors = bayes_factors(doubtful, zero).isel({"method": 0, "crossing": 0})
    assert (factors["flip_low"], factors["flip_high"]) == (SDS[4], SDS[7])
    flagged = replace(zero, checks=(marglik.Check("any", 1, 0, False, ""),))
    assert not bayes_factors(curves, flagged)["reliable"].any()


def test_two_sweeps_are_paired_by_label_and_their_errors_add(curves):
    other = curves.assign(value=curves["value"] - 1).isel({"sd": np.s_[::-1], "method": [1, 0]})
    factors = bayes_factors(curves, other)
    np.testing.assert_allclose(factors["log_bf"], 1)
    np.testing.assert_allclose(factors["se"][:, 0], 2**0.5 * curves["se"][:, 0])


def test_what_gives_no_bayes_factor_is_refused(curves, zero):
    for top, bottom, cause in [
        (curves.sel({"method": "loo"}), zero, "holds no evidence"),
        (curves, replace(zero, kind="lower bound"), "holds no evidence"),
        (curves, replace(zero, data_id="other"), "different data"),
        (curves, replace(zero, allow_improper=("mu",)), "improper"),
        (curves, curves.isel(sd=[0, 1]), "differ in 'sd'"),
        (curves["value"], zero, "not a Dataset"),
    ]:
        with pytest.raises(EvidenceError, match=cause):
            bayes_factors(top, bottom)


def test_the_plot_marks_the_flip_and_keeps_names_as_text(curves, zero):
    factors = bayes_factors(curves.sel({"method": "laplace"}), zero)
    ax = plot_bayes_factors(factors, Figure().subplots(), names=("$x_", "zero"))
    ax.figure.draw_without_rendering()
    (dashed,) = (line for line in ax.lines if line.get_transform() is ax.get_xaxis_transform())
    assert dashed.get_xdata()[0] == pytest.approx(FLIP, rel=0.02)
    assert ax.get_xscale() == "log"
    assert [text.get_text() for text in ax.texts] == [f"flips at {FLIP:.1f}"]
    assert ax.get_ylabel().endswith("x_ against zero")


def test_a_sweep_and_its_factors_survive_netcdf(curves, zero, tmp_path):
    for original in (curves, bayes_factors(curves, zero)):
        original.to_netcdf(tmp_path / "saved.nc")
        xr.testing.assert_identical(xr.load_dataset(tmp_path / "saved.nc"), original)
    newer = curves.assign_attrs(format_version=curves.attrs["format_version"] + 1)
    for use in (plot_sweep, lambda newer: bayes_factors(newer, zero)):
        with pytest.raises(EvidenceError, match="upgrade marglik"):
            use(newer)


def test_a_sweep_saved_in_format_1_opens_and_plots(zero):
    saved = xr.load_dataset(SAVED)
    assert saved.attrs["format_version"] == 1
    refused = saved.sel({"sd": -1, "method": "auto"})
    assert not refused["reliable"]
    assert "'mu'" in refused["reason"].item()
    ax = plot_sweep(saved, Figure().subplots())
    drawn = ax.containers[0].lines[0].get_ydata()
    np.testing.assert_allclose(np.array(drawn, float), [np.nan, *log_evidence(SDS)], atol=0.02)
    factors = bayes_factors(saved, zero)
    assert factors["flip_low"].item() < FLIP < factors["flip_high"].item()


def test_the_study_shows_lindleys_paradox():
    n, z = prior_sensitivity.SHOWN, prior_sensitivity.Z
    data = prior_sensitivity._sample_size(Settings(quick=True), n)
    spread = np.hypot(1, data["prior_sd"] * n**0.5)
    log_bf = stats.norm.logpdf(z, 0, spread) - stats.norm.logpdf(z)
    np.testing.assert_allclose(data["log_bf"], log_bf, atol=0.03)
    assert np.ptp(data["loo_gain"].values[-3:]) < 1e-3
    assert data["loo_gain"][-1] > 0 > data["log_bf"][-1]
    assert data["tuned_sd"].item() == pytest.approx(((z**2 - 1) / n) ** 0.5, rel=0.03)
    report = prior_sensitivity.report(Results(data.expand_dims(n=[n])))
    flips = report.tables[0].frame.loc[n]
    assert flips["exact flip"] == pytest.approx(FLIP / n**0.5)
    assert flips["flips at prior sd"] == pytest.approx(flips["exact flip"], rel=0.03)
