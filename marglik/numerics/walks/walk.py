"""Recognising a random walk among a model's latent variables, and evaluating its parts.

Every term of a walk reads one state, or the step between two neighbouring states. So a single call
to the model gives the density of one step size at every time, or of one state at every time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_zero_density
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.partition import Partition

# The most states. Each value of the global parameters then takes a fifth of a second.
MOST_STATES = 3000
# The step sizes at which a density is tested for being Gaussian. Some are huge, because a wide
# Student-t looks Gaussian near its peak.
PROBES = (0.1, 1e2, 1e5, 1e8)
# The moves that a climb tries, shortest first. They span every scale, since none is known.
MOVES = np.append(0.0, np.outer(np.exp(np.arange(-31, 33)), [1, -1]))[:-1]
# The most moves in one climb. Each covers over half of the remaining distance.
MOST_MOVES = 40
# A step counts as the most probable if its log density is within this many nats of the highest.
AT_PEAK = 1e-3
# The nats by which a state may fall short of the best one, and still count as favoured.
FAVOURED = 1.0


class Favoured(NamedTuple):
    """Where the terms that read single states would put the walk, if its steps were free.

    The interval from `low` to `high` holds a favoured state of every time, and so it holds the
    modes of the walk. No time favours an interval that is narrower than `width`.
    """

    low: float
    high: float
    width: float


@dataclass(frozen=True, eq=False)
class Walk:
    """The terms of a layout, sorted by the state or the step that each reads."""

    layout: Layout
    by_state: Partition
    by_step: Partition

    @classmethod
    def of(cls, layout: Layout) -> Walk | None:
        """Return the walk that the latent variables form.

        Returns None if they form no walk, if its steps are Gaussian, or if it has too many states.
        """
        if layout.groups or len(layout.patterns) != 1:
            return None
        (pattern,) = layout.patterns.values()
        (n_terms, n), (term, state) = pattern.matrix.shape, pattern.matrix.nonzero()
        first, last = np.full(n_terms, n), np.full(n_terms, n)
        np.minimum.at(first, term, state)
        last[term] = 0
        np.maximum.at(last, term, state)
        if n > MOST_STATES or len(pattern.wide) or (last - first).max() != 1:
            return None
        walk = cls(
            layout,
            Partition(np.arange(n), np.where(first == last, first, n), n),
            Partition(np.arange(n), np.where(first < last, first, n - 1), n - 1),
        )
        theta, u = layout.point[~layout.is_latent], layout.point[layout.is_latent]
        return walk if not walk._is_gaussian(theta) and walk.reads_only_steps(theta, u) else None

    @property
    def length(self) -> int:
        """The number of states."""
        return self.by_state.n_parts

    def state_logps(self, theta: Array, states: Array) -> Array:
        """Return the log density of the terms that read one state, shaped (row, time)."""
        return self._totals(self.by_state, theta, states)

    def step_logps(self, theta: Array, steps: Array) -> Array:
        """Return the log density of each of the `steps`, which are shaped (row, time - 1)."""
        return self._totals(self.by_step, theta, path_of(steps))

    def other_logps(self, theta: Array) -> tuple[float, float]:
        """Return the log prior of θ, and the sum of all the terms that read no state."""
        layout = self.layout
        (values,) = layout.terms.values(theta, layout.point[None, layout.is_latent])
        return values[layout.in_prior].sum(), layout.components.totals(values)[-1]

    def reads_only_steps(self, theta: Array, u: Array) -> bool:
        """Whether the terms that join states stay the same when the whole path `u` is shifted."""
        here, shifted = self._totals(self.by_step, theta, u + np.array([[0], [1 + np.ptp(u)]]))
        return bool(np.isfinite(here).all() and np.allclose(here, shifted, rtol=1e-6, atol=1e-4))

    def drifts(self, theta: Array) -> Array | None:
        """Return the most probable step at each time, or None if there is no such step."""
        found = _climb(lambda x: self.step_logps(theta, x), np.zeros(self.length - 1), AT_PEAK)
        return None if found is None else found[0]

    def favoured(self, theta: Array, trend: Array, starts: Array) -> Favoured | None:
        """Return the favoured states less the `trend`, or None if the climb from `starts` fails."""
        if not (found := _climb(lambda x: self.state_logps(theta, trend + x), starts, FAVOURED)):
            return None
        states, is_high = found
        moves = np.where(is_high, MOVES[:, None], 0.0)
        lows, highs = states + moves.min(axis=0), states + moves.max(axis=0)
        low, high = sorted([highs.min(), lows.max()])
        return Favoured(low, high, (highs - lows).min())

    def _is_gaussian(self, theta: Array) -> bool:
        """Whether the log density of every step is a quadratic, near zero and far from it."""
        sizes, ones = np.outer(PROBES, [-1, 0, 1, 2]), np.ones((1, self.length - 1))
        # One path at a time needs no compilation, which would be wasted on a Gaussian walk.
        logps = np.array([[self.step_logps(theta, x * ones)[0] for x in row] for row in sizes])
        third_differences = np.abs(np.diff(logps, n=3, axis=1))
        return bool(np.all(third_differences <= 1e-7 * np.abs(logps).max(axis=1, keepdims=True)))

    def _totals(self, partition: Partition, theta: Array, paths: Array) -> Array:
        return or_zero_density(partition.totals(self.layout.terms.values(theta, paths))[:, :-1])


def path_of(steps: Array) -> Array:
    """Return the path that starts at zero and takes the `steps`, which lie along the last axis."""
    path = np.zeros((*steps.shape[:-1], steps.shape[-1] + 1))
    np.cumsum(steps, axis=-1, out=path[..., 1:])
    return path


def _climb(
    logps_at: Callable[[Array], Array], points: Array, tolerance: float
) -> tuple[Array, Array] | None:
    """Move each of the `points` until its own log density is within `tolerance` of the highest.

    Returns the points, and a mask of the `MOVES` from them that are that high too. Returns None if
    some point has no density to climb.
    """
    for _ in range(MOST_MOVES):
        logps = logps_at(points + MOVES[:, None])
        if not np.isfinite(highest := logps.max(axis=0)).all():
            return None
        is_high = logps >= highest - tolerance
        if is_high[0].all():
            return points, is_high
        points = points + MOVES[is_high.argmax(axis=0)]
    return None
