"""Kinds of model that people publish, against answers worked out without marglik."""

import warnings
from itertools import permutations

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import assert_right, build, run
from scipy import special, stats

import marglik
from marglik import compat


def on_grid(log_density, *axes):
    """The log integral by the midpoint rule, from ``(low, high, count)`` for each axis."""
    steps = [(high - low) / n for low, high, n in axes]
    nodes = [low + (np.arange(n) + 0.5) * h for (low, _, n), h in zip(axes, steps, strict=True)]
    return special.logsumexp(log_density(*np.meshgrid(*nodes))) + np.log(steps).sum()


@pytest.mark.parametrize("prior_mean", [0.0, 0.3])
def test_every_mirror_image_of_a_factor_model_is_counted(prior_mean):
    """Three factors have two items each. With a prior mean, the images differ in their mass."""
    rng, factor = np.random.default_rng(0), np.repeat(np.arange(3), 2)
    y = rng.normal(rng.normal(size=(60, 3))[:, factor], 0.6)

    def define():
        loadings = pm.Normal("loadings", prior_mean, shape=6)
        pm.Normal("y", pm.Normal("scores", shape=(60, 3))[:, factor] * loadings, 0.6, observed=y)

    def of_factor(items):
        def log_joint(a, b):
            total, projected = 0.36 + a**2 + b**2, np.tensordot(items, [a, b], 1)
            squares = (np.sum(items**2) - np.sum(projected**2, axis=0) / total) / 0.36
            likelihood = -squares / 2 - 30 * np.log(4 * np.pi**2 * 0.36 * total)
            return likelihood + stats.norm.logpdf([a, b], prior_mean).sum(axis=0)

        return on_grid(log_joint, (-2, 2, 160), (-2, 2, 160))

    result = run(define, target_se=0.03)
    assert_right(result, sum(of_factor(y[:, factor == k]) for k in range(3)))
    signs = compat.groups(result.idata)["posterior"]["loadings"].values[0, :, ::2] > 0
    assert len(np.unique(signs, axis=0)) == 8


@pytest.mark.parametrize("stagger", [0.0, 0.5])
def test_every_labelling_of_a_mixture_is_counted(stagger):
    """The clusters are far apart, so one partition has all the mass, in 24 labellings."""
    centres = np.array([-9.0, -3, 3, 9])
    y = np.random.default_rng(0).normal(np.repeat(centres, 8), 0.5)

    def define():
        means = pm.Normal("means", stagger * centres, 10, shape=4)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(4)), means, 0.5, observed=y)

    cluster = stats.multivariate_normal(cov=0.25 * np.eye(8) + 100)
    orders = np.array(list(permutations(stagger * centres)))
    each = np.array([cluster.logpdf(y.reshape(4, 8) - x[:, None]).sum() for x in orders])
    shares = special.gammaln(4) + 4 * special.gammaln(9) - special.gammaln(36)
    result = run(define, target_se=0.02)
    assert result.method == "auto (folded)"
    assert_right(result, shares + special.logsumexp(each))
    first = compat.groups(result.idata)["posterior"]["means"].values[0, :, 0]
    is_lowest = np.arange(24) < 6  # the labellings that give the first label to the lowest cluster
    assert np.mean(first < -6) == pytest.approx(special.softmax(each)[is_lowest].sum(), abs=0.04)


GROUPS = np.random.default_rng(1).normal(0.25, 1.2, 150)


@pytest.mark.parametrize("side", [1, -1])
def test_a_restriction_keeps_the_collapsed_route(side):
    """On the negative side, the data leave a hundredth of the posterior."""

    def define():
        effects = pm.HalfNormal("sd") * pm.Normal("z", shape=150)
        pm.Normal("y", pm.Normal("mean") + effects, 0.5, observed=GROUPS)

    def log_joint(size, sd):
        rows = stats.norm.logpdf(GROUPS[:, None, None], side * size, np.hypot(sd, 0.5))
        return rows.sum(axis=0) + stats.halfnorm.logpdf([size, sd]).sum(axis=0)

    model = build(define)
    result = run(marglik.restrict(model, side * model["mean"] > 0), target_se=0.03)
    assert result.method == "auto (collapsed)"
    assert_right(result, on_grid(log_joint, (0, 0.8, 400), (0.4, 1.8, 70)))
    assert (side * compat.groups(result.idata)["posterior"]["mean"] > 0).all()


