"""Truths, entropies and divergences, against closed forms and independent quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from marglik import EvidenceError
from marglik import divergence as dv

TILTED = dv.PlanarMixture([(0.4, 0.3, 0.3, 0.5, 0.1, 0.8), (0.6, -0.3, -0.3, 0.3, 0.4, 0.8)])
CROSSED = dv.PlanarMixture([(0.4, -0.1, 0.3, 0.5, 0.1, 0.8), (0.6, 0.1, -0.3, 0.4, 0.2, -0.8)])
COIN = dv.Categorical([0.6, 0.4])
TABLE = dv.Categorical([[0.1, 0.0, 0.3], [0.0, 0.0, 0.0], [0.2, 0.35, 0.05]])
TRUTHS = [TILTED, dv.LinearGaussian(2, 1, 0.1), dv.NoisyXor("A"), dv.NoisyXor("B"), TABLE]


def test_two_coins():
    model = dv.Categorical([0.7, 0.3]).log_density
    assert dv.entropy(COIN).value == pytest.approx(0.673012, abs=5e-7)
    assert dv.cross_entropy(COIN, model).value == pytest.approx(0.695594, abs=5e-7)
    assert dv.kl(COIN, model).value == pytest.approx(0.022582, abs=5e-7)


def test_entropies_of_the_mixtures_and_the_line():
    assert dv.entropy(CROSSED).value == pytest.approx(0.242576, abs=1e-6)
    assert dv.conditional_entropy(CROSSED).value == pytest.approx(-0.383517, abs=1e-6)
    assert dv.conditional_entropy(TILTED).value == pytest.approx(-0.283777, abs=1e-6)
    assert dv.entropy(dv.LinearGaussian()).value == pytest.approx(stats.norm(0, 0.4).entropy())


@pytest.mark.parametrize(
    ("variant", "entropy", "bayes_error"), [("A", 0.215835, 0.08843), ("B", 0.200446, 0.08154)]
)
def test_noisy_xor(variant, entropy, bayes_error):
    truth = dv.NoisyXor(variant)
    assert dv.conditional_entropy(truth).value == pytest.approx(entropy, abs=1e-6)
    error = dv.expectation(
        truth, lambda x, y: truth.log_conditional(x, y) < np.log(0.5), n_nodes=400
    )
    assert error.value == pytest.approx(bayes_error, abs=1e-5)


gaussians = st.tuples(*[st.floats(-2, 2)] * 2, *[st.floats(0.1, 3)] * 2, st.floats(-0.9, 0.9))


def moments(parameters):
    *mean, sd_x, sd_y, rho = parameters
    return np.array(mean), np.array([[sd_x**2, rho * sd_x * sd_y], [rho * sd_x * sd_y, sd_y**2]])


def gaussian_kl(mean_p, cov_p, mean_q, cov_q):
    ratio, shift = np.linalg.solve(cov_q, cov_p), mean_q - mean_p
    distance = shift @ np.linalg.solve(cov_q, shift)
    return (np.trace(ratio) + distance - len(shift) - np.log(np.linalg.det(ratio))) / 2


@settings(max_examples=25)
@given(gaussians, gaussians)
def test_gaussian_kl_and_its_chain_rule(first, second):
    p, q = (dv.PlanarMixture([(1, *parameters)]) for parameters in (first, second))
    both = (*moments(first), *moments(second))
    joint, of_x = gaussian_kl(*both), gaussian_kl(*(m[(slice(1),) * m.ndim] for m in both))
    close = {"rel": 1e-7, "abs": 1e-7}
    assert dv.kl(p, q.log_density).value == pytest.approx(joint, **close)
    assert dv.conditional_kl(p, q.log_conditional).value == pytest.approx(joint - of_x, **close)


def test_a_mixture_is_scipys_and_its_conditional_is_normalised():
    x, y = TILTED.sample(20, 0)
    parts = [(0.4, (0.3, 0.3, 0.5, 0.1, 0.8)), (0.6, (-0.3, -0.3, 0.3, 0.4, 0.8))]
    density = sum(w * stats.multivariate_normal(*moments(p)).pdf(np.c_[x, y]) for w, p in parts)
    np.testing.assert_allclose(np.exp(TILTED.log_density(x, y)), density)
    mass, _ = integrate.quad(lambda y: np.exp(TILTED.log_conditional(0.2, y)), -4, 4, points=[0.3])
    assert mass == pytest.approx(1)


@pytest.mark.parametrize("truth", TRUTHS)
def test_draws_agree_with_the_density(truth):
    def features(x, y):
        first = x.reshape(len(y), -1)[:, 0]
        return np.array([first, y, first * y, y**2, truth.log_conditional(x, y)])

    exact = dv.expectation(truth, features)
    sampled = dv.expectation(truth, features, n_draws=20_000, random_seed=0)
    assert (abs(sampled.value - exact.value) < 4 * sampled.se).all()
    assert (exact.se, sampled.grid_error) == (None, None)


def test_the_se_is_that_of_a_mean_however_large_its_offset():
    _, y = TILTED.sample(5000, 3)
    result = dv.expectation(TILTED, lambda x, y: y + 1e9, n_draws=5000, random_seed=3)
    assert result.se == pytest.approx(stats.sem(y), rel=1e-5)


def test_a_batch_of_models_meets_the_closed_form():
    slope, sd = np.array([0.5, 1, 2])[:, None], np.array([0.4, 0.9])
    result = dv.conditional_kl(
        dv.LinearGaussian(),
        lambda x, y: stats.norm.logpdf(y, slope[..., None] * x - 0.5, sd[:, None]),
    )
    expected = np.log(sd / 0.4) + (0.16 + (slope - 1) ** 2 / 3) / (2 * sd**2) - 0.5
    np.testing.assert_allclose(result.value, expected, atol=1e-8)


def test_grid_error_shows_a_function_that_the_grid_does_not_resolve():
    assert dv.expectation(TILTED, lambda x, y: np.cos(x)).grid_error < 1e-9
    assert dv.expectation(TILTED, lambda x, y: np.cos(114 * x)).grid_error > 0.01


def test_ruling_out_what_happens_is_infinite_however_rare():
    never = dv.Categorical([1, 0]).log_density
    assert dv.kl(dv.Categorical([1 - 1e-14, 1e-14]), never).value == np.inf
    assert dv.kl(COIN, never, n_draws=100, random_seed=0).value == np.inf
    assert dv.kl(dv.Categorical([0.5, 0.3, 0.2]), COIN.log_density).value == np.inf
    assert dv.kl(dv.Categorical([1, 0]), COIN.log_density).value == pytest.approx(-np.log(0.6))


class Cropped(dv.LinearGaussian):
    def grid(self, n_nodes):
        x, y, volume = super().grid(n_nodes)
        return x, y, np.where(abs(y - x + 0.5) < 3 * 0.4, volume, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dv.entropy(Cropped()), "total mass of 0.997"),
        (lambda: dv.entropy(TILTED, n_nodes=12), "total mass"),
        (lambda: dv.entropy(TILTED, n_nodes=10**6), "at most 2048"),
        (lambda: dv.entropy(TILTED, n_nodes=64, n_draws=100), "not both"),
        (lambda: dv.entropy(TILTED, n_draws=1), "n_draws"),
        (lambda: dv.kl(TILTED, TILTED.log_conditional), "normalised"),
        (lambda: dv.kl(TILTED, CROSSED), "function of x and y"),
        (lambda: dv.kl(TILTED, lambda x, y: 0.0), "one value per pair"),
        (lambda: dv.kl(TILTED, lambda x, y: np.where(x > 1, np.nan, 0)), "NaN at x = 1"),
        (lambda: dv.PlanarMixture([(1, 0, 0, 1, 1)]), "one row per component"),
        (lambda: dv.PlanarMixture([(0.9, 0, 0, 1, 1, 0)]), "sum to 1"),
        (lambda: dv.PlanarMixture([(1, 0, 0, 1, 1, 1)]), "correlation"),
        (lambda: dv.Categorical([1.5, -0.5]), "0 or more"),
        (lambda: dv.LinearGaussian(sd=0), "positive"),
        (lambda: dv.NoisyXor("C"), "'A' or 'B'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(EvidenceError, match=message):
        call()
