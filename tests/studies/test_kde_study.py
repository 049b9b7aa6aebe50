"""Kernel estimates and frequencies, against sums written out and reference means."""

import numpy as np
import pytest
from scipy import special, stats

from marglik.studies.kde import computation as kde
from marglik.study import Settings


def test_kernels_are_the_plain_sum_far_into_the_tails():
    x, y = kde.TRUTH.sample(400, 0)
    at_x, at_y = np.random.default_rng(1).uniform(-3, 3, (2, 200))
    along_x, along_y = (stats.norm.logpdf(a[:, None], b, 0.05) for a, b in [(at_x, x), (at_y, y)])
    joint, marginal = special.logsumexp([along_x + along_y, along_x], axis=-1) - np.log(400)
    found = kde.Kernels(x, y, 0.05).log_densities(at_x, at_y)
    np.testing.assert_allclose(found, [joint, joint - marginal], atol=1e-8)


def test_leave_one_out_is_refitting():
    x, y = kde.TRUTH.sample(8, 0)
    refitted = [
        [
            kde.Kernels(np.delete(x, i), np.delete(y, i), h).log_densities(x[[i]], y[[i]])[0, 0]
            for i in range(8)
        ]
        for h in kde.BANDWIDTHS
    ]
    np.testing.assert_allclose(kde.leave_one_out(x, y), np.mean(refitted, axis=1))


@pytest.mark.slow
def test_mean_kl_from_400_pairs():
    """The reference is itself a mean of 200 samples."""
    rng, replicates = np.random.default_rng(0), 40
    samples = (kde.TRUTH.sample(400, rng) for _ in range(replicates))
    found = np.mean([kde.divergences(x, y, [0.05, 0.07])["kl"] for x, y in samples], axis=0)
    mean, sd = [[0.194, 0.135], [0.142, 0.111]], np.array([[0.051, 0.039], [0.026, 0.020]])
    assert (abs(found - mean) < 4 * sd * np.sqrt(1 / replicates + 1 / 200)).all()


@pytest.mark.parametrize("n", [100, 300])
def test_raw_frequencies_fail_when_a_symbol_is_missing_and_smoothed_ones_do_not(n):
    kl = kde.frequencies(Settings())["symbol_kl"].sel(draws=n).values
    # Independent Poisson counts, given their total, are multinomial.
    counts, total = np.arange(n + 1), np.ones(1)
    for p in kde.SYMBOLS:
        total = np.convolve(total, stats.poisson.pmf(counts, n * p) * (counts > 0))
    missing = 1 - total[n] / stats.poisson.pmf(n, n)
    assert abs(np.isinf(kl[0]).mean() - missing) < 4 * np.sqrt(missing * (1 - missing) / kl[0].size)

    p = kde.SYMBOLS[:, None]
    add_one = np.sum(stats.binom.pmf(counts, n, p) * p * np.log(p * (n + len(p)) / (counts + 1)))
    assert abs(kl[2].mean() - add_one) < 4 * stats.sem(kl[2])
