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

BATCH_ELEMENTS, KEPT_ELEMENTS = 2**21, 2**24  # coordinates drawn at once, and held: 16 and 128 MB
PARETO_K = 0.6  # stricter than the usual 0.7, near which the standard error comes out too small
EVEN = 6.0  # weights within this multiple of their mean have no tail, and Pareto k is noise
FLAT_TOP = 0.1  # nats; so too where the largest weights lie this close to one bound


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
    if not np.isfinite(value):
        return value, np.inf
    return value, float(np.exp(log_weights - value).std(ddof=1) / np.sqrt(n))


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size."""
    return float(np.nan_to_num(np.exp(2 * log_sum(log_weights) - log_sum(2 * log_weights))))


def resample(log_weights: Array, n: int, rng: np.random.Generator) -> Array:
    """Indices chosen by systematic resampling, in random order; evenly if no weight is positive."""
    cumulative = np.cumsum(np.nan_to_num(np.exp(log_weights - log_weights.max()), nan=1))
    places = (np.arange(n) + rng.random()) / n * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, places))


def tail_check(log_weights: Array, advice: str, threshold: float) -> Check:
    """Pareto k of the weights (Vehtari and others 2024), unless they have no tail."""
    largest = np.exp(log_weights.max() - log_mean(log_weights)[0])
    if largest <= EVEN:
        return Check.at_most("largest weight", largest, EVEN, advice)
    relative = np.maximum(log_weights - log_weights.max(), -700)
    spread = -np.sort(relative)[-int(3 * np.sqrt(len(relative)))]  # over the tail that PSIS fits
    if spread < FLAT_TOP:
        return Check.at_most("spread of top weights", spread, FLAT_TOP, advice)
    return Check.at_most("Pareto k", pareto_k(relative), threshold, advice)


def pareto_k(log_weights: Array) -> float:
    """The shape of a generalised Pareto fit to the largest weights (Zhang and Stephens 2009).

    It is ArviZ's number, whose import would add a third to a small model's first call.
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
    """The se; or 0 below an effective share that is hopeless, which leaves the time to others."""
    budget.report(se=(se := log_mean(log_weights)[1]))
    return 0 if effective_size(log_weights) < least_share * len(log_weights) else se


def weighted_mean(
    draw: Callable[[int], tuple[Array, Array]],
    density: Density,
    limits: tuple[int, int],
    rng: np.random.Generator,
    budget: Budget,
    least_share: float = 0.0,
) -> tuple[Integral, Array, Array]:
    """Average ``draw(n) -> (points, log_weights)`` until the error meets the budget's target.

    The number of draws stays within `limits`, and see `error_so_far` for `least_share`. Returns
    the log weights too, for checking, and the place of each resampled draw among them.
    """
    dim = density.dim
    size = affordable(density, int(np.clip(BATCH_ELEMENTS // dim, 512, 2**14)), 128)
    room = np.clip(KEPT_ELEMENTS // dim, 2 * N_DRAWS, 2**16)
    pool, pool_weights, places = np.empty((0, dim)), np.empty(0), np.empty(0, dtype=int)
    every: list[Array] = []

    def error() -> float:
        return error_so_far(np.concatenate(every), least_share, budget)

    for n in budget.batches("Sampling", error, *limits, size, density.cost + dim):
        points, log_weights = draw(n)
        places = np.append(places, sum(map(len, every)) + np.arange(n))
        every.append(log_weights)
        pool, pool_weights = np.concatenate([pool, points]), np.append(pool_weights, log_weights)
        if len(pool) > room:  # fewer draws take their place, with the same total weight
            kept = resample(pool_weights, N_DRAWS, rng)
            pool, places = pool[kept], places[kept]
            pool_weights = np.full(N_DRAWS, log_sum(pool_weights) - np.log(N_DRAWS))

    log_weights, kept = np.concatenate(every), resample(pool_weights, N_DRAWS, rng)
    n_effective = 1 / (1 / N_DRAWS + 1 / max(effective_size(pool_weights), 1))
    return Integral(*log_mean(log_weights), pool[kept], n_effective), log_weights, places[kept]
