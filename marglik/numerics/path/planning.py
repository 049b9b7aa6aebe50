"""Judging what two walks have measured, and choosing the nodes that need further draws."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.compat import Array
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.path.curve import Curve
from marglik.numerics.path.slopes import Slope
from marglik.numerics.path.walks import Walk
from marglik.numerics.sampling.posterior import LEAST_PER_CHAIN
from marglik.results import Check

# The draws that a walk first makes at a node, over all its chains.
FIRST_DRAWS = 128
# The fewest draws of each chain at a first visit.
FEWEST_FIRST = 16
# The most draws of a chain at one node. Chains that have not mixed by then are not worth more.
MOST_DRAWS = 2048
# The most nodes that are added to those of the grid.
MOST_ADDED = 48
# The depth below the peak, in nats, from which the error may grow in proportion to the depth.
NEAR_PEAK = 100.0
# A node gets more draws, or an interval a new node, if it would gain this fraction of what the most
# rewarding one gains.
WORTHWHILE = 0.25
REMEDY = "raise max_seconds, narrow the range of the setting, or use sweep."


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the walks `up` and `down` have found, at the nodes that both have visited.

    `grid` holds the positions that the user asked for, and `masses` the prior's log mass by node.
    `target_se` is the `error` to aim for.
    """

    up: Walk
    down: Walk
    grid: Array
    masses: Mapping[float, Integral]
    target_se: float

    @cached_property
    def nodes(self) -> Array:
        """The positions of the nodes, in rising order."""
        return np.array(sorted(self.up.visits.keys() & self.down.visits.keys()))

    @cached_property
    def curve(self) -> Curve:
        """The curve through the slopes."""
        slopes, errors = np.transpose([slope.mean for slope in self._slopes])
        masses = [self.masses[t] for t in self.nodes]
        log_masses, mass_errors = np.transpose([(x.value, x.se or 0.0) for x in masses])
        return Curve(self.nodes, slopes, errors, log_masses, mass_errors)

    @cached_property
    def highest(self) -> float:
        """The position of the largest log evidence on the grid."""
        return float(self.grid[self.curve.difference(self.grid, self.grid[0])[0].argmax()])

    @property
    def error(self) -> float:
        """The largest error on the grid, with that of a point far below the peak discounted."""
        return float(np.max(self.curve.difference(self.grid, self.highest)[1] / self._discounts))

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each check at the node where it is worst, and those on the whole path."""
        worst = (min(same, key=_margin) for same in zip(*self._checks_by_node, strict=True))
        advice = (
            "The density jumps as the setting changes, as when the setting is a threshold or a "
            "bound, and integrating the slope of the log evidence misses a jump; use sweep."
        )
        steps = Check.at_most(
            "steps in the density", self.up.n_steps + self.down.n_steps, 0, advice
        )
        return *worst, self._between_directions, steps, self._resolved

    def draws_at(self, t: float) -> Array:
        """Return the draws that both walks kept at a node, shaped (chain, draw, dim)."""
        kept = [walk.visits[t].draws for walk in (self.up, self.down)]
        length = min(draws.shape[1] for draws in kept)
        return np.vstack([draws[:, -length:] for draws in kept])

    def plan(self) -> dict[float, int]:
        """Return the further draws of each chain, by node. It is empty if none would help.

        The draws are doubled at a node that fails a check. While the error is above its target,
        they are also doubled at the nodes that add most to it, and the intervals that add most to
        it are halved.
        """
        made = np.array([self.up.visits[t].series.plain.shape[1] for t in self.nodes])
        wanted = np.array([not all(check.passed for check in x) for x in self._checks_by_node])
        wanted |= not self._between_directions.passed
        added = np.empty(0)
        if self.error > self.target_se:
            gains = np.where(made < MOST_DRAWS, self._variances.max(axis=0) / made, 0)
            if self._sampling_error > self.target_se / 2:
                wanted |= gains >= WORTHWHILE * gains.max()
            added = self._new_nodes()
        wanted &= made < MOST_DRAWS
        more = dict(zip(self.nodes[wanted].tolist(), made[wanted].tolist(), strict=True))
        return more | first_plan(added, self.up)

    def _new_nodes(self) -> Array:
        """Return the midpoints of the intervals where the curve bends too much for its nodes."""
        has_room = len(self.nodes) < len(self.grid) + MOST_ADDED
        if self._resolved.value <= self._resolved.threshold / 2 or not has_room:
            return np.empty(0)
        errors = self._quadrature_errors.max(axis=0)
        return self._middles[errors >= WORTHWHILE * errors.max()]

    @property
    def _resolved(self) -> Check:
        """Check that the quadrature's error is small, as only then can its estimate be trusted."""
        advice = (
            "The log evidence bends too sharply between the values of the setting at which its "
            f"slope was estimated; {REMEDY}"
        )
        error = self._quadrature_errors.sum(axis=1).max()
        tolerated = max(self.target_se, self._sampling_error)
        return Check.at_most("error of the quadrature", error, tolerated, advice)

    @cached_property
    def _quadrature_errors(self) -> Array:
        """What each interval adds to each grid point's discounted error, as (point, interval)."""
        is_crossed = (self._middles > self.highest) != (self._middles > self.grid[:, None])
        return is_crossed * self.curve.quadrature_errors / self._discounts[:, None]

    @cached_property
    def _variances(self) -> Array:
        """What each node adds to each grid point's discounted variance, as (point, node)."""
        return self.curve.variances(self.grid, self.highest) / self._discounts[:, None] ** 2

    @property
    def _sampling_error(self) -> float:
        return math.sqrt(self._variances.sum(axis=1).max())

    @property
    def _middles(self) -> Array:
        return (self.nodes[1:] + self.nodes[:-1]) / 2

    @property
    def _discounts(self) -> Array:
        return np.fmax(-self.curve.difference(self.grid, self.highest)[0] / NEAR_PEAK, 1)

    @cached_property
    def _slopes(self) -> list[Slope]:
        return [Slope.of(self.up.visits[t].series, self.down.visits[t].series) for t in self.nodes]

    @property
    def _widths(self) -> Array:
        """The length of the path that each node stands for, which turns its slope into nats."""
        gaps = np.diff(self.nodes)
        return (np.append(gaps, 0) + np.append(0, gaps)) / 2

    @cached_property
    def _checks_by_node(self) -> list[tuple[Check, ...]]:
        return list(map(_checks_at, self._slopes, self._widths))

    @cached_property
    def _between_directions(self) -> Check:
        """Check the two walks' whole integrals, in which small lags of one sign add up."""
        gaps = [slope.up.value - slope.down.value for slope in self._slopes]
        errors = self._widths * [math.hypot(slope.up.se, slope.down.se) for slope in self._slopes]
        advice = (
            "The chains lag behind the changing setting, so the curve differs between the upward "
            f"and the downward pass; {REMEDY}"
        )
        gap = abs(float(self._widths @ gaps))
        return agreement("gap between the two walks", gap, tuple(errors), advice)


