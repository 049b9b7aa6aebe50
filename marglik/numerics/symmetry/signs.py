"""Sets of coordinates whose signs can be flipped together without changing a function.

A factor's loadings can be flipped with its scores, and a signed scale with its innovations. Such
sets are read from the function's values alone. If flipping a set changes nothing anywhere, then it
changes nothing where most coordinates are zero. At such points one coordinate, or one pair, can be
tested at a time, so the search takes a number of evaluations that grows with the dimension, and not
with the number of sets.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, compress, product
from typing import TypeAlias

import numpy as np
from scipy.special import expit, log_expit

from marglik.compat import Array
from marglik.numerics.proposals.affine import Affine

# Whether a function has the same value at two arrays of points, row by row. Two values that are
# both undefined count as the same.
Same: TypeAlias = Callable[[Array, Array], Array]

# The classes of coordinates among which every triple is tested. Seven correlated factors have 28.
MOST_CLASSES = 28
# The flips, none of which holds alone, that are still tried in all their combinations.
MOST_COMBINED = 8


def sign_flips(same: Same, probes: Array, candidates: Array) -> Array:
    """Masks, shaped (flip, coordinate), that generate the sign symmetries which were found.

    `probes` are a few points of no special form, at which every flip is verified. Only the
    coordinates in the mask `candidates` may flip. Each flip has some coordinates of its own, which
    no other one flips.
    """
    classes, flips = _classes(same, probes[0], candidates), list[Array]()

    def failing(masks: list[Array]) -> list[Array]:
        """Those that are no symmetry. The others are kept among the flips."""
        holds = _hold(same, probes, masks)
        flips.extend(compress(masks, holds))
        return list(compress(masks, ~holds))

    if 1 < len(rest := failing(classes)) <= MOST_CLASSES:
        rest = failing(_allowed_by_triples(same, probes[0], np.array(rest)))
    if len(rest) <= MOST_COMBINED:
        subsets = (x for n in range(2, len(rest) + 1) for x in combinations(rest, n))
        failing([np.logical_xor.reduce(subset) for subset in subsets])
    return _independent(flips).reshape(-1, len(candidates))


def flipped(points: Array, masks: Array) -> Array:
    """The points with the masked coordinates negated."""
    return np.where(masks, -points, points)


def _classes(same: Same, probe: Array, candidates: Array) -> list[Array]:
    """The classes of coordinates that can only flip together, as masks."""
    axes, free = np.eye(len(probe), dtype=bool), candidates.copy()

    def interacting(present: Array, tested: Array) -> Array:
        """The `tested` coordinates whose sign matters when the others, unless `present`, are 0."""
        found = np.zeros(len(probe), dtype=bool)
        if tested.any():
            points = np.where(present | axes[tested], probe, 0.0)
            found[tested] = ~same(points, flipped(points, axes[tested]))
        return found

    while (fixed := interacting(~free, free)).any():
        free &= ~fixed
    classes, pending = [], free.copy()
    while pending.any():
        members = added = axes[pending.argmax()]
        while added.any():
            pending &= ~added
            members = members | (added := interacting(~free | members, pending))
        classes.append(members)
    return classes


def _allowed_by_triples(same: Same, probe: Array, classes: Array) -> list[Array]:
    """A basis of the flips of whole classes that change no product of three classes.

    The correlation of two factors makes such a product with their loadings. An even number of the
    three must flip, which is a linear equation modulo 2.
    """
    members = np.eye(len(classes), dtype=bool)
    triples = np.array(list(combinations(range(len(classes)), 3)), dtype=int).reshape(-1, 3)
    equations = []
    if len(triples):
        points = np.where(classes[triples].any(axis=1) | ~classes.any(axis=0), probe, 0.0)
        interacting = ~same(points, flipped(points, classes[triples[:, 0]]))
        equations = list(_independent(list(members[triples[interacting]].any(axis=1))))
    leading = [equation.argmax() for equation in equations]
    free = [i for i in range(len(classes)) if i not in leading]
    return [classes[[i, *(x.argmax() for x in equations if x[i])]].any(axis=0) for i in free]


def _hold(same: Same, probes: Array, masks: list[Array]) -> Array:
    """Which of the flips change nothing at any of the probes."""
    holds = np.ones(len(masks), dtype=bool)
    for probe in probes:
        if holds.any():
            points = np.tile(probe, (holds.sum(), 1))
            holds[holds] = same(points, flipped(points, np.array(masks)[holds]))
    return holds


def _independent(flips: list[Array]) -> Array:
    """A basis of the group that the flips generate, by Gauss-Jordan elimination modulo 2."""
    basis: list[Array] = []
    for flip in flips:
        for other in basis:
            flip = flip ^ other if flip[other.argmax()] else flip
        if flip.any():
            basis = [other ^ flip if other[flip.argmax()] else other for other in basis] + [flip]
    return np.array(basis, dtype=bool)


@dataclass(frozen=True, eq=False)
class SignFold:
    """See `Fold`. For each of the `flips`, ``points @ directions.T`` is the log odds of the image.

    Each direction reads only coordinates that no other flip changes. So the weight is a product of
    logistic functions, one for each flip.
    """

    flips: Array
    directions: Array

    @classmethod
    def around(cls, flips: Array, mode: Affine) -> SignFold:
        """The fold that keeps a mode, with the odds that its Gaussian has against its images."""
        own = flips & (flips.sum(axis=0) == 1)
        directions = own * mode.center / mode.sd**2
        # The coordinates may be correlated, so the length is set by the direction's own spread.
        spreads = np.sum((directions @ mode.scale) ** 2, axis=1)
        lengths = np.nan_to_num(2 * (directions @ mode.center) / spreads)
        return cls(flips, directions * lengths[:, None])

    @property
    def size(self) -> int:
        return 2 ** len(self.flips)

    @property
    def description(self) -> str:
        return "flipping the signs of some parameters"

    def elements(self) -> Array:
        return np.array(list(product([False, True], repeat=len(self.flips))))

    def applied(self, points: Array, elements: Array) -> Array:
        return flipped(points, self._composed(elements))

    def log_weight(self, points: Array) -> Array:
        return log_expit(points @ self.directions.T).sum(axis=1)

    def gradient(self, points: Array) -> Array:
        return expit(-points @ self.directions.T) @ self.directions

    def nearest(self, points: Array) -> Array:
        """For each point, a mask of the coordinates to flip to reach its image of most weight."""
        return self._composed(points @ self.directions.T < 0)

    def folded(self, points: Array, rng: np.random.Generator) -> Array:
        log_odds = np.nan_to_num(points) @ self.directions.T
        return self.applied(points, rng.logistic(size=log_odds.shape) > log_odds)

    def unfolded(self, points: Array, rng: np.random.Generator) -> Array:
        return self.applied(points, rng.random((len(points), len(self.flips))) < 0.5)

    def _composed(self, chosen: Array) -> Array:
        return chosen.astype(float) @ self.flips % 2 == 1
