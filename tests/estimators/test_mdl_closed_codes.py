"""The families' code lengths, against reference values and sums over all data sets."""

import itertools
import math

import numpy as np
import pymc as pm
import pytest
from families import coin, parabola
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import marglik
from marglik import EvidenceError
from marglik.models import (
    beta_bernoulli,
    dirichlet_categorical,
    gamma_poisson,
    linear_gaussian,
    polynomial,
)

X, Y = parabola()


def length(model, code="nml", **limits):
    return -marglik.estimate(model, "mdl", code=code, **limits).value


def complexity(model, code="nml", **limits):
    return float(marglik.estimate(model, "mdl", code=code, **limits).details["parameter_cost"])


def with_data(model, y):
    pm.set_data({"y_obs": np.asarray(y)}, model=model)
    return model


def six(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("degree", "known", "unknown", "renormalised"),
    [
        (0, 89.426564, 61.957372, 56.115967),
        (1, 61.553035, 55.525267, 49.239001),
        (2, 35.725859, 40.552247, 34.233935),
        (3, 37.989933, 44.057784, 35.968332),
        (4, 40.308102, 47.682183, 37.680412),
    ],
)
def test_regression_reference_values(degree, known, unknown, renormalised):
    assert length(polynomial(X, Y, degree, noise=0.5), max_signal=4) == six(known)
    # These codes see only the span of the design, and nothing of the prior.
    for options in ({}, {"basis": "orthogonal", "prior_mean": 3, "prior_sd": 7}):
        model = polynomial(X, Y, degree, **options)
        assert length(model, max_signal=4, min_variance=0.01) == six(unknown)
        assert length(model, "rnml") == six(renormalised)


@pytest.mark.parametrize(
    ("n", "two", "two_fia", "three", "ten", "ten_fia"),
    [
        (10, 1.539062, 1.377084, 2.685137, 7.595297, 4.636782),
        (100, 2.580971, 2.528376, 4.729244, 15.963324, 14.998415),
        (1000, 3.696431, 3.679669, 6.947268, 25.667004, 25.360048),
        (10_000, 4.836275, 4.830962, 9.222862, 35.818889, 35.721680),
    ],
)
def test_categorical_complexities(n, two, two_fia, three, ten, ten_fia):
    y = coin(n, 3)
    assert complexity(beta_bernoulli(y)) == six(two)
    assert complexity(beta_bernoulli(y), "fia") == six(two_fia)
    assert complexity(dirichlet_categorical(y, 3)) == six(three)
    assert complexity(dirichlet_categorical(y, 10)) == six(ten)
    fia = marglik.estimate(dirichlet_categorical(y, 10), "mdl", code="fia")
    assert float(fia.details["parameter_cost"]) == six(ten_fia)
    assert fia.reliable == (n >= 1000)
    assert "approximation" in fia.notes[0]


@pytest.mark.parametrize(
    ("n", "nml", "jeffreys", "gap_at_edge", "two_part"),
    [
        (10, 7.647705, 7.513805, 0.1971, 7.496703),
        (100, 63.667401, 63.617624, 0.2952, 63.569041),
        (1000, 614.560733, 614.544253, 0.3299, 614.790272),
        (10_000, 6113.479295, 6113.474010, 0.3413, 6114.043241),
    ],
)
def test_bernoulli_reference_values(n, nml, jeffreys, gap_at_edge, two_part):
    model = beta_bernoulli(coin(n, 0.3 * n), alpha=4)
    assert length(model) == six(nml)
    assert length(model, "jeffreys") == six(jeffreys)
    assert length(model, "two_part") == six(two_part)
    pm.set_data({"alpha": 0.5, "beta": 0.5}, model=model)
    assert length(model, "prequential") == six(jeffreys)
    with_data(model, coin(n, 0))
    assert length(model, "jeffreys") - length(model) == pytest.approx(gap_at_edge, abs=1e-4)


