"""Each closed form against another library, refitting, and the PyMC model that it describes."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from families import parabola
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import marglik
from marglik import EvidenceError, Target
from marglik.models import (
    beta_bernoulli,
    dirichlet_categorical,
    gamma_poisson,
    linear_gaussian,
    polynomial,
    polynomial_curve,
)
from marglik.testing import check_family

X, Y = parabola()
SMALL_X = np.array([-1.0, -0.2, 0.1, 0.7, 2.0, 2.5])
SMALL_Y = np.array([0.3, -1.0, 0.4, 2.0, 1.1, 4.0])
DESIGN = np.column_stack([np.ones(6), SMALL_X, np.cos(SMALL_X)])
PRIOR = {"prior_mean": np.array([0.5, -1, 0]), "prior_sd": np.array([1, 2, 0.5])}
COUNTS = np.array([2, 0, 1, 2, 2, 1])

# Each builds its model from the given rows.
FAMILIES = {
    "known noise": lambda i: linear_gaussian(DESIGN[i], SMALL_Y[i], noise=0.7, **PRIOR),
    "unknown noise": lambda i: polynomial(
        SMALL_X[i], SMALL_Y[i], 2, noise_shape=3, noise_scale=2, **PRIOR
    ),
    "bernoulli": lambda i: beta_bernoulli(COUNTS[i] > 0, alpha=0.7, beta=3),
    "categorical": lambda i: dirichlet_categorical(COUNTS[i], 4, concentration=[1, 2, 3, 0.8]),
    "poisson": lambda i: gamma_poisson(COUNTS[i], alpha=2, beta=0.3, exposure=SMALL_X[i] + 2),
}
ALL = np.arange(6)


def exact(model):
    return marglik.estimate(model, "exact", n_draws=0).log_evidence


def loo(model):
    target = Target(model)
    return target.closed_form.loo(target.data)


@pytest.mark.parametrize(
    ("degree", "evidence", "score"),
    [
        (0, -88.988281, -88.896677),
        (1, -60.910344, -59.635926),
        (2, -35.933252, -30.449091),
        (3, -36.753218, -31.144617),
        (4, -36.983555, -31.891598),
    ],
)
def test_polynomial_reference_values(degree, evidence, score):
    model = polynomial(X, Y, degree, noise=0.5)
    assert exact(model) == pytest.approx(evidence, abs=1e-6)
    assert loo(model).sum() == pytest.approx(score, abs=1e-6)


def test_regression_evidence_matches_scipy():
    covariance = DESIGN * PRIOR["prior_sd"] ** 2 @ DESIGN.T
    mean = DESIGN @ PRIOR["prior_mean"]
    normal = stats.multivariate_normal(mean, 0.49 * np.eye(6) + covariance)
    assert exact(FAMILIES["known noise"](ALL)) == pytest.approx(normal.logpdf(SMALL_Y))
    student = stats.multivariate_t(mean, 2 / 3 * (np.eye(6) + covariance), df=6)
    model = linear_gaussian(DESIGN, SMALL_Y, noise_shape=3, noise_scale=2, **PRIOR)
    assert exact(model) == pytest.approx(student.logpdf(SMALL_Y))


def test_discrete_evidences_match_scipy():
    bernoulli = stats.betabinom.logpmf(5, 6, 0.7, 3) - math.log(6)
    assert exact(FAMILIES["bernoulli"](ALL)) == pytest.approx(bernoulli)
    counts = stats.dirichlet_multinomial.logpmf([1, 2, 3, 0], [1, 2, 3, 0.8], 6)
    assert exact(FAMILIES["categorical"](ALL)) == pytest.approx(counts - math.log(60))
    prior = stats.gamma(2, scale=1 / 0.3)
    mass = integrate.quad(
        lambda r: prior.pdf(r) * stats.poisson.pmf(COUNTS, r * (SMALL_X + 2)).prod(), 0, 6, epsabs=0
    )
    assert exact(FAMILIES["poisson"](ALL)) == pytest.approx(math.log(mass[0]))


@pytest.mark.parametrize("build", FAMILIES.values(), ids=FAMILIES)
def test_loo_matches_refitting(build):
    model = build(ALL)
    refitted = [exact(model) - exact(build(np.delete(ALL, i))) for i in ALL]
    np.testing.assert_allclose(loo(model), refitted)
    np.testing.assert_allclose(loo(build(ALL[:1])), exact(build(ALL[:1])))


@pytest.mark.slow
@pytest.mark.parametrize("build", FAMILIES.values(), ids=FAMILIES)
def test_closed_form_describes_the_pymc_model(build):
    model = build(ALL)
    names = {check.name for check in check_family(model)}
    assert {"gap between LOO and refitting", "distance between the posteriors"} <= names
    result = marglik.estimate(model, "exact", random_seed=0)
    assert (result.kind, result.se, result.reliable) == ("exact", None, True)
    assert result.idata["observed_data"]["y"].dims == ("observation",)


def test_student_t_model_has_the_stated_density_and_no_closed_form():
    model = polynomial(X, Y, 1, noise="student_t", prior_sd=2, nu=3)
    target = Target(model)
    point = target.from_named({"variance": np.array([0.25]), "beta": np.array([[0.3, 1.0]])})
    log_prior, log_likelihood = target.log_densities(point)
    expected = stats.invgamma.logpdf(0.25, 2, scale=0.5) + stats.norm.logpdf([0.3, 1]).sum()
    assert log_prior[0] == pytest.approx(expected + math.log(0.25))
    assert log_likelihood[0] == pytest.approx(stats.t.logpdf(Y, 3, 0.3 + X, 0.5).sum())
    with pytest.raises(EvidenceError, match=r"no closed form.*'auto'"):
        exact(model)


def rational_evidence(x, y, degree, prior_sd):
    """With noise sd 1, by Gaussian elimination in exact arithmetic."""
    rows = np.array([[Fraction(a) ** k for k in range(degree + 1)] for a in x])
    rows = np.column_stack([rows, [Fraction(b) for b in y]])
    matrix = rows.T @ rows
    log_det = 0.0
    for k in range(degree + 1):
        matrix[k, k] += 1 / Fraction(prior_sd) ** 2
        log_det += math.log(matrix[k, k] * Fraction(prior_sd) ** 2)
        matrix[k + 1 :] -= np.outer(matrix[k + 1 :, k] / matrix[k, k], matrix[k])
    return -0.5 * (len(y) * math.log(2 * math.pi) + log_det + float(matrix[-1, -1]))


def test_closed_forms_survive_a_condition_number_of_1e15():
    x = np.round(np.linspace(-8.8, -3.1, 30) * 64) / 64
    y = np.round(100 * np.sin(x) + np.sin(np.arange(30) ** 2))
    assert np.linalg.cond(np.vander(x, 11)) > 5e14
    model = polynomial(x, y, 10, noise=1.0, prior_sd=2.0**30)
    whole = rational_evidence(x, y, 10, 2**30)
    assert exact(model) == pytest.approx(whole, abs=1e-4)
    assert loo(model)[0] == pytest.approx(
        whole - rational_evidence(x[1:], y[1:], 10, 2**30), abs=1e-3
    )


@pytest.mark.parametrize(
    ("degree", "y", "prior_sd"), [(7, SMALL_Y, 1e9), (1, np.append(SMALL_Y[:5], 1e9), 1)]
)
def test_loo_survives_a_row_that_carries_the_fit(degree, y, prior_sd):
    def build(rows):
        return polynomial(SMALL_X[rows], y[rows], degree, prior_sd=prior_sd)

    refitted = [exact(build(ALL)) - exact(build(np.delete(ALL, i))) for i in ALL]
    np.testing.assert_allclose(loo(build(ALL)), refitted, atol=1e-5)


def test_large_data_need_no_n_by_n_matrix():
    n = 200_000
    y = np.random.default_rng(0).normal(size=n)
    squares = y @ y - y.sum() ** 2 / (n + 1)
    expected = -0.5 * (n * math.log(2 * math.pi) + math.log(n + 1) + squares)
    model = linear_gaussian(np.ones((n, 1)), y, noise=1)
    assert exact(model) == pytest.approx(expected, abs=1e-6)
    assert loo(model).shape == (n,)


def test_evidence_is_the_sum_of_leave_p_out_scores():
    x, y = parabola(8)
    model = polynomial(x, y, 2, noise=0.5)

    def mean_loo(rows):
        pm.set_data({"x": x[list(rows)], "y_obs": y[list(rows)]}, model=model)
        return loo(model).mean()

    subsets = (itertools.combinations(range(8), size) for size in range(8, 0, -1))
    scores = [np.mean([mean_loo(rows) for rows in each]) for each in subsets]
    assert scores[0] == pytest.approx(-0.856607, abs=1e-6)
    assert sum(scores) == pytest.approx(-9.810226, abs=1e-6)


def test_closed_form_and_graph_follow_set_data():
    model = polynomial(X, Y, 2, basis="orthogonal", noise=0.5)
    pm.set_data({"x": X[:9], "y_obs": Y[:9], "prior_sd": 3, "noise_sd": 0.8}, model=model)
    q, _ = np.linalg.qr(np.vander(X, 3, increasing=True))  # the basis stays that of all 40 rows
    expected = stats.multivariate_normal(cov=0.64 * np.eye(9) + 9 * 40 * q[:9] @ q[:9].T)
    assert exact(model) == pytest.approx(expected.logpdf(Y[:9]))
    sampled = marglik.estimate(model, random_seed=0)
    assert sampled.value == pytest.approx(exact(model), abs=4 * sampled.se + 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prior_sd": -1}, "prior_sd has the value -1"),
        ({"y_obs": Y[:5]}, "40 rows and y has 5"),
        ({"x": X * np.nan}, "x has a missing"),
        ({"y_obs": Y * 1e200}, "overflows"),
    ],
)
def test_bad_data_set_later_are_refused(change, message):
    model = polynomial(X, Y, 1)
    pm.set_data(change, model=model)
    with pytest.raises(EvidenceError, match=message):
        exact(model)


@pytest.mark.parametrize(
    "extend", [lambda m: pm.Normal("z", m["p"], observed=1), lambda m: pm.Potential("z", m["p"])]
)
def test_exact_refuses_a_changed_model(extend):
    with beta_bernoulli([1, 0]) as model:
        pm.Deterministic("odds", model["p"] / (1 - model["p"]))
        assert exact(model) == pytest.approx(-math.log(6))
        extend(model)
    with pytest.raises(EvidenceError, match=r"have changed.*'auto'"):
        exact(model)


def test_exact_compiles_nothing():
    model = polynomial(X, Y, 2)
    marglik.estimate(model, "exact")
    assert "backend" not in vars(Target(model).compiled)


def test_a_family_stays_out_of_an_enclosing_model():
    with pm.Model() as outer:
        inner = beta_bernoulli([1, 0])
    assert not outer.named_vars
    assert exact(inner) == pytest.approx(-math.log(6))


def test_column_names_label_the_draws():
    frame = pd.DataFrame(DESIGN, columns=["one", "dose", "wave"])
    posterior = marglik.estimate(linear_gaussian(frame, SMALL_Y), "exact").idata["posterior"]
    assert list(posterior["term"].values) == ["one", "dose", "wave"]


@pytest.mark.parametrize("basis", ["monomial", "orthogonal"])
def test_curve_at_new_x_is_the_least_squares_fit_under_a_wide_prior(basis):
    model = polynomial(X, Y, 3, basis=basis, noise=1e-6, prior_sd=100)
    idata = marglik.estimate(model, "exact", n_draws=5, random_seed=0).idata
    curve = polynomial_curve(model, idata, [-2, 0.3])
    assert curve.dims == ("chain", "draw", "x")
    np.testing.assert_allclose(curve[0, 0], np.polyval(np.polyfit(X, Y, 3), [-2, 0.3]), atol=1e-4)
    with pytest.raises(EvidenceError, match="draws of this model"):
        polynomial_curve(polynomial(X, Y, 2), idata, [0])
    with pytest.raises(EvidenceError, match="not a polynomial"):
        polynomial_curve(beta_bernoulli([1]), idata, [0])


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-15, 15), st.floats(-1e4, 1e4), st.permutations(range(40)))
def test_orthogonal_evidence_ignores_the_units_of_x_and_the_order_of_rows(log_unit, shift, order):
    moved = polynomial((X[order] + shift) * math.exp(log_unit), Y[order], 6, basis="orthogonal")
    q, _ = np.linalg.qr(np.vander(X, 7))
    expected = stats.multivariate_t(shape=0.25 * (np.eye(40) + 40 * q @ q.T), df=4).logpdf(Y)
    assert exact(moved) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: polynomial(X, Y[:5], 1), "x has 40 rows and y has 5"),
        (lambda: polynomial([], [], 1), "non-empty"),
        (lambda: polynomial(["a", "b"], [1, 2], 1), "x is not an array of real numbers"),
        (lambda: polynomial([1j, 2], [1, 2], 1), "x is not an array of real numbers"),
        (lambda: polynomial([1, 2], [1, None], 1), "y has a missing"),
        (lambda: polynomial([1, 2], np.ma.array([1, 2], mask=[0, 1]), 1), "y has a missing"),
        (lambda: polynomial(X, Y, -1), "degree is -1"),
        (lambda: polynomial(X, Y, 1.5), "degree is 1.5"),
        (lambda: polynomial(X * 1e200, Y, 2), "x overflows"),
        (lambda: polynomial(X, Y, 1, basis="fourier"), "basis is 'fourier'"),
        (lambda: polynomial([1, 1, 2], [1, 2, 3], 2, basis="orthogonal"), "3 distinct"),
        (lambda: polynomial(X, Y, 1, noise="cauchy"), "noise is 'cauchy'"),
        (lambda: polynomial(X, Y, 1, noise=0), "noise has the value 0"),
        (lambda: polynomial(X, Y, 1, prior_sd=[1, 2, 3]), "one number or 2"),
        (lambda: linear_gaussian(X, Y), "2-dimensional"),
        (lambda: beta_bernoulli([0, 2]), "value 2.*0 to 1"),
        (lambda: beta_bernoulli([0, 1], alpha=0), "alpha has the value 0"),
        (lambda: dirichlet_categorical([0, 3], 3), "value 3.*0 to 2"),
        (lambda: dirichlet_categorical([0], 1), "n_categories is 1"),
        (lambda: gamma_poisson([1.5]), "value 1.5"),
        (lambda: gamma_poisson([1], exposure=0), "exposure has the value 0"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(EvidenceError, match=message):
        build()