def test_a_restriction_on_a_latent_effect_cuts_its_draws():
    def define():
        pm.Normal("y", pm.HalfNormal("sd") * pm.Normal("z", shape=150), 0.5, observed=GROUPS)

    def log_joint(sd):
        total = np.hypot(sd, 0.5)
        is_positive = stats.norm.logcdf(GROUPS[row] * sd / (0.5 * total))
        rows = stats.norm.logpdf(GROUPS[:, None], 0, total).sum(axis=0)
        return rows + stats.halfnorm.logpdf(sd) + is_positive + np.log(2)

    model, row = build(define), np.abs(GROUPS).argmin()
    result = run(marglik.restrict(model, model["z"][row] > 0), target_se=0.03)
    assert result.method == "auto (collapsed)"
    assert_right(result, on_grid(log_joint, (0.4, 2, 200)))


def test_small_crossed_factors_are_integrated_out_together():
    """Neither factor has levels enough to be latent by itself."""
    rng, (first, second) = np.random.default_rng(0), np.indices((4, 6, 5)).reshape(3, -1)[:2]
    y = rng.normal(rng.normal(size=4)[first])

    def define():
        sds = pm.HalfNormal("sds", shape=2)
        a, b = pm.Normal("a", 0, sds[0], shape=4), pm.Normal("b", 0, sds[1], shape=6)
        pm.Normal("y", a[first] + b[second], 1, observed=y)

    def log_joint(of_first, of_second):
        """The design is balanced, so the means of each factor are independent contrasts."""
        cells, log_density = y.reshape(4, 6, 5) - y.mean(), stats.norm.logpdf(y).sum()
        for squares, df, variance in (
            (30 * np.sum(cells.mean(axis=(1, 2)) ** 2), 3, 1 + 30 * of_first**2),
            (20 * np.sum(cells.mean(axis=(0, 2)) ** 2), 5, 1 + 20 * of_second**2),
            (120 * y.mean() ** 2, 1, 1 + 30 * of_first**2 + 20 * of_second**2),
        ):
            log_density = log_density + (squares - squares / variance - df * np.log(variance)) / 2
        return log_density + stats.halfnorm.logpdf([of_first, of_second]).sum(axis=0)

    result = run(define, target_se=0.03)
    assert_right(result, on_grid(log_joint, (0, 5, 300), (0, 3, 600)))
    assert result.method == "auto (collapsed)"


def lasso_likelihood(y, b):
    """The log likelihood of the scale of Laplace effects that are seen with unit noise."""
    sides = [s * y[:, None] / b + stats.norm.logcdf(-s * y[:, None] - 1 / b) for s in (1, -1)]
    return np.sum(np.logaddexp(*sides) + 0.5 / b**2 - np.log(2 * b), axis=0)


def test_a_lasso_whose_means_mostly_sit_at_the_kink():
    y = np.random.default_rng(2).normal(np.r_[np.full(10, 4.0), np.zeros(110)])

    def log_joint(b):
        return lasso_likelihood(y, b) + stats.halfcauchy.logpdf(b)

    def define():
        pm.Normal("y", pm.Laplace("u", 0, pm.HalfCauchy("b", 1), shape=120), 1, observed=y)

    assert_right(run(define, target_se=0.03), on_grid(log_joint, (0.1, 2.5, 300)))


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
def test_laplace_effects_whose_scale_may_be_near_zero(centred):
    """Each effect's posterior is then far narrower than its curvature at the kink says."""
    y = np.random.default_rng(4).normal(size=110)

    def define():
        b = pm.HalfNormal("b")
        u = pm.Laplace("u", 0, b, shape=110) if centred else b * pm.Laplace("u", 0, 1, shape=110)
        pm.Normal("y", u, 1, observed=y)

    truth = on_grid(lambda b: lasso_likelihood(y, b) + stats.halfnorm.logpdf(b), (0, 1.2, 300))
    assert_right(run(define, target_se=0.03), truth)


def test_coefficients_are_integrated_out_given_the_scales_of_a_horseshoe():
    """With an orthogonal design, each coefficient's integral is one of its own."""
    rng = np.random.default_rng(3)
    design = np.linalg.qr(rng.normal(size=(12, 12)))[0]
    effects = rng.normal(np.r_[6.0, -5, np.zeros(10)])

    def define():
        slopes = pm.Normal("z", shape=12) * pm.HalfCauchy("scales", 0.5, shape=12)
        pm.Normal("y", design @ slopes, 1, observed=design @ effects)

    def of_effect(effect):
        def log_joint(log):
            prior = stats.halfcauchy.logpdf(np.exp(log), 0, 0.5) + log
            return prior + stats.norm.logpdf(effect, 0, np.hypot(1, np.exp(log)))

        return on_grid(log_joint, (-20, 20, 800))

    result = run(define, target_se=0.03)
    assert result.method == "auto (shrinkage)"
    assert_right(result, sum(map(of_effect, effects)))


