"""A discrete cdf is held against the sum of its masses."""

import numpy as np
import pymc as pm
import pytest
from cases import assert_right, failed, log_quad, run
from scipy import special, stats

COUNTS = np.tile([2, 3, 4, 3], 12)


def censored_counts(limit, n_censored, gaps=0):
    values = np.r_[COUNTS, np.full(n_censored, limit), np.zeros(gaps, dtype=int)]
    values = np.ma.masked_array(values, np.arange(len(values)) >= len(values) - gaps)

    def define():
        count = pm.Poisson.dist(pm.Gamma("rate", 2, 1))
        pm.Censored("k", count, None, limit, observed=values if gaps else values.data)

    def joint(rate):
        terms = stats.poisson.logpmf(COUNTS, rate).sum() + stats.gamma.logpdf(rate, 2)
        return np.exp(100 + terms + n_censored * stats.poisson.logsf(limit - 1, rate))

    return define, log_quad(joint, 1, 7) - 100


@pytest.mark.parametrize(("limit", "n_censored"), [(6, 3), (16, 1), (60, 0)])
def test_censored_counts_within_the_digits_of_the_cdf_are_right(limit, n_censored):
    define, truth = censored_counts(limit, n_censored)
    assert_right(run(define), truth)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0, 1])
def test_a_count_censored_far_in_the_tail_is_right_or_flagged(gaps):
    define, truth = censored_counts(40, 1, gaps)
    result = run(define)
    if "wrong cdfs" not in failed(result):
        assert_right(result, truth)


@pytest.mark.parametrize("lower", [2, 3, 4])
def test_a_discrete_uniform_prior_cut_near_its_least_value(lower):
    def define():
        pm.Normal(
            "y", pm.Truncated("k", pm.DiscreteUniform.dist(2, 6), lower=lower), 1, observed=4.2
        )

    values = np.arange(lower, 7)
    truth = special.logsumexp(stats.norm.logpdf(4.2, values)) - np.log(len(values))
    assert_right(run(define), truth)


def test_zero_truncated_counts_with_a_large_rate_are_not_flagged():
    """The cdf at 0 underflows there, which changes nothing."""
    counts = np.array([905, 870, 921])

    def define():
        count = pm.Poisson.dist(pm.Gamma("rate", 9, 0.01))
        pm.Truncated("k", count, lower=1, observed=counts)

    def joint(rate):
        return stats.poisson.pmf(counts, rate).prod() * stats.gamma.pdf(rate, 9, scale=100)

    assert_right(run(define), log_quad(joint, 700, 1100))


def test_counts_truncated_far_in_the_tail_are_flagged_for_the_lost_digits():
    def define():
        count = pm.Poisson.dist(pm.Gamma("rate", 20, 10))
        pm.Truncated("k", count, lower=40, observed=[41, 40, 43, 40])

    advice = [check.advice for check in run(define, max_seconds=8).checks if not check.passed]
    assert any("lost its digits" in x for x in advice)
    assert not any("restrict the prior" in x for x in advice)
