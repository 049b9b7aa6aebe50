"""The `Terms` of a model, compiled by JAX for one choice of its latent variables.

The collapsed route needs each term of the log joint separately, with its derivatives in the latent
coordinates. Throughout, θ stands for the global coordinates and u for the latent ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.backends.recurrences import find_recurrences
from marglik.frontend.graph.terms import Graph
from marglik.numerics.compilation import OPTIMISED, UNOPTIMISED, Jitted
from marglik.numerics.meter import Meter
from marglik.numerics.structure import Block

# The usual number of latent draws that one call evaluates.
BATCH = 8
# The limit on the draws in a call times the number of terms, which shrinks a large model's batch.
BATCH_ELEMENTS = 2**15
# The most draws in a call that has to read a large matrix, whose cost the draws then share.
LARGE_BATCH = 32
# The draws in a call when a fine quadrature rule has many nodes and the model has few terms.
MANY_DRAWS = 128
# The number of passes (directional derivatives) times terms, beyond which making all the passes in
# one call saves little.
PASS_ELEMENTS = 2**17
# The limit on the columns of a dense Hessian that are computed at once, times the number of terms.
HESSIAN_ELEMENTS = 2**21
# The most terms, times passes, for which a function of one point is not worth optimising. Most of
# its time goes to the call itself.
FEW_ELEMENTS = 2000


class Kernels:
    """The jitted functions behind `JaxTerms`, each of which is compiled when first used.

    Each function takes the data, θ and u as its first arguments. The terms come in this order: the
    likelihood, each part of the prior, the log Jacobian of any recurrences, and minus the log of
    the prior's mass.
    """

    def __init__(
        self, graph: Graph, summands: JaxGraph, latent: Sequence[Block], constraints: Sequence[str]
    ) -> None:
        recurrences = find_recurrences(graph, latent)
        self._graphs = [summands, *(recurrence.graph for recurrence in recurrences)]
        first, *others = (np.zeros(block.size) for block in graph.blocks)
        shapes = jax.eval_shape(summands.parts, first, [*others, *self.arrays()[0]])
        sizes = [*(shape.size for shape in shapes), 1, 1]  # and the Jacobian, and the prior's mass
        is_single = dict(zip(graph.prior, (shape.size == 1 for shape in shapes[1:]), strict=True))
        self.restrictions = tuple(name for name in constraints if is_single[name])
        is_global = [name not in (block.name for block in latent) for name in graph.prior]
        self.in_prior = np.repeat([False, *is_global, False, True], sizes)
        self.n_likelihood, self.n_terms = sizes[0], sum(sizes)
        shared = sum(array.size for array in self.arrays()[0]) // (BATCH * self.n_terms)
        self.batch = max(min(BATCH, BATCH_ELEMENTS // self.n_terms), min(shared, LARGE_BATCH), 1)

        def by_block(data: Any, theta: jax.Array, u: jax.Array) -> tuple[list[jax.Array], Any]:
            """Each block's coordinates in the model, and the log Jacobian of the recurrences."""
            pieces, taken, log_jacobian = [], [0, 0], jnp.zeros(())
            for block in graph.blocks:
                side = int(block in latent)
                pieces.append((theta, u)[side][taken[side] : taken[side] + block.size])
                taken[side] += block.size
            for recurrence, arrays in zip(recurrences, data.arrays[1:], strict=True):
                pieces, log_determinant = recurrence.innovations(pieces, arrays)
                log_jacobian += log_determinant
            return pieces, log_jacobian

        def terms(data: Any, theta: jax.Array, u: jax.Array) -> jax.Array:
            (first, *others), log_jacobian = by_block(data, theta, u)
            likelihood, *priors = summands.parts(first, [*others, *data.arrays[0]])
            if data.kept is not None:
                likelihood = jnp.where(data.kept, likelihood, 0)
            priors = [
                jnp.zeros(1) if name in self.restrictions else prior
                for name, prior in zip(graph.prior, priors, strict=True)
            ]
            return jnp.concatenate([likelihood, *priors, jnp.array([log_jacobian, -data.log_mass])])

        def allows(data: Any, theta: jax.Array, u: jax.Array) -> jax.Array:
            (first, *others), _ = by_block(data, theta, u)
            _, *priors = summands.parts(first, [*others, *data.arrays[0]])
            by_name = dict(zip(graph.prior, priors, strict=True))
            return jnp.all(jnp.stack([by_name[name] for name in self.restrictions]) == 0)

        def derivatives(data: Any, theta: Any, u: Any, a: Any, b: Any) -> Any:
            def along_a(x: jax.Array) -> Any:
                return jax.jvp(lambda x: terms(data, theta, x), (x,), (a,))

            (values, slopes), (_, curvatures) = jax.jvp(along_a, (u,), (b,))
            return values, slopes, curvatures

        def gradient(data: Any, theta: Any, u: Any, weights: Any) -> jax.Array:
            return jax.vjp(lambda x: terms(data, theta, x), u)[1](weights)[0]

        def global_gradient(data: Any, theta: Any, latents: Any, weights: Any) -> jax.Array:
            each = jax.vmap(terms, (None, None, 0))
            return jax.vjp(lambda x: each(data, x, latents), theta)[1](weights)[0]

        def expansion(data: Any, theta: Any, u: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
            def with_values(x: jax.Array) -> tuple[jax.Array, jax.Array]:
                values, vjp = jax.vjp(lambda x: terms(data, theta, x), x)
                return vjp(jnp.ones(self.n_terms))[0], values

            slope, column, values = jax.linearize(with_values, u, has_aux=True)
            n_chunks = -(-len(u) * self.n_terms // HESSIAN_ELEMENTS)
            size = -(-len(u) // n_chunks)
            axes = jnp.eye(n_chunks * size, len(u)).reshape(n_chunks, size, -1)
            return values, slope, jax.lax.map(jax.vmap(column), axes).reshape(-1, len(u))[: len(u)]

        def to_point(data: Any, theta: Any, u: Any) -> jax.Array:
            return jnp.concatenate(by_block(data, theta, u)[0])

        self.is_small = self.n_terms <= FEW_ELEMENTS
        at_one_point = UNOPTIMISED if self.is_small else OPTIMISED
        self.to_point = Jitted(to_point, **at_one_point)
        self.allows = Jitted(allows, **at_one_point)
        self.derivatives = Jitted(derivatives, **at_one_point)
        passes = jax.vmap(derivatives, (None, None, None, 0, 0), (None, 0, 0))
        self.few_passes, self.passes = Jitted(passes, **UNOPTIMISED), Jitted(passes, **OPTIMISED)
        self.values = Jitted(jax.vmap(terms, (None, None, 0)), **OPTIMISED)
        self.gradients = Jitted(jax.vmap(gradient, (None, None, 0, None)), **OPTIMISED)
        self.global_gradient = Jitted(global_gradient, **OPTIMISED)
        self.expansion = Jitted(expansion, **OPTIMISED)

    def arrays(self) -> list[list[Array]]:
        """The model's current data."""
        return [graph.arrays() for graph in self._graphs]

    def bound(self, rows: Array | None, log_mass: float, meter: Meter) -> JaxTerms:
        """The terms on the current data, keeping only the observations in the mask `rows`."""
        kept = (
            None
            if rows is None
            else np.pad(rows, (0, self.n_likelihood - len(rows)), constant_values=True)
        )
        data, ones = jax.device_put((_Data(self.arrays(), kept, log_mass), np.ones(self.n_terms)))
        return JaxTerms(self, data, ones, self.in_prior, self.batch, meter)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Data:
    """The arguments of the kernels that can change without a new compilation."""

    arrays: Any
    kept: Any
    log_mass: Any


@dataclass(frozen=True, eq=False)
class JaxTerms:
    """`Kernels` bound to the current data. The protocol `Terms` documents the methods.

    The `meter` is charged one evaluation for each pass over all the terms.
    """

    kernels: Kernels
    data: _Data
    ones: jax.Array
    in_prior: Array
    batch: int
    meter: Meter

    def values(self, theta: Array, latents: Array) -> Array:
        self.meter.charge("values", len(latents))
        # Gaussian latents are drawn one at a time, so this saves them a compilation.
        if len(latents) == 1 and self.kernels.is_small:
            (u,) = latents
            return np.asarray(self.kernels.derivatives(self.data, theta, u, u, u)[0])[None]
        return self._map(self.kernels.values, theta, latents)

    def derivatives(self, theta: Array, u: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
        self.meter.charge("gradients", 1)
        values, slopes, curvatures = self.kernels.derivatives(self.data, theta, u, a, b)
        return np.asarray(values), np.asarray(slopes), np.asarray(curvatures)

    def compile_ahead(self, theta: Array, u: Array, with_gradients: bool) -> None:
        latents = np.tile(u, (self.batch, 1))
        self.kernels.values.ahead(self.data, theta, latents)
        if with_gradients:
            self.kernels.gradients.ahead(self.data, theta, latents, self.ones)

    def passes(self, a: Array, b: Array) -> Callable[[Array, Array], tuple[Array, Array, Array]]:
        kernels, n_elements = self.kernels, len(a) * self.kernels.n_terms
        if len(a) > 1 and n_elements <= PASS_ELEMENTS:
            kernel = kernels.few_passes if n_elements <= FEW_ELEMENTS else kernels.passes
            on_device = jax.device_put((a, b))

            def at_once(theta: Array, u: Array) -> tuple[Array, Array, Array]:
                self.meter.charge("gradients", len(a))
                values, slopes, curvatures = kernel(self.data, theta, u, *on_device)
                return np.asarray(values), np.asarray(slopes), np.asarray(curvatures)

            return at_once
        pairs = jax.device_put(list(zip(a, b, strict=True)))

        def in_turn(theta: Array, u: Array) -> tuple[Array, Array, Array]:
            found = (self.derivatives(theta, u, *pair) for pair in pairs)
            values, slopes, curvatures = zip(*found, strict=True)
            return values[0], np.array(slopes), np.array(curvatures)

        return in_turn

    @property
    def restrictions(self) -> tuple[str, ...]:
        return self.kernels.restrictions

    def allows(self, theta: Array, u: Array) -> bool:
        return not self.restrictions or bool(self.kernels.allows(self.data, theta, u))

    def gradients(self, theta: Array, latents: Array, weights: Array | None = None) -> Array:
        self.meter.charge("gradients", len(latents))
        weighted = self.ones if weights is None else weights
        return self._map(self.kernels.gradients, theta, latents, weighted)

    def global_gradient(self, theta: Array, latents: Array, weights: Array) -> Array:
        self.meter.charge("gradients", len(latents))
        return np.asarray(self.kernels.global_gradient(self.data, theta, latents, weights))

    def expansion(self, theta: Array, u: Array) -> tuple[Array, Array, Array]:
        self.meter.charge("gradients", 1 + len(u))
        values, gradient, hessian = self.kernels.expansion(self.data, theta, u)
        return np.asarray(values), np.asarray(gradient), np.asarray(hessian)

    def to_point(self, theta: Array, u: Array) -> Array:
        return np.asarray(self.kernels.to_point(self.data, theta, u))

    def _map(self, kernel: Callable[..., Any], theta: Array, latents: Array, *more: Any) -> Array:
        """Run `kernel` on `latents` in padded batches of few sizes, as each size is compiled."""
        count = len(latents)
        size = 1 if count == 1 and self.batch > BATCH else self.batch
        if count >= MANY_DRAWS and MANY_DRAWS * len(self.in_prior) <= PASS_ELEMENTS:
            size = MANY_DRAWS
        if count % size:
            latents = np.concatenate([latents, np.repeat(latents[-1:], -count % size, axis=0)])
        parts = [
            kernel(self.data, theta, latents[i : i + size], *more) for i in range(0, count, size)
        ]
        return (np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0]))[:count]
