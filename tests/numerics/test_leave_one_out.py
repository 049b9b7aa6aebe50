"""Reweighting by blocks, and finding the rows for which it cannot work."""

import numpy as np
import pytest
from densities import Toy, normal

from marglik.numerics import leave_one_out, predictive
from marglik.numerics.diagnostics.fringe import FALL, cliffs, fringe
from marglik.numerics.leave_one_out import confining, reweight


def test_blocks_give_what_the_whole_gives(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=2000), [9, -9, 16])
    density, precision = Toy(lambda x: normal(y, x)), len(y) + 1
    draws = rng.normal(y.sum() / precision, precision**-0.5, (500, 1))
    exact = normal(y, (y.sum() - y) / len(y), (1 + 1 / len(y)) ** 0.5)
    whole = reweight(density, draws)
    for module in (leave_one_out, predictive):
        monkeypatch.setattr(module, "MAX_ELEMENTS", 1000)
    blocks = reweight(density, draws)
    assert blocks.scores == pytest.approx(exact, abs=0.05)
    assert blocks.scores == pytest.approx(whole.scores, abs=0.005)
    weights = np.exp(-density.pointwise(draws))
    influence = (weights / weights.mean(axis=0)).sum(axis=1)
    assert blocks.influence.std() == pytest.approx(influence.std(), rel=0.2)
    assert np.isfinite(blocks.pareto_k[-1])


def bounded():
    """The second row allows only positive values."""
    rng = np.random.default_rng(0)
    density = Toy(lambda x: np.hstack([normal(x, 0, 9), np.where(x > 0, 0, -np.inf)]))
    return density, np.abs(rng.normal(size=(1000, 1))), rng


def test_the_row_that_sets_a_bound_is_found():
    density, draws, rng = bounded()
    found = confining(density, draws, reweight(density, draws), fringe(density, draws, rng), True)
    assert list(found) == [False, True]


def test_the_fringe_is_where_the_density_has_fallen():
    rng = np.random.default_rng(0)
    points = fringe(Toy(lambda x: 0 * x), rng.normal(size=(1000, 1)), rng)
    assert points**2 / 2 == pytest.approx(FALL + 0.23, abs=0.2)  # a median draw is 0.23 down


def test_a_cliff_is_found_only_near_the_posterior():
    density, draws, rng = bounded()
    inside, outside = cliffs(density, draws, rng)
    assert len(inside)
    assert ((outside <= 0) & (inside > 0) & (inside - outside < 1e-3)).all()
    far = Toy(lambda x: np.where(x > -5, 0, -np.inf))
    assert not len(cliffs(far, rng.normal(size=(1000, 1)), rng).inside)


@pytest.mark.parametrize(("fall", "safe"), [(1.0, True), (8.0, False)])
def test_weights_that_are_mostly_tied_have_no_tail_unless_one_is_large(fall, safe):
    draws = np.concatenate([np.zeros(3997), [0.5, 0.8, 1.0]])[:, None]
    found = reweight(Toy(lambda x: -fall * x), draws)
    assert (found.pareto_k[0] <= 0.7) == safe
    assert found.scores[0] == pytest.approx(-np.log(np.exp(fall * draws).mean()))
