"""No keyword is ignored, and each remedy can be followed by the user who gets it."""

import numpy as np
import pymc as pm
import pytest
from cases import Y, build, failed, gaussian_evidence, observe, run
from scipy import special, stats

import marglik
from marglik.estimators import loo
from marglik.numerics.integral import Integral

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def models():
    model = build(lambda: observe(pm.Deterministic("twice", 2 * pm.Normal("mu")) / 2))
    return {"effect": model, "null": pm.do(model, {"mu": 0.0})}


@pytest.fixture(scope="module")
def estimates(models):
    return {name: run(model) for name, model in models.items()}


def test_average_mixes_a_point_null_by_its_prior_probability(estimates):
    odds = {"effect": 1, "null": 3}
    mixed = marglik.average(estimates, prior_probabilities=odds, random_seed=0)
    share = special.expit(gaussian_evidence(1) - gaussian_evidence(0) - np.log(3))
    assert float((mixed.sample_stats["model"] == "effect").mean()) == pytest.approx(share, abs=0.01)
    assert float(mixed.posterior["mu"].mean()) == pytest.approx(share * Y.sum() / 4, abs=0.02)
    assert np.allclose(mixed.posterior["twice"], 2 * mixed.posterior["mu"])
    with pytest.raises(marglik.EvidenceError, match="weights='evidence'"):
        marglik.average(estimates, "stacking", prior_probabilities=odds)


@pytest.mark.parametrize(
    "option", [{"target_se": 0.001}, {"wieghts": 1}, {"method": "loo"}, {"allow_improper": "mu"}]
)
def test_an_option_that_cannot_act_on_finished_estimates_is_refused(estimates, option):
    calls = (
        lambda: marglik.compare(estimates, **option),
        lambda: marglik.average(estimates, **option),
        lambda: marglik.bayes_factor(*estimates.values(), **option),
    )
    for call in calls:
        with pytest.raises(marglik.EvidenceError, match=f"'{next(iter(option))}' would have no"):
            call()


def test_inclusion_names_the_public_method_in_a_refusal(models):
    with pytest.raises(marglik.EvidenceError, match="Method 'auto' does not take 'sed'"):
        marglik.inclusion(models["effect"], ["mu"], sed=0)


def one_mean_a_row():
    pm.Normal("y", pm.Normal("mu", 0, 10, shape=3), 1, observed=Y)


def test_compare_takes_the_max_refits_that_its_advice_names():
    model = {"saturated": build(one_mean_a_row)}
    table = marglik.compare(model, max_refits=0, **QUIET)
    assert "pass max_refits=3" in " ".join(table.attrs["notes"])
    table = marglik.compare(model, max_refits=3, **QUIET)
    assert table["loo_reliable"].all()
    truth = stats.norm.logpdf(Y, 0, np.sqrt(101)).sum()
    assert table["elpd_loo"].item() == pytest.approx(truth, abs=0.15)


def test_a_refit_that_failed_gives_no_score(monkeypatch):
    unfinished = marglik.Check.at_least("temperature reached", 0.01, 1, "Raise max_seconds.")
    monkeypatch.setattr(loo.routes, "integrate", lambda *_: Integral(-80.0).checked(unfinished))
    result = run(one_mean_a_row, "loo")
    assert {"temperature reached", "largest Pareto k"} <= failed(result)
    assert (result.details["pointwise"] < stats.norm.logpdf(0)).all()
    assert not result.details["refitted"].any()


def test_auto_does_not_advise_itself_when_time_runs_out():
    def funnel():
        pm.Normal("y", pm.Normal("x", 0, pm.LogNormal("s", 0, 3), shape=3), 5, observed=Y)

    result = run(funnel, max_seconds=1e-3)
    assert not result.reliable
    assert not any("method='auto'" in check.advice for check in result.checks)


def test_a_centred_spread_of_zero_is_told_to_be_non_centred():
    model = build(
        lambda: observe(pm.Normal("theta", pm.Normal("mu"), pm.HalfNormal("tau"), shape=3))
    )
    with pytest.raises(marglik.EvidenceError, match=r"'theta'.*non-centred"):
        run(pm.do(model, {"tau": 0.0}))


def test_an_estimator_without_checks_is_flagged(models):
    def harmonic_mean(target):
        return marglik.Estimate(value=-3.0, se=0.01, kind="consistent", method="harmonic mean")

    assert failed(run(models["effect"], harmonic_mean)) == {"checks of its own"}
    assert not marglik.compare(models, harmonic_mean, loo=False, **QUIET)["reliable"].any()


def test_names_that_arviz_and_marglik_use_themselves(tmp_path):
    with pm.Model(coords={"row": range(3)}) as model:
        mean = pm.Normal("draw") + pm.Normal("model") + pm.Normal("effect")
        pm.Normal("chain", mean, 1, observed=Y, dims="row")
    run(model).to_netcdf(tmp_path / "saved.nc")
    result = marglik.load(tmp_path / "saved.nc")
    assert result.value == pytest.approx(gaussian_evidence(3), abs=0.03)
    assert float(result.idata.posterior["draw_"].mean()) == pytest.approx(Y.sum() / 10, abs=0.06)
    estimates = {"all": result, "fewer": run(pm.do(model, {"draw": 0.0}))}
    assert marglik.compare(estimates)["loo_reliable"].all()
    assert {"draw_", "model"} <= set(marglik.average(estimates).posterior.data_vars)
    found = marglik.inclusion(model, ["effect"], **QUIET).terms["log_bf"].item()
    assert found == pytest.approx(gaussian_evidence(3) - gaussian_evidence(2), abs=0.03)
