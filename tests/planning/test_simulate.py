"""`simulate`: the data that it draws, the evidences, the rates and the checks of calibration."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import softmax

import marglik
from marglik.models import beta_bernoulli, formula
from marglik.planning.calibration import calibration_check, mean_probability_check
from marglik.planning.datasets import draw_datasets
from marglik.seeds import keyed_rng

QUIET = {"random_seed": 0, "progressbar": False}
N = 10


def normal_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(N))
    return {"effect": model, "null": pm.do(model, {"mu": 0.0})}


def drawn(model, n=4000, truth="", **values):
    return draw_datasets(marglik.Target(model), values, n, keyed_rng(0, truth))["y"]


@pytest.fixture(scope="module")
def found():
    return marglik.simulate(normal_mean(), 12, **QUIET)


def test_each_data_set_gets_its_own_evidences(found):
    for truth, model in normal_mean().items():
        y = drawn(model, 12, truth)
        right = [stats.multivariate_normal.logpdf(y, cov=np.eye(N) + c) for c in (1, 0)]
        values = found.data["log_evidence"].sel(truth=truth).values
        np.testing.assert_allclose(values, np.transpose(right), atol=0.05)
        log_bf = right[0] - right[1]
        shares = [np.mean(log_bf > np.log(2)), np.mean(log_bf < -np.log(2))]
        assert found.rates(2).loc[truth].tolist() == pytest.approx([*shares, 1 - sum(shares)])


def test_it_saves_prints_and_plots(found, tmp_path):
    found.to_netcdf(tmp_path / "simulation.nc")
    loaded = marglik.Simulation(xr.load_dataset(tmp_path / "simulation.nc"))
    assert repr(loaded) == repr(found)
    assert "passed both checks" in loaded._repr_html_()
    axes = loaded.plot(Figure().subplots(1, 2))
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes)


def test_an_executor_and_a_checkpoint_give_the_same_numbers(found, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        again = marglik.simulate(normal_mean(), 12, executor=pool, checkpoint=tmp_path, **QUIET)
    xr.testing.assert_identical(again.data, found.data)


def test_a_closed_form_sees_each_data_set_and_the_model_keeps_its_own():
    models = {"flat": beta_bernoulli([1] * N), "peaked": beta_bernoulli([1] * N, alpha=20, beta=20)}
    found = marglik.simulate(models, 200, method="exact", n_draws=0, **QUIET)
    assert all(check.passed for check in found.checks)
    assert len(np.unique(found.data["log_evidence"].sel(model="flat").round(8))) == N // 2 + 1
    assert marglik.Target(models["flat"]).observed["y"].all()


def test_a_formula_has_its_own_values_and_other_truths_get_no_checks():
    data = pd.DataFrame({"y": 100 + 5 * np.tile([-1.0, 1], 10), "a": np.repeat(["p", "q"], 10)})
    models = {"effect": formula("y ~ a", data), "null": formula("y ~ 1", data)}
    truth = pm.do(models["effect"], {"a": np.array([-10.0, 10.0])})
    y = drawn(truth)
    assert [y[:, 0].mean(), y[:, -1].mean(), y[:, 0].std()] == pytest.approx([90, 110, 5], abs=0.3)
    found = marglik.simulate(models, 3, truths={"large": truth}, **QUIET)
    assert found.rates().loc["large", "effect"] == 1
    assert not found.checks


def test_a_restricted_or_reshaped_prior_is_followed():
    model = normal_mean()["effect"]
    assert drawn(marglik.restrict(model, model["mu"] > 0)).mean() == pytest.approx(0.8, abs=0.04)
    with pm.Model() as ordered:
        mu = pm.Normal("mu", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Normal("y", mu + pm.Flat("level"), 0.1, observed=[0.0, 1.0])
    right = 5 + np.array([-1, 1]) / np.sqrt(np.pi)
    assert drawn(ordered, level=5.0).mean(axis=0) == pytest.approx(right, abs=0.06)


def probabilities(seed, n_rows, change=lambda log_bf: log_bf):
    """Those of a normal mean against 0, from the exact Bayes factor after some change."""
    z = np.random.default_rng(seed).normal(size=(2, 200)) * np.sqrt([[n_rows + 1], [1]])
    log_bf = change(z**2 * n_rows / (2 * n_rows + 2) - np.log(n_rows + 1) / 2)
    return softmax(np.stack([log_bf, 0 * log_bf], axis=-1), axis=-1)


@pytest.mark.parametrize("n_rows", [0.1, 20, 1e4, 1e8])
def test_right_probabilities_pass(n_rows):
    assert sum(not mean_probability_check(probabilities(x, n_rows)).passed for x in range(500)) <= 1
    assert all(calibration_check(probabilities(seed, n_rows)).passed for seed in range(4))


def test_biased_overconfident_and_timid_probabilities_fail():
    assert not mean_probability_check(probabilities(0, 20, lambda x: x + 0.7)).passed
    assert not calibration_check(probabilities(0, 20, lambda x: 2 * x)).passed
    assert not calibration_check(probabilities(0, 20, lambda x: x / 3)).passed


def lagged():
    with pm.Model() as model:
        y = pm.Data("series", np.zeros(N))
        pm.Normal("y", pm.Normal("rho") * y[:-1], 1, observed=y[1:])
    return {"a": model, "b": pm.do(model, {"rho": 0.0})}


def flat():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), pm.HalfNormal("sd"), observed=np.arange(N))
    return {"a": model, "b": pm.do(model, {"sd": 1.0})}


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        (lagged, {}, "as predictors too"),
        (flat, {"allow_improper": ["mean"]}, "values={'mean': 0.0}"),
        (normal_mean, {"values": {"mu": 1}}, "with pm.do"),
        (normal_mean, {"method": "loo"}, "gives no Bayes factor"),
        (normal_mean, {"method": "exact"}, "has no closed form"),
        (normal_mean, {"truths": {"short": beta_bernoulli([0, 1])}}, "same shapes"),
        (lambda: {"only": normal_mean()["effect"]}, {}, "at least two"),
    ],
)
def test_slips_are_refused(models, options, cause):
    with pytest.raises(marglik.EvidenceError, match=cause):
        marglik.simulate(models(), 2, **options, **QUIET)
