"""Relabellings of a mixture's components that leave a function unchanged.

The labels run along one axis of each of several variables, such as the means, the spreads and the
weights. Every choice of such axes is tried, and is kept if a swap of two labels and a cycle of all
of them both change nothing. Those two generate every permutation.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice, permutations
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.structure import Block, Structure
from marglik.numerics.symmetry.signs import Same

# A longer axis is taken to run over rows or groups, and not over components.
MOST_LABELS = 16
# The choices of axes that are tried for one number of labels, from the most axes to the fewest.
MOST_CHOICES = 128
# The directions among which the one that best separates the components is sought.
N_DIRECTIONS = 256
# The standard deviations by which neighbouring components must be apart. Where they overlap, their
# images are one ridge, and a fold would put a wall across it.
LEAST_GAP = 3.0
# The log odds of the order at the mode, against that with the two nearest components swapped.
LOG_ODDS = 10.0


class Axis(NamedTuple):
    """An axis of a variable. Shares that sum to 1 have one coordinate fewer than labels."""

    block: Block
    number: int
    is_simplex: bool


def relabelled(points: Array, axes: tuple[Axis, ...], orders: Array) -> Array:
    """The points, in each of which label ``orders[i, k]`` has become label k."""
    points = points.copy()
    for block, number, is_simplex in axes:
        values = points[:, block.span].reshape(-1, *block.shape)
        if is_simplex:  # the coordinates are centred logs, so the missing one is minus their sum
            values = np.concatenate([values, -values.sum(axis=-1, keepdims=True)], axis=-1)
        others = tuple(i + 1 for i in range(len(block.shape)) if i != number)
        values = np.take_along_axis(values, np.expand_dims(orders, others), number + 1)
        points[:, block.span] = (values[..., :-1] if is_simplex else values).reshape(
            len(points), -1
        )
    return points


def label_axes(
    same: Same, probes: Array, structure: Structure
) -> Iterator[tuple[int, tuple[Axis, ...]]]:
    """Each number of labels with axes along which they can be permuted, most labels first."""
    by_count: dict[int, list[Axis]] = {}
    for block in structure.blocks:
        for number, length in enumerate(block.shape):
            by_count.setdefault(length, []).append(Axis(block, number, False))
        if block.positive and block.shape:
            last = Axis(block, len(block.shape) - 1, True)
            by_count.setdefault(block.shape[-1] + 1, []).append(last)

    for count in sorted((n for n in by_count if 2 <= n <= MOST_LABELS), reverse=True):
        found, labels = by_count[count], np.arange(count)
        subsets = (x for n in range(len(found), 0, -1) for x in combinations(found, n))
        swap, cycle = np.r_[1, 0, labels[2:]], np.roll(labels, 1)
        points, orders = np.repeat(probes, 2, axis=0), np.tile([swap, cycle], (len(probes), 1))
        for axes in islice(subsets, MOST_CHOICES):
            if same(points, relabelled(points, axes, orders)).all():
                yield count, axes
                break


@dataclass(frozen=True, eq=False)
class LabelFold:
    """See `Fold`. ``points @ directions.T`` gives each label a score, which moves with its label.

    The weight of a point is the Plackett-Luce probability that its labels rank as in `ranking`,
    from the highest score to the lowest. Those probabilities add up to 1 over all relabellings.
    """

    axes: tuple[Axis, ...]
    directions: Array
    ranking: Array

    @classmethod
    def around(
        cls, count: int, axes: tuple[Axis, ...], mode: Affine, rng: np.random.Generator
    ) -> LabelFold | None:
        """The fold that keeps a mode; None if no direction tells the mode's components apart."""
        blocks = [axis.block for axis in axes]
        features = [
            np.moveaxis(np.arange(len(mode.center))[block.span].reshape(block.shape), number, 0)
            for block, number, is_simplex in axes
            if not is_simplex and blocks.count(block) == 1
        ]
        if not features:
            return None
        coordinates = np.hstack([x.reshape(count, -1) for x in features])  # (label, feature)
        n = coordinates.shape[1]
        trials = np.vstack([np.eye(n), rng.standard_normal((N_DIRECTIONS * (n > 1), n))])
        best, widest = None, LEAST_GAP
        for trial in trials / mode.sd[coordinates].mean(axis=0):
            directions = np.zeros((count, len(mode.center)))
            np.put_along_axis(directions, coordinates, trial[None], axis=1)
            ranking = np.argsort(-directions @ mode.center)
            steps = -np.diff(directions[ranking], axis=0)
            gaps = steps @ mode.center
            if (least := np.min(gaps / np.linalg.norm(steps @ mode.scale, axis=1))) > widest:
                best, widest = cls(axes, directions * LOG_ODDS / gaps.min(), ranking), least
        return best

    @property
    def size(self) -> int:
        return math.factorial(len(self.ranking))

    @property
    def description(self) -> str:
        return f"relabelling {len(self.ranking)} components"

    def elements(self) -> Array:
        return np.array(list(permutations(range(len(self.ranking)))))

    def applied(self, points: Array, elements: Array) -> Array:
        return relabelled(points, self.axes, elements)

    def log_weight(self, points: Array) -> Array:
        scores, remaining = self._ranked(points)
        return np.sum(scores - remaining, axis=1)

    def gradient(self, points: Array) -> Array:
        scores, remaining = self._ranked(points)
        # A label's score enters the sum over the remaining labels at its own rank and all before.
        chances = np.exp(scores + np.logaddexp.accumulate(-remaining, axis=1))
        return (1 - chances) @ self.directions[self.ranking]

    def folded(self, points: Array, rng: np.random.Generator) -> Array:
        scores = np.nan_to_num(points) @ self.directions.T
        ranked = np.argsort(-(scores + rng.gumbel(size=scores.shape)), axis=1)
        return self.applied(points, ranked[:, np.argsort(self.ranking)])

    def unfolded(self, points: Array, rng: np.random.Generator) -> Array:
        orders = rng.random((len(points), len(self.ranking))).argsort(axis=1)
        return self.applied(points, orders)

    def _ranked(self, points: Array) -> tuple[Array, Array]:
        """The scores in the order of `ranking`, and the log-sum-exp of each with those after it."""
        scores = points @ self.directions[self.ranking].T
        return scores, np.logaddexp.accumulate(scores[:, ::-1], axis=1)[:, ::-1]
