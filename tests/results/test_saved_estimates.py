"""Estimates saved by a released version, on each stack. Never rewrite these files."""

from pathlib import Path

import arviz as az
import bambi
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import marglik
from marglik.models import linear_gaussian

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("name", ["estimate-v1-arviz0.nc", "estimate-v1-arviz1.nc"])
def test_a_saved_estimate_opens_whole(name):
    result = marglik.load(SAVED / name)
    covariance = [[2, 1, 0], [1, 2, 0], [0, 0, 2]]  # two groups, each with a standard normal mean
    exact = stats.multivariate_normal(cov=covariance).logpdf([0.5, 1, 1.5])
    assert result.log_evidence == pytest.approx(exact, abs=4 * result.se)
    assert 0 < result.se < 0.01
    assert (result.kind, result.method) == ("consistent", "auto (importance)")
    assert [check.passed for check in result.checks] == [True] * 5
    assert "'bonus' was counted as likelihood" in result.notes[0]
    assert result.details["bound"].values.tolist() == [-9, -5]
    for idata in (result.idata, az.from_netcdf(SAVED / name)):
        assert idata["posterior"]["mu"].sel(group="é").shape == (1, 50)
        assert idata["observed_data"]["y"].sel(row=30) == 1.5


def test_a_saved_estimate_can_be_compared_with_a_new_one():
    model = linear_gaussian([[1, 0], [1, 0], [0, 1]], [0.5, 1, 1.5], noise=1.0)
    old = marglik.load(SAVED / "estimate-v1-arviz0.nc")
    table = marglik.compare({"old": old, "new": model}, "exact", loo=False)
    assert table["log_bf"].min() == pytest.approx(0, abs=4 * old.se)


def test_version_2_keeps_which_values_were_censored():
    old = marglik.load(SAVED / "estimate-v2.nc")
    assert marglik.load(SAVED / "estimate-v1-arviz0.nc").mass_id is None
    for upper, alike in ((1.5, True), (2.0, False)):
        with pm.Model() as model:
            pm.Censored("y", pm.Normal.dist(1), None, upper, observed=[0.5, 1.0, 1.5])
        table = marglik.compare({"old": old, "new": model}, loo=False, progressbar=False)
        assert table["reliable"].all() == alike


def weighted_mean(weights):
    frame = pd.DataFrame({"y": [0.5, 1.0, 1.5], "w": weights})
    priors = {"Intercept": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}
    return bambi.Model("weighted(y, w) ~ 1", frame, priors=priors)


@pytest.mark.parametrize(
    ("name", "note"),
    [("estimate-v3-weighted.nc", "were not saved"), ("estimate-v4.nc", "are the same model")],
)
def test_a_saved_estimate_of_weighted_data_is_compared_only_with_weighted_data(name, note):
    old = marglik.load(SAVED / name)
    same = marglik.bayes_factor(old, weighted_mean([1, 2, 0.5]), "laplace", random_seed=0)
    assert same.log_bf == pytest.approx(0, abs=1e-4)
    assert note in str(same)
    with pytest.raises(marglik.EvidenceError, match="different weights"):
        marglik.bayes_factor(old, weighted_mean([1, 1, 1]))
