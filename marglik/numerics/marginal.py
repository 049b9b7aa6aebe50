"""A density without the variables that a submodel has no use for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Parts, PriorDraws, Wrapper
from marglik.numerics.structure import Block, Structure


@dataclass(frozen=True, eq=False)
class Marginal(Wrapper):
    """A density from which the `dropped` variables are integrated out.

    No other term may depend on them, so that their priors integrate to 1. They are held at their
    initial values, and their log prior at those values is subtracted.
    """

    dropped: tuple[str, ...]
    relaxed = None

    @cached_property
    def kept(self) -> Array:
        """A mask of the inner density's coordinates."""
        return self.inner.structure.mask(lambda block: block.name not in self.dropped)

    @cached_property
    def structure(self) -> Structure:
        return self.inner.structure.without(self.dropped)

    @cached_property
    def dim(self) -> int:
        return self.structure.dim

    @cached_property
    def initial_point(self) -> Array:
        return self.inner.initial_point[self.kept]

    def embedded(self, points: Array) -> Array:
        """The inner density's points, with the dropped variables at their initial values."""
        whole = np.tile(self.inner.initial_point, (len(points), 1))
        whole[:, self.kept] = points
        return whole

    @cached_property
    def _surplus(self) -> float:
        """The log prior of the dropped variables at their initial values."""
        terms = self.inner.terms(self.inner.initial_point[None])
        return sum(float(terms[name][0]) for name in self.dropped)

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        log_prior, log_likelihood = self.inner.log_densities(self.embedded(points), rows)
        return log_prior - self._surplus, log_likelihood

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        found = self.inner.gradients(self.embedded(points), prior, likelihood, rows)
        return found[0] - self._surplus, found[1], found[2][:, self.kept]

    def pointwise(self, points: Array) -> Array:
        return self.inner.pointwise(self.embedded(points))

    def terms(self, points: Array) -> dict[str, Array]:
        return self.inner.terms(self.embedded(points))

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        names = {*self.dropped, *(block.name for block in held)}
        draws = self.inner.draw_prior(
            n, rng, [x for x in self.inner.structure.blocks if x.name in names]
        )
        return PriorDraws(draws.points[:, self.kept], draws.clipped)
