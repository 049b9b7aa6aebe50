"""Classifiers for the noisy XOR: `mlp`'s own graph, trained by plain gradient descent."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt

from marglik.compat import Array
from marglik.divergence.integration import PairFunction
from marglik.frontend.backends.forward import traced
from marglik.models import mlp

Weights: TypeAlias = list[Any]  # one array for each of a model's variables


class Classifier:
    """A 2-5-2 ReLU network; or if `convex`, a softmax regression on x₁, x₂ and x₁x₂."""

    def __init__(self, convex: bool) -> None:
        self._convex = convex
        x, hidden = self._features(np.zeros((2, 2))), () if convex else 5
        self.model = mlp(x, [0, 1], hidden, n_classes=2, activation="relu")
        node = self.model["y"].owner
        (probabilities,) = node.op.dist_params(node)
        self.shapes, self._forward = traced(self.model, self.model["x"], pt.log(probabilities))
        self._scores = jax.jit(self.scores)
        # XLA may otherwise skip roundings, and so flatter float16.
        exact = {"xla_allow_excess_precision": False}
        self.descend = jax.jit(self._descend, static_argnames="batch", compiler_options=exact)

    @property
    def size(self) -> int:
        """The number of weights and biases."""
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def start(self, rng: np.random.Generator) -> Weights:
        """Each weight uniform on (−1, 1)."""
        return [rng.uniform(-1, 1, shape) for shape in self.shapes.values()]

    def scores(self, batch: Weights, x: Any, y: Any) -> jax.Array:
        """log q(y | x) for weights stacked along a first axis, in their own precision."""
        both = self._forward(self._features(x).astype(batch[0].dtype), batch)
        return jnp.where(y == 1, both[..., 1], both[..., 0])

    def log_q(self, batch: Weights) -> PairFunction:
        """`scores` in float64, as the divergences take it."""
        wide = [np.asarray(block, dtype=float) for block in batch]
        return lambda x, y: np.asarray(self._scores(wide, x, y))

    def loss(self, weights: Weights, x: Any, y: Any, shares: Any = None) -> jax.Array:
        """The mean log loss of one classifier, with each pair's share equal unless given."""
        scores = self.scores([block[None] for block in weights], x, y)[0]
        return -(scores.mean() if shares is None else scores @ shares)

    def _descend(
        self, weights: Weights, x: Array, y: Array, n: int, rate: float, steps: int, *, batch: int
    ) -> Weights:
        """Take steps on successive batches of the first `n` pairs, in the weights' precision."""

        def step(number: jax.Array, now: Weights) -> Weights:
            rows = (jax.lax.dynamic_slice_in_dim(v, number * batch % n, batch) for v in (x, y))
            slopes = jax.grad(self.loss)(now, *rows)
            return jax.tree.map(lambda w, g: w - jnp.asarray(rate, w.dtype) * g, now, slopes)

        return jax.lax.fori_loop(0, steps, step, weights)

    def _features(self, x: Any) -> Any:
        return jnp.column_stack([x, x[:, 0] * x[:, 1]]) if self._convex else x


@cache
def classifier(convex: bool = False) -> Classifier:
    """The one of its kind in this process, so that each function compiles once."""
    jax.config.update("jax_enable_x64", True)
    return Classifier(convex)


def stacked(*each: Weights) -> Weights:
    """Several classifiers' weights as one batch."""
    return [np.stack(blocks) for blocks in zip(*each, strict=True)]
