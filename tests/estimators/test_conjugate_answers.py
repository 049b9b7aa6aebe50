"""Every sampling and approximating method against conjugate answers."""

from functools import cache

import arviz as az
import numpy as np
import pymc as pm
import pytest
from cases import assert_right, build, failed, normal_mean, run
from scipy import special, stats

import marglik
from marglik import compat

X = -1 + 2 * np.arange(40) / 39
CURVE = 1 + X - 2 * X**2 + 0.7 * np.sin(np.arange(40.0) ** 2)
DESIGN = np.vander(X, 3, increasing=True)
ALPHA, COUNTS = np.array([0.9, 1.8, 2.7]), np.array([3, 1, 2])

CONJUGATE = {
    "normal": (normal_mean, -4.0750),
    "positive": (lambda: pm.Poisson("y", pm.Exponential("rate", 1), observed=3), -np.log(16)),
    "unit interval": (
        lambda: pm.Binomial("y", 10, pm.Beta("p", 2, 3), observed=7),
        stats.betabinom.logpmf(7, 10, 2, 3),
    ),
    "simplex": (
        lambda: pm.Multinomial("y", 6, pm.Dirichlet("p", ALPHA), observed=COUNTS),
        stats.dirichlet_multinomial.logpmf(COUNTS, ALPHA, 6),
    ),
    "regression": (
        lambda: pm.Normal("y", DESIGN @ pm.Normal("w", shape=3), 0.5, observed=CURVE),
        -35.933252,
    ),
}


@cache
def model(name):
    return build(CONJUGATE[name][0])


@pytest.mark.parametrize("method", ["auto", "importance", "smc", "bridge", "prior_mc"])
@pytest.mark.parametrize("name", CONJUGATE)
def test_consistent_methods_meet_the_closed_form(name, method):
    result = run(model(name), method, target_se=0.02)
    assert result.kind == "consistent"
    assert_right(result, CONJUGATE[name][1])


def test_error_bars_are_honest_over_seeds():
    results = [run(model("simplex"), random_seed=seed) for seed in range(40)]
    scores = [(result.value - CONJUGATE["simplex"][1]) / result.se for result in results]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_target_se_is_met():
    assert_right(run(model("positive"), target_se=0.001), -np.log(16), largest_se=0.001)


@pytest.mark.parametrize(("name", "expected"), [("regression", -35.933252), ("positive", -2.7934)])
def test_laplace_includes_the_jacobian(name, expected):
    result = run(model(name), "laplace")
    assert (result.kind, result.se, result.reliable) == ("approximation", None, True)
    assert result.value == pytest.approx(expected, abs=1e-4)


def test_laplace_is_not_caught_by_a_saddle_at_the_initial_point():
    result = run(lambda: pm.Normal("y", pm.Normal("a") * pm.Normal("b"), observed=4.0), "laplace")
    draws = result.idata["posterior"]
    assert abs(draws["a"].mean()) == pytest.approx(3**0.5, abs=0.1)
    assert not result.reliable


def test_laplace_refuses_a_singular_hessian():
    ring = build(lambda: pm.Normal("y", (pm.Normal("x", shape=2) ** 2).sum(), 0.1, observed=1.0))
    with pytest.raises(marglik.EvidenceError, match="not positive definite"):
        run(ring, "laplace")


def test_bic_uses_the_maximum_likelihood():
    fit = DESIGN @ np.linalg.lstsq(DESIGN, CURVE)[0]
    result = run(model("regression"), "bic")
    assert result.value == pytest.approx(
        stats.norm.logpdf(CURVE, fit, 0.5).sum() - 1.5 * np.log(40)
    )
    assert result.reliable == (abs(result.value + 35.933252) < 0.25)


def test_bic_with_its_maximum_on_the_boundary():
    result = run(lambda: pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=np.zeros(20)), "bic")
    assert result.value == pytest.approx(-np.log(20) / 2, abs=1e-4)
    assert "regular maximum" in failed(result)


def test_prior_mc_is_flagged_when_few_draws_carry_the_sum():
    wide = build(lambda: pm.Normal("y", pm.Normal("x", 0, 10, shape=10), observed=np.zeros(10)))
    assert "effective sample size" in failed(run(wide, "prior_mc", n_draws=20_000))


def test_prior_mc_refuses_draws_that_do_not_follow_the_prior():
    transform = pm.distributions.transforms.log
    with pytest.raises(marglik.EvidenceError, match="do not follow the prior of 'x'"):
        run(lambda: pm.Normal("y", pm.Normal("x", transform=transform), observed=1.0), "prior_mc")


def split_in_two():
    mu = pm.Normal("mu")
    pm.Normal("first", mu, observed=0.5)
    pm.Normal("rest", mu, observed=[1.0, 1.5])


@pytest.mark.parametrize("define", [normal_mean, split_in_two])
def test_several_observed_variables_are_one_data_set(define):
    built = build(define)
    assert_right(run(built), -4.0750)
    assert_right(run(built, "loo"), -3.6467)
    assert_right(run(built, "kfold", k=3), -3.6467)
    assert run(built).data_id == run(model("normal")).data_id


def test_loo_on_the_regression():
    result = run(model("regression"), "loo")
    assert_right(result, -30.449091, largest_se=0.1)
    with pytest.raises(marglik.EvidenceError, match="predictive score, not a log evidence"):
        result.log_evidence  # noqa: B018


def test_loo_is_arviz_loo_on_the_same_draws():
    result = run(model("regression"), "loo")
    pm.compute_log_likelihood(result.idata, model=model("regression"), progressbar=False)
    theirs = az.loo(result.idata, pointwise=True, reff=1.0)
    assert result.value == pytest.approx(theirs.elpd_loo if compat.ARVIZ_0 else theirs.elpd)
    np.testing.assert_allclose(result.details["pareto_k"], theirs.pareto_k, atol=1e-6)


def test_loo_refits_influential_observations_or_flags_them():
    def one_mean_a_row():
        pm.Normal("y", pm.Normal("x", 0, 10, shape=8), observed=np.ones(8))

    truth = 8 * stats.norm.logpdf(1, 0, np.sqrt(101))
    assert_right(run(one_mean_a_row, "loo"), truth, largest_se=0.1)
    assert "largest Pareto k" in failed(run(one_mean_a_row, "loo", max_refits=0))


def test_kfold_scores_each_fold_given_the_others():
    result = run(model("regression"), "kfold", k=4)
    covariance, truth = 0.25 * np.eye(40) + DESIGN @ DESIGN.T, 0.0
    for i, fold in enumerate(result.details["fold"].values):
        train = result.details["fold"].values != fold
        weights = np.linalg.solve(covariance[np.ix_(train, train)], covariance[train, i])
        sd = np.sqrt(covariance[i, i] - weights @ covariance[train, i])
        truth += stats.norm.logpdf(CURVE[i], weights @ CURVE[train], sd)
    assert_right(result, truth, largest_se=0.1)


def test_psis_takes_log_weights_on_either_arviz():
    """The two versions expect opposite signs: Pareto weights have k = 0.5, their inverses none."""
    log_weights = 0.5 * np.random.default_rng(0).standard_exponential((1, 20_000))
    smoothed, k = compat.psis(log_weights)
    assert k[0] == pytest.approx(0.5, abs=0.12)
    assert special.logsumexp(smoothed) == pytest.approx(0, abs=1e-9)
    assert stats.spearmanr(smoothed[0], log_weights[0]).statistic > 0.999
    assert compat.psis(np.zeros((1, 100)))[1][0] == -np.inf
