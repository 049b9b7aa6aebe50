"""The classical estimators, against conjugate evidences and on the models that defeat them."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from cases import assert_right, build, failed, normal_mean, run
from scipy import stats

import marglik
from marglik import problems
from marglik.estimators import _power_posteriors, nested_sampling, thermodynamic
from marglik.estimators._from_draws import student_t
from marglik.numerics.budget import Budget
from marglik.numerics.sampling import nested
from marglik.numerics.sampling.ladder import Ladder, Path
from marglik.numerics.sampling.posterior import Draws
from marglik.numerics.sampling.smc import Rebased

GENERALISED = {"reference": "posterior"}
CONSISTENT = [
    ("thames", {}),
    ("chib", {}),
    ("stepping_stone", {}),
    ("stepping_stone", GENERALISED),
    ("thermodynamic", {}),
    ("thermodynamic", GENERALISED),
]
load = cache(problems.load)


@pytest.mark.parametrize("name", ["misspecified_line", "no_events", "hard_edge"])
@pytest.mark.parametrize(("method", "options"), CONSISTENT)
def test_each_meets_the_evidence_of_a_constrained_model(name, method, options):
    problem = load(name)
    result = run(problem.model, method, target_se=0.1, **options)
    assert result.kind == "consistent"
    assert_right(result, problem.log_evidence, largest_se=0.15)


@pytest.mark.parametrize("name", ["two_means", pytest.param("hard_edge", marks=pytest.mark.slow)])
def test_nested_sampling_meets_the_evidence_with_two_modes_or_an_edge(name):
    problem = load(name)
    result = run(problem.model, "nested_sampling", target_se=0.07)
    assert_right(result, problem.log_evidence, largest_se=0.15)


def test_the_nested_quadrature_has_the_error_that_it_states():
    """Under a uniform prior and L = exp(-x/s), exact constrained draws are easy to make."""
    rng, scale, n_live, found = np.random.default_rng(0), 1e-3, 50, []
    for _ in range(150):
        masses = np.cumprod(rng.random((n_live, 25)), axis=1)
        births = np.column_stack([np.full(n_live, np.nan), -masses[:, :-1] / scale])
        dead = nested.Dead(masses.reshape(-1, 1), -masses.ravel() / scale, births.ravel(), 0.0)
        found.append(nested.Dead.merged([dead]).quadrature()[:2])
    values, errors = np.transpose(found)
    assert values.mean() == pytest.approx(np.log(scale), abs=4 * errors.mean() / 150**0.5)
    assert values.std() == pytest.approx(errors.mean(), rel=0.2)


def test_nested_runs_that_disagree_or_end_early_are_flagged():
    masses, rng = np.exp(-np.arange(200) / 100), np.random.default_rng(0)
    runs = [
        nested.Dead(masses[:, None], shift - masses, np.full(200, np.nan), 0.0) for shift in (0, 5)
    ]
    assert "spread of nested runs" in failed(nested_sampling._estimate(runs, rng))
    early = run(load("two_means").model, "nested_sampling", max_evaluations=3000)
    assert "evidence in the live points" in failed(early)


def test_the_harmonic_mean_is_right_only_where_the_data_say_little():
    model = build(lambda: pm.Normal("y", pm.Normal("mu", 0, 0.3), 1, observed=0.5))
    assert_right(run(model, "harmonic_mean"), stats.norm.logpdf(0.5, 0, 1.09**0.5))
    result = run((problem := load("misspecified_line")).model, "harmonic_mean")
    assert result.value > problem.log_evidence + 1
    assert {"unvisited share of the reference", "Pareto k"} <= failed(result)


def test_thames_is_flagged_when_its_ellipsoid_spans_a_valley():
    result = run(load("two_means").model, "thames", max_evaluations=30_000)
    assert "unvisited share of the reference" in failed(result)


def test_chib_is_flagged_when_its_proposal_misses_the_modes():
    result = run(load("eggbox").model, "chib", max_evaluations=10_000)
    assert "effective moves" in failed(result)


@pytest.mark.parametrize(("method", "options"), [("thames", {}), ("stepping_stone", GENERALISED)])
def test_chains_that_are_too_short_for_a_funnel_are_flagged(method, options):
    result = run(load("neal_funnel").model, method, max_evaluations=10_000, **options)
    assert "effective draws in a chain" in failed(result)


def gaussian_path(betas, precision, n_runs=10):
    """Exact draws for a standard normal prior and the likelihood exp(-precision x² / 2)."""
    sds = (1 + precision * betas[:, None, None]) ** -0.5
    x = np.random.default_rng(0).normal(0, sds, (len(betas), n_runs, 2000))
    return Path(betas, -precision * x**2 / 2, x[-1, ..., None], 1.0)


def test_the_corrected_trapezoid_rule_needs_only_a_doubling_ladder():
    fine = thermodynamic._integral(gaussian_path(np.append(0, 2.0 ** np.arange(-12, 1)), 1000))
    assert_right(fine, -np.log(1001) / 2)
    coarse = thermodynamic._integral(gaussian_path(np.array([0, 1e-5, 1]), 1000))
    assert "error of the quadrature" in failed(coarse)


def test_runs_that_disagree_or_lag_behind_are_flagged():
    target = marglik.Target(build(normal_mean))
    ladder = Ladder(target.density, np.random.default_rng(0), Budget())
    path = ladder.climb()
    assert all(check.passed for check in ladder.checks(path))

    def failures(shifts):
        other = Path(path.betas, path.log_likelihoods + shifts, path.points, 1.0)
        return {check.name for check in ladder.checks(other) if not check.passed}

    assert failures(-1.0) == {"drift at the posterior"}
    assert failures(np.arange(10)[:, None]) == {"effective runs"}


@pytest.mark.slow
def test_a_ladder_that_loses_the_narrow_peaks_disagrees_with_the_posterior_draws():
    """The inner peaks hold two thirds of the evidence, and almost none on the middle rungs."""
    problem = load("eggbox")
    options = {"max_evaluations": 200_000, **GENERALISED}
    for seed in range(4):
        result = run(problem.model, "stepping_stone", random_seed=seed, **options)
        assert not result.reliable or abs(result.value - problem.log_evidence) < 4 * result.se


def test_the_top_of_the_ladder_is_held_against_the_draws_that_fitted_its_foot():
    rng, density = np.random.default_rng(0), marglik.Target(build(normal_mean)).density
    points = rng.normal(size=(16, 50, 1))
    rebased = Rebased(density, student_t(np.concatenate(points)))
    logps = np.array([rebased.reference.log_density(x) for x in points]) + rng.normal(size=(16, 50))
    for shift, passes in ((0, True), (1, False)):
        path = Path(np.array([0, 1.0]), rng.normal(shift, 1, (2, 10, 80)), points, 1.0)
        check = _power_posteriors._against_draws(path, Draws(points, logps, logps), rebased)
        assert (check.name, check.passed) == ("gap to the posterior draws", passes)


def test_the_path_s_curve_is_the_mean_log_likelihood():
    y = np.array([0.5, 1.0, 1.5])
    curve = run(normal_mean, "thermodynamic", target_se=0.02).details["mean_log_likelihood"]
    precision = 1 + 3 * curve["beta"].to_numpy()
    means = curve["beta"].to_numpy() * y.sum() / precision
    right = stats.norm.logpdf(y[:, None], means).sum(axis=0) - 1.5 / precision
    assert curve.to_numpy() == pytest.approx(right, rel=0.05)


def test_wbic_is_the_mean_log_likelihood_at_one_over_log_n():
    y = np.random.default_rng(0).normal(1, 1, 100)
    model = build(lambda: pm.Normal("y", pm.Normal("mu", 0, 3), 1, observed=y))
    precision = 1 / 9 + 100 / np.log(100)
    right = stats.norm.logpdf(y, y.sum() / np.log(100) / precision).sum() - 50 / precision
    result = run(model, "wbic", target_se=0.03)
    assert result.kind == "approximation"
    assert result.value == pytest.approx(right, abs=4 * result.se)


def test_waic_has_its_closed_form_and_flags_an_influential_row():
    y = np.random.default_rng(0).normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=pm.Data("rows", y))
    mean, variance = y.sum() / 31, 1 / 31
    penalties = variance * (y - mean) ** 2 + variance**2 / 2
    right = stats.norm.logpdf(y, mean, np.sqrt(1 + variance)).sum() - penalties.sum()
    assert_right(result := run(model, "waic"), right)
    assert float(result.details["p_waic"]) == pytest.approx(penalties.sum(), rel=0.1)
    pm.set_data({"rows": np.append(y[1:], 8.0)}, model=model)
    assert failed(run(model, "waic")) == {"largest variance of a row"}


def test_laplace_metropolis_is_right_for_a_gaussian_and_flagged_for_two_modes():
    assert_right(run(normal_mean, "laplace", curvature="draws"), -4.0750)
    result = run(load("two_means").model, "laplace", curvature="draws", target_se=0.5)
    assert "gap to importance sampling" in failed(result)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("thames", {}),
        ("chib", {}),
        ("stepping_stone", GENERALISED),
        ("laplace", {"curvature": "draws"}),
    ],
)
def test_the_user_s_draws_take_the_place_of_the_sampler(method, options):
    target = marglik.Target(model := build(normal_mean))
    draws = np.random.default_rng(0).normal(0.75, 0.5, (4, 1000, 1))
    result = run(model, method, idata=target.to_idata(draws, "chains"), **options)
    assert_right(result, -4.0750)


@pytest.mark.parametrize("method", ["thames", "chib"])
def test_draws_that_are_too_narrow_are_flagged(method):
    target = marglik.Target(model := build(normal_mean))
    draws = np.random.default_rng(0).normal(0.75, 0.3, (4, 4000, 1))
    result = run(model, method, idata=target.to_idata(draws, "approximate"))
    assert "gap to importance sampling" in failed(result) or abs(result.value + 4.075) < 0.03


def test_a_tight_constraint_on_the_prior_is_drawn_from_in_full():
    def define():
        x = pm.Normal("x")
        pm.Potential("far", pm.math.switch(x > 2.5, 0, -np.inf))
        pm.Normal("y", x, 1, observed=2.0)

    given = stats.norm.logsf(2.5, 1, 0.5**0.5) - stats.norm.logsf(2.5)
    result = run(define, "stepping_stone", target_se=0.1)
    assert_right(result, stats.norm.logpdf(2, 0, 2**0.5) + given, largest_se=0.1)


def test_draws_from_one_of_two_modes_are_flagged():
    target = marglik.Target((problem := load("two_means")).model)
    draws = target.draw_posterior(4000, np.random.default_rng(0))
    one_mode = np.random.default_rng(0).permutation(np.sort(draws, axis=1)).reshape(4, -1, 2)
    result = run(problem.model, "thames", idata=target.to_idata(one_mode, "chains"))
    assert result.value == pytest.approx(problem.log_evidence - np.log(2), abs=0.15)
    assert "posterior mass that was missed" in failed(result)


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("stepping_stone", {"reference": "data"}, "choose one of"),
        ("thermodynamic", {"idata": {}}, "reference='posterior'"),
        ("laplace", {"idata": {}}, "curvature='draws'"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(method, options, words):
    with pytest.raises(marglik.EvidenceError, match=words):
        run(normal_mean, method, **options)


def test_only_the_generalised_path_takes_an_improper_prior():
    model = build(lambda: pm.Normal("y", pm.Flat("mu"), 1, observed=0.3))
    with pytest.raises(marglik.EvidenceError, match="reference='posterior'"):
        run(model, "stepping_stone", allow_improper=["mu"])
    assert_right(run(model, "stepping_stone", allow_improper=["mu"], **GENERALISED), 0.0)


@pytest.mark.parametrize("beta", [0.0, 0.1, 1.0])
def test_a_target_draws_from_a_power_posterior(beta):
    draws = marglik.Target(build(normal_mean)).draw_posterior(3000, np.random.default_rng(0), beta)
    assert draws.shape == (3000, 1)
    exact = stats.norm(3 * beta / (1 + 3 * beta), (1 + 3 * beta) ** -0.5)
    assert stats.kstest(draws[:, 0], exact.cdf).statistic < 0.045


def test_a_user_s_estimator_inherits_the_failures_of_its_draws():
    def trusting(target, *, rng):
        target.draw_posterior(100, rng)
        check = marglik.Check.at_most("own", 0, 1, "")
        return marglik.Estimate(value=0, kind="consistent", method="own", checks=[check])

    assert run(normal_mean, trusting).reliable
    assert not run(load("neal_funnel").model, trusting, max_evaluations=5000).reliable
