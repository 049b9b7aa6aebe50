"""A covariate that hardly varies within groups, and acts within them, makes a far second mode."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import marglik
from marglik.numerics.diagnostics.cancellation import effects_may_cancel
from marglik.routes import wide_scales


def mixed_model(n_groups, n_each, within, effect, form="sd"):
    """Return the model and its log evidence, which is Gaussian given the two sds."""
    rng, slope_sd = np.random.default_rng(n_groups), max(effect / within, 1)
    group, deviations = np.repeat(np.arange(n_groups), n_each), rng.normal(size=n_groups * n_each)
    x, y = rng.normal(size=n_groups)[group] + within * deviations, rng.normal(effect * deviations)
    with pm.Model() as model:
        if form == "log sd":
            tau = pm.math.exp(pm.Normal("log_tau", 0, 3))
        elif form == "precision":
            tau = pm.LogNormal("precision", 0, 6) ** -0.5
        else:
            tau = pm.LogNormal("tau", 0, 3)
        if form == "centred":
            u = pm.Normal("u", 0, tau, shape=n_groups)
        else:
            u = tau * pm.Normal("u", shape=n_groups)
        mean = pm.Normal("b", 0, slope_sd) * x + u[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 20), observed=y)

    tau, sigma = np.exp(np.meshgrid(np.arange(-14, 18, 0.04), np.arange(-2, 4.5, 0.02)))
    of_means = sigma**2 + n_each * tau**2

    def product(a, b):
        between = n_each * a.reshape(n_groups, -1).mean(1) @ b.reshape(n_groups, -1).mean(1)
        return (a @ b - between) / sigma**2 + between / of_means

    precision = 1 + slope_sd**2 * product(x, x)
    log_det = (len(y) - n_groups) * np.log(sigma**2) + n_groups * np.log(of_means)
    squares = product(y, y) - (slope_sd * product(x, y)) ** 2 / precision
    logps = -(len(y) * np.log(2 * np.pi) + log_det + np.log(precision) + squares) / 2
    logps += stats.lognorm.logpdf(tau, 3) + stats.halfnorm.logpdf(sigma, 0, 20)
    return model, special.logsumexp(logps + np.log(tau * sigma * 0.04 * 0.02))


def run(model, method="auto"):
    return marglik.estimate(model, method, target_se=0.05, random_seed=0, progressbar=False)


@pytest.mark.parametrize(
    "design",
    [
        pytest.param((4, 8, 0.002, 20), id="few groups"),
        pytest.param((120, 3, 0.005, 30, "centred"), id="many groups"),
        pytest.param((6, 8, 0.002, 20, "log sd"), id="a log sd", marks=pytest.mark.slow),
        pytest.param((120, 8, 0.002, 20, "precision"), id="a precision", marks=pytest.mark.slow),
    ],
)
def test_the_far_mode_is_found(design):
    model, truth = mixed_model(*design)
    result = run(model)
    assert result.reliable
    assert result.value == pytest.approx(truth, abs=4 * result.se)


def test_without_the_second_opinion_a_sampler_misses_it(monkeypatch):
    model, truth = mixed_model(4, 8, 0.002, 20)
    assert not run(model, "smc").reliable
    monkeypatch.setattr(wide_scales, "effects_may_cancel", lambda density, draws: False)
    assert run(model).value < truth - 10


@pytest.mark.parametrize(("effect", "wanted"), [(0, False), (20, True)])
def test_the_hint_of_a_far_mode_is_an_effect_within_the_groups(effect, wanted):
    model, _ = mixed_model(4, 8, 0.002, effect)
    density = marglik.Target(model).density
    # The first mode explains all the variation as noise, whose log sd is the last coordinate.
    draws = np.random.default_rng(0).normal(0, 0.1, (100, density.dim))
    draws[:, -1] += np.log(np.hypot(1, effect))
    assert effects_may_cancel(density, draws) == wanted


@pytest.mark.slow
def test_a_group_that_is_far_out_in_its_long_tail_is_not_lost_down_the_funnel():
    rng = np.random.default_rng(0)
    y, se = np.append(rng.normal(0, 0.5, 11), 80), np.append(np.full(11, 0.5), 10)
    with pm.Model() as model:
        effect = pm.StudentT("effect", nu=4, sigma=pm.HalfNormal("tau", 0.1), shape=12)
        pm.Normal("y", effect, se, observed=y)
    # A Student-t is a Normal whose variance is inverse gamma.
    tau, variance = np.exp(np.arange(-12, 0, 0.05)), np.exp(np.arange(-4, 36, 0.1))
    weights = stats.invgamma.pdf(variance, 2, scale=2) * variance * 0.1
    sds = np.sqrt(se[:, None, None] ** 2 + np.outer(tau**2, variance))
    logps = np.log(stats.norm.pdf(y[:, None, None], 0, sds) @ weights).sum(axis=0)
    truth = special.logsumexp(logps + stats.halfnorm.logpdf(tau, 0, 0.1), b=tau * 0.05)
    result = marglik.estimate(model, "smc", target_se=0.05, max_seconds=15, random_seed=0)
    assert not result.reliable or result.value == pytest.approx(truth, abs=4 * result.se)


def test_a_collinear_regression_is_not_flagged_when_the_second_opinion_finds_no_mode(monkeypatch):
    calls = []

    def finding_no_mode(*arguments):
        calls.append(arguments)
        return marglik.Check.at_least("modes of the global parameters", 0, 1, "")

    monkeypatch.setattr(wide_scales, "effects_may_cancel", lambda *arguments: True)
    monkeypatch.setattr(wide_scales.collapsed, "with_layout", finding_no_mode)
    x = np.linspace(2, 3, 40)
    with pm.Model() as model:
        mean = np.vander(x, 4) @ pm.Normal("b", 0, 10, shape=4)
        y = np.random.default_rng(0).normal(x**2, 0.1)
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=y)
    assert marglik.estimate(model, random_seed=0, progressbar=False).reliable
    assert calls
