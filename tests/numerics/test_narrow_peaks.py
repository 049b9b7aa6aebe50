"""Spikes, plateaus, and how many points the search takes."""

import numpy as np
import pytest
from densities import Toy, assert_near, failed, normal, peaks, problem_of
from scipy import stats

from marglik import routes
from marglik.numerics.budget import Budget
from marglik.numerics.density import Normalised, affordable, log_joint
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.marginals import Marginals
from marglik.numerics.sampling.mcmc import Moves


def spike_and_slab(n, rng):
    return rng.normal(size=(n, 3)) * np.where(rng.random((n, 3)) < 0.5, [1e-3, 1e-3, 1], 1)


def log_spike_and_slab(x):
    return (np.logaddexp(normal(x, 0, np.array([1e-3, 1e-3, 1])), normal(x)) - np.log(2)).sum(1)


def test_histograms_are_a_normalised_proposal_that_fits_spikes():
    rng = np.random.default_rng(0)
    marginals = Marginals.of(spike_and_slab(4000, rng))
    assert list(marginals.irregular) == [0, 1]
    points = marginals.draw(40_000, rng)
    value, se = log_mean(log_spike_and_slab(points) - marginals.log_density(points))
    assert se < 0.01
    assert abs(value) < 4 * se


def test_moves_carry_particles_from_the_slab_into_the_spike():
    rng = np.random.default_rng(0)
    density = Toy(lambda x: 0 * x[:, :1], dim=3, log_prior=log_spike_and_slab)
    moves, points = Moves(density, spike_and_slab(768, rng), rng), rng.normal(size=(1000, 3))
    for _ in range(8):
        moves.sweep(density, points)
    assert np.mean(np.abs(points[:, :2]) < 0.005) == pytest.approx(0.5, abs=0.05)


def test_a_peak_on_a_plateau_is_found_and_the_narrowest_is_named():
    density = Toy(lambda x: np.logaddexp(0, normal(x, 1, 0.002).sum(axis=1, keepdims=True) + 6), 2)
    result = routes.solve(problem_of(density))
    assert_near(result, np.logaddexp(0, 6 + 2 * normal(1.0)))
    assert "covers less than 5e-05" in result.notes[0]


def test_a_plateau_that_there_was_no_time_to_scan_is_flagged():
    density = Toy(lambda x: np.logaddexp(0, normal(x, 1, 0.002).sum(axis=1, keepdims=True) + 6), 2)
    hurried = problem_of(density).with_budget(Budget(deadline=0))
    assert hurried.survey.scan
    assert "searches cut short" in failed(routes.solve(hurried.with_budget(Budget())))


def test_a_slope_is_no_plateau():
    assert problem_of(Toy(lambda x: normal(x, 1))).survey.scan is None


def test_more_starts_find_a_narrower_peak():
    def search(n_starts):
        budget = Budget(0.02, n_starts=n_starts)
        return Problem(density, np.random.default_rng(0), budget).search

    def rows(x):
        wide, narrow = normal(x, -3).sum(axis=1), normal(x, 4, 0.4).sum(axis=1)
        return np.logaddexp(wide, narrow)[:, None]

    density = Toy(rows, dim=6, sd=5.0)
    assert len(search(16).modes) == 1
    assert len(search(4096).modes) == 2


def test_several_peaks_bring_a_note_on_what_may_be_missed():
    density, truth = peaks([-3, 3], [0.5, 0.5], [0.5, 0.5])
    result = routes.solve(problem_of(density))
    assert_near(result, truth)
    assert "from 128 starts, may have missed a peak" in result.notes[0]
    assert "2.3%" in result.notes[0]
    assert not routes.solve(problem_of(peaks([3], [0.5], [1])[0])).notes


def test_a_costly_density_is_given_fewer_points_at_once():
    density = Toy(lambda x: normal(x))
    assert affordable(density, 512, 16) == 512
    density.cost = 10**9
    assert affordable(density, 512, 16) == 16


def test_a_normalised_prior_is_drawn_by_rejection():
    density = Toy(lambda x: 0 * x, log_prior=lambda x: np.where(x > 0, normal(x), -np.inf)[:, 0])
    points = Normalised(density, np.log(0.5)).draw_prior(2000, np.random.default_rng(0)).points
    assert np.isfinite(log_joint(density, points)).all()
    assert stats.kstest(points[:, 0], "halfnorm").pvalue > 0.001
