"""The `Density` of a PyMC model, which passes each request on to the model's compiled pieces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.compiled import Compiled
from marglik.frontend.graph.numpy_mode import with_fallback
from marglik.numerics.density import LIMIT, PriorDraws
from marglik.numerics.meter import Meter
from marglik.numerics.structure import Block
from marglik.numerics.terms import Loops, Terms
from marglik.numerics.variational.traced import Traced


def _lazily(path: str) -> Any:
    """A property that reads `path` from `Compiled`, so that it is built only when needed."""
    return property(attrgetter(f"compiled.{path}"))


@dataclass(frozen=True, eq=False)
class ModelDensity:
    """A PyMC model as a `Density`. That protocol documents the methods.

    The `meter` is charged for every evaluation.
    """

    compiled: Compiled
    meter: Meter

    structure = _lazily("structure")
    dim = _lazily("graph.dim")
    n_observations = _lazily("graph.n_rows")
    has_gradient = _lazily("has_gradient")
    cost = _lazily("backend.cost")
    initial_point = _lazily("initial_point")
    relaxed = _lazily("relaxed")

    def log_densities(self, points: Array, rows: Array | None = None) -> tuple[Array, Array]:
        self.meter.charge("values", len(points))
        values = self.compiled.backend.values(points, rows)
        return values[:, 0], values[:, 1]

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        if (backend := self.compiled.gradient_backend) is None:
            raise EvidenceError(
                "The model's gradient is NaN, or an Op has none; use method='auto'."
            )
        self.meter.charge("gradients", len(points))
        out = backend.gradients(points, (prior, likelihood), rows)
        return out[:, 0], out[:, 1], out[:, 2:]

    def pointwise(self, points: Array) -> Array:
        self.meter.charge("values", len(points))
        return self.compiled.backend.pointwise(points)

    def terms(self, points: Array) -> dict[str, Array]:
        return self.compiled.graph.terms_at(points)

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> Terms | None:
        if (kernels := self.compiled.split(latent)) is None:
            return None
        terms = kernels.bound(rows, log_mass, self.meter)
        u = np.zeros(sum(block.size for block in latent))
        # Some Ops have no derivative, and a custom_vjp has none in forward mode.
        probe = partial(terms.derivatives, np.zeros(self.dim - len(u)), u, u, u)
        with self.meter.checking():
            return terms if with_fallback(probe, tuple)[0] else None

    def traced(self, dtype: str, rows: Array | None = None, log_mass: float = 0.0) -> Loops | None:
        kernel = self.compiled.kernel(dtype)
        return Traced(self, kernel, dtype, None, rows, log_mass, self.meter) if kernel else None

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        named = self.compiled.sampler(n, rng, [block.name for block in held])
        clipped = np.zeros(n, dtype=bool)
        for name in (block.name for block in self.structure.blocks if block.positive):
            underflow = (named[name] >= 0) & (named[name] < np.exp(-LIMIT))
            named[name] = np.where(underflow, np.exp(-LIMIT), named[name])
            clipped |= underflow.reshape(n, -1).any(axis=1)
        points = self.compiled.naming.from_named(named, rng) if self.dim else np.empty((n, 0))
        for block in held:
            points[:, block.span] = self.initial_point[block.span]
        overflow = np.isinf(points)
        points = np.where(overflow, np.sign(points) * LIMIT, points)
        return PriorDraws(points, clipped | overflow.any(axis=1))
