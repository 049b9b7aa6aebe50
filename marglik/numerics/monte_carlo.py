"""The mean of importance weights: its error, its checks, and draws resampled from it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from marglik import compat
from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.proposals.mixture import log_sum
from marglik.results import Check

CHUNK_ELEMENTS = 2**21
KEPT_ELEMENTS = 2**24
EVEN = 6.0  # weights within this multiple of their mean have no tail to fit


def log_mean(log_weights: Array) -> tuple[float, float]:
    """The log of the mean weight, and its standard error."""
    n = len(log_weights)
    value = float(log_sum(log_weights) - np.log(n))
    if not np.isfinite(value):
        return value, np.inf
    return value, float(np.exp(log_weights - value).std(ddof=1) / np.sqrt(n))


def effective_size(log_weights: Array) -> float:
    """Kish's effective sample size."""
    return float(np.nan_to_num(np.exp(2 * log_sum(log_weights) - log_sum(2 * log_weights))))


def resample(log_weights: Array, n: int, rng: np.random.Generator) -> Array:
    """Indices chosen by systematic resampling."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(cumulative, (np.arange(n) + rng.random()) / n * cumulative[-1])


def tail_check(log_weights: Array, advice: str, threshold: float) -> Check:
    """Pareto k of the weights (Vehtari and others 2024), unless they are nearly equal."""
    largest = np.exp(log_weights.max() - log_mean(log_weights)[0])
    if largest <= EVEN:
        return Check.at_most("largest weight", largest, EVEN, advice)
    relative = np.maximum(log_weights - log_weights.max(), -700)
    tail = np.sort(relative)[-int(3 * np.sqrt(len(relative))) :]
    if tail[0] > -0.1:  # the weights are bounded, and many reach the bound
        return Check.at_most("spread of top weights", -tail[0], 0.1, advice)
    return Check.at_most("Pareto k", compat.psis(relative[None])[1][0], threshold, advice)


def weighted_mean(
    draw: Callable[[int], tuple[Array, Array]],
    dim: int,
    limits: tuple[int, int],
    route: str,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Integral, Array]:
    """Average ``draw(n) -> (points, log_weights)`` until the error meets the budget's target.

    The number of draws stays within `limits`. Returns the log weights too, for checking.
    """
    fewest, most = limits
    chunk = 512 * max(1, min(32, CHUNK_ELEMENTS // (512 * max(dim, 1))))
    pool, pool_weights = np.empty((0, dim)), np.empty(0)
    batches: list[Array] = []
    n, wanted = 0, fewest
    while n < wanted and not (batches and budget.expired):
        points, log_weights = draw(min(chunk, most - n, 512 * -((n - wanted) // 512)))
        batches.append(log_weights)
        n += len(points)
        pool, pool_weights = np.concatenate([pool, points]), np.append(pool_weights, log_weights)
        if len(pool) > max(2 * N_DRAWS, min(2**16, KEPT_ELEMENTS // max(dim, 1))):
            pool, pool_weights = _thin(pool, pool_weights, rng)
        budget.report(f"Sampling ({route})", n / wanted)
        if n >= wanted:
            excess = (log_mean(np.concatenate(batches))[1] / budget.target_se) ** 2
            wanted = n if excess <= 1 else int(min(most, 1.1 * n * min(excess, 8)))

    log_weights = np.concatenate(batches)
    value, se = log_mean(log_weights)
    draws = (
        pool[rng.permutation(resample(pool_weights, N_DRAWS, rng))] if np.isfinite(value) else pool
    )
    n_effective = 1 / (1 / N_DRAWS + 1 / max(effective_size(pool_weights), 1))
    return Integral(value, se, route, draws, n_effective), log_weights


def _thin(points: Array, log_weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Replace weighted draws by fewer that carry the same total weight."""
    total = float(log_sum(log_weights))
    chosen = resample(log_weights, N_DRAWS, rng) if np.isfinite(total) else np.arange(N_DRAWS)
    return points[chosen], np.full(N_DRAWS, total - np.log(N_DRAWS))
