"""Proposals that travel along a funnel, by changing a scale and its effects together.

Hamiltonian moves cannot follow a hierarchical model into the neck where its effects pool. Draws
that miss the neck give a bridge that is low by its mass, with nothing to show for it.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target

MAX_SCALES = 8  # elements of a variable that may be a scale
POWERS = (1.0, -1.0, 0.5, -0.5)  # a standard deviation, a variance or a precision, either way


class NonCentred:
    """Step the parents while their children's standardised values stay put (Yu and Meng 2011)."""

    def __init__(self, target: Target) -> None:
        self._centrings = target.compiled.centrings

    def __bool__(self) -> bool:
        return bool(self._centrings)

    def propose(
        self, points: Array, widths: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """New points, and the log Jacobian of getting there."""
        n = len(points)
        parents = self._centrings[rng.integers(len(self._centrings))].parents
        chosen = rng.random((n, len(parents))) < rng.choice([0, 3 / len(parents)], (n, 1))
        chosen[np.arange(n), rng.integers(len(parents), size=n)] = True
        step = np.zeros_like(points)
        step[:, parents] = chosen * widths[parents] * _lengths(n, rng)[:, None]
        step[:, parents] *= rng.choice([-1, 1], chosen.shape)

        moved, log_jacobian = points + step, np.zeros(n)
        for centring in self._centrings:
            old_location, old_scale = centring.location_and_scale(points)
            location, scale = centring.location_and_scale(moved)
            ratio = scale / old_scale
            # A variable that is both parent and child takes half its step on either side of
            # the rescaling, so that the opposite step undoes the whole.
            half = step[:, centring.span] / 2
            offset = points[:, centring.span] + half - old_location
            moved[:, centring.span] = location + ratio * offset + half
            log_jacobian += np.log(ratio).sum(axis=1)
        return moved, log_jacobian

    def learn(self, accepted: Array) -> None:
        """There is nothing to learn."""


class Rescaling:
    """Step one log scale, and stretch one vector about zero or about its mean to match.

    Which pairs belong together is learnt from the moves that succeed, so this needs no knowledge
    of the prior. It also serves a non-centred model whose data pin the products.
    """

    def __init__(self, target: Target) -> None:
        blocks = [block for block in target.compiled.graph.blocks if not block.discrete]
        sizes = {block.name: block.span.stop - block.span.start for block in blocks}
        self._options = [
            (scale, vector.span, power, about_mean)
            for block, vector in product(blocks, blocks)
            if sizes[block.name] <= MAX_SCALES and sizes[vector.name] > max(3, sizes[block.name])
            for scale in range(block.span.start, block.span.stop)
            for power, about_mean in product(POWERS, (False, True))
        ]
        self._gains, self._tries = np.ones((2, len(self._options)))

    def __bool__(self) -> bool:
        return bool(self._options)

    def propose(
        self, points: Array, widths: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """New points, and the log Jacobian of getting there."""
        n, merit = len(points), (self._gains / self._tries) ** 2
        shares = 0.85 * merit / merit.sum() + 0.15 / len(merit)
        self._chosen = rng.choice(len(shares), n, p=shares)
        self._steps = _lengths(n, rng) * rng.choice([-1, 1], n)
        moved, log_jacobian = points.copy(), np.zeros(n)
        for option in np.unique(self._chosen):
            scale, span, power, about_mean = self._options[option]
            rows = np.flatnonzero(self._chosen == option)
            self._steps[rows] *= min(widths[scale], 1)
            vector, log_factor = points[rows, span], power * self._steps[rows]
            center = about_mean * vector.mean(axis=1, keepdims=True)
            moved[rows, scale] += self._steps[rows]
            moved[rows, span] = center + np.exp(log_factor)[:, None] * (vector - center)
            log_jacobian[rows] = (vector.shape[1] - about_mean) * log_factor
        return moved, log_jacobian

    def learn(self, accepted: Array) -> None:
        """Credit each option with the squared stretch that the first proposals achieved."""
        chosen, count = self._chosen[: len(accepted)], len(self._options)
        powers = np.array([self._options[option][2] for option in chosen])
        gains = accepted * (powers * self._steps[: len(accepted)]) ** 2
        self._gains = 0.9 * self._gains + np.bincount(chosen, gains, count) + 1e-6
        self._tries = 0.9 * self._tries + np.bincount(chosen, minlength=count) + 0.1


def _lengths(n: int, rng: np.random.Generator) -> Array:
    """Step lengths in standard deviations, spread over a factor of ten."""
    return 3 * 0.1 ** rng.random(n)