@pytest.mark.parametrize(
    ("k", "n", "total"), [(2, 2, 5 / 2), (2, 3, 26 / 9), (3, 3, 53 / 9), (4, 5, 10804 / 625)]
)
def test_nml_equals_enumeration(k, n, total):
    sequences = list(itertools.product(range(k), repeat=n))
    best = [math.prod(s.count(symbol) / n for symbol in s) for s in sequences]
    assert sum(best) == pytest.approx(total)
    model = dirichlet_categorical(sequences[0], k)
    for sequence, likelihood in list(zip(sequences, best, strict=True))[:: 1 + len(best) // 30]:
        assert length(with_data(model, sequence)) == pytest.approx(-math.log(likelihood / total))


def test_nml_of_a_million_tosses_matches_its_expansion():
    n = 10**6
    expansion = math.log(math.sqrt(math.pi * n / 2) + 2 / 3 + math.sqrt(2 * math.pi / n) / 24)
    assert complexity(beta_bernoulli(coin(n, 10))) == pytest.approx(expansion, abs=1e-7)


@pytest.mark.parametrize("code", ["nml", "jeffreys", "prequential", "two_part"])
def test_codes_meet_krafts_inequality(code):
    model = dirichlet_categorical([0] * 4, 3, concentration=[0.3, 1, 2])
    sequences = itertools.product(range(3), repeat=4)
    total = sum(math.exp(-length(with_data(model, s), code)) for s in sequences)
    assert total < 1 if code == "two_part" else total == pytest.approx(1)


@pytest.mark.parametrize(("code", "limits"), [("nml", {"max_rate": 4}), ("luckiness", {})])
def test_poisson_codes_are_normalised_best_fits(code, limits):
    exposure, prior = np.array([0.5, 1.0]), stats.gamma(2, scale=1 / 6)
    totals = range(7 if code == "nml" else 19)
    data_sets = [(first, total - first) for total in totals for first in range(total + 1)]
    rates = np.linspace(1e-9, 4, 40_001)
    fits = stats.poisson.pmf(np.arange(19)[:, None, None], exposure[:, None] * rates)
    weight = prior.pdf(rates) if code == "luckiness" else 1
    best = np.array([(fits[a, 0] * fits[b, 1] * weight).max() for a, b in data_sets])
    model = gamma_poisson([0, 0], alpha=2, beta=6, exposure=exposure)
    for i in (0, 4, 27):
        expected = -np.log(best[i] / best.sum())
        assert length(with_data(model, data_sets[i]), code, **limits) == six(expected)


def test_luckiness_with_known_noise_is_the_evidence():
    assert length(polynomial(X, Y, 2, noise=0.5), "luckiness") == six(35.933252)


def test_luckiness_with_unknown_noise_is_the_normalised_weighted_maximum():
    def peak(y):
        def cost(w):
            sd = np.exp(w[1] / 2)
            log_prior = -3 * w[1] - 0.5 / sd**2 - np.log(sd) - 0.5 * (w[0] / (3 * sd)) ** 2
            return np.log(sd) + 0.5 * ((y - 2 * w[0]) / sd) ** 2 - log_prior

        return math.exp(-optimize.minimize(cost, [y / 2, 0]).fun)

    total = 2 * integrate.quad(peak, 0, 500, points=[5, 30], epsrel=1e-6)[0]
    model = linear_gaussian([[2.0]], [1.3], prior_sd=3, noise_shape=2, noise_scale=0.5)
    assert length(model, "luckiness") == pytest.approx(-math.log(peak(1.3) / total), abs=1e-5)


def test_two_part_regression_picks_the_best_point_of_its_grid():
    design = np.vander(X, 2, increasing=True)
    radius = math.sqrt(40 * 4)
    cells = math.ceil(2 * radius / (0.5 * math.sqrt(12)))
    axis = radius * ((2 * np.arange(cells) + 1) / cells - 1)
    fits = np.array(list(itertools.product(axis, axis))) @ np.linalg.qr(design)[0].T
    expected = 2 * math.log(cells) - stats.norm.logpdf(Y, fits, 0.5).sum(axis=1).max()
    assert length(polynomial(X, Y, 1, noise=0.5), "two_part", max_signal=4) == six(expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda y: linear_gaussian(np.ones((len(y), 1)), y, noise=2.0, prior_mean=1),
        lambda y: linear_gaussian(np.vander(np.arange(len(y)), 3), y),
        lambda y: gamma_poisson(y, alpha=0.5, exposure=1 + np.arange(len(y))),
        lambda y: dirichlet_categorical(y, 5),
    ],
)
def test_prequential_costs_are_the_steps_of_the_evidence(build):
    y = [3, 0, 4, 4, 1]
    result = marglik.estimate(build(y), "mdl", code="prequential")
    evidences = [marglik.estimate(build(y[:n]), "exact", n_draws=0).value for n in range(1, 6)]
    np.testing.assert_allclose(result.details["pointwise_cost"].cumsum(), np.negative(evidences))
    assert result.value == pytest.approx(evidences[-1])


