"""Horseshoe and lasso regressions, against quadrature over pairs of correlated predictors."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import sparse_regressions as known
from scipy import stats
from scipy.special import logsumexp, softmax

import marglik
from marglik.frontend.target import Target
from marglik.numerics.budget import Budget
from marglik.numerics.meter import Meter
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.problem import Problem
from marglik.numerics.shrinkage.filters import Mixed, by_moments, by_particles
from marglik.numerics.shrinkage.recognition import find_regression
from marglik.routes import shrinkage

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, Y = known.in_pairs(12, 0.8, 8, seed=0)


def estimated(model, truth):
    result = marglik.estimate(model, target_se=0.05, random_seed=1, progressbar=False)
    assert (result.method, result.reliable) == ("auto (shrinkage)", True), result.checks
    assert result.value == pytest.approx(truth, abs=4 * result.se)
    return result


def by_route(model):
    target = Target(model)
    budget = Budget(target_se=0.05)
    return shrinkage.integrate(Problem(target.density, np.random.default_rng(0), budget))


def with_fixed_scale(x, y, law, tau):
    with pm.Model() as model:
        pm.Normal("y", x @ known.coefficients(law, x.shape[1], tau), 1, observed=y)
    return model


def small_problem(correlation):
    """Five estimates with three components each, and the log weight of each choice of them."""
    rng = np.random.default_rng(0)
    covariance = correlation + (1 - correlation) * np.eye(5)
    estimates, variances = rng.normal(0, 3, 5), np.exp(rng.normal(0, 3, (5, 3)))
    log_weights, choices = np.log(rng.dirichlet(np.ones(3), 5)), list(product(range(3), repeat=5))
    logs = [
        stats.multivariate_normal.logpdf(
            estimates, cov=covariance + np.diag(variances[range(5), c])
        )
        + log_weights[range(5), c].sum()
        for c in choices
    ]
    return Mixed(estimates, covariance, variances, log_weights), np.array(choices), np.array(logs)


def test_the_particles_have_no_bias_and_draw_from_the_posterior():
    mixed, choices, logs = small_problem(0.8)
    estimates, nodes = by_particles([mixed] * 4000, 4, np.random.default_rng(1))
    value, se = log_mean(estimates)
    assert value == pytest.approx(logsumexp(logs), abs=4 * se)
    assert softmax(estimates) @ nodes == pytest.approx(softmax(logs) @ choices, abs=0.06)


def test_the_moments_are_exact_for_uncorrelated_estimates():
    mixed, _, logs = small_problem(0.0)
    assert by_moments([mixed]) == pytest.approx(logsumexp(logs))


def test_a_non_centred_horseshoe_on_correlated_predictors_has_its_evidence_and_draws():
    model = known.regression(X, Y, "horseshoe", centred=False)
    result = estimated(model, known.log_evidence(X, Y, "horseshoe"))
    assert "mixture Kalman filter" in marglik.describe(result)

    # By Stein's identity, the score of an effect times that effect has a mean of -1.
    drawn = result.idata.posterior
    z, sds = drawn["z"].values[0], (drawn["tau"] * drawn["scales"]).values[0]
    scores = sds * ((Y - (z * sds) @ X.T) @ X) - z
    assert np.mean(scores * z) == pytest.approx(-1, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "centred"), [("horseshoe", True), ("lasso", True), ("lasso", False)]
)
def test_a_hundred_coefficients_have_their_evidence(law, centred):
    x, y = known.in_pairs(50, 0.6, 6, seed=1)
    estimated(known.regression(x, y, law, centred), known.log_evidence(x, y, law))


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_units_of_the_predictors_do_not_matter(unit):
    with pm.Model() as model:
        sds = pm.HalfCauchy("scales", pm.HalfCauchy("tau", 1 / unit), shape=24)
        pm.Normal("y", (unit * X) @ pm.Normal("b", 0, sds, shape=24), 1, observed=Y)
    estimated(model, known.log_evidence(X, Y, "horseshoe"))


@pytest.mark.slow
def test_a_restriction_that_the_data_speak_against_is_followed():
    model, taus = known.regression(X, Y, "horseshoe"), np.exp(np.arange(1.51, 4, 0.02))
    logs = [known.log_likelihood(X, Y, "horseshoe", tau) for tau in taus]
    priors = (
        stats.halfcauchy.logpdf(taus) + np.log(0.02 * taus) - stats.halfcauchy.logsf(np.exp(1.5))
    )
    estimated(marglik.restrict(model, model["tau"] > np.exp(1.5)), logsumexp(logs + priors))


@pytest.mark.slow
def test_a_regularised_horseshoe_with_an_intercept_agrees_with_draws_of_its_scales():
    """So few and weak effects let plain draws from the prior of the scales give the answer."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(40, 20)) / 6
    y = rng.normal(1 + 3 * x[:, 0])

    def sds(tau, scales):
        return 3 * tau * scales / (9 + (tau * scales) ** 2) ** 0.5

    with pm.Model() as model:
        b = pm.Normal("z", shape=20) * sds(
            pm.HalfNormal("tau"), pm.HalfStudentT("scales", 3, shape=20)
        )
        pm.Normal("y", pm.Normal("a", 0, 2) + x @ b, 1, observed=y)

    drawn = sds(np.abs(rng.normal(size=(20_000, 1))), np.abs(rng.standard_t(3, (20_000, 20))))
    covariances = x * drawn[:, None] ** 2 @ x.T + 4 + np.eye(40)
    logs = np.linalg.slogdet(2 * np.pi * covariances)[1] + np.linalg.solve(covariances, y) @ y
    truth, se = log_mean(-logs / 2)
    assert se < 0.02
    estimated(model, truth)


