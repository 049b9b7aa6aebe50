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
NEAR_PEAK = 50.0
# A node gets more draws, or an interval a new node, if it would gain this fraction of what the most
# rewarding one gains.
WORTHWHILE = 0.25
REMEDY = "raise max_seconds, narrow the range of the setting, or use sweep."


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the walks `up` and `down` have found, at the nodes that both have visited.

    `grid` holds the positions that the user asked for, and `masses` the prior's log mass by node.
    """

    up: Walk
    down: Walk
    grid: Array
    masses: Mapping[float, Integral]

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
            "The density jumps as the setting changes, which no slope shows, as when the setting "
            "is a threshold or a bound; use sweep."
        )
        steps = Check.at_most(
            "steps in the density", self.up.n_steps + self.down.n_steps, 0, advice
        )
        return *worst, self._between_directions, steps

    def plan(self, target_se: float) -> dict[float, int]:
        """Return the further draws of each chain, by node. It is empty if none would help.

        A node that fails a check has its draws doubled. While the error is above its target, so do
        the nodes that add most to it, and the intervals that add most are halved.
        """
        made = np.array([self.up.visits[t].series.plain.shape[1] for t in self.nodes])
        wanted = np.array([not all(check.passed for check in x) for x in self._checks_by_node])
        wanted |= not self._between_directions.passed
        added = np.empty(0)
        if self.error > target_se:
            variances = (
                self.curve.variances(self.grid, self.highest) / self._discounts[:, None] ** 2
            )
            gains = np.where(made < MOST_DRAWS, variances.max(axis=0) / made, 0)
            sampling_error = math.sqrt(variances.sum(axis=1).max())
            if sampling_error > target_se / 2:
                wanted |= gains >= WORTHWHILE * gains.max()
            added = self._new_nodes(max(target_se, sampling_error) / 2)
        wanted &= made < MOST_DRAWS
        more = dict(zip(self.nodes[wanted].tolist(), made[wanted].tolist(), strict=True))
        return more | first_plan(added, self.up)

    def _new_nodes(self, tolerated: float) -> Array:
        """Return the midpoints of the intervals where the curve bends too much for its nodes."""
        middles = (self.nodes[1:] + self.nodes[:-1]) / 2
        depths = -self.curve.difference(self.nodes, self.highest)[0]
        errors = self.curve.quadrature_errors / np.fmax(
            np.fmax(depths[1:], depths[:-1]) / NEAR_PEAK, 1
        )
        if errors.sum() <= tolerated or len(self.nodes) >= len(self.grid) + MOST_ADDED:
            return np.empty(0)
        return middles[errors >= WORTHWHILE * errors.max()]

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
        advice = f"The chains lag behind the setting, so the path differs by direction; {REMEDY}"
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
            f"The chains move too slowly for their length; {REMEDY}",
        ),
        agreement(
            "gap between the walks at a node",
            width * abs(up.value - down.value),
            (width * up.se, width * down.se),
            f"The chains from below and from above have found different posteriors; {REMEDY}",
        ),
        agreement(
            "gap between the forms of the slope",
            width * abs(correction.value),
            (width * correction.se,),
            "The centred and non-centred slopes disagree, so the chains have not settled or the "
            f"density has an edge; {REMEDY}",
        ),
    )


def _margin(check: Check) -> tuple[bool, float]:
    """A key by which the worst of several checks of one kind comes first."""
    distance = abs(check.value / check.threshold - 1)
    return check.passed, distance if check.passed else -distance
