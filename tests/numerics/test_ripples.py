"""Telling ripples from smooth densities, scanning them, and moving among them."""

import numpy as np
import pytest
from densities import Toy, normal, problem_of

from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics.conflict import Missed
from marglik.numerics.diagnostics.ripples import find_ripples
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.plateau import rugged_among
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.mcmc import Moves, within_a_ripple
from marglik.numerics.structure import Block


def bump(x, center, height, width=0.002):
    return height * np.exp(-0.5 * ((x - center) / width) ** 2)


def with_ripples(x, height):
    """Ripples along the first coordinate, on which a peak of this height stands at 0.5."""
    return np.sin(300 * x[:, :1]) * np.sin(77 * x[:, :1]) + bump(x[:, :1], 0.5, height)


@pytest.mark.parametrize("seed", range(10))
def test_only_a_coordinate_with_many_peaks_is_rugged(seed):
    def rows(x):
        smooth, few, many = -(x[:, 0] ** 2), 3 * np.cos(4 * x[:, 1]), np.sin(1000 * x[:, 2])
        return (smooth + few + many + 1e-6 * np.sin(1000 * x[:, 3]))[:, None]

    draws = np.random.default_rng(seed).normal(size=(64, 4))
    assert list(rugged_among(Toy(rows, 4, sd=1e3), np.arange(4), np.zeros(4), draws)) == [2]


def test_ripples_that_a_misfit_hides_are_scanned_after_the_search():
    """Until the other coordinates fit, a steep trend along the first one hides its ripples."""

    def rows(x):
        misfit = 1e4 * np.sum((x[:, 1:] - 4) ** 2, axis=1, keepdims=True)
        return with_ripples(x, 30) - misfit * (2 + np.tanh(x[:, :1]))

    problem = problem_of(Toy(rows, 3))
    assert problem.survey.scan is None
    assert problem.search.best.center == pytest.approx([0.5, 4, 4], abs=0.002)
    assert list(problem.survey.scan.kinds.rugged) == [0]


def test_a_tall_peak_hides_no_other_from_the_scan():
    density = Toy(lambda x: bump(x, 1, 30) + bump(x, -0.5, 25))
    peaks = problem_of(density).survey.scan.peaks
    assert [peak.center[0] for peak in peaks[:2]] == pytest.approx([1, -0.5], abs=1e-3)


def test_moves_give_a_scanned_step_its_share_of_the_particles():
    """The step covers a thousandth of the prior, and holds half of the posterior."""
    half_width = 0.0005 * np.sqrt(2 * np.pi)

    def rows(x):
        return np.log(1 + 1000.0 * (np.abs(x[:, :1]) < half_width)) + normal(x[:, 1:])

    blocks = Block("position", slice(0, 1), ()), Block("level", slice(1, 2), ())
    density, rng = Toy(rows, 2, blocks=blocks), np.random.default_rng(0)
    scan, points = problem_of(density).survey.scan, rng.normal(size=(4000, 2))
    moves = Moves(density, points[:200], rng, scan=scan)
    assert list(moves.smooth) == [1]
    for _ in range(60):
        moves.sweep(density, points)
    assert np.mean(np.abs(points[:, 0]) < half_width) == pytest.approx(0.5, abs=0.03)


def test_the_metric_narrows_to_one_ripple_and_leaves_a_gaussian_alone():
    rng = np.random.default_rng(0)
    metric = Affine(np.zeros(2), np.array([[2.0, 0.0], [1.5, 0.5]]))
    gradients, is_rugged = -rng.normal(size=(20_000, 2)) @ metric.inverse, np.array([True, False])
    assert within_a_ripple(metric, gradients, is_rugged).sd == pytest.approx(metric.sd, rel=0.02)
    narrowed = within_a_ripple(metric, gradients * [100, 100], is_rugged)
    assert narrowed.sd == pytest.approx(metric.sd * [0.01, 1], rel=0.02)


def examined(rows, at, absorbed=0.0):
    """The ripples of a position beside ten latents, and their check on draws near `at`.

    In the marginal density, the latents have `absorbed` that fraction of the likelihood.
    """
    blocks = Block("position", slice(0, 1), ()), Block("effects", slice(1, 11), (10,))
    rng, marginal = np.random.default_rng(0), Toy(lambda x: (1 - absorbed) * rows(x))
    draws = rng.normal(at, 1e-4, (100, 11))
    ripples = find_ripples(Toy(rows, 11, blocks=blocks), draws[0], rng, Budget())
    return ripples, ripples.check(draws, marginal, np.arange(11) == 0, rng, Budget())


@pytest.mark.parametrize(
    ("height", "at", "passes", "n_starts"),
    [(30, 0.5, True, 1), (30, 0, False, 1), (6, 0.5, False, 0)],
)
def test_draws_on_one_ripple_pass_only_if_it_dwarfs_the_others(height, at, passes, n_starts):
    ripples, check = examined(lambda x: with_ripples(x, height), at)
    assert check.passed == passes
    assert [start[0] for start in ripples.starts] == pytest.approx([0.5] * n_starts, abs=1e-3)


@pytest.mark.parametrize(("absorbed", "passes"), [(0.2, True), (0.9, False)])
def test_latents_that_absorb_a_signal_could_hide_a_rival(absorbed, passes):
    """The peak leads by 40 nats in the marginal density, however much is absorbed."""
    _, check = examined(lambda x: with_ripples(x, 40 / (1 - absorbed)), 0.5, absorbed)
    assert check.passed == passes


def test_every_copy_of_a_phase_is_listed():
    ripples, check = examined(lambda x: 50 * np.cos(10 * x[:, :1]), 0.0)
    copies = {round(peak.center[0] * 10 / (2 * np.pi)) for peak in ripples.scan.peaks}
    assert copies >= set(range(-3, 4))
    assert not check.passed
    assert not ripples.starts


@pytest.mark.parametrize(("log_mass", "share"), [(-3, 0.5), (np.log(3), 0.75), (20, 0.9)])
def test_a_missed_mass_takes_its_share_of_the_new_proposal(log_mass, share):
    shape = Affine(np.zeros(1), np.eye(1))
    maxima = Mode(shape, 0.0, regular=True), Mode(shape, -50.0, regular=True)
    covered = Missed(maxima, log_mass).covered(Mixture((shape,), np.ones(1)))
    assert covered.weights == pytest.approx([1 - share, 0.95 * share, 0.05 * share])