def test_prequential_parameter_cost_is_the_divergence_from_the_prior():
    def divergence(posterior, prior):
        return posterior.expect(lambda w: posterior.logpdf(w) - prior.logpdf(w))

    for model, posterior, prior in [
        (beta_bernoulli([1, 1, 0], alpha=2, beta=3), stats.beta(4, 4), stats.beta(2, 3)),
        (gamma_poisson([3, 1], alpha=2), stats.gamma(6, scale=1 / 3), stats.gamma(2)),
        (linear_gaussian([[1]] * 3, [0, 1, 2], noise=1), stats.norm(0.75, 0.5), stats.norm()),
    ]:
        assert complexity(model, "prequential") == six(divergence(posterior, prior))

    model = polynomial(X, Y, 2)
    draws = marglik.estimate(model, "exact", random_seed=0).idata["posterior"]
    mean = draws["beta"].values[0] @ np.vander(X, 3, increasing=True).T
    costs = -stats.norm.logpdf(Y, mean, np.sqrt(draws["variance"].values.T)).sum(axis=1)
    split = marglik.estimate(model, "mdl", code="prequential").details
    assert float(split["data_cost"]) == pytest.approx(costs.mean(), abs=4 * stats.sem(costs))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.permutations(range(4)))
def test_nml_ignores_order_and_labels_and_has_one_regret(y, labels):
    model = dirichlet_categorical(y, 4)
    result = marglik.estimate(model, "mdl")
    counts = np.bincount(y)
    assert float(result.details["data_cost"]) == six(-special.xlogy(counts, counts / len(y)).sum())
    assert length(with_data(model, np.take(labels, y[::-1]))) == six(-result.value)
    assert length(with_data(model, [0] * len(y))) == six(float(result.details["parameter_cost"]))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-8, 8), st.floats(-8, 8))
def test_rnml_changes_with_units_only_by_the_jacobian(log_x_unit, log_y_unit):
    model = polynomial(X * math.exp(log_x_unit), Y * math.exp(log_y_unit), 3)
    assert length(model, "rnml") == six(35.968332 + 40 * log_y_unit)


def test_result_is_a_code_length_in_nats_and_bits(tmp_path):
    result = marglik.estimate(beta_bernoulli(coin(10, 3)), "mdl")
    assert (result.kind, result.method, result.se) == ("code length", "mdl (nml)", None)
    assert "7.6477 nats (11.0333 bits)" in repr(result)
    assert float(result.details["parameter_cost"] + result.details["data_cost"]) == six(7.647705)
    with pytest.raises(EvidenceError, match="not a log evidence"):
        _ = result.log_evidence
    result.to_netcdf(tmp_path / "code.nc")
    assert marglik.load(tmp_path / "code.nc").details.equals(result.details)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: polynomial(X, Y, 2), {"code": "zip"}, "code is 'zip'.*'nml'"),
        (lambda: polynomial(X, Y, 2), {}, "infinite.*'rnml'"),
        (lambda: polynomial(X, Y, 2, noise=1), {}, "infinite.*max_signal.*'luckiness'"),
        (lambda: polynomial(X, Y, 2, noise=1), {"max_signal": 0.1}, "above max_signal"),
        (lambda: polynomial(X, Y, 2, noise=1), {"max_signal": -1}, "must be positive"),
        (lambda: polynomial(X, Y, 2), {"max_signal": 4, "min_variance": 1}, "below min_variance"),
        (lambda: polynomial(X, Y, 2, noise=1), {"code": "rnml"}, "unknown Gaussian.*'nml'"),
        (lambda: polynomial(X, Y, 2), {"code": "two_part"}, "known noise.*'rnml'"),
        (lambda: polynomial(X, Y, 2), {"code": "fia"}, "region=.*'rnml'"),
        (lambda: polynomial(X, Y, 2), {"code": "rnml", "max_rate": 1}, "no use for 'max_rate'"),
        (lambda: polynomial(X[:3], Y[:3], 2), {"code": "rnml"}, "exactly.*'luckiness'"),
        (lambda: polynomial(X[:3], Y[:3], 4), {"code": "rnml"}, "rank 3.*'luckiness'"),
        (lambda: polynomial([1, 2], [1, -1], 0), {"code": "rnml"}, "fit is 0"),
        (lambda: polynomial(X, Y, 2, noise="student_t"), {"code": "rnml"}, "'prequential'"),
        (lambda: gamma_poisson([3]), {}, "infinite.*max_rate.*'luckiness'"),
        (lambda: gamma_poisson([3]), {"max_rate": 2}, "above max_rate"),
        (lambda: gamma_poisson([3]), {"max_rate": 1e12}, "limit is 10,000,000"),
        (lambda: gamma_poisson([3], alpha=0.5), {"code": "luckiness"}, "no maximum"),
        (lambda: beta_bernoulli([1]), {"code": "luckiness"}, "'nml', 'fia'"),
    ],
)
def test_refusals_name_the_way_out(build, options, message):
    with pytest.raises(EvidenceError, match=message):
        marglik.estimate(build(), "mdl", **options)
