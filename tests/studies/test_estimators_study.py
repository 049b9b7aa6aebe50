"""The study of the estimators: its summaries on runs with known answers, and a small real run."""

import numpy as np
import pytest
import xarray as xr
from cases import build, normal_mean

from marglik import studies
from marglik.problems import Problem
from marglik.studies.estimators import baseline, computation, summaries
from marglik.sweeps.benchmarking import Run, as_dataset


def runs_of(*runs):
    return as_dataset(list(runs), [Problem("one", None, 0.0, tags="kind")], ["auto"], [100])


def test_each_run_has_one_outcome_by_its_error_its_flag_and_its_claim():
    runs = runs_of(
        Run(0.1, 0.1, True, "consistent"),
        Run(0.1, 0.1, False, "consistent"),
        Run(3.0, 0.1, False, "consistent"),
        Run(0.3, 0.1, True, "consistent"),
        Run(-3.0, 0.1, True, "lower bound"),
        Run(3.0, 0.1, True, "lower bound"),
        Run(-0.5, 0.1, True, "consistent"),
        Run(0.5, np.nan, True, "approximation"),
        Run(),
    )
    assert summaries.outcomes(runs).loc["auto"].tolist() == [1, 1, 1, 2, 3, 1]
    assert summaries.coverage(runs).loc["auto"].to_dict() == {"hits": 1, "n": 3}


def test_bias_and_spread_make_up_the_error():
    runs = runs_of(*(Run(error, 0.1, True, "consistent") for error in (1.0, 2.0, 3.0)), Run())
    found = summaries.by_seeds(runs).squeeze()
    assert [float(found[x]) for x in ("bias", "spread", "rms_error", "passed")] == pytest.approx(
        [2, 1, np.sqrt(14 / 3), 0.75]
    )


def test_a_refusal_counts_against_a_choice():
    exact, other = [[0, 1, 0], [1, 0, 1]], [[0, 0, np.nan], [1, 1, 1]]
    coords = {"criterion": ["exact", "other"], "degree": [2, 3]}
    scores = xr.DataArray([exact, other], coords, ("criterion", "degree", "dataset"))
    assert summaries.agreement(scores).loc["other"].to_dict() == {"hits": 1, "n": 3}


@pytest.mark.slow
def test_pymc_s_sampler_is_recorded_with_its_true_cost():
    problem = Problem("mean", build(normal_mean), -4.0750)
    runs = baseline.runs(problem, (20_000,), 2, np.random.default_rng(0))
    assert abs(runs["error"]).max() < 0.2
    assert (runs["evaluations"] >= 1000).all()
    assert (runs["evaluations"] % 500 == 0).all()


@pytest.mark.slow
def test_the_study_finds_the_harmonic_mean_too_high_and_flagged(tmp_path, monkeypatch):
    kept = ("auto", "laplace", "harmonic_mean")
    monkeypatch.setattr(computation, "METHODS", {x: computation.METHODS[x] for x in kept})
    monkeypatch.setattr(computation, "QUICK_PROBLEMS", ("cubic",))
    report = studies.load("estimators").run(tmp_path, quick=True)
    data = xr.load_dataset(tmp_path / "estimators" / "results.nc", engine="h5netcdf")
    harmonic = data.sel({"method": "harmonic_mean"})
    assert (harmonic["error"] > 1).all()
    assert not harmonic["reliable"].any()
    assert "auto (marglik's default method) on 1" in report.finding
    scores = data["score"]
    assert abs(scores.sel(criterion="auto") - scores.sel(criterion="exact")).max() < 0.1