def shared_effect(correlation, size):
    """Return data in which either of the first two predictors explains one effect equally well."""
    x, y = known.in_pairs(12, correlation, 0, seed=1)
    return x, y + x[:, :2] @ (size - np.linalg.lstsq(x, y)[0][:2])


@pytest.mark.slow
def test_an_effect_that_either_of_two_predictors_explains_is_counted_twice():
    """Without strata, the filter would miss half of the evidence and show no sign of it."""
    x, y = shared_effect(0.7, 3)
    estimated(
        with_fixed_scale(x, y, "horseshoe", 1e-3), known.log_likelihood(x, y, "horseshoe", 1e-3)
    )


@pytest.mark.slow
def test_two_effects_that_can_pass_to_two_other_predictors_together_are_counted_twice():
    """The sum of the first two predictors is nearly that of the next two, and no pair is alike."""
    x, y = known.in_pairs(12, 0, 0, seed=1)
    correlations = np.eye(4) - 0.245 * np.outer([1, 1, -1, -1], [1, 1, -1, -1])
    x[:, :4] = x[:, :4] @ np.linalg.cholesky(correlations).T
    y = y + x[:, :4] @ (12 - np.linalg.lstsq(x, y)[0][:4])

    tau, log_scales = 0.03, np.arange(-6, 13, 0.6)
    log_weights = np.log(0.6 / np.pi / np.cosh(log_scales))
    nodes = np.array(list(product(range(len(log_scales)), repeat=4)))
    sds = tau * np.exp(log_scales)[nodes]
    matrices, scores = (
        np.eye(4) + sds[:, :, None] * correlations * sds[:, None],
        sds * (y @ x[:, :4]),
    )
    gains = np.sum(scores * np.linalg.solve(matrices, scores[..., None])[..., 0], axis=1)
    logs = (gains - np.linalg.slogdet(matrices)[1]) / 2 + log_weights[nodes].sum(axis=1)
    truth = logsumexp(logs) - 4 * logsumexp(log_weights)
    truth += known.log_likelihood(x[:, 4:], y, "horseshoe", tau)

    result = estimated(with_fixed_scale(x, y, "horseshoe", tau), truth)
    assert result.idata.posterior["b"].values[0, :, :4].mean(axis=0) == pytest.approx(12, abs=4)


def test_the_route_gives_up_on_a_lasso_whose_large_effect_can_slide_between_two_predictors():
    check = by_route(with_fixed_scale(*shared_effect(0.999, 40), "lasso", 2))
    assert (check.name, check.passed) == ("slope of the later priors", False)


