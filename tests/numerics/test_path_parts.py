"""The slopes, the curve and the checks of a path, on numbers that are made for the purpose."""

from dataclasses import replace

import numpy as np
import pytest
from densities import regression

from marglik.numerics.integral import Integral
from marglik.numerics.path.curve import Curve, with_enough_nodes
from marglik.numerics.path.planning import Measurement
from marglik.numerics.path.slopes import Series, Slope, controls_at
from marglik.numerics.path.walkers import SmallWalker
from marglik.numerics.path.walks import Visit, Walk

NODES = np.linspace(0, 3, 7)
SHAPE = (16, 60)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def curve_of(nodes, slopes, error=0.0):
    zeros = np.zeros(len(nodes))
    return Curve(nodes, slopes, zeros + error, zeros, zeros)


def series(rng, mean=0.0, control_mean=0.0):
    """A slope whose noise of sd 10 is nearly all in its control variate."""
    control = rng.normal(control_mean, 10, SHAPE)
    return Series(mean + control + rng.normal(size=SHAPE), control[..., None])


def measurement(up, down, target_se=0.2):
    """Two walks whose series at each node are given by functions of its position."""
    walker = SmallWalker(np.zeros((SHAPE[0], 1)), None)
    walks = (
        Walk(1, walker, {t: Visit(walker, at(t), walker.points[:, None]) for t in NODES})
        for at in (up, down)
    )
    return Measurement(*walks, NODES, dict.fromkeys(NODES, Integral(0.0)), target_se)


def failed(found):
    return {check.name for check in found.checks if not check.passed}


def test_a_short_grid_gets_nodes_in_its_widest_gaps():
    assert with_enough_nodes(np.array([8.0, 0, 1, 2, 3, 4])).tolist() == [0, 1, 2, 3, 4, 6, 8]


@pytest.mark.parametrize("n_nodes", [7, 13, 25])
def test_the_error_covers_that_of_the_quadrature(n_nodes):
    nodes = np.linspace(0, 3, n_nodes)
    rise, se = curve_of(nodes, 5 * np.cos(2 * nodes)).difference(nodes, 0.0)
    assert (abs(rise - 2.5 * np.sin(2 * nodes)) <= 2 * se + 1e-12).all()
    assert se.max() < 5 / n_nodes**2


def test_noisy_slopes_give_errors_and_a_peak_s_interval_that_cover_the_truth(rng):
    curves = [curve_of(NODES, rng.normal(4 * (1.3 - NODES), 0.5), 0.5) for _ in range(60)]
    rises, errors = np.squeeze([x.difference(NODES[-1:], 0.0) for x in curves]).T
    assert 0.7 < np.std((rises - (4 * 1.3 * 3 - 2 * 9)) / errors) < 1.2
    assert np.mean([low <= 1.3 <= high for _, low, high in (x.peak(rng) for x in curves)]) > 0.85


def test_the_controls_have_mean_zero_under_the_posterior(rng):
    density = regression()[0]
    origin = density.gradients(np.zeros((1, 3)))[2]
    covariance = np.linalg.inv(origin - density.gradients(np.eye(3))[2])
    draws = rng.multivariate_normal(covariance @ origin[0], covariance, 20_000)
    controls = controls_at(density, draws)
    assert (abs(controls.mean(axis=0)) < 4 * controls.std(axis=0) / len(draws) ** 0.5).all()


def test_the_controls_take_out_their_noise(rng):
    mean = Slope.of(series(rng, 3), series(rng, 3)).mean
    assert mean.se < 0.06
    assert mean.value == pytest.approx(3, abs=4 * mean.se)


def test_settled_walks_pass_and_need_more_draws_only_for_a_finer_target(rng):
    found = measurement(*[lambda t: series(rng, 1 - t)] * 2)
    assert not failed(found)
    assert not found.plan()
    assert set(replace(found, target_se=0.001).plan().values()) == {SHAPE[1]}


def test_nodes_are_added_where_the_curve_bends(rng):
    found = measurement(*[lambda t: series(rng, 30 * np.exp(-20 * (t - 0.5) ** 2))] * 2)
    added = np.setdiff1d(list(found.plan()), NODES)
    assert failed(found) == {"error of the quadrature"}
    assert 0.25 in added
    assert 1.75 not in added


def test_walks_that_differ_at_one_node_fail_there_and_continue_there(rng):
    found = measurement(lambda t: series(rng), lambda t: series(rng, 0.5 * (t == 1)))
    assert "gap between the walks at a node" in failed(found)
    assert 1.0 in found.plan()


def test_a_small_lag_at_every_node_adds_up(rng):
    found = measurement(lambda t: series(rng), lambda t: series(rng, 0.14))
    assert "gap between the two walks" in failed(found)


def test_forms_of_the_slope_that_disagree_fail(rng):
    found = measurement(*[lambda t: series(rng, control_mean=3)] * 2)
    assert failed(found) == {"gap between the forms of the slope"}


def test_chains_that_hardly_move_fail(rng):
    def stuck(t):
        return Series(rng.normal(size=(16, 1)) + rng.normal(0, 0.1, SHAPE), np.empty((*SHAPE, 0)))

    assert "effective draws in a chain" in failed(measurement(stuck, stuck))