def first_plan(nodes: Array, walk: Walk) -> dict[float, int]:
    """Return the draws of each chain at nodes that are visited for the first time."""
    return dict.fromkeys(nodes.tolist(), max(FEWEST_FIRST, FIRST_DRAWS // len(walk.start.points)))


def _checks_at(slope: Slope, width: float) -> tuple[Check, ...]:
    """Return the checks on one node. A gap is in nats, over the node's `width` of the path."""
    up, down, correction = slope.up, slope.down, slope.correction
    return (
        Check.at_least(
            "effective draws in a chain",
            slope.n_effective,
            LEAST_PER_CHAIN,
            f"The chains mix too slowly to give enough independent draws; {REMEDY}",
        ),
        agreement(
            "gap between the walks at a node",
            width * abs(up.value - down.value),
            (width * up.se, width * down.se),
            "The chains that reached a value of the setting from below and from above have found "
            f"different posteriors; {REMEDY}",
        ),
        agreement(
            "gap between the forms of the slope",
            width * abs(correction.value),
            (width * correction.se,),
            "Two estimates of the slope of the log evidence, with and without control variates, "
            f"disagree, so the chains have not settled or the density has an edge; {REMEDY}",
        ),
    )


def _margin(check: Check) -> tuple[bool, float]:
    """A key by which the worst of several checks of one kind comes first."""
    distance = abs(check.value / check.threshold - 1)
    return check.passed, distance if check.passed else -distance