@pytest.mark.slow
def test_the_route_gives_up_if_too_many_effects_each_have_a_choice_of_predictors():
    x, y = known.in_pairs(12, 0.99, 0, seed=1)
    y = y + x[:, :12] @ (12 - np.linalg.lstsq(x, y)[0][:12])
    check = by_route(with_fixed_scale(x, y, "horseshoe", 0.003))
    assert (check.name, check.passed) == ("sets of predictors", False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_group_effects_and_missing_responses_are_integrated_out_with_the_coefficients():
    """The groups' indicators are orthogonal to the predictors, so their part has a closed form."""
    rng = np.random.default_rng(3)
    x, y = np.vstack([X, np.zeros((10, 24))]), np.append(Y, levels := rng.normal(0, 2, 10))
    indicators = np.eye(len(y) + 9)[:, len(Y) : len(y)]
    x, y = np.vstack([x, rng.normal(size=(9, 24))]), np.append(y, np.full(9, np.nan))
    with pm.Model() as model:
        b = known.coefficients("horseshoe", 24, pm.HalfCauchy("tau", 1), centred=False)
        groups = pm.Normal("groups", 0, pm.HalfNormal("sd", 2), shape=10)
        pm.Normal("y", x @ b + indicators @ groups, 1, observed=y)

    sds = np.arange(0.005, 12, 0.01)
    logs = stats.norm.logpdf(levels[:, None], 0, np.hypot(1, sds)).sum(axis=0)
    of_groups = logsumexp(logs + stats.halfnorm.logpdf(sds, 0, 2)) + np.log(0.01)
    result = estimated(model, known.log_evidence(X, Y, "horseshoe") + of_groups)
    assert all(name in result.notes[0] for name in ("groups", "y_unobserved"))


def test_the_route_leaves_a_small_number_of_evaluations_to_the_others():
    model = known.regression(X, Y, "lasso")
    target, budget = Target(model), Budget().metered(Meter(limit=50_000))
    assert shrinkage.integrate(Problem(target.density, np.random.default_rng(0), budget)) is None


def long_tailed_rows():
    pm.StudentT("y", 4, X @ known.coefficients("horseshoe", 24, 1.0), observed=Y)


def long_tailed_effects():
    b = pm.StudentT("z", 4, shape=24) * pm.HalfCauchy("scales", 1, shape=24)
    pm.Normal("y", X @ b, 1, observed=Y)


def shifted_prior():
    pm.Normal("y", X @ pm.Laplace("b", 1, 1, shape=24), 1, observed=Y)


def scales_that_share_a_total():
    scales = pm.Gamma("scales", 2, 1, shape=24)
    pm.Normal("y", X @ (pm.Normal("z", shape=24) * scales / pt.sum(scales)), 1, observed=Y)


def more_predictors_than_rows():
    pm.Normal("y", X[:20] @ known.coefficients("lasso", 24, 1.0), 1, observed=Y[:20])


def repeated_predictor():
    pm.Normal("y", X[:, [0, *range(23)]] @ known.coefficients("horseshoe", 24, 1.0), 1, observed=Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "define",
    [
        long_tailed_rows,
        long_tailed_effects,
        shifted_prior,
        scales_that_share_a_total,
        more_predictors_than_rows,
        repeated_predictor,
    ],
)
def test_a_model_that_only_resembles_such_a_regression_is_left_to_other_routes(define):
    with pm.Model() as model:
        define()
    target = Target(model)
    assert shrinkage.ROUTE.applies(target.structure)
    assert find_regression(target.density, np.random.default_rng(0)) is None


@pytest.mark.slow
def test_a_likelihood_that_is_gaussian_only_away_from_the_posterior_is_flagged():
    with pm.Model() as model:
        tau = pm.HalfCauchy("tau", 0.01)
        b = known.coefficients("lasso", 24, tau)
        pm.Normal("y", X @ b + (tau / (1 + tau)) ** 8 * pt.tanh(b[0]) ** 3, 1, observed=Y)
    assert "latents that only looked Gaussian" in {x.name for x in by_route(model).failures}
