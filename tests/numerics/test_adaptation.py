"""Proposals for posteriors with long tails, or with skew in many dimensions."""

import numpy as np
import pytest
from densities import Toy, assert_near, failed, normal, on_grid, problem_of, regression
from scipy.special import expit, log_expit

from marglik.numerics.optimize.tails import long_tails
from marglik.numerics.proposals.adaptation import variational
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import joint

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def shoulder():
    """A likelihood that levels off as the first coordinate grows, along a ridge that bends."""

    def level(x):
        return np.logaddexp(normal(x, 0, 0.3), log_expit(4 * x) - 3.5)

    def rows(x):
        return np.column_stack([level(x[:, 0]), normal(x[:, 1], 2 * expit(x[:, 0]), 0.2)])

    def marginal(x):
        return normal(x, 0, 3) + level(x) + normal(2 * expit(x), 0, np.hypot(3, 0.2))

    return Toy(rows, dim=2, sd=3.0), on_grid(marginal, -30, 30)


def tails_of(density):
    problem = problem_of(density)
    return long_tails(density, problem.search.modes[0], problem.survey.points, problem.budget)[0]


def test_a_long_tail_is_followed_along_its_ridge():
    far = [tail.center for tail in tails_of(shoulder()[0]) if tail.center[0] > 2]
    assert far
    assert all(y == pytest.approx(2 * expit(x), abs=0.1) for x, y in far)


def test_a_gaussian_has_no_long_tail():
    assert tails_of(regression()[0]) == []


@pytest.mark.parametrize("seed", range(8))
def test_importance_sampling_is_right_on_a_long_tail(seed):
    density, truth = shoulder()
    problem = problem_of(density, seed)
    assert_near(joint.sample(problem, joint.adapt(problem)[0]), truth)


def test_a_proposal_that_fails_its_checks_is_refitted():
    density, truth, _ = regression()
    problem = problem_of(density)
    wide = Mixture((problem.search.modes[0].affine.stretched(4),), np.ones(1))
    assert "effective share of draws" in failed(joint.sample(problem, wide))
    assert_near(joint.sample(problem, wide, retries=1), truth)


def test_natural_gradient_steps_reach_a_gaussian():
    density, _, posterior = regression()
    start = Affine(posterior.mean + 0.1, 1.5 * np.linalg.cholesky(posterior.cov))
    fit = variational(density, start, 512, np.random.default_rng(0))
    np.testing.assert_allclose(fit.center, posterior.mean, atol=1e-3)
    np.testing.assert_allclose(fit.scale @ fit.scale.T, posterior.cov, rtol=1e-2)


class Skewed(Toy):
    """Independent coordinates, each of which a logistic likelihood pushes to one side."""

    def __init__(self, dim):
        super().__init__(lambda x: log_expit(2 * x), dim)

    def gradients(self, points, prior=1.0, likelihood=1.0, rows=None):
        return *self.log_densities(points), 2 * likelihood * expit(-2 * points) - prior * points


def test_skew_in_many_dimensions_is_fitted():
    problem = problem_of(Skewed(60))
    proposal, efficiency, _ = joint.adapt(problem)
    assert efficiency.value > 0.3
    assert_near(joint.sample(problem, proposal), -60 * np.log(2))
