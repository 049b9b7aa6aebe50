"""Bounds and folds on minibatches, in single precision, and at MNIST's size."""

import numpy as np
import pytest
from scipy import special, stats

import marglik
from marglik.models import mlp
from marglik.numerics.budget import Budget
from marglik.numerics.variational.elbo import Bound, climb

CHEAP = {"batch_size": 32, "dtype": "float32", "random_seed": 0}


@pytest.fixture(scope="module")
def linear():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2)) @ [[1, 0.7], [0, 0.7]]
    y = rng.normal(x @ [1, -1], 1)
    return mlp(x, y, noise=1.0), np.column_stack([x, np.ones(200)]), y


def test_minibatch_and_full_batch_bounds_meet_the_mean_field_optimum(linear):
    model, design, y = linear
    hessian = design.T @ design + np.eye(3)
    exact = stats.multivariate_normal(cov=np.eye(200) + design @ design.T).logpdf(y)
    optimum = exact + (np.linalg.slogdet(hessian)[1] - np.log(np.diag(hessian)).sum()) / 2
    far = {"initvals": {"w0": 0.0}}  # from the Laplace start there would be nothing to learn
    for options in ({"random_seed": 0}, CHEAP):
        result = marglik.estimate(model, "advi", **far, **options)
        assert result.value == pytest.approx(optimum, abs=0.06)
        np.testing.assert_allclose(result.details["sd"], np.diag(hessian) ** -0.5, rtol=0.12)


def test_folds_on_minibatches_match_the_closed_form(linear):
    model, design, y = linear
    result = marglik.estimate(model, "kfold", k=2, fit="advi", **CHEAP)
    exact, folds = np.empty(200), result.details["fold"].values
    for held in (folds == 0, folds == 1):
        covariance = np.linalg.inv(design[~held].T @ design[~held] + np.eye(3))
        mean = design[held] @ covariance @ design[~held].T @ y[~held]
        variance = 1 + (design[held] @ covariance * design[held]).sum(axis=1)
        exact[held] = stats.norm.logpdf(y[held], mean, np.sqrt(variance))
    assert result.method == "kfold (advi)"
    assert result.value == pytest.approx(exact.sum(), abs=0.5)
    assert abs(result.details["pointwise"] - exact).mean() < 0.015


@pytest.mark.slow
def test_bounds_at_forty_thousand_parameters_use_all_the_data_in_float64():
    rng = np.random.default_rng(0)
    x, y = rng.random((64, 784)) ** 6, rng.integers(10, size=64)
    model = mlp(x, y, 50, n_classes=10, prior_sd=0.1)

    def log_joint(point):
        w0, b0, w1, b1 = np.split(point, np.cumsum([784 * 50, 50, 500]))
        logits = np.tanh(x @ w0.reshape(784, 50) + b0) @ w1.reshape(50, 10) + b1
        log_likelihood = special.log_softmax(logits, axis=1)[np.arange(64), y].sum()
        return stats.norm.logpdf(point, 0, 0.1).sum() + log_likelihood

    walk = marglik.estimate(model, "sgld", n_steps=8, n_chains=2, keep_path=True, **CHEAP)
    assert walk.kind == "lower bound"
    last = np.mean([log_joint(point) for point in walk.details["position"].values[-1]])
    assert walk.details["log_joint"].values[-1] == pytest.approx(last, abs=1e-6)

    fit = marglik.estimate(model, "advi", max_steps=400, target_se=5, **CHEAP)
    center, sd = fit.details["center"].values, fit.details["sd"].values
    draws = rng.normal(center, sd, (30, 39_760))
    ratios = [log_joint(point) - stats.norm.logpdf(point, center, sd).sum() for point in draws]
    assert fit.value == pytest.approx(np.mean(ratios), abs=4 * np.hypot(fit.se, stats.sem(ratios)))
    assert fit.details["bound"][-1] > fit.details["bound"][0] + 10_000
    assert not fit.reliable


def test_a_capped_fit_ends_at_its_lowest_rate_and_is_not_called_converged():
    """The first rate never stops gaining, and the last gains nothing."""
    rates = []

    def stage(q, rate, n_steps):
        rates.append(rate)
        return q + 5 * (rate == 1), n_steps

    def score(q):
        return Bound(q, 0, q, 0)

    limits = {"length": 100, "tolerance": 0.1, "max_steps": 1000, "budget": Budget()}
    fit = climb(0, score(0), stage, score, rates=(1, 0.1), **limits)
    assert rates[-1] == 0.1
    assert fit.steps[-1] <= 1000
    assert fit.gain == 5
    assert not fit.checks(score(0))[0].passed
