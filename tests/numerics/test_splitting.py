"""Subset simulation, and the density of a submodel."""

import numpy as np
import pytest
from densities import Toy, assert_near, normal
from scipy import stats

from marglik import routes
from marglik.numerics.budget import Budget
from marglik.numerics.marginal import Marginal
from marglik.numerics.splitting import within_region
from marglik.numerics.structure import Block


def test_draws_reach_a_far_tail_and_follow_the_prior_there():
    rng = np.random.default_rng(0)
    points = within_region(
        lambda x: (normal(x).sum(axis=1), x[:, 0] - 6), rng.normal(size=(1000, 2)), rng
    )
    assert points[:, 0].min() > 6
    assert points[:, 0].mean() == pytest.approx(stats.truncnorm.mean(6, np.inf), abs=0.03)
    assert points[:, 1].std() == pytest.approx(1, abs=0.25)


def test_dropping_an_unused_variable_leaves_the_evidence():
    class Named(Toy):
        def terms(self, points):
            return {"spare": normal(points[:, 0])}

    blocks = Block("spare", slice(0, 1), ()), Block("mean", slice(1, 2), ())
    density = Marginal(Named(lambda x: normal(1.0, x[:, 1:]), 2, blocks=blocks), ("spare",))
    result = routes.integrate(density, np.random.default_rng(0), Budget(0.02))
    assert result.draws.shape[1] == 1
    assert_near(result, normal(1.0, 0, 2**0.5))
