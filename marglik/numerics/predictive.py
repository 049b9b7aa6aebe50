"""Scoring observations with posterior draws, as cross-validation does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from marglik.compat import Array
from marglik.numerics.density import Density, or_zero_density

# The most draws times observations that are held at once, which is 128 MB.
MAX_ELEMENTS = 2**24
# The draws times observations above which the draws are thinned.
MOST_EVALUATED = 2**26
# The least number of draws that thinning aims for, however many observations there are.
FEWEST_DRAWS = 1000


def thinned(density: Density, draws: Array) -> Array:
    """Return fewer draws if there are many observations, since each of those then says little."""
    most = max(FEWEST_DRAWS, MOST_EVALUATED // density.n_observations)
    return draws[np.linspace(0, len(draws) - 1, min(most, len(draws))).astype(int)]


def by_chunks(density: Density, draws: Array) -> Iterator[Array]:
    """The log likelihood shaped (draw, observation), for a few draws at a time."""
    size = max(4, MAX_ELEMENTS // 4 // density.n_observations)
    for start in range(0, len(draws), size):
        yield or_zero_density(density.pointwise(draws[start : start + size]))


def pointwise(density: Density, draws: Array, columns: Array | slice = slice(None)) -> Array:
    """The log likelihood of some observations, shaped (draw, observation)."""
    return np.concatenate([chunk[:, columns] for chunk in by_chunks(density, draws)])


def log_predictive(log_likelihood: Array, n_effective: float) -> tuple[Array, float]:
    """The log of each observation's mean likelihood, and the Monte Carlo error of their sum."""
    scores = logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood))
    return scores, error_of_sum(log_likelihood - scores, n_effective)


def gain_from_doubling(log_likelihood: Array) -> float:
    """Estimate the summed score's bias, as its value on all the draws less that on half of them."""
    whole, *halves = (
        log_predictive(part, 1)[0].sum()
        for part in (log_likelihood, *np.array_split(log_likelihood, 2))
    )
    return float(whole - np.mean(halves))


def error_of_sum(log_shares: Array, n_effective: float) -> float:
    """Return the Monte Carlo error of a sum of log means, by the delta method.

    `log_shares` is shaped (draw, observation), and holds the log of each likelihood divided by its
    mean over the draws.
    """
    with np.errstate(invalid="ignore"):
        influence = np.exp(log_shares).sum(axis=1)
        return float(influence.std() / np.sqrt(min(n_effective, len(influence))))


def details(scores: Array, extra: Sequence[tuple[str, Array]] = ()) -> xr.Dataset:
    """Pointwise scores, and the standard error of their sum over possible data sets."""
    columns = {name: ("observation", values) for name, values in (("pointwise", scores), *extra)}
    with np.errstate(invalid="ignore"):
        return xr.Dataset(columns).assign(elpd_se=np.sqrt(len(scores) * np.var(scores)))
