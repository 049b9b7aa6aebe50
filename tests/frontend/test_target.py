"""The Target against PyMC's own functions, and its manners."""

import gc
import random
import threading
import weakref

import jax
import numpy as np
import pymc as pm
import pytest
from cases import assert_right, build, normal_mean, observe, run
from scipy import stats

import marglik


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"group": ["a", "b", "c"]}) as model:
        scale = pm.HalfNormal("scale")
        bounded = pm.Uniform("bounded", 0, scale)
        weights = pm.Dirichlet("weights", np.ones(3), dims="group")
        effects = pm.Normal("effects", bounded, scale, dims="group")
        mean = pm.Deterministic("mean", weights * effects, dims="group")
        pm.Normal("y", mean, 1, observed=[0.1, 0.5, 0.2], dims="group")
        pm.Poisson("count", scale, observed=2)
        pm.Potential("pull", -(bounded**2))
    return model


def test_densities_and_gradient_are_pymcs(model):
    target = marglik.Target(model)
    points = np.random.default_rng(0).normal(size=(3, target.dim))
    log_prior, log_likelihood, gradient = target.gradients(points)
    outputs = [model.varlogp, model.datalogp, model.dlogp()]
    theirs = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE", point_fn=False)
    for i, x in enumerate(points):
        expected = theirs(x[0], x[1], x[2:4], x[4:])
        for ours, value in zip((log_prior, log_likelihood, gradient), expected, strict=True):
            np.testing.assert_allclose(ours[i], value, rtol=1e-9)

    named = target.to_named(points)
    pointwise = target.pointwise_log_likelihood(points)
    np.testing.assert_allclose(pointwise[:, :3], stats.norm.logpdf([0.1, 0.5, 0.2], named["mean"]))
    np.testing.assert_allclose(pointwise[:, 3], stats.poisson.logpmf(2, named["scale"]))
    np.testing.assert_allclose(target.from_named(named), points, atol=1e-12)


def test_prior_draws_follow_the_prior(model):
    target = marglik.Target(model)
    draws = target.to_named(target.draw_prior(4000, np.random.default_rng(0)))
    standard = (draws["effects"] - draws["bounded"][:, None]) / draws["scale"][:, None]
    assert stats.kstest(draws["bounded"] / draws["scale"], "uniform").pvalue > 0.001
    assert stats.kstest(standard.sum(axis=1) / 3**0.5, "norm").pvalue > 0.001
    assert stats.kstest(draws["weights"][:, 0], stats.beta(1, 2).cdf).pvalue > 0.001


def autoregression(scale, shape):
    """Return a series of order 2 with a constant, and a function that finds its innovations."""
    rho = pm.Uniform("rho", -0.5, 0.5, shape=(*shape[:-1], 3))
    first = pm.Normal.dist(0, scale, shape=(*shape[:-1], 2))
    pm.AR("x", rho, sigma=scale, constant=True, init_dist=first, shape=shape)

    def innovations(x, rho, scale):
        mean = rho[..., :1] + rho[..., 1:2] * x[..., 1:-1] + rho[..., 2:] * x[..., :-2]
        return np.concatenate([x[..., :2], x[..., 2:] - mean], axis=-1) / scale

    return innovations


def garch(scale, shape):
    """Return a GARCH(1, 1) series, and a function that finds its innovations."""
    rho = pm.Uniform("rho", 0, 0.5, shape=shape[:-1])
    pm.GARCH11("x", omega=0.5, alpha_1=rho, beta_1=0.3, initial_vol=scale, shape=shape)

    def innovations(x, rho, scale):
        variances = [scale[..., 0] ** 2 + 0 * rho]
        for t in range(shape[-1] - 1):
            variances.append(0.5 + rho * x[..., t] ** 2 + 0.3 * variances[-1])
        return x / np.sqrt(np.stack(variances, axis=-1))

    return innovations


@pytest.mark.parametrize("shape", [(6,), (2, 6)])
@pytest.mark.parametrize("series", [autoregression, garch])
def test_a_time_series_is_drawn_in_one_batch_with_each_draws_own_parameters(
    series, shape, monkeypatch
):
    monkeypatch.delattr("marglik.frontend.graph.prior_draws._Step._one_by_one")
    with pm.Model() as model:
        innovations = series(pm.LogNormal("scale"), shape)
        pm.Normal("y", model["x"], observed=np.zeros(shape))
    target = marglik.Target(model)
    draws = target.to_named(target.draw_prior(2000, np.random.default_rng(0)))
    scale = draws["scale"].reshape(-1, *np.ones(len(shape), int))
    standard = innovations(draws["x"], draws["rho"], scale).reshape(2000, -1)
    assert stats.kstest(standard.ravel(), "norm").pvalue > 0.001
    np.testing.assert_allclose(np.cov(standard.T), np.eye(standard.shape[1]), atol=0.15)


def test_idata_has_the_models_dims_and_says_what_the_draws_are(model):
    posterior = run(model, "importance").idata["posterior"]
    assert posterior["mean"].dims == ("chain", "draw", "group")
    assert list(posterior["group"].values) == ["a", "b", "c"]
    assert posterior.attrs["sampling"] == "resampled"


