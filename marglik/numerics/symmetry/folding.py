"""A density whose mirror images are all folded onto one.

Let a density f be unchanged by every element g of a finite group, and let w be a smooth weight
whose values at all the images of a point add up to 1. Then ``f(x) w(x)`` times the size of the
group has the same integral as f. If w is near 1 around one mode, it is near 0 around that mode's
images, and so the folded density has one mode where f has many.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Parts, PriorDraws, Wrapper
from marglik.numerics.structure import Block, Structure


class Fold(Protocol):
    """A group of symmetries, with a weight that singles out one image of each point."""

    @property
    def size(self) -> int:
        """The number of elements in the group."""

    @property
    def description(self) -> str:
        """What the symmetries are, for a note on the result."""

    def elements(self) -> Array:
        """All the elements of the group, one to a row."""

    def applied(self, points: Array, elements: Array) -> Array:
        """The image of each point under its own element."""

    def log_weight(self, points: Array) -> Array:
        """The log of the weight w at each point."""

    def gradient(self, points: Array) -> Array:
        """The gradient of `log_weight`."""

    def folded(self, points: Array, rng: np.random.Generator) -> Array:
        """One image of each point, chosen with the probability w that it has."""

    def unfolded(self, points: Array, rng: np.random.Generator) -> Array:
        """One image of each point, chosen uniformly."""


def log_factor(fold: Fold, points: Array) -> Array:
    """What folding adds to the log density at each point."""
    return fold.log_weight(points) + np.log(float(fold.size))


@dataclass(frozen=True, eq=False)
class Folded(Wrapper):
    """With the images of each point folded onto one.

    A symmetric prior stays normalised, and its folded draws follow it. Any other prior `is_uneven`,
    and its draws then serve only as starting points.
    """

    fold: Fold
    is_uneven: bool = False
    relaxed = None

    @cached_property
    def structure(self) -> Structure:
        structure = self.inner.structure
        if not self.is_uneven:
            return structure
        return replace(structure, suspects=tuple(block.name for block in structure.blocks))

    def altered(self, points: Array, log_prior: Array, log_likelihood: Array) -> Parts:
        return log_prior + log_factor(self.fold, points), log_likelihood

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        log_prior, log_likelihood, gradient = super().gradients(points, prior, likelihood, rows)
        return log_prior, log_likelihood, gradient + prior * self.fold.gradient(points)

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        points, clipped = self.inner.draw_prior(n, rng, held)
        return PriorDraws(self.fold.folded(points, rng), clipped)
