"""Using further cores, for work whose time goes to XLA, LAPACK or large arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

# The most threads. Each holds arrays of its own, and all of them share one interpreter lock.
MOST_THREADS = 4
_T = TypeVar("_T")


def in_threads(function: Callable[..., _T], *arguments: Iterable[Any]) -> list[_T]:
    """Return what `map` would, as a list, with the calls spread over several threads.

    The calls must share no random generator, or the result would depend on their order.
    """
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS))
    try:
        return list(pool.map(_with_our_settings(function), *arguments))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a compilation


def in_background(function: Callable[[], _T]) -> Future[_T]:
    """Start the function in another thread, and return its future at once."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(_with_our_settings(function))
    pool.shutdown(wait=False)
    return future


def generators(rng: np.random.Generator, n: int) -> list[np.random.Generator]:
    """Return `n` independent generators, one for each call in a thread.

    They follow from the current state of `rng`, which ``rng.spawn`` would ignore.
    """
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=n)]


def _with_our_settings(function: Callable[..., _T]) -> Callable[..., _T]:
    """Wrap a function to run with this thread's NumPy and JAX settings, which a new one lacks."""
    errors, is_double = np.geterr(), jax.enable_x64.value

    def call(*arguments: Any) -> _T:
        with np.errstate(**errors), jax.enable_x64(is_double):
            return function(*arguments)

    return call
