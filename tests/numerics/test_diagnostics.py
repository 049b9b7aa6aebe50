"""Looking for what a sampler cannot see."""

import numpy as np
import pytest
from densities import Toy, failed, normal, on_grid, problem_of
from scipy import stats

from marglik.numerics.density import log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.diagnostics.floating_point import inspect, without_decay
from marglik.numerics.diagnostics.mixing import mixing_checks
from marglik.numerics.integral import Integral
from marglik.numerics.rounding import with_rounding
from marglik.numerics.structure import Block

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DRAWS = np.random.default_rng(0).normal(size=(1000, 1))
POSITIVE = (Block("x", slice(0, 1), (), transformed=True, positive=True),)


def student(x):
    return stats.t.logpdf(0, 3) - 2 * np.log1p(x**2 / 3)


def torn(y, **options):
    """Either the prior or each observation is the outlier."""
    return Toy(
        lambda x: student(x - y),
        len(y),
        log_prior=lambda x: student(x).sum(axis=1),
        draw=lambda n, rng: rng.standard_t(3, (n, len(y))),
        **options,
    )


def missed(density, draws, log_evidence):
    return conflict.beyond_draws(problem_of(density), draws, log_evidence)


@pytest.mark.parametrize("discrete", [False, True])
def test_climbing_the_likelihood_finds_the_mode_on_the_datas_side(discrete):
    density = torn(np.array([200.0]), blocks=(Block("x", slice(0, 1), (), discrete),))
    found = missed(density, DRAWS, student(200.0))
    assert found.share == pytest.approx(1, abs=0.15)
    assert found.failures(0.01)


def test_a_missed_mode_counts_as_reached_by_its_share_of_the_new_evidence():
    density, both_modes = torn(np.array([200.0])), student(200.0) + np.log(2)
    found = missed(density, DRAWS, student(200.0) - 2)  # from a run that fell two nats short
    assert found.reached_by(density, np.concatenate([DRAWS, DRAWS[:500] + 200]), both_modes)
    assert not found.reached_by(density, np.concatenate([DRAWS, DRAWS[:50] + 200]), both_modes)


def test_a_stray_draw_in_a_mode_does_not_hide_its_mass():
    draws = np.concatenate([DRAWS, [[200.0]]])
    found = missed(torn(np.array([200.0])), draws, student(200.0))
    assert found.share == pytest.approx(1, abs=0.15)


def test_crossed_starts_find_modes_where_coordinates_take_different_sides():
    draws = np.random.default_rng(0).standard_t(3, (1000, 2))
    found = missed(torn(np.array([200.0, -150.0])), draws, student(200.0) + student(150.0))
    assert found.share == pytest.approx(3, abs=0.5)


def test_holding_a_scale_small_finds_the_mean_that_its_spread_explained_away():
    y = np.random.default_rng(6).normal(7, 0.1, 10)

    def log_prior(x):  # of the log spread, the mean, and ten effects
        effects = normal(x[:, 2:], x[:, 1:2], np.exp(x[:, :1])).sum(axis=1)
        return normal(x[:, 0], 0, 2) + normal(x[:, 1], 0, 0.8) + effects

    blocks = (*POSITIVE, Block("rest", slice(1, 12), (11,)))
    density = Toy(lambda x: normal(y, x[:, 2:], 0.01), 12, 1.0, blocks, log_prior)
    sds = np.r_[0.2, 0.8, np.full(10, 0.01)]
    draws = np.r_[2, 0.8, y] + sds * np.random.default_rng(0).normal(size=(1000, 12))
    centres = [mode.center[1] for mode in missed(density, draws, 0).maxima]
    assert max(centres) > 6


def test_a_complete_sample_misses_nothing():
    assert not missed(Toy(lambda x: normal(x, 0, 100)), DRAWS, normal(0, 0, 100)).failures(0.01)


@pytest.mark.parametrize(("edge", "flagged"), [(0.0, True), (-8.0, False)])
def test_nan_fails_a_check_where_the_posterior_comes_up_to_it(edge, flagged):
    density = Toy(lambda x: np.where(x > edge, normal(x), np.nan), sd=3.0)
    problem, result = problem_of(density), Integral(0.0, 0.01, np.abs(DRAWS))
    found = inspect(density, problem.survey, result, problem.rng)
    assert ("share of NaN density" in failed(found), bool(found.notes)) == (flagged, not flagged)


def test_an_improper_posterior_is_seen_by_its_tail():
    def flat(rows):
        return Toy(rows, log_prior=lambda x: 0 * x[:, 0])

    assert without_decay(flat(lambda x: -np.logaddexp(0, -x)), np.zeros(1)) == ["x"]
    assert without_decay(flat(student), np.zeros(1)) == []


def test_a_wide_prior_on_a_transformed_variable_is_not_taken_for_an_improper_one():
    def prior(log_density):
        return Toy(lambda x: 0 * x, log_prior=lambda x: log_density(x[:, 0]), blocks=POSITIVE)

    assert without_decay(prior(lambda x: normal(x, 0, 1e6)), np.zeros(1)) == []
    assert without_decay(prior(lambda x: np.log(np.exp(x))), np.zeros(1)) == ["x"]


def noisy(size):
    """A likelihood with rounding error of that size."""
    return Toy(lambda x: size * np.sin(1e17 * x))


def test_rounding_error_widens_the_error_bar_or_fails_a_check():
    result = Integral(0.0, 0.001, DRAWS)
    assert with_rounding(noisy(0), result).se == pytest.approx(0.001)
    assert 0.01 < with_rounding(noisy(0.02), result).se < 0.04
    assert failed(with_rounding(noisy(1), result)) == {"share of draws lost to rounding"}


def test_a_far_tail_of_rounding_error_is_cut_off():
    def rows(x):
        return np.where(x > 30, 1e3 * np.sin(1e17 * x), -np.exp(-np.abs(x)))

    density = problem_of(Toy(rows, blocks=POSITIVE)).density
    log_prior, _ = density.log_densities(np.array([[20.0], [29.0]]))
    assert np.isfinite(log_prior).tolist() == [True, False]
    assert on_grid(lambda x: density.log_densities(x[:, None])[0]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("shift", "failures"), [(0, set()), (1, {"ESS", "R-hat"})])
def test_chains_that_disagree_have_not_mixed(shift, failures):
    chains = DRAWS.reshape(4, 250, 1) + shift * np.arange(4)[:, None, None]
    checks = mixing_checks(chains, DRAWS.reshape(4, 250), are_chains=True)
    assert {check.name for check in checks if not check.passed} == failures


def test_a_component_that_would_rather_explain_an_outlier_is_found():
    y = np.array([-0.5, 0.0, 0.5, 40.0])
    density = Toy(lambda x: np.logaddexp(normal(y, x), normal(y, 6.0)), sd=2.0)
    draws = np.random.default_rng(0).normal(0, 0.5, (2000, 1))
    near = on_grid(lambda x: log_joint(density, x[:, None]), -2, 2)
    missed = conflict.beyond_draws(problem_of(density), draws, near)
    assert missed.maxima[0].center == pytest.approx(32, abs=1)
    assert missed.failures(0.01)
