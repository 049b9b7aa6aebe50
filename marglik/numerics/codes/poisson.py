"""Codes for Poisson counts with one rate.

The total count s is sufficient, and is Poisson with the total exposure E, so a sum over all data
sets is a sum over s. Unrestricted and unweighted it diverges, its terms being about 1/√(2πs).
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy import special, stats

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.codes.length import CodeLength, Codes, prequential
from marglik.numerics.conjugate.gamma_poisson import GammaPoisson

# The most total counts that a code may sum over.
MOST_TERMS = 10_000_000


def codes(counts: GammaPoisson) -> Codes:
    """The codes by name."""
    return {code.__name__: partial(code, counts) for code in (nml, luckiness, prequential)}


def nml(counts: GammaPoisson, *, max_rate: float | None = None) -> CodeLength:
    """NML over the data sets whose fitted rate is at most `max_rate`."""
    if max_rate is None:
        raise EvidenceError(
            "NML is infinite for unrestricted Poisson data; fix max_rate before seeing the data, "
            "or use code='luckiness' or 'prequential'."
        )
    exposure = counts.exposure.sum()
    largest = max_rate * exposure * (1 + 1e-12)  # rounding must not lose a total right at the limit
    if counts.y.sum() > largest:
        raise EvidenceError(
            f"The fitted rate is {counts.y.sum() / exposure:.4g}, above max_rate={max_rate:g}, so "
            "this code cannot encode the data; use code='luckiness' or 'prequential'."
        )
    totals = _totals(largest, "lower max_rate")
    data = -counts.log_likelihood(counts.y.sum() / exposure)
    return CodeLength(data + special.logsumexp(stats.poisson.logpmf(totals, totals)), data)


def luckiness(counts: GammaPoisson) -> CodeLength:
    """NML of the likelihood times the model's Gamma prior density (Grünwald 2007)."""
    if counts.shape < 1:
        raise EvidenceError(
            f"With alpha={counts.shape:g} the prior density has no maximum, and so gives no "
            "luckiness code; use alpha of 1 or more, or code='prequential'."
        )
    prior, exposure = stats.gamma(counts.shape, scale=1 / counts.rate), counts.exposure.sum()

    def peak(total: Array) -> Array:
        return (total + counts.shape - 1) / (exposure + counts.rate)

    # The terms fall off like the prior predictive distribution of s.
    last = stats.nbinom.isf(1e-15, counts.shape + 1, counts.rate / (counts.rate + exposure))
    totals = _totals(last + 1, "narrow the prior")
    terms = stats.poisson.logpmf(totals, exposure * peak(totals)) + prior.logpdf(peak(totals))
    rate = float(peak(counts.y.sum()))
    data = -counts.log_likelihood(rate)
    return CodeLength(data - prior.logpdf(rate) + special.logsumexp(terms), data)


def _totals(largest: float, remedy: str) -> Array:
    if not largest < MOST_TERMS:
        raise EvidenceError(
            f"This code sums over {largest:.3g} total counts, and the limit is {MOST_TERMS:,}; "
            f"{remedy}, or use code='prequential'."
        )
    return np.arange(math.floor(largest) + 1)
