"""Leave-one-out against exact values, where reweighting alone is wrong."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import Y, build, failed, run
from scipy import special, stats

import marglik

SERIES = np.array([0.9, 1.2, 1.0, 0.4, 0.1, -0.3, -0.2, 0.3])
CORRELATION = 0.8 ** np.abs(np.subtract.outer(range(8), range(8)))


def on_grid(log_prior, log_likelihood):
    """From one row for each point of a grid, and one column for each observation."""

    def log_z(columns):
        return special.logsumexp(log_prior + columns.sum(axis=1))

    rows = range(log_likelihood.shape[1])
    return sum(log_z(log_likelihood) - log_z(np.delete(log_likelihood, i, axis=1)) for i in rows)


def of_normal(y, covariance):
    precision = np.linalg.inv(covariance)
    return stats.norm.logpdf(
        precision @ y / np.diag(precision), 0, np.diag(precision) ** -0.5
    ).sum()


def assert_score(result, truth, refitted=()):
    assert result.reliable, result
    assert result.se < 0.1
    assert result.value == pytest.approx(truth, abs=4 * result.se + 0.02)
    assert set(np.flatnonzero(result.details["refitted"])) >= set(refitted)


def bounded_count():
    y = np.array([3, 4, 2, 3, 4, 12])
    model = build(lambda: pm.Binomial("y", pm.DiscreteUniform("N", 1, 50), 0.7, observed=y))
    return model, on_grid(0, stats.binom.logpmf(y, np.arange(1, 51)[:, None], 0.7))


def test_a_row_that_bounds_a_count():
    model, truth = bounded_count()
    assert_score(run(model, "loo"), truth, [5])


def test_without_refits_that_row_is_flagged():
    result = run(bounded_count()[0], "loo", max_refits=0)
    assert "observations that confine the posterior" in failed(result)


def test_a_row_that_bounds_a_parameter_only_just():
    y, grid = np.append(np.linspace(0.1, 0.97, 20), 1.0), np.linspace(0.5, 3, 50_001)[:, None]
    model = build(lambda: pm.Uniform("y", 0, pm.Uniform("top", 0.5, 3), observed=y))
    assert_score(run(model, "loo"), on_grid(0, stats.uniform.logpdf(y, 0, grid)), [20])


def test_a_row_that_rules_out_a_mode():
    power, y = np.array([2, 2, 2, 2, 2, 2, 1]), np.array([4.1, 3.8, 4.2, 3.9, 4.0, 4.1, 2.1])

    def define():
        mu = pm.Normal("mu", -1, 1.5)
        pm.Normal("y", pt.where(power == 2, mu**2, mu), 0.4, observed=y)

    grid = np.linspace(-6, 6, 12_001)
    rows = stats.norm.logpdf(y, grid[:, None] ** power, 0.4)
    assert_score(run(define, "loo"), on_grid(stats.norm.logpdf(grid, -1, 1.5), rows), [6])


def test_a_row_with_a_large_pareto_k():
    x, y = np.array([0.1, -0.1, 0.2, 0.0, 3.0]), np.array([0.2, 0.0, -0.4, 0.3, 9.0])
    result = run(lambda: pm.Normal("y", pm.Normal("b") * x, 1, observed=y), "loo")
    assert_score(result, of_normal(y, np.eye(5) + np.outer(x, x)), [4])


def test_ordinary_rows_are_not_refitted():
    result = run(lambda: pm.Normal("y", pm.Normal("mu"), 1, observed=SERIES), "loo")
    assert_score(result, of_normal(SERIES, np.eye(8) + 1))
    assert not result.details["refitted"].any()
    assert list(result.details["route"]) == ["importance"]


def test_a_joint_normal_is_scored_entry_by_entry():
    def define():
        pm.MvNormal("y", pm.Normal("mu", 0, 0.2) * np.ones(8), CORRELATION, observed=SERIES)

    result = run(define, "loo")
    assert_score(result, of_normal(SERIES, CORRELATION + 0.04))
    assert result.details["pointwise"].size == 8


def test_an_entry_of_a_joint_normal_that_rules_out_a_mode():
    y, sd = np.array([4.0, 4.1, 3.9, 2.0]), np.array([0.2, 0.2, 0.2, 1.0])

    def define():
        mu = pm.Normal("mu", 0, 3)
        pm.MvNormal("y", pt.stack([mu**2] * 3 + [mu]), np.diag(sd**2), observed=y)

    grid = np.linspace(-6, 6, 12_001)
    rows = stats.norm.logpdf(y, grid[:, None] ** [2, 2, 2, 1], sd)
    assert_score(run(define, "loo"), on_grid(stats.norm.logpdf(grid, 0, 3), rows), [3])


def test_a_gaussian_process_is_scored_point_by_point():
    x, scales = np.arange(8.0)[:, None], np.linspace(0.3, 1, 400)

    def define():
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 2.0))
        process.marginal_likelihood("y", X=x, y=SERIES, sigma=pm.Uniform("noise", 0.3, 1))

    def log_z(kept):
        kernel = np.exp(-((x - x.T) ** 2) / 8)[np.ix_(kept, kept)]
        each = [stats.multivariate_normal(cov=kernel + s**2 * np.eye(len(kept))) for s in scales]
        return special.logsumexp([normal.logpdf(SERIES[kept]) for normal in each])

    truth = sum(log_z(np.arange(8)) - log_z(np.delete(np.arange(8), i)) for i in range(8))
    assert_score(run(define, "loo"), truth)


def test_imputed_entries_are_not_scored():
    y = np.array([[0.5, 0.8], [-1.0, np.nan], [0.2, -0.3], [0.4, 0.1]])
    within = np.array([[1, 0.4], [0.4, 1]])
    model = build(lambda: pm.MvNormal("y", pm.Normal("mu", 0, 0.3, shape=2), within, observed=y))
    seen = ~np.isnan(y.ravel())
    covariance = np.kron(np.eye(4), within) + np.kron(np.ones((4, 4)), 0.09 * np.eye(2))
    assert_score(run(model, "loo"), of_normal(y.ravel()[seen], covariance[np.ix_(seen, seen)]))
    with pytest.raises(marglik.EvidenceError, match="imputed entries"):
        run(model, "kfold")


def test_another_joint_likelihood_has_no_loo():
    def define():
        pm.AR("y", pm.Normal("rho", shape=1), 1, init_dist=pm.Normal.dist(), observed=SERIES)

    with pytest.raises(marglik.EvidenceError, match="'y' share one density"):
        run(define, "loo")


def test_rows_in_a_potential_are_said_to_be_left_out():
    def define():
        rate = pm.Gamma("rate", 6, 8)
        pm.Exponential("y", rate, observed=Y)
        pm.Potential("survivors", -rate * np.array([2.0, 2.0]))

    table = marglik.compare({"only": build(define)}, random_seed=0, progressbar=False)
    assert "LOO does not score any rows in 'survivors'" in str(table)