@pytest.mark.slow
def test_a_period_that_only_the_scan_finds_is_not_flagged():
    rng = np.random.default_rng(1)
    times = rng.uniform(0, 2000, 50)
    y = rng.normal(1.5 * np.sin(3.7 * times + 1), 1)

    def define():
        angle = 6 * pt.exp(pm.Uniform("log_frequency", -7, 0)) * times
        weights = pm.Normal("weights", 0, 2, shape=2)
        pm.Normal("y", weights[0] * pt.sin(angle) + weights[1] * pt.cos(angle), 1, observed=y)

    def log_joint(frequency):
        angles = np.outer(frequency, times)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=1)
        precision, shift = waves @ waves.mT + np.eye(2) / 4, (waves @ y)[..., None]
        fit = (shift.mT @ np.linalg.solve(precision, shift)).ravel()
        return (fit - np.linalg.slogdet(4 * precision)[1]) / 2 - np.log(7 * frequency)

    result = run(define, target_se=0.03)
    assert_right(
        result, stats.norm.logpdf(y).sum() + on_grid(log_joint, (6 * np.exp(-7), 6, 100_000))
    )


@pytest.mark.parametrize(("amplitude", "must_be_reliable"), [(4, True), (2, False)])
@pytest.mark.slow
def test_the_ripples_of_an_unknown_frequency_are_summed_or_flagged(amplitude, must_be_reliable):
    """With the smaller amplitude, half of the evidence lies outside the 25 highest peaks."""
    rng = np.random.default_rng(5)
    times = rng.uniform(0, 3000, 30)
    y = rng.normal(amplitude * np.sin(2.1 * times), 1)

    def define():
        wave = pt.sin(pm.Uniform("frequency", 0, 3) * times)
        pm.Normal("y", pm.Normal("amplitude", 0, 2) * wave, 1, observed=y)

    def log_joint(frequency):
        waves = np.sin(np.outer(frequency, times))
        precision = 0.25 + np.sum(waves**2, axis=1)
        return (waves @ y) ** 2 / precision / 2 - np.log(4 * precision) / 2 - np.log(3)

    with warnings.catch_warnings(action="ignore", category=marglik.UnreliableWarning):
        result = run(define, target_se=0.03)
    if result.reliable or must_be_reliable:
        assert_right(result, stats.norm.logpdf(y).sum() + on_grid(log_joint, (0, 3, 200_000)), 0.11)
    assert any("ripples" in note for note in result.notes)


def test_the_hinges_of_a_spline_are_no_network():
    x = np.linspace(0, 1, 20)[:, None]

    def with_units(units):
        def define():
            mean = pt.dot(pt.maximum(units(pm.Normal("k", shape=2)), 0), pm.Normal("c", shape=2))
            pm.Normal("y", mean, observed=x[:, 0])

        return marglik.Target(build(define)).structure.singular

    assert with_units(lambda knots: x - knots) is None
    assert with_units(lambda weights: x * weights) == "network"


def test_a_covariance_is_integrated_in_spreads_and_partial_correlations():
    """Under an LKJ prior those are independent, and each correlation has a beta distribution."""

    def define():
        pm.LKJCholeskyCov("factor", n=4, eta=2, sd_dist=pm.Exponential.dist(1.0, shape=4))
        pm.Normal("y", observed=0.0)

    target, (rows, columns) = marglik.Target(build(define)), np.tril_indices(4)
    points = np.random.default_rng(0).normal(size=(5, 10))
    logs, angles = points[:, rows == columns], points[:, rows > columns]
    shapes = 3 - columns[rows > columns] / 2
    correlations = stats.beta.logpdf(np.tanh(angles), shapes, shapes, -1, 2)
    expected = np.sum(logs - np.exp(logs), axis=1)
    expected += np.sum(correlations - 2 * np.log(np.cosh(angles)), axis=1)
    # PyMC 5 lacks the constant, and its terms are good to about six decimals.
    assert np.ptp(target.log_densities(points)[0] - expected) < 1e-5
    named = target.to_named(points)
    assert named["factor_stds"] == pytest.approx(np.exp(logs))
    assert target.from_named(named) == pytest.approx(points)
