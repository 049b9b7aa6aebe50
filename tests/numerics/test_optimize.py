"""The search for modes."""

import numpy as np
import pytest
from densities import Toy, normal, peaks, problem_of, regression

from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.newton import newton
from marglik.numerics.proposals.affine import Affine

UNIT = Affine(np.zeros(3), np.eye(3))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_lbfgs_takes_every_start_to_the_mode():
    density, _, posterior = regression()
    starts = np.random.default_rng(0).normal(0, 5, (8, 3))
    ends, _ = ascend(density, starts, UNIT, 100, Budget())
    np.testing.assert_allclose(ends, np.tile(posterior.mean, (8, 1)), atol=1e-3)


def test_newtons_laplace_mass_is_exact_for_a_gaussian():
    density, truth, _ = regression()
    mode = newton(density, UNIT, Budget())
    assert mode.regular
    assert mode.log_mass == pytest.approx(truth, abs=1e-4)


def test_a_kink_is_no_regular_mode():
    density = Toy(lambda x: -5 * np.abs(x - 0.1), dim=3)
    assert not newton(density, UNIT, Budget()).regular


def test_the_search_weighs_each_mode_by_its_mass():
    search = problem_of(peaks([-3, 3], [0.1, 1], [0.3, 0.7])[0]).search
    assert search.check.passed
    np.testing.assert_allclose(search.shares, [0.7, 0.3], atol=0.01)


def test_a_search_that_finds_many_modes_is_not_conclusive():
    density, _ = peaks(np.arange(-9, 10, 2), [0.1] * 10, [0.1] * 10)
    assert not problem_of(density).search.check.passed


def test_the_survey_goes_on_until_it_finds_a_small_support():
    density = Toy(lambda x: np.where(x > 3, 0.0, -np.inf))
    assert np.isfinite(problem_of(density).survey.log_joint).sum() >= 16


def test_a_density_that_is_nowhere_finite_is_refused_by_name():
    with pytest.raises(EvidenceError, match="'y' is NaN or infinite"):
        problem_of(Toy(lambda x: normal(np.nan, x))).search  # noqa: B018
