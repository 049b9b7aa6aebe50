"""The density for jitted loops: on all rows or a minibatch, in float64 or float32."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import get_mode
from pytensor.link.jax.dispatch import jax_funcify

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.backends.base import current, detach
from marglik.frontend.backends.jax_backend import lift_constants
from marglik.frontend.backends.steady_clip import steady_clips
from marglik.frontend.graph.rows import cut, not_by_rows, row_layout
from marglik.frontend.graph.terms import Block, Graph
from marglik.frontend.target import Target

Terms: TypeAlias = Callable[[jax.Array, Any, Any], tuple[jax.Array, jax.Array]]


class Density:
    """The target's density as a JAX function, with its data and a source of minibatches.

    A loop is a function whose first argument is ``terms(point, data, rows)``, which returns
    the log prior and the log likelihood; with a minibatch, the latter is scaled up to be unbiased
    for all the data. `Target.rows` is respected, and `Target.log_prior_mass` is left out.

    Parameters
    ----------
    target
        A target that JAX can run.
    batch_size
        Rows in a minibatch. None, or as many as there are, means all of them.
    dtype
        The precision in which loops run.
    latent
        The coordinates of a free variable with a value per row. A minibatch's point then has
        only its own rows of them, in their place, and their log prior is scaled up too.

    Attributes
    ----------
    n_rows
        How many rows a minibatch is drawn from.
    """

    def __init__(
        self,
        target: Target,
        batch_size: int | None = None,
        dtype: str = "float64",
        latent: Block | None = None,
    ) -> None:
        if dtype not in ("float64", "float32"):
            raise EvidenceError(f"dtype is {dtype!r}; choose 'float64' or 'float32'.")
        whole, graph = target.traceable(), target.compiled.graph
        self.target, self.dtype = target, dtype
        kept, self.n_rows = target.rows, graph.n_rows
        if batch_size is not None:
            layout = row_layout(target.model, graph, latent)
            by_row = np.ones(layout.shape, dtype=bool) if kept is None else kept[layout]
            self._pool = np.flatnonzero(by_row.any(axis=1))
            self.n_rows, self._until_shuffle = len(self._pool), 0
        self.batch_size = batch_size if batch_size and batch_size < self.n_rows else None

        # Kept with the model, so that a later call reuses the loops and a dropped model frees them.
        kernels, key = target.compiled.kernels, (self.batch_size, dtype)
        with self._precision():
            if key not in kernels:
                kernels[key] = (
                    _Kernel(whole.parts, None)
                    if self.is_exact
                    else _convert(target.model, graph, self.batch_size, latent)
                )
            self._kernel: _Kernel = kernels[key]
            arrays = whole.data if self._kernel.arrays is None else self._kernel.arrays()
            self._data = jax.device_put((arrays, by_row if self.batch_size else kept, self.n_rows))
        if self.batch_size:
            self._refuse_mixed_rows(layout, latent)

    @property
    def is_exact(self) -> bool:
        """Whether loops see all the data, in float64."""
        return self.batch_size is None and self.dtype == "float64"

    def run(self, loop: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Return ``loop(terms, data, *arguments, **static)``, compiled on first use."""
        loops = self._kernel.loops
        if loop not in loops:
            loops[loop] = jax.jit(partial(loop, self._kernel.terms), static_argnames=tuple(static))
        with self._precision():
            return loops[loop](self._data, *arguments, **static)

    def draw_rows(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array | None:
        """Independent minibatches without repeated rows, or None if all the data are used.

        Each is a window on the shuffled rows. They are reshuffled about once an epoch, so the
        cost of a minibatch does not grow with the data.
        """
        if self.batch_size is None:
            return None
        if self._until_shuffle <= 0:
            self._pool, self._until_shuffle = rng.permutation(self._pool), self.n_rows
        places = rng.integers(self.n_rows, size=(*shape, 1)) + np.arange(self.batch_size)
        self._until_shuffle -= places.size
        return np.asarray(self._pool.take(places, mode="wrap"), dtype=np.int32)

    def count(self, gradients: int) -> None:
        """Add to the target's work, counting a minibatch as its share of the data."""
        share = (self.batch_size or 1) / (self.n_rows if self.batch_size else 1)
        self.target.work["gradients"] += round(gradients * share)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """With 64-bit types off, JAX reads every float64 in the graph as float32."""
        with jax.enable_x64(self.dtype == "float64"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            yield

    def _refuse_mixed_rows(self, layout: Array, latent: Block | None) -> None:
        """Compare one minibatch with the same rows of the whole likelihood."""
        rng, whole = np.random.default_rng(0), self.target.traceable()
        point = rng.normal(0, 0.1, self.target.dim)
        rows = rng.permutation(len(layout))[: self.batch_size].astype(np.int32)
        expected = np.asarray(whole.parts(jnp.asarray(point), whole.data)[1])[layout[rows]]
        if latent:
            before, own, after = np.split(point, [latent.span.start, latent.span.stop])
            point = np.concatenate([before, own.reshape(latent.shape)[rows].ravel(), after])
        tolerance = 1e-7 if self.dtype == "float64" else 1e-3
        try:
            with self._precision():
                found = self._kernel.parts(point, [rows, *self._data[0]])[1]
            np.testing.assert_allclose(found, expected, tolerance, tolerance)
        except Exception as error:  # shapes that do not fit fail in each Op's own way
            raise not_by_rows() from error


class _Kernel:
    """One compiled form of the density, and the loops that have been compiled over it."""

    def __init__(self, parts: Callable[..., Any], arrays: Callable[[], list[Array]] | None) -> None:
        def terms(point: jax.Array, data: Any, rows: jax.Array | None) -> Any:
            values, kept, n_rows = data
            log_prior, pointwise, potentials = parts(
                point, values if rows is None else [rows, *values]
            )
            if kept is not None:
                pointwise = jnp.where(kept if rows is None else kept[rows], pointwise, 0)
            scale = 1 if rows is None else n_rows / len(rows)
            return log_prior, scale * pointwise.sum() + potentials

        self.parts, self.arrays, self.terms = parts, arrays, terms
        self.loops: dict[Callable[..., Any], Callable[..., Any]] = {}


def _convert(
    model: pm.Model, graph: Graph, batch_size: int | None, latent: Block | None
) -> _Kernel:
    """The graph in JAX. With a minibatch, its rows come first among the data."""
    point, outputs, rows = graph.point, graph.parts(), None
    mode = get_mode("JAX").excluding("fusion")
    if batch_size is not None:
        rows = pytensor.shared(np.zeros(batch_size, dtype=np.int32), shape=(batch_size,))
        point, outputs = cut(model, graph, rows, latent)
    rewritten, shared = detach(point, outputs, mode)
    if rows is not None and rows not in shared:
        raise not_by_rows()
    constants = lift_constants(rewritten)
    steady_clips(rewritten)
    function = jax_funcify(rewritten)
    others = [variable for variable in shared if variable is not rows]
    place = None if rows is None else shared.index(rows)

    @jax.jit
    def parts(point: jax.Array, data: list[Any]) -> Any:
        if place is not None:
            data = [*data[1 : place + 1], data[0], *data[place + 1 :]]
        return tuple(function(point, *data))

    return _Kernel(parts, lambda: [*map(current, others), *constants])
