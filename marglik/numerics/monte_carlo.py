"""The mean of importance weights: its error, its checks, and draws resampled from it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, affordable
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.results import Check

# The most coordinates that are drawn at once, which is 16 MB.
BATCH_ELEMENTS = 2**21
# The most coordinates that are held for resampling, which is 128 MB.
KEPT_ELEMENTS = 2**24
# The draws times parameters that a result may hold, which is 64 MB.
RESULT_ELEMENTS = 2**23
# The draws that a result holds however large the model is.
FEWEST_KEPT = 50
# The most weighted draws that wait to be resampled, however small the model is.
MOST_WAITING = 2**16
# The limit on Pareto k. It is stricter than the usual 0.7, near which the standard error comes out
# too small.
PARETO_K = 0.6
# Weights that all lie within this multiple of their mean have no tail, and their Pareto k is noise.
EVEN = 6.0
# Weights also have no tail if the largest of them lie within this many nats of one bound.
FLAT_TOP = 0.1


def log_sum(logs: Array) -> Array:
    """Log-sum-exp over the first axis; SciPy's takes ten times as long on arrays this small."""
    if len(logs) == 1:
        return logs[0]
    top = logs.max(axis=0)
    top = np.where(np.isfinite(top), top, 0.0)
    return top + np.log(np.exp(logs - top).sum(axis=0))


def log_mean(log_weights: Array) -> tuple[float, float]:
    """The log of the mean weight, and its standard error by the delta method."""
    n = len(log_weights)
    value = float(log_sum(log_weights) - np.log(n))
    if n < 2 or not np.isfinite(value):
        return value, np.inf
    return value, float(np.exp(log_weights - value).std(ddof=1) / np.sqrt(n))


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size."""
    return float(np.nan_to_num(np.exp(2 * log_sum(log_weights) - log_sum(2 * log_weights))))


def resample(log_weights: Array, n: int, rng: np.random.Generator) -> Array:
    """Return `n` indices by systematic resampling, in random order.

    If no weight is positive, all are taken to be equal.
    """
    cumulative = np.cumsum(np.nan_to_num(np.exp(log_weights - log_weights.max()), nan=1))
    places = (np.arange(n) + rng.random()) / n * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, places))


def tail_checks(log_weights: Array, advice: str, threshold: float) -> list[Check]:
    """Return the check on the weights' Pareto k (Vehtari and others 2024), if they have a tail."""
    if np.exp(log_weights.max() - log_mean(log_weights)[0]) <= EVEN:
        return []
    relative = np.maximum(log_weights - log_weights.max(), -700)
    n_fitted = min(int(3 * np.sqrt(len(relative))), len(relative))  # the tail that PSIS fits
    if -np.sort(relative)[-n_fitted] < FLAT_TOP:
        return []
    return [Check.at_most("Pareto k", pareto_k(relative), threshold, advice)]


def pareto_k(log_weights: Array) -> float:
    """The shape of a generalised Pareto fit to the largest weights (Zhang and Stephens 2009).

    ArviZ gives the same number, but importing it would add a third to a small model's first call.
    """
    n_tail = int(np.ceil(min(0.2 * len(log_weights), 3 * np.sqrt(len(log_weights)))))
    top = np.exp(np.sort(log_weights)[-n_tail - 1 :] - log_weights.max())
    x = top[top > top[0]] - top[0]
    if (n := len(x)) < 5:
        return np.inf
    m = 30 + int(n**0.5)
    rates = 1 / x[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * x[int(n / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(rates, x)).mean(axis=1)
    rate = rates @ softmax(n * (np.log(-rates / shapes) - shapes - 1))
    return float((np.log1p(-rate * x).sum() + 5) / (n + 10))  # with PSIS's weak prior at 0.5


def error_so_far(log_weights: Array, least_share: float, budget: Budget) -> float:
    """Return the standard error of the log mean weight, and report it to the progress bar.

    If the effective fraction of the draws is below `least_share`, the run is hopeless. Then 0 is
    returned, which stops the sampling and leaves the time to other routes.
    """
    budget.report(se=(se := log_mean(log_weights)[1]))
    return 0 if effective_size(log_weights) < least_share * len(log_weights) else se


class Reservoir:
    """Weighted draws that arrive in batches, and are resampled whenever they outgrow memory."""

    def __init__(self, dim: int, rng: np.random.Generator) -> None:
        self._size = int(np.clip(RESULT_ELEMENTS // max(dim, 1), FEWEST_KEPT, N_DRAWS))
        self._limit = np.clip(KEPT_ELEMENTS // max(dim, 1), 2 * self._size, MOST_WAITING)
        self._rng, self._n_seen = rng, 0
        self._batches: list[Array] = []
        self._log_weights, self._indices = np.empty(0), np.empty(0, dtype=int)

    @property
    def n_effective(self) -> float:
        """How many independent draws the `resampled` ones are worth."""
        return 1 / (1 / self._size + 1 / max(effective_size(self._log_weights), 1))

    def add(self, points: Array, log_weights: Array) -> None:
        """Take in a batch of draws."""
        self._batches.append(points)
        self._log_weights = np.append(self._log_weights, log_weights)
        self._indices = np.append(self._indices, self._n_seen + np.arange(len(points)))
        self._n_seen += len(points)
        if len(self._indices) > self._limit:  # fewer draws take their place, with the same weight
            points, self._indices = self.resampled()
            each = log_sum(self._log_weights) - np.log(self._size)
            self._batches, self._log_weights = [points], np.full(self._size, each)

    def resampled(self) -> tuple[Array, Array]:
        """Return equally weighted draws, and the index of each among all that were added."""
        kept = resample(self._log_weights, self._size, self._rng)
        return np.concatenate(self._batches)[kept], self._indices[kept]


def weighted_mean(
    draw: Callable[[int], tuple[Array, Array]],
    density: Density,
    limits: tuple[int, int],
    rng: np.random.Generator,
    budget: Budget,
    least_share: float = 0.0,
) -> tuple[Integral, Array, Array]:
    """Average ``draw(n) -> (points, log_weights)`` until the error meets the budget's target.

    The number of draws stays within `limits`, and `least_share` is passed to `error_so_far`.
    Returns the integral, all the log weights, and the index among them of each resampled draw.
    """
    size = affordable(density, int(np.clip(BATCH_ELEMENTS // max(density.dim, 1), 512, 2**14)), 4)
    reservoir, batches = Reservoir(density.dim, rng), list[Array]()

    def error() -> float:
        return error_so_far(np.concatenate(batches), least_share, budget)

    for n in budget.batches("Sampling", error, *limits, size, density.cost + density.dim):
        points, log_weights = draw(n)
        reservoir.add(points, log_weights)
        batches.append(log_weights)
    log_weights, (draws, indices) = np.concatenate(batches), reservoir.resampled()
    return Integral(*log_mean(log_weights), draws, reservoir.n_effective), log_weights, indices
