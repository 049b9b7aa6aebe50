"""A density for loops under ``jax.jit``: on all rows or a minibatch, in float64 or float32."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.numerics.compilation import Jitted
from marglik.numerics.density import Density
from marglik.numerics.meter import Meter
from marglik.numerics.precision import precision

Terms: TypeAlias = Callable[[jax.Array, Any, Any], tuple[jax.Array, jax.Array]]


@dataclass(frozen=True, eq=False)
class Kernel:
    """One compiled form of a density, and the loops that have been compiled over it.

    ``parts(point, arrays)`` gives the log prior, the pointwise log likelihood and the rest of
    the log likelihood. A minibatch's rows come first among the arrays.
    """

    parts: Callable[..., Any]
    arrays: Callable[[], list[Any]] = list
    loops: dict[Callable[..., Any], Jitted] = field(default_factory=dict)


@dataclass(eq=False)
class Traced:
    """A density that runs compiled loops, whose first argument is ``terms(point, data, rows)``.

    `terms` returns the log prior, without `log_prior_mass`, and the log likelihood of the rows that
    are `kept`. With a minibatch, the log likelihood is scaled up to be unbiased for all of them.

    Attributes
    ----------
    density
        The same density on all the data and in float64, by which results are scored.
    kept
        A mask of the observations, or None for all. With minibatches it is shaped (row, term).
    n_rows
        How many rows a minibatch is drawn from.
    """

    density: Density
    kernel: Kernel
    dtype: str = "float64"
    batch_size: int | None = None
    kept: Any = None
    log_prior_mass: float = 0.0
    meter: Meter = field(default_factory=Meter)

    def __post_init__(self) -> None:
        self._pool = np.flatnonzero(self.kept.any(axis=1)) if self.batch_size else np.empty(0)
        self.n_rows, self._until_shuffle = len(self._pool), 0
        self.is_exact = self.batch_size is None and self.dtype == "float64"
        with precision(self.dtype):
            self.data = jax.device_put((self.kernel.arrays(), self.kept, self.n_rows))

    def run(self, loop: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Return ``loop(terms, data, *arguments, **static)``, compiled on first use."""
        loops, terms = self.kernel.loops, partial(_terms, self.kernel.parts)
        if loop not in loops:  # the filter on warnings is for tracing only, as threads share it
            loops[loop] = Jitted(precision(self.dtype)(partial(loop, terms)))
        with jax.enable_x64(self.dtype == "float64"):
            return loops[loop](self.data, *arguments, **static)

    def draw_rows(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array | None:
        """Independent minibatches without repeated rows, or None if all the data are used.

        Each is a window on the shuffled rows. They are reshuffled about once an epoch, so the
        cost of a minibatch does not grow with the data.
        """
        if self.batch_size is None:
            return None
        if self._until_shuffle <= 0:
            self._pool, self._until_shuffle = rng.permutation(self._pool), self.n_rows
        indices = rng.integers(self.n_rows, size=(*shape, 1)) + np.arange(self.batch_size)
        self._until_shuffle -= indices.size
        return np.asarray(self._pool.take(indices, mode="wrap"), dtype=np.int32)

    def count(self, gradients: int) -> None:
        """Charge gradients to the `meter`, counting a minibatch as its fraction of the data."""
        fraction = self.batch_size / self.n_rows if self.batch_size else 1
        self.meter.charge("gradients", round(gradients * fraction))


def _terms(parts: Callable[..., Any], point: jax.Array, data: Any, rows: jax.Array | None) -> Any:
    arrays, kept, n_rows = data
    log_prior, pointwise, rest = parts(point, arrays if rows is None else [rows, *arrays])
    if kept is not None:
        pointwise = jnp.where(kept if rows is None else kept[rows], pointwise, 0)
    return log_prior, (1 if rows is None else n_rows / len(rows)) * pointwise.sum() + rest
