"""Expectation-maximisation recovers known mixtures."""

import numpy as np
import pytest

from marglik.numerics.proposals.em import fit_gaussians


def test_overlapping_components_are_recovered():
    rng, tilted = np.random.default_rng(0), np.array([[1.0, 0.8], [0.8, 1.0]])
    points = np.r_[
        rng.multivariate_normal([-2, 0], tilted, 3500), rng.normal([1.5, 0], 0.4, (1500, 2))
    ]
    weights, means, covariances = fit_gaussians(points, 2, rng)
    order = means[:, 0].argsort()
    assert weights[order] == pytest.approx([0.7, 0.3], abs=0.01)
    np.testing.assert_allclose(means[order], [[-2, 0], [1.5, 0]], atol=0.06)
    np.testing.assert_allclose(covariances[order], [tilted, 0.16 * np.eye(2)], atol=0.08)


@pytest.mark.filterwarnings("error")
def test_copies_of_a_few_points_give_one_component_each():
    points = np.repeat([[0.0, 1.0], [2.0, -1.0], [5.0, 5.0]], [50, 30, 20], axis=0)
    weights, _, _ = fit_gaussians(points, 12, np.random.default_rng(0))
    assert sorted(weights) == pytest.approx([0.2, 0.3, 0.5])
