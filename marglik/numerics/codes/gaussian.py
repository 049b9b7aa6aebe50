"""Codes for linear regression with Gaussian noise.

Summed over all data sets, the maximised likelihood is infinite, so each code restricts or weights
them. τ̂ = RSS/n is the fitted noise variance, and R̂ = ‖Xŵ‖²/n the mean square of the fit.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import ceil, lgamma, log, pi, sqrt

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.codes.length import CodeLength, Codes, prequential
from marglik.numerics.conjugate.normal_linear import InverseGamma, KnownVariance, Ridge

# Relative sizes below this cannot be told from 0.
ROUNDING = 1e-13
_ALWAYS = "use code='prequential', or 'luckiness' with a conjugate prior"


def codes(fit: Ridge, y: Array) -> Codes:
    """The codes by name. `y` is as observed, whereas ``fit.y`` is less its prior mean."""
    known = fit.noise if isinstance(fit.noise, KnownVariance) else None
    with_prior = {"luckiness": partial(luckiness, fit), "prequential": partial(prequential, fit)}
    return {**without_prior(fit.design, y, known), **with_prior}


def without_prior(design: Array, y: Array, noise: KnownVariance | None) -> Codes:
    """The codes that need no prior, by name. `noise` is None if it is unknown."""
    if noise is None:
        return {"nml": partial(nml_unknown, design, y), "rnml": partial(rnml, design, y)}
    return {
        "nml": partial(nml_known, design, y, noise),
        "two_part": partial(two_part, design, y, noise),
    }


def nml_known(
    design: Array, y: Array, noise: KnownVariance, *, max_signal: float | None = None
) -> CodeLength:
    """NML over the data sets with R̂ ≤ `max_signal`."""
    (n, d), (fitted, rss) = design.shape, _least_squares(design, y)
    limit = _signal_limit(max_signal, fitted @ fitted / n)
    data = -float(noise.log_marginal(n, rss))
    return CodeLength(
        data + d / 2 * log(n * limit / (2 * noise.variance)) - lgamma(d / 2 + 1), data
    )


def nml_unknown(
    design: Array, y: Array, *, max_signal: float | None = None, min_variance: float | None = None
) -> CodeLength:
    """NML over the data sets with R̂ ≤ `max_signal` and τ̂ ≥ `min_variance` (Rissanen 2000)."""
    if max_signal is None or min_variance is None:
        raise EvidenceError(
            "NML is infinite for unrestricted Gaussian data; fix max_signal and min_variance "
            "before seeing the data, or use code='rnml', 'luckiness' or 'prequential'."
        )
    (n, d), (signal, variance) = design.shape, _signal_and_variance(design, y)
    limit, floor = _signal_limit(max_signal, signal), min_variance
    if variance < floor:
        raise EvidenceError(
            f"The fitted noise variance is {variance:.4g}, below min_variance={floor:g}, so this "
            "code cannot encode the data; use code='rnml', which needs no limits."
        )
    restriction = d / 2 * log(limit / floor) + log(4 / d**2)
    return _with_unknown_noise(n, d, variance, restriction)


def rnml(design: Array, y: Array) -> CodeLength:
    """NML with its limits set to R̂ and τ̂, then normalised again (Rissanen 2000)."""
    (n, d), (signal, variance) = design.shape, _signal_and_variance(design, y)
    if signal <= ROUNDING**2 * variance:
        raise EvidenceError(f"The fit is 0 everywhere, where RNML is not defined; {_ALWAYS}.")
    note = "RNML omits a constant that all regressions share; compare it only with RNML."
    return replace(
        _with_unknown_noise(n, d, variance, d / 2 * log(signal / variance)), notes=(note,)
    )


def two_part(
    design: Array, y: Array, noise: KnownVariance, *, max_signal: float | None = None
) -> CodeLength:
    """Name the fit on a grid, then send the data with it.

    The grid covers ±√(n `max_signal`) along each orthonormalised column. Its step is at most
    σ√12, where a finer step would cost more nats than it saves in rounding.
    """
    (n, d), (fitted, rss) = design.shape, _least_squares(design, y)
    width = 2 * sqrt(n * _signal_limit(max_signal, fitted @ fitted / n))
    cells = ceil(width / sqrt(12 * noise.variance))
    position = cells * (fitted / width + 0.5)
    rounding = (position - np.clip(np.floor(position), 0, cells - 1) - 0.5) * width / cells
    data = -float(noise.log_marginal(n, rss + rounding @ rounding))
    return CodeLength(data + d * log(cells), data)


def luckiness(fit: Ridge) -> CodeLength:
    """NML of the likelihood times the model's prior density (Grünwald 2007).

    With known noise it is minus the log evidence. With unknown noise, the density being that of
    the coefficients and the variance, it is the same with the prior's shape raised by d/2 + 1.
    """
    n, d = fit.design.shape
    if isinstance(fit.noise, InverseGamma):
        raised = InverseGamma(fit.noise.shape + d / 2 + 1, fit.noise.scale)
        total = -replace(fit, noise=raised).log_evidence
        at_peak = KnownVariance((raised.scale + fit.squares / 2) / (raised.shape + n / 2))
    else:
        total, at_peak = -fit.log_evidence, fit.noise
    return CodeLength(total, -float(at_peak.log_marginal(n, fit.misfit)))


def _with_unknown_noise(n: int, d: int, variance: float, restriction: float) -> CodeLength:
    """Return Rissanen's length for unknown noise, with the term for the limits in `restriction`."""
    total = n / 2 * log(n * pi * variance) + restriction - lgamma(d / 2) - lgamma((n - d) / 2)
    return CodeLength(total, n / 2 * (log(2 * pi * variance) + 1))


def _least_squares(design: Array, y: Array) -> tuple[Array, float]:
    """The fit's coordinates along the orthonormalised columns, and the residual sum of squares."""
    sizes = np.abs(design).max(axis=0)
    q, r = np.linalg.qr(design / np.where(sizes > 0, sizes, 1))
    if (rank := np.linalg.matrix_rank(r, rtol=ROUNDING)) < design.shape[1]:
        raise EvidenceError(
            f"The design has {design.shape[1]} columns but rank {rank}, so its coefficients are "
            f"not identified; drop terms, or {_ALWAYS}."
        )
    fitted = q.T @ y
    return fitted, float(np.sum((y - q @ fitted) ** 2))


def _signal_and_variance(design: Array, y: Array) -> tuple[float, float]:
    """Return R̂ and τ̂, and refuse a fit that is exact."""
    fitted, rss = _least_squares(design, y)
    if rss <= ROUNDING**2 * (y @ y):
        raise EvidenceError(
            f"The {design.shape[1]} terms fit all {len(y)} observations exactly, so the likelihood "
            f"has no maximum; drop terms, or {_ALWAYS}."
        )
    return float(fitted @ fitted) / len(y), rss / len(y)


def _signal_limit(max_signal: float | None, signal: float) -> float:
    """Return `max_signal`, after checking that it was given and that the data respect it."""
    if max_signal is None:
        raise EvidenceError(
            "This code is infinite for unrestricted Gaussian data; fix max_signal, a limit on the "
            f"mean square of the fit, before seeing the data, or {_ALWAYS}."
        )
    if signal > max_signal:
        raise EvidenceError(
            f"The mean square of the fit is {signal:.4g}, above max_signal={max_signal:g}, so this "
            f"code cannot encode the data; {_ALWAYS}. Those codes need no limit."
        )
    return max_signal
