"""Evidence from draws that the user already has."""

import os
import subprocess
import sys
from functools import cache

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from cases import assert_right, build, failed, normal_mean, run, two_clusters
from scipy import special, stats

import marglik
from marglik import compat

DATA = np.array([0.8, 1.9, 1.1, 0.2, 1.4, 2.2])
TRUTH = stats.multivariate_t(shape=(np.eye(6) + 4) * 2 / 3, df=6).logpdf(DATA)


@cache
def unknown_variance(data=tuple(DATA), prior_shape=3):
    def define():
        sd = pm.Deterministic("sd", pm.InverseGamma("variance", prior_shape, 2) ** 0.5)
        pm.Normal("y", pm.Normal("mu", 0, 2 * sd), sd, observed=data)

    return build(define)


@cache
def sampled(sampler):
    settings = {"chains": 2, "cores": 1, "tune": 500, "target_accept": 0.9, "progressbar": False}
    return pm.sample(model=unknown_variance(), nuts_sampler=sampler, random_seed=1, **settings)


def as_trace(**draws):
    dims = ("chain", "draw", "component")
    return compat.container(
        {"posterior": xr.Dataset({name: (dims[: x.ndim], x) for name, x in draws.items()})}
    )


def posterior_only(idata):
    return {name: x.to_numpy() for name, x in compat.groups(idata)["posterior"].items()}


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
@pytest.mark.slow
def test_each_samplers_trace(sampler):
    result = run(unknown_variance(), idata=sampled(sampler))
    assert_right(result, TRUTH)
    assert {"R-hat", "ESS", "divergences"} <= {check.name for check in result.checks}


def test_variables_match_by_name_and_extra_ones_are_ignored():
    draws = posterior_only(sampled("pymc"))
    shuffled = as_trace(extra=draws["mu"] + 5, mu=draws["mu"], variance=draws["variance"])
    assert (
        run(unknown_variance(), idata=shuffled).value
        == run(unknown_variance(), idata=sampled("pymc")).value
    )


def test_loo_reuses_the_trace():
    fresh, reused = (
        run(unknown_variance(), "loo", idata=idata) for idata in (None, sampled("pymc"))
    )
    assert reused.value == pytest.approx(fresh.value, abs=4 * np.hypot(fresh.se, reused.se))


def test_a_missing_variable_is_refused():
    with pytest.raises(marglik.EvidenceError, match="lack the free variable 'variance'"):
        run(unknown_variance(), idata=as_trace(mu=posterior_only(sampled("pymc"))["mu"]))


def test_other_data_are_refused_or_flagged():
    other = unknown_variance(tuple(DATA + 0.7))
    with pytest.raises(marglik.EvidenceError, match="other data for 'y'"):
        run(other, idata=sampled("pymc"))
    assert not run(other, "bridge", idata=as_trace(**posterior_only(sampled("pymc")))).reliable


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
def test_another_models_trace_is_refused(sampler):
    with pytest.raises(marglik.EvidenceError, match="another model"):
        run(unknown_variance(prior_shape=3.5), idata=sampled(sampler))


def test_chains_stuck_in_one_mode_are_flagged():
    model, truth = two_clusters()
    one_mode = np.sort(run(model).idata["posterior"]["mu"].to_numpy()).reshape(2, -1, 2)
    result = run(model, "bridge", idata=as_trace(mu=one_mode))
    assert result.value == pytest.approx(truth - np.log(2), abs=0.05)
    assert {"mass that the chains missed", "gap to a fresh estimate"} <= failed(result)

    one_each = np.stack([one_mode[0], one_mode[1, :, ::-1]])
    assert "R-hat" in failed(run(model, "bridge", idata=as_trace(mu=one_each)))


def test_auto_goes_on_without_chains_that_missed_a_mode():
    model, truth = two_clusters()
    one_mode = np.sort(run(model).idata["posterior"]["mu"].to_numpy()).reshape(2, -1, 2)
    result = run(model, idata=as_trace(mu=one_mode))
    assert_right(result, truth)
    assert "idata were not used. mass that the chains missed is 0.5" in " ".join(result.notes)
    assert np.mean(np.diff(result.idata["posterior"]["mu"]) > 0) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_draws_are_not_believed_if_there_was_no_time_to_look_beyond_them(method):
    def define():
        pm.Normal("y", pm.Normal("a", 0, 3) ** 2, 0.3, observed=9)

    one_of_two_modes = np.random.default_rng(0).normal(3, 0.05, (2, 1000))
    assert not run(
        build(define), method, idata=as_trace(a=one_of_two_modes), max_seconds=1e-9
    ).reliable


def test_nuts_draws_are_handed_back_and_save_gradients():
    alone, helped = marglik.Target(unknown_variance()), marglik.Target(unknown_variance())
    marglik.estimate(alone, random_seed=0)
    result = marglik.estimate(helped, idata=sampled("pymc"), random_seed=0)
    assert result.method == "auto (bridge from idata)"
    assert helped.work["gradients"] < alone.work["gradients"] / 2
    assert np.allclose(result.idata["posterior"]["mu"], sampled("pymc")["posterior"]["mu"])


