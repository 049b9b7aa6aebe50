"""Codes for a sequence of n symbols from an alphabet of K, of which a coin has 2."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy import special

from marglik.compat import Array
from marglik.numerics.codes.length import CodeLength, Codes, prequential
from marglik.numerics.conjugate.dirichlet_multinomial import DirichletMultinomial
from marglik.results import Check

# The most nats by which the Fisher information approximation may differ from the exact NML.
FIA_TOLERANCE = 0.5


def codes(fit: DirichletMultinomial) -> Codes:
    """The codes by name. Only the prequential one uses the prior."""
    return {
        code.__name__: partial(code, fit) for code in (nml, fia, jeffreys, two_part, prequential)
    }


def nml(fit: DirichletMultinomial) -> CodeLength:
    """Normalised maximum likelihood, exactly."""
    data = _best_cost(fit.counts)
    return CodeLength(data + _complexity(len(fit.counts), len(fit.symbols)), data)


def fia(fit: DirichletMultinomial) -> CodeLength:
    """Rissanen's (1996) expansion of `nml`, in which the Fisher volume is π^(K/2) / Γ(K/2)."""
    k, n = len(fit.counts), len(fit.symbols)
    log_volume = k / 2 * math.log(math.pi) - math.lgamma(k / 2)
    complexity = (k - 1) / 2 * math.log(n / (2 * math.pi)) + log_volume
    advice = (
        "There are too few observations per category for the large-sample approximation that "
        "code='fia' makes; use code='nml'."
    )
    error = abs(complexity - _complexity(k, n))
    data = _best_cost(fit.counts)
    return CodeLength(
        data + complexity,
        data,
        checks=(Check.at_most("distance from NML", error, FIA_TOLERANCE, advice),),
        notes=("FIA is an approximation: the large-sample expansion of NML.",),
    )


def jeffreys(fit: DirichletMultinomial) -> CodeLength:
    """The Bayesian code under Dirichlet(½, …, ½), whatever the model's own prior."""
    jeffreys_fit = DirichletMultinomial(fit.symbols, np.full(len(fit.counts), 0.5))
    edge = "A category never occurs, so this code does not approach NML as the data grow."
    notes = () if fit.counts.all() else (edge,)
    return CodeLength(-jeffreys_fit.log_evidence, -jeffreys_fit.mean_log_likelihood, notes=notes)


def two_part(fit: DirichletMultinomial) -> CodeLength:
    """Name probabilities on a grid, then send the data with them.

    A symbol is up to K − 1 questions, "is it this one or a later one?". Each has M = ⌈√n⌉
    candidate probabilities sin²(π(j + ½)/2M), which are evenly spaced in Fisher's metric.
    """
    n = len(fit.symbols)
    m = math.isqrt(n - 1) + 1
    grid = np.sin(np.pi * (np.arange(m) + 0.5) / (2 * m)) ** 2
    this, later = fit.counts[:-1, None], n - fit.counts.cumsum()[:-1, None]
    data = -(this * np.log(grid) + later * np.log1p(-grid)).max(axis=1).sum()
    return CodeLength(data + len(this) * math.log(m), data)


def _best_cost(counts: Array) -> float:
    """Return minus the maximised log likelihood of a sequence with these counts."""
    return float(-special.xlogy(counts, counts / counts.sum()).sum())


def _complexity(k: int, n: int) -> float:
    """log C(K, n), by C(K + 2) = C(K + 1) + (n/K) C(K) (Kontkanen and Myllymäki 2007)."""
    ones = np.arange(n + 1)
    half = special.xlogy(ones, ones / n) - special.gammaln(ones + 1)
    previous, current = 0.0, special.logsumexp(half + half[::-1]) + math.lgamma(n + 1)
    for size in range(1, k - 1):
        previous, current = current, np.logaddexp(current, math.log(n / size) + previous)
    return float(current)