def test_set_data_is_followed_and_compiles_only_for_a_new_shape():
    with pm.Model() as model:
        y = pm.Data("data", np.array([0.5, 1.0, 1.5]))
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 1.0)), observed=y, shape=y.shape)
    backend = marglik.Target(model).compiled.backend
    for data, sd, reused in [
        ([2.0, 0, 1], 1.0, True),
        ([2.0, 0, 1], 5.0, True),
        ([1.0, 4], 5.0, False),
    ]:
        pm.set_data({"data": np.array(data), "sd": sd}, model=model)
        assert_right(
            run(model), stats.multivariate_normal(cov=np.eye(len(data)) + sd**2).logpdf(data)
        )
        assert (marglik.Target(model).compiled.backend is backend) == reused


def test_a_variable_added_later_is_counted():
    model = build(normal_mean)
    run(model)
    with model:
        pm.Normal("other", pm.Normal("nu"), observed=1.0)
    assert_right(run(model), -4.0750 + stats.norm.logpdf(1, 0, 2**0.5))


def test_a_dropped_model_is_collected():
    model = build(normal_mean)
    result = run(model)
    alive = [weakref.ref(model), weakref.ref(marglik.Target(model).compiled.backend)]
    del model
    gc.collect()
    gc.collect()
    assert [reference() for reference in alive] == [None, None]
    assert result.reliable


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_the_seed_decides_and_nothing_else_changes(model, method):
    def state():
        generators = [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.free_RVs]
        legacy = np.random.get_state()  # noqa: NPY002
        return generators, list(model.named_vars), random.getstate(), legacy[1].tolist(), legacy[2]

    before = state()
    values = [run(model, method, random_seed=seed, target_se=0.05).value for seed in (1, 1, 2)]
    assert values[0] == values[1] != values[2]
    assert state() == before


def test_points_of_the_wrong_shape_are_refused(model):
    with pytest.raises(marglik.EvidenceError, match=r"shaped \(n, 7\), but got \(7,\)"):
        marglik.Target(model).log_densities(np.zeros(7))


def test_a_posterior_predictive_in_between_changes_nothing():
    idata = run(build(normal_mean)).idata
    model = build(normal_mean)
    pm.sample_posterior_predictive(idata, model=model, progressbar=False)
    assert_right(run(model), -4.0750)


def test_a_dim_that_does_not_fit_its_variable_is_numbered():
    with pm.Model(coords={"row": list("abc")}) as model:
        mean = pm.Deterministic("mean", pm.Normal("mu")[None], dims="row")
        pm.Normal("y", mean, observed=[0.5, 1.0, 1.5], dims="row")
    result = marglik.estimate(model, random_seed=0)
    assert result.value == pytest.approx(-4.0750, abs=4 * result.se)
    assert result.idata["posterior"]["mean"].dims == ("chain", "draw", "mean_dim_0")
    assert list(result.idata["observed_data"]["row"].values) == list("abc")


def test_a_target_is_frozen_and_an_estimate_leaves_it_as_it_was():
    ordered = {"transform": pm.distributions.transforms.ordered, "initval": [-1, 0, 1]}
    target = marglik.Target(build(lambda: observe(pm.Normal("x", shape=3, **ordered))))
    marglik.estimate(target, random_seed=0)
    assert target.log_prior_mass == 0
    with pytest.raises(AttributeError):
        target.log_prior_mass = 1


@pytest.mark.parametrize("seconds", [0, np.inf])
def test_batches_keep_their_order_whether_or_not_threads_share_them(monkeypatch, seconds):
    monkeypatch.setattr("marglik.frontend.backends.jax_backend.WORTH_THREADS", seconds)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=1.0)
    target, points = marglik.Target(model), np.linspace(-3, 3, 777)[:, None]
    np.testing.assert_allclose(target.density.gradients(points)[2], 1 - 2 * points, atol=1e-12)


@pytest.mark.parametrize(("n_rows", "wanted"), [(3, 1), (300, 2)])
def test_xla_compiles_each_function_once_and_prior_draws_do_not_wait(monkeypatch, n_rows, wanted):
    drawn, waited, compile_now = threading.Event(), [], jax.stages.Lowered.compile

    def compile_later(lowered, options):
        waited.append(drawn.wait(30))
        return compile_now(lowered, options)

    def count(event, seconds, fun_name="", **_):
        if "backend_compile" in event and ("totals" in fun_name or "with_gradient" in fun_name):
            compiled.append(fun_name)

    compiled, y = [], np.linspace(-1, 2, n_rows)
    target = marglik.Target(build(lambda: pm.Normal("y", pm.Normal("mu"), 1, observed=y)))
    monkeypatch.setenv("MARGLIK_CACHE", "")
    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_later)
    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        assert target.density.cost == n_rows
        mu = target.draw_prior(5, np.random.default_rng(0))
        drawn.set()
        likelihood, slope = target.log_densities(mu)[1], target.gradients(mu)[2]
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert likelihood == pytest.approx(stats.norm.logpdf(y, mu).sum(axis=1))
    assert slope == pytest.approx(y.sum() - (n_rows + 1) * mu)
    assert waited == [True] * wanted
    assert len(compiled) == wanted
