"""Switches between discrete states, on two states whose Gaussians are known."""

from dataclasses import replace

import numpy as np
import pytest
from densities import Toy, normal, problem_of
from scipy import stats

from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.sampling.mcmc import Moves
from marglik.numerics.sampling.posterior import some_draws
from marglik.numerics.sampling.switches import find_switches, imbalances
from marglik.numerics.structure import Block

# In the second state, the first continuous coordinate is narrow, and the second one follows it.
GAUSSIANS = (
    stats.multivariate_normal([0, 0], np.diag([1e4, 1])),
    stats.multivariate_normal([3, 5], [[1e-2, 0.1], [0.1, 2]]),
)
SHARES = np.array([0.3, 0.7])


def log_density(points):
    parts = [
        np.where(points[:, 0] == state, gaussian.logpdf(points[:, 1:]) + np.log(share), -np.inf)
        for state, (gaussian, share) in enumerate(zip(GAUSSIANS, SHARES, strict=True))
    ]
    return np.max(parts, axis=0)


BLOCKS = Block("z", slice(0, 1), (), discrete=True, binary=True), Block("x", slice(1, 3), (2,))
DENSITY = Toy(lambda x: log_density(x)[:, None], 3, 1.0, BLOCKS, lambda x: np.zeros(len(x)))


def draws_in(state, n, rng):
    return np.column_stack([state + rng.uniform(-0.5, 0.5, n), GAUSSIANS[state].rvs(n, rng)])


def stuck_in_the_first_state():
    rng = np.random.default_rng(0)
    points = draws_in(0, 2000, rng)
    moves = Moves(DENSITY, points, rng)
    moves.switches = find_switches(DENSITY, points, points, Budget())
    return points, moves


def test_a_switch_maps_one_gaussian_onto_the_other_and_is_its_own_inverse():
    points, moves = stuck_in_the_first_state()
    (switch,) = moves.switches
    moved, log_jacobian = switch.propose(points, moves.rng)
    log_ratios = log_joint(DENSITY, moved) + log_jacobian - log_joint(DENSITY, points)
    assert log_ratios == pytest.approx(np.log(SHARES[1] / SHARES[0]), abs=0.01)
    back, log_jacobian_back = switch.propose(moved, moves.rng)
    assert back == pytest.approx(points)
    assert log_jacobian_back == pytest.approx(-log_jacobian)


def test_settling_gives_each_state_its_share():
    points, moves = stuck_in_the_first_state()
    assert imbalances(moves.switches, points) == pytest.approx(SHARES[1], abs=0.01)
    assert moves.settle(DENSITY, points, Budget()) < 0.005
    assert points[:, 0].round().mean() == pytest.approx(SHARES[1], abs=0.04)


@pytest.mark.parametrize(("left", "is_flagged"), [(0.01, False), (0.3, True)])
def test_draws_are_flagged_if_their_states_have_not_settled(monkeypatch, left, is_flagged):
    monkeypatch.setattr(Moves, "settle", lambda *_: left)
    density = Toy(lambda x: -(x**2), 3, 1.0, BLOCKS)
    with np.errstate(all="ignore"):
        _, checks = some_draws(problem_of(density), 100, 1.0)
    assert any(check.name == "mass in unvisited states" for check in checks) == is_flagged


def test_what_a_useless_switch_cannot_move_is_reported():
    points, moves = stuck_in_the_first_state()
    (switch,) = moves.switches
    moves.switches = [replace(switch, centers=switch.centers + np.diag([0, 50, 0])[1:])]
    left = moves.settle(DENSITY, points, Budget())
    assert left == pytest.approx(SHARES[1] - points[:, 0].round().mean(), abs=0.01)
    assert left > 0.3


def test_a_proposal_has_a_component_for_each_frequent_state():
    """Four of twelve indicators vary, and each of those narrows one coordinate."""
    rng, shares = np.random.default_rng(0), np.repeat([0.5, 1e-9], [4, 8])

    def rows(points):
        z, x = np.split(points, 2, axis=1)
        return stats.bernoulli.logpmf(z, shares) + normal(x, 3 * z, np.where(z, 0.1, 100))

    blocks = Block("z", slice(0, 12), (12,), discrete=True), Block("x", slice(12, 24), (12,))
    density = Toy(rows, 24, 1.0, blocks, lambda x: np.zeros(len(x)))
    z = rng.random((8000, 12)) < shares
    draws = np.hstack([rng.uniform(z - 0.5, z + 0.5), rng.normal(3 * z, np.where(z, 0.1, 100))])
    mixture = fit_mixture(density, draws.reshape(100, -1, 24), rng, Budget())
    divergence = np.mean(log_joint(density, draws) - mixture.log_density(draws))
    # A Gaussian is at best this far from the uniform distribution on a discrete value's interval.
    assert divergence == pytest.approx(12 * np.log(np.pi * np.e / 6) / 2, abs=0.3)