def funnel(rng, missed=0.0, n_draws=1000):
    """Twenty centred means, with the log evidence and draws from a grid over their scale.

    The draws are exact, but for the share in the neck that is `missed`.
    """
    y = rng.normal(0, 1.2, 20)
    logs, step = np.linspace(-4, 3, 7001, retstep=True)
    logps = stats.norm.logpdf(y, 0, np.hypot(1, np.exp(logs))[:, None]).sum(axis=1)
    logps += stats.norm.logpdf(logs, -0.5, 0.6)
    reached = np.where(special.softmax(logps).cumsum() > missed, logps, -np.inf)
    scale = np.exp(rng.choice(logs, (2, n_draws, 1), p=special.softmax(reached)))
    shrink = scale**2 / (1 + scale**2)
    draws = as_trace(scale=scale[..., 0], mu=rng.normal(shrink * y, np.sqrt(shrink)))
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, pm.LogNormal("scale", -0.5, 0.6), shape=20)
        pm.Normal("y", mu, 1, observed=y)
    return model, draws, special.logsumexp(logps) + np.log(step)


def wide_regression(rng):
    """Sixty coefficients, whose covariance 2,000 draws give only roughly."""
    design, y = rng.normal(size=(80, 60)), rng.normal(0, 8, 80)
    covariance = np.linalg.inv(design.T @ design + np.eye(60))
    draws = as_trace(beta=rng.multivariate_normal(covariance @ design.T @ y, covariance, (2, 1000)))
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("beta", shape=60), 1, observed=y)
    return model, draws, stats.multivariate_normal(cov=np.eye(80) + design @ design.T).logpdf(y)


@pytest.mark.parametrize("case", [funnel, wide_regression])
def test_two_thousand_draws_are_enough_for_the_target_se(case):
    model, draws, truth = case(np.random.default_rng(0))
    result = run(model, idata=draws)
    assert result.method == "auto (bridge from idata)"
    assert_right(result, truth, largest_se=0.01)


def test_a_neck_that_the_chains_just_miss_is_in_the_error():
    model, draws, truth = funnel(np.random.default_rng(0), missed=0.02, n_draws=10_000)
    result = run(model, "bridge", idata=draws)
    assert result.value < truth - 0.005
    assert result.value == pytest.approx(truth, abs=3 * result.se)


def test_auto_goes_on_where_it_is_more_precise_without_the_draws():
    rng = np.random.default_rng(0)
    y = rng.poisson(0.7, 80)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.5, 1, shape=80), observed=y)
    result = run(model, idata=as_trace(rate=rng.gamma(0.5 + y, 0.5, (4, 1000, 80))))
    assert_right(result, stats.nbinom.logpmf(y, 0.5, 0.5).sum(), largest_se=0.01)
    assert "idata were not used. standard error from the draws" in " ".join(result.notes)


def test_mean_field_draws_of_a_ridge_are_not_believed():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(50, 1)) + 0.02 * rng.normal(size=(50, 2))
    y = design.sum(axis=1) + rng.normal(size=50)
    model = build(lambda: pm.Normal("y", design @ pm.Normal("b", 0, 2, shape=2), observed=y))
    truth = stats.multivariate_normal(cov=np.eye(50) + 4 * design @ design.T).logpdf(y)
    precision = design.T @ design + np.eye(2) / 4
    mean, sd = np.linalg.solve(precision, design.T @ y), np.diag(precision) ** -0.5
    idata = as_trace(b=rng.normal(mean, sd, (1, 1000, 2)))
    for seed in range(5):
        assert_right(run(model, idata=idata, random_seed=seed), truth)
        assert not run(model, "bridge", idata=idata, random_seed=seed).reliable


def test_divergences_and_sticky_chains_are_flagged():
    groups = compat.groups(sampled("pymc"))
    sticky = {
        name: group.isel(draw=np.arange(1000) // 50)
        for name, group in groups.items()
        if "draw" in group.dims
    }
    sticky["sample_stats"]["diverging"] = sticky["sample_stats"]["diverging"] | True
    idata = compat.container(sticky)
    assert {"ESS", "divergences"} <= failed(run(unknown_variance(), "bridge", idata=idata))
    assert_right(run(unknown_variance(), idata=idata), TRUTH)


def test_something_that_is_no_trace_is_refused():
    with pytest.raises(marglik.EvidenceError, match="no posterior group"):
        run(unknown_variance(), idata={"mu": [1.0]})


SAMPLE_AFTERWARDS = """
import marglik, pymc as pm
if __name__ == "__main__":
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0, 1.5])
        marglik.estimate(model)
        trace = pm.sample(300, tune=200, cores=2, chains=2, nuts_sampler="pymc", mp_ctx="spawn",
                          progressbar=False, random_seed=0)
    print(float(trace["posterior"]["mu"].mean()))
"""


@pytest.mark.slow
def test_the_user_can_sample_on_two_cores_afterwards(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SAMPLE_AFTERWARDS)
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=600, check=True
    )
    assert float(done.stdout.split()[-1]) == pytest.approx(0.75, abs=0.15)


def test_a_fork_after_an_estimate_warns_with_the_way_out():
    run(normal_mean)
    with pytest.warns(RuntimeWarning) as caught:  # noqa: PT031
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    assert any("mp_ctx='spawn'" in str(warning.message) for warning in caught)
