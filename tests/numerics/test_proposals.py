"""Affine maps, mixtures, and fitting them."""

import numpy as np
import pytest
from densities import on_grid, peaks, regression
from scipy import stats

from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint, log_joint_and_gradient
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.proposals.mixture import Mixture

PAIR = Mixture(
    (Affine(np.array([-2.0]), np.array([[0.5]])), Affine(np.array([3.0]), np.array([[2.0]]))),
    np.array([0.3, 0.7]),
    df=7.0,
)


def test_an_affine_map_is_a_gaussian():
    affine = Affine(np.array([1.0, -2.0]), np.array([[2.0, 0.5], [-1.0, 0.1]]))
    z = np.random.default_rng(0).normal(size=(4, 2))
    gaussian = stats.multivariate_normal(affine.center, affine.scale @ affine.scale.T)
    np.testing.assert_allclose(affine.log_density(z), gaussian.logpdf(affine.to_x(z)))
    np.testing.assert_allclose(affine.to_z(affine.to_x(z)), z)


def test_score_matching_recovers_a_gaussian_from_few_draws():
    density, _, posterior = regression()
    points = posterior.rvs(40, random_state=0)
    affine, gradients = Affine.around(points), log_joint_and_gradient(density, points)[1]
    for _ in range(5):
        affine = affine.score_matched(points, gradients)
    np.testing.assert_allclose(affine.scale @ affine.scale.T, posterior.cov, rtol=0.05)


def test_a_mixture_is_normalised_and_its_draws_follow_it():
    def log_density(x):
        return PAIR.log_density(x[:, None])

    assert on_grid(log_density, -500, 500) == pytest.approx(0, abs=1e-4)
    draws = PAIR.draw(100_000, np.random.default_rng(0))
    for low, high in [(-3, -1), (0, 4), (9, 100)]:
        share = np.mean((draws > low) & (draws < high))
        assert np.log(share) == pytest.approx(on_grid(log_density, low, high), abs=0.1)


def test_adaptation_moves_the_weights_to_the_posterior():
    density, _ = peaks([-2, 3], [0.5, 2], [0.8, 0.2], sd=1e3)
    logps = log_joint(density, points := PAIR.draw(20_000, np.random.default_rng(0)))
    adapted = PAIR
    for _ in range(4):
        adapted = adapted.adapted(points, logps, logps - PAIR.log_density(points))
    assert adapted.weights[0] == pytest.approx(0.79, abs=0.03)


def test_a_fit_takes_as_many_components_as_the_draws_need():
    rng = np.random.default_rng(0)
    density, truth = peaks([-8, 8], [0.2, 0.2], [0.5, 0.5], sd=1e3)
    chains = rng.choice([-8, 8], (20, 100, 1)) + rng.normal(0, 0.2, (20, 100, 1))
    fitted, points = fit_mixture(density, chains, rng, Budget()), chains[:, 0]
    assert np.mean(log_joint(density, points) - fitted.log_density(points) - truth) < 0.2
