"""The fallback backend, which uses PyTensor's NumPy evaluator for graphs that JAX cannot run."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import get_mode
from pytensor.gradient import NullTypeGradError

from marglik.compat import Array
from marglik.frontend.backends.base import detach, has_usable_gradient
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import current
from marglik.frontend.graph.terms import Graph
from marglik.numerics.budget import now, stop_if_overdue

# One call handles at most this many elements, counted as points × max(rows, coordinates).
BATCH_ELEMENTS = 2**20
# The seconds that one call should take at most, since a deadline is noticed only between calls.
CHUNK_SECONDS = 0.5


class PyTensorBackend:
    """A backend that runs any graph, and has a gradient if all of the graph's Ops have one."""

    def __init__(self, graph: Graph) -> None:
        mode = get_mode("FAST_COMPILE").including("canonicalize", "stabilize")
        rewritten, self._shared = detach([graph.point], graph.parts(), mode)
        point, *data = rewritten.inputs
        log_prior, pointwise, potentials = rewritten.outputs
        rows, weights = pt.vector(dtype="bool"), pt.vector(dtype="float64", shape=(2,))
        log_densities = pt.stack([log_prior, pt.switch(rows, pointwise, 0).sum() + potentials])

        self._discrete = any(block.discrete for block in graph.blocks)
        self._pointwise = Batched([point], [pointwise], data)
        self._values = Batched([point], [log_densities], [*data, rows])
        self._n_rows = graph.n_rows
        self.cost = 10 * self._n_rows  # NumPy takes about ten times as long as JAX for each row.
        self._size, self._largest = 1, max(4, BATCH_ELEMENTS // max(self._n_rows, graph.dim, 1))
        self._dim, self._gradients = graph.dim, None
        with suppress(NotImplementedError, NullTypeGradError):
            gradient = pytensor.grad(
                None, point, known_grads={log_densities: weights}, disconnected_inputs="ignore"
            )
            self._gradients = Batched(
                [point], [pt.concatenate([log_densities, gradient])], [*data, rows, weights]
            )

    def has_gradient(self) -> bool:
        try:
            return self._gradients is not None and has_usable_gradient(self, self._dim, 2)
        except NotImplementedError:
            return False

    def values(self, points: Array, rows: Array | None) -> Array:
        return self._map(self._values, points, 2, self._mask(rows))

    def gradients(self, points: Array, weights: tuple[float, float], rows: Array | None) -> Array:
        assert self._gradients
        width = 2 + points.shape[1]
        return self._map(self._gradients, points, width, self._mask(rows), np.array(weights))

    def pointwise(self, points: Array) -> Array:
        return self._map(self._pointwise, points, self._n_rows)

    def _mask(self, rows: Array | None) -> Array:
        return np.ones(self._n_rows, dtype=bool) if rows is None else rows

    def _map(self, function: Batched, points: Array, width: int, *fixed: Array) -> Array:
        """Evaluate `function` in chunks of about `CHUNK_SECONDS`, giving shape (point, width)."""
        arguments = [*map(current, self._shared), *fixed]
        found, done = list[Array](), 0
        while done < len(points) or not found:
            stop_if_overdue()
            chunk, start = points[done : done + self._size], now()
            found.append(self._guarded(function, width, arguments, chunk))
            done, seconds_per_point = done + len(chunk), (now() - start) / max(len(chunk), 1)
            # The size of the chunks changes no value, only how soon a deadline is noticed.
            self._size = int(
                np.clip(CHUNK_SECONDS / max(seconds_per_point, 1e-9), 1, self._largest)
            )
        return np.concatenate(found)

    def _guarded(self, function: Batched, width: int, fixed: list[Array], points: Array) -> Array:
        """Evaluate `function`, isolating by bisection the points at which NumPy raises.

        JAX returns a value at such points without raising, and this backend must do the same. A
        point with a singular matrix gets NaN, and one with an index outside its support gets -inf.
        """
        try:
            return function(points, *fixed)[0]
        except (np.linalg.LinAlgError, IndexError) as error:
            is_index = isinstance(error, IndexError)
            if is_index and not self._discrete:
                raise
            if len(points) == 1:
                return np.full((1, width), -np.inf if is_index else np.nan)
            halves = np.array_split(points, 2)
            return np.concatenate([self._guarded(function, width, fixed, half) for half in halves])
