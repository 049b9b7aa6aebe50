"""JAX's 64-bit types, which are switched on or off for one thread and for one block at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute in float64, whatever the user has chosen for their own JAX code.

    Unlike ``jax.enable_x64`` itself, it can decorate a function that several threads run at once.
    """
    with jax.enable_x64(True):
        yield


@contextmanager
def precision(dtype: str) -> Iterator[None]:
    """Compute in `dtype`. With 64-bit types off, JAX reads every float64 in a graph as float32."""
    with jax.enable_x64(dtype == "float64"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        yield
