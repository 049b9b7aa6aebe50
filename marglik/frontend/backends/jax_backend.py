"""The usual backend, which compiles a model's graph with JAX for batches of points.

Compilation is most of a first call, so as few functions as possible are compiled, and XLA compiles
them in the background. `base` describes what a backend returns.
"""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.frontend.backends.base import has_usable_gradient
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.backends.jax_ops import USUAL, Versions
from marglik.frontend.graph.terms import Graph
from marglik.numerics.compilation import OPTIMISED, Jitted
from marglik.numerics.parallel import in_threads
from marglik.numerics.precision import double_precision

# The most points in a batch. Each batch size costs a compilation, so a function has only one size,
# and short batches are padded.
BATCH = 128
# The lower and upper bound on the size of a batch of costly gradients. It is kept small because
# often only a few optimiser runs want gradients at once.
FOR_GRADIENTS = 8, 32
# The cost per point below which values are taken from the gradient function. A separate function
# for the values would take longer to compile than it saves.
CHEAP = 200
# The limit on the batch size times the size of the largest array that one point needs.
BATCH_ELEMENTS = 2**18
# The seconds of work above which batches are divided between two threads, since starting the
# threads then costs little in comparison.
WORTH_THREADS = 0.003


@dataclass(frozen=True)
class Traceable:
    """The density as a pure JAX function of one point, for loops that run under ``jax.jit``.

    ``parts(point, data)`` returns the log prior, the pointwise log likelihood, and the sum of
    the Potentials that count as likelihood. Pass `data` to the jitted loop as an argument and
    mark `parts` static: it stays the same object for as long as the model's graph does.
    """

    parts: Callable[[jax.Array, Any], tuple[jax.Array, jax.Array, jax.Array]]
    data: Any


class JaxBackend:
    """A graph's log densities and their gradient, compiled by JAX.

    The constructor raises if JAX cannot run the graph. If it `expects_gradients`, it starts to
    compile them, and raises if JAX cannot differentiate the graph. The attribute `cost` is the size
    of the largest array that one point needs.
    """

    @double_precision()
    def __init__(
        self, graph: Graph, versions: Versions = USUAL, expects_gradients: bool = True
    ) -> None:
        _warn_at_fork()
        self.versions, self._dim = versions, graph.dim
        self._graph = JaxGraph([graph.point], graph.parts(), versions=versions)
        self._on_device: dict[int, tuple[Array, jax.Array]] = {}  # by the id of each array
        self._seconds: dict[Any, float] = {}  # the time that a batch last took, by kernel
        parts = self.parts = self._graph.parts

        self.cost = max(_sizes(parts.trace(np.zeros(graph.dim), self.data()).jaxpr))
        self._size = min(BATCH, max(4, BATCH_ELEMENTS // max(self.cost, graph.dim)))
        cheap = expects_gradients and self.cost < CHEAP
        few = int(np.clip(self._size // 2, *FOR_GRADIENTS))
        self._gradient_size = self._size if cheap else min(self._size, few)

        # The function that gives the totals also gives the pointwise log likelihood, which saves a
        # compilation.
        def totals(data: Any, point: jax.Array, rows: jax.Array | None) -> Any:
            log_prior, pointwise, potentials = parts(point, data)
            kept = pointwise if rows is None else jnp.where(rows, pointwise, 0)
            return jnp.stack([log_prior, kept.sum() + potentials]), pointwise

        def with_gradient(data: Any, point: jax.Array, rows: Any, weights: Any) -> Any:
            log_densities, vjp, pointwise = jax.vjp(
                lambda x: totals(data, x, rows), point, has_aux=True
            )
            return jnp.concatenate([log_densities, *vjp(weights)]), pointwise if cheap else None

        def start(function: Jitted, size: int, *weights: jax.Array) -> None:
            function.ahead(self.data(), np.zeros((size, graph.dim)), None, *weights)

        gradients = self._gradients = Jitted(
            jax.vmap(with_gradient, (None, 0, None, None)), **OPTIMISED
        )
        if cheap:
            self._values: Any = lambda *arguments: gradients(*arguments, _powers(1, 1))
        else:  # The values are compiled first, because they are needed first.
            self._values = Jitted(jax.vmap(totals, (None, 0, None)), **OPTIMISED)
            start(self._values, self._size)
        if expects_gradients:
            start(gradients, self._gradient_size, _powers(1, 1))

    def has_gradient(self) -> bool:
        return has_usable_gradient(self, self._dim, min(self._size, 16))

    def values(self, points: Array, rows: Array | None) -> Array:
        return self._map(self._values, 0, self._size, points, rows)[:, :2]

    @double_precision()
    def gradients(self, points: Array, weights: tuple[float, float], rows: Array | None) -> Array:
        powers = _powers(*weights)
        return self._map(self._gradients, 0, self._gradient_size, points, rows, powers)

    def pointwise(self, points: Array) -> Array:
        return self._map(self._values, 1, self._size, points, None)

    @double_precision()
    def data(self) -> list[jax.Array]:
        """The model's current arrays on JAX's device, to which each is copied only once."""
        arrays, known = self._graph.arrays(), self._on_device
        self._on_device = {id(x): known.get(id(x)) or (x, jax.device_put(x)) for x in arrays}
        return [self._on_device[id(x)][1] for x in arrays]

    @double_precision()
    def _map(self, kernel: Any, output: int, size: int, points: Array, *arguments: Any) -> Array:
        """Run `kernel` on batches of `size` points, and join its output number `output`.

        The last batch is padded with copies of the last point, whose results are dropped.
        """
        count, data = len(points), self.data()
        if count % size:
            points = np.concatenate([points, np.repeat(points[-1:], -count % size, axis=0)])
        batches = [points[i : i + size] for i in range(0, count, size)]

        def run(share: list[Array]) -> list[Array]:
            start = time.perf_counter()
            started = [kernel(data, batch, *arguments)[output] for batch in share]
            # Results are awaited only now, so that XLA works while Python makes the calls.
            results = list(map(np.asarray, started))
            self._seconds[kernel] = (time.perf_counter() - start) / len(share)
            return results

        half = len(batches) // 2
        is_slow = self._seconds.get(kernel, 0) * len(batches) > WORTH_THREADS
        if half and is_slow and self._size == BATCH:  # XLA itself shares larger arrays among cores.
            results = in_threads(run, [batches[:half], batches[half:]])
        else:
            results = [run(batches)]
        return np.concatenate([*chain(*results)])[:count]


@lru_cache(maxsize=8)
def _powers(prior: float, likelihood: float) -> jax.Array:
    """The weights of the log prior and the log likelihood, as an array on JAX's device.

    They are cached because copying them to the device takes a third of a small batch's time.
    """
    return jax.device_put(np.array([prior, likelihood], dtype=float))


@cache
def _warn_at_fork() -> None:
    """Warn whenever this process forks from now on.

    JAX starts threads. A forked child inherits their locks, and may wait on them for ever.
    """
    message = (
        "marglik has started JAX in this process, so a forked child may hang. Call "
        "pm.sample(mp_ctx='spawn') or pm.sample(cores=1), or sample before you estimate."
    )
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(before=partial(warnings.warn, message, RuntimeWarning))


def _sizes(jaxpr: Any) -> Iterator[int]:
    """Yield the sizes of the arrays that depend on the point, and so grow with the batch."""
    varying = {id(jaxpr.jaxpr.invars[0])}
    yield 1
    for equation in jaxpr.eqns:
        if any(id(variable) in varying for variable in equation.invars):
            varying.update(map(id, equation.outvars))
            yield from (math.prod(variable.aval.shape) for variable in equation.outvars)
