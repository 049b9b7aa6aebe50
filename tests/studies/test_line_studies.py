"""The studies of straight lines, against theory and against the PyMC family."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, optimize, stats

from marglik import Target, compat, estimate
from marglik import divergence as dv
from marglik.models import noisy_line
from marglik.studies import consistency
from marglik.studies._lines import PRIORS, Posterior, log_line, maximum_likelihood
from marglik.studies._predictions import predictive_groups
from marglik.studies.misspecification import computation as wrong
from marglik.study import Settings

X, Y = wrong.TRUTH.sample(12, 0)
SETTINGS = {"prior_sd": 2.0, "noise_shape": 3.0, "noise_scale": 0.4}


def test_the_best_wrong_line():
    data = wrong.surface()
    np.testing.assert_allclose(data["optimum"], [-0.020067, 0.665557, 0.282685], atol=1e-6)
    assert float(data["least_kl"]) == pytest.approx(0.439293, abs=1e-6)
    assert data["best_neighbour_kl"] > data["least_kl"]
    found = optimize.minimize(wrong.divergence, [0, 1, 0.4], bounds=[(-1, 1), (0, 2), (0.1, 1)])
    np.testing.assert_allclose(found.x, data["optimum"], atol=1e-4)


def test_some_neighbour_of_the_fit_wins_in_59_percent_of_samples():
    wins = wrong.neighbours(Settings())["neighbour_wins"]
    assert abs(wins.mean() - 0.59) < 4 * np.sqrt(2 * 0.59 * 0.41 / 200)


def test_coverage_follows_the_sandwich():
    data = wrong.coverage(Settings())
    credible = 2 * stats.norm.cdf(wrong.Z / wrong.surface()["sandwich_ratio"]) - 1
    expected = np.array([credible, [0.95] * 3])
    se = np.sqrt(expected * (1 - expected) / int(data["trials"]))
    assert (abs(data["coverage"][-1] - expected) < 4 * se).all()
    assert credible[1] < 0.95 - 8 * se[1, 1]


@pytest.mark.parametrize(
    ("n", "mean", "sd"),
    [
        (10, 0.358, 0.59),
        (30, 0.0648, 0.068),
        (100, 0.0162, 0.014),
        (300, 0.00513, 0.0043),
        (1000, 0.00151, 0.0012),
        (3000, 0.00050, 0.0004),
    ],
)
def test_mean_kl_of_the_true_line(n, mean, sd):
    x, y = np.reshape(consistency.TRUTH.sample(1000 * n, n), (2, 1000, n))
    kl = dv.conditional_kl(consistency.TRUTH, log_line(maximum_likelihood(x, y)), n_nodes=32)
    assert abs(kl.value.mean() - mean) < 4 * sd / np.sqrt(1000)
    assert consistency.expected_plug_in_kl(x) == pytest.approx(mean, rel=0.02)


def test_the_batched_posterior_is_the_familys():
    model, posterior = noisy_line(X, Y, **PRIORS), Posterior.of(X, Y)
    before = estimate(model, "exact", random_seed=0)
    draws = compat.groups(before.idata)["posterior"].stack(sample=("chain", "draw"))
    columns = np.column_stack([*draws["beta"].values, np.sqrt(draws["variance"])])
    below = (columns < posterior.quantile(0.1)).mean(axis=0)
    np.testing.assert_allclose(below, 0.1, atol=4 * np.sqrt(0.09 / len(columns)))
    pm.set_data({"x": np.append(X, 0.9), "y_obs": np.append(Y, 0.1)}, model=model)
    ratio = estimate(model, "exact", n_draws=0).value - before.value
    assert posterior.log_predictive(np.array([0.9]), np.array([0.1])) == pytest.approx(ratio)


def test_predictive_groups_keep_each_draw_with_its_rows():
    model = noisy_line(X, Y)
    posterior = compat.groups(estimate(model, "exact", random_seed=0).idata)["posterior"]
    posterior = posterior.thin(draw=20)
    groups = predictive_groups(model, posterior, np.random.default_rng(0))
    beta, sd = posterior["beta"].values, np.sqrt(posterior["variance"].values)[..., None]
    line = stats.norm(beta[..., :1] + beta[..., 1:] * X, sd)
    np.testing.assert_allclose(groups["log_likelihood"]["y"], line.logpdf(Y))
    quantiles = line.cdf(groups["posterior_predictive"]["y"]).ravel()
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-4


def log_evidence_of_rows(rows, scale=1.0):
    """The conjugate line's evidence, with each row's noise sd multiplied by `scale`."""
    if not rows.any():
        return 0.0
    design, (sd, shape, spread) = np.vander(X, 2), SETTINGS.values()
    covariance = np.diag(np.ones(len(X)) * scale**2) + sd**2 * design @ design.T
    marginal = stats.multivariate_t(
        shape=covariance[np.ix_(rows, rows)] * spread / shape, df=2 * shape
    )
    return marginal.logpdf(Y[rows])


def test_the_evidence_of_varying_noise_is_one_integral():
    every = np.ones(len(X), dtype=bool)
    exact, _ = integrate.quad(
        lambda t: stats.norm.pdf(t) * np.exp(log_evidence_of_rows(every, np.exp(t * X))), -6, 6
    )
    result = estimate(noisy_line(X, Y, "varying", **SETTINGS), random_seed=0)
    assert result.reliable
    assert abs(result.value - np.log(exact)) < 4 * result.se


def test_the_evidence_of_the_mixture_is_a_sum_over_labels():
    n = 8
    labels = (np.arange(2**n)[:, None] >> np.arange(len(X))) % 2 == 1
    each = np.array([log_evidence_of_rows(rows) for rows in labels])
    prior = stats.betabinom.pmf(k := labels.sum(axis=1), n, 1, 1) / np.bincount(k)[k]
    exact = np.log(prior @ np.exp(each + each[::-1]))
    result = estimate(noisy_line(X[:n], Y[:n], "mixture", **SETTINGS), random_seed=0)
    assert result.reliable
    assert abs(result.value - exact) < 4 * result.se


def test_the_student_t_lines_density():
    target = Target(noisy_line(X, Y, "student_t", **SETTINGS))
    point = target.from_named({"variance": [0.25], "beta": [[0.1, 0.7]], "nu": [4.0]})
    prior = (
        stats.invgamma.logpdf(0.25, 3, scale=0.4)
        + stats.norm.logpdf([0.1, 0.7], 0, 2 * 0.5).sum()
        + stats.gamma.logpdf(4, 2, scale=10)
        + np.log(0.25 * 4)  # the Jacobians of the two logarithms
    )
    likelihood = stats.t.logpdf(Y, 4, 0.1 + 0.7 * X, 0.5).sum()
    np.testing.assert_allclose(np.ravel(target.log_densities(point)), [prior, likelihood], 1e-6)
