"""Probing how the terms of a density bend along the variables that may be latent."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import accumulate, pairwise

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.structure import Block
from marglik.numerics.terms import Terms

# A move of the latents so long that only a quadratic keeps its second derivatives over it.
FAR = 30.0


class Probes:
    """The slopes and curvatures of the `terms` along one random line in the `blocks`.

    The line passes through `point`, which is a point of the whole density with no special form.
    """

    def __init__(
        self, density: Density, blocks: tuple[Block, ...], terms: Terms, rng: np.random.Generator
    ) -> None:
        self.blocks, self._terms, self._spans = blocks, terms, spans(blocks)
        is_latent = density.structure.mask(lambda block: block in blocks)
        self.point = _generic_point(density, terms, is_latent, rng)
        self._theta, self._u = self.point[~is_latent], self.point[is_latent]
        self._line = rng.standard_normal(len(self._u))

    def slopes(self, block: Block, direction: Array) -> Array:
        """Each term's derivative along a direction in one variable."""
        seed = np.zeros(len(self._u))
        seed[self._spans[block]] = direction
        return self._terms.derivatives(self._theta, self._u, seed, seed)[1]

    def values(self, block: Block, coordinates: Array | float) -> Array:
        """Each term's value, with one variable moved to these coordinates."""
        u = self._u.copy()
        u[self._spans[block]] = coordinates
        return self._terms.derivatives(self._theta, u, u, u)[0]

    def are_read(self, chosen: Collection[Block]) -> Array:
        """A mask of the terms that read any of the chosen variables."""
        return np.any([self._along([block])[0] != 0 for block in chosen], axis=0)

    def is_quadratic(self, chosen: Collection[Block]) -> bool:
        """Whether every term is a quadratic in the chosen variables."""
        return bool(self.are_quadratic(chosen).all())

    def are_quadratic(self, chosen: Collection[Block]) -> Array:
        """A mask of the terms that are quadratics in the chosen variables."""
        return self._as_a_quadratic(chosen).all(axis=0)

    def has_kinks(self, chosen: Collection[Block]) -> bool:
        """Whether some term's slope changes by more than its constant curvature explains."""
        same_slope, same_curvature = self._as_a_quadratic(chosen)
        return bool(np.any(same_curvature & ~same_slope))

    def is_concave(self, chosen: Collection[Block]) -> bool:
        """Whether no term curves upwards in the chosen variables."""
        curvature = self._along(chosen)[1]
        return bool(curvature.max() <= 1e-9 * np.abs(curvature).mean())

    def extended(
        self, chosen: Collection[Block], others: Collection[Block], holds: Callable[..., bool]
    ) -> tuple[Block, ...]:
        """Add each of the `others` to `chosen`, largest first, if the property still `holds`."""
        chosen = set(chosen)
        for block in sorted((b for b in others if b not in chosen), key=lambda block: -block.size):
            if holds({*chosen, block}):
                chosen.add(block)
        return tuple(block for block in self.blocks if block in chosen)

    def _along(self, chosen: Collection[Block], distance: float = 0.0) -> tuple[Array, Array]:
        """Each term's slope and curvature, at some distance along the line in those variables."""
        is_chosen = [block in chosen for block in self.blocks]
        seed = self._line * np.repeat(is_chosen, [block.size for block in self.blocks])
        return self._terms.derivatives(self._theta, self._u + distance * seed, seed, seed)[1:]

    def _as_a_quadratic(self, chosen: Collection[Block]) -> Array:
        """Whether each term's slope, and its curvature, change over `FAR` as in a quadratic."""
        (slope, curvature), far = self._along(chosen), self._along(chosen, FAR)
        allowed = 1e-6 * (np.abs(slope) + FAR * np.abs(curvature) + 1e-3 * np.abs(curvature).mean())
        return np.abs([far[0] - slope - FAR * curvature, FAR * (far[1] - curvature)]) <= allowed


def spans(blocks: Collection[Block]) -> dict[Block, slice]:
    """Return each variable's slice of the vector of latents."""
    ends = pairwise(accumulate((block.size for block in blocks), initial=0))
    return {block: slice(*pair) for block, pair in zip(blocks, ends, strict=True)}


def _generic_point(
    density: Density, terms: Terms, is_latent: Array, rng: np.random.Generator
) -> Array:
    """Return a random point near the initial one, at which to read the structure.

    At the initial point itself, products vanish and hide dependences. Too far from it, terms
    saturate. Binary variables are set to 1, so that they switch nothing off.
    """
    start = np.where(density.structure.mask(lambda block: block.binary), 1, density.initial_point)
    offsets = rng.standard_normal(density.dim)

    def values(point: Array) -> Array:
        return terms.derivatives(point[~is_latent], *[point[is_latent]] * 3)[0]

    first = values(start)
    for width in 10.0 ** -np.arange(1, 9):
        point = start + width * offsets
        if np.mean(np.abs(values(point) - first) < 1 + np.abs(first)) > 0.99:
            break
    return point
