"""Means of weights, and the loop that draws until they are precise enough."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from marglik import compat
from marglik.numerics.budget import Budget
from marglik.numerics.integral import agreement
from marglik.numerics.monte_carlo import effective_size, log_mean, pareto_k, resample, tail_checks


@given(st.floats(-1e4, 1e4))
def test_the_log_mean_follows_a_shift_and_its_error_does_not(shift):
    weights = np.array([1.0, 2.0, 6.0])
    value, se = log_mean(np.log(weights) + shift)
    assert value == pytest.approx(np.log(3) + shift)
    assert se == pytest.approx(weights.std(ddof=1) / 3 / np.sqrt(3))


def test_kishs_effective_size():
    assert effective_size(np.log([1.0, 1.0, 2.0])) == pytest.approx(16 / 6)


def test_systematic_resampling_is_within_one_of_the_expected_counts():
    weights = np.array([0.15, 0.6, 0.25])
    counts = np.bincount(resample(np.log(weights), 50, np.random.default_rng(0)))
    assert np.abs(counts - 50 * weights).max() < 1


@pytest.mark.parametrize(("k", "passes"), [(0.3, True), (0.9, False)])
def test_the_tail_check_measures_pareto_k(k, passes):
    (check,) = tail_checks(k * np.random.default_rng(0).standard_exponential(40_000), "", 0.6)
    assert (check.value, check.passed) == (pytest.approx(k, abs=0.12), passes)


def test_weights_without_a_tail_need_no_pareto_k():
    rng = np.random.default_rng(0)
    assert tail_checks(rng.random(4000), "", 0.6) == []
    capped = np.where(rng.random(4000) < 0.1, -0.01 * rng.random(4000), -20)
    assert tail_checks(capped, "", 0.6) == []


def drawn(budget, most=10**6):
    counts = []
    for n in budget.batches("", lambda: sum(counts) ** -0.5, 100, most, size=64):
        counts.append(n)
    return sum(counts)


def test_batches_stop_at_the_target_the_limit_or_the_deadline():
    assert 10_000 <= drawn(Budget(0.01)) <= 11_100
    assert drawn(Budget(0.01), most=500) == 500
    assert drawn(Budget(0.01, deadline=0)) == 64


@pytest.mark.parametrize(("gap", "agrees"), [(0.2, True), (0.22, False), (np.nan, False)])
def test_agreement_is_four_joint_standard_errors(gap, agrees):
    assert agreement("gap", gap, (0.03, 0.04), "").passed == agrees


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.9])
def test_pareto_k_is_the_shape_of_the_tail_and_close_to_arviz(k):
    log_weights = np.log(stats.genpareto(k).rvs(40_000, random_state=0))
    assert pareto_k(log_weights) == pytest.approx(k, abs=0.15)
    assert pareto_k(log_weights) == pytest.approx(compat.psis(log_weights[None])[1][0], abs=0.01)
