"""Scanning a few coordinates at random, for peaks to which no slope leads.

The scanned coordinates are drawn many times from their priors, while the others are held at values
that fit the data. `plateau.py` decides which coordinates need this.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import WORK, Density, affordable, log_joint
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.marginals import Marginals
from marglik.numerics.proposals.mixture import DFS, Mixture
from marglik.results import Check

# The most coordinates in a scan. In more, no affordable number of points would come near a peak.
MAX_SCANNED = 8
# The most points that are tried.
MOST_POINTS = 2**20
# The most points that are evaluated at once.
BATCH = 2**14
# The share of max_evaluations for those points.
POINTS_SHARE = 0.2
# The most bases, which are the sets of values at which the other coordinates are held.
N_BASES = 16
# There are no more bases than this share of max_evaluations.
BASES_SHARE = 0.002
# The steps of L-BFGS that bring the other coordinates near their best values.
STEPS = 30
# The slices of the prior, each of which offers its highest point. A tall peak thus hides no others.
N_SLICES = 64
# How many of each base's best points are climbed. The same total is also chosen from the slices of
# all the bases together, which brings in peaks that are lower.
PER_BASE = 4
# The most peaks that are kept.
MOST_PEAKS = 16
# The distance, in widths of a peak, within which another point is on the same peak.
SAME_PEAK = 2.0
# The widths that a peak may be given, as fractions of the prior's spread.
WIDTHS = 2.0 ** np.arange(-24, 0.1, 0.5)


class Kinds(NamedTuple):
    """The indices of the coordinates to scan, by what they do. One may be of several kinds.

    Attributes
    ----------
    rugged
        The density has many ripples along these.
    flat
        The likelihood has hardly any slope along these, over most of the prior.
    stepped
        The likelihood has no slope at all along these, as it changes only in steps.
    """

    rugged: Array
    flat: Array = np.empty(0, dtype=int)
    stepped: Array = np.empty(0, dtype=int)

    @property
    def coordinates(self) -> Array:
        """All the coordinates, in order."""
        return np.union1d(self.rugged, self.flat)


@dataclass(frozen=True)
class Scan:
    """What was found among `n_points` points that differ in some `kinds` of coordinates.

    Attributes
    ----------
    highest
        The highest points, as many as there were bases. Several may be on one peak.
    peaks
        The highest distinct peaks, in order of height, as Gaussians in the scanned coordinates.
    summits
        The whole point at the top of each of those peaks.
    spread
        Where the prior of the scanned coordinates lies, and how widely.
    checks
        This holds a failed check if time cut the scan short, and is otherwise empty.
    """

    kinds: Kinds
    n_points: int
    highest: Array
    peaks: tuple[Mode, ...]
    summits: Array
    spread: Affine
    checks: tuple[Check, ...]

    @property
    def coordinates(self) -> Array:
        """The coordinates that were scanned."""
        return self.kinds.coordinates

    @property
    def note(self) -> str:
        """How narrow a peak would be missed once in twenty times, by the rule of three.

        A peak may show with only one of the bases, so only the points of one base count.
        """
        narrowest = 3 * len(self.highest) / self.n_points
        return (
            "The likelihood is flat over most of the prior, or has many ripples. The search tried "
            f"{self.n_points:,} points of the prior, and may have missed a peak that covers less "
            f"than {narrowest:.0e} of it; narrow the prior if you expect such a peak."
        )

    @cached_property
    def proposal(self) -> Mixture:
        """A distribution of the scanned coordinates, with half of its weight on the peaks."""
        wide = Mixture((self.spread,), np.ones(1), DFS[0])
        return wide.joined([peak.affine for peak in self.peaks], 0.5)


def scan(
    density: Density,
    kinds: Kinds,
    starts: Array,
    prior_draws: Array,
    rng: np.random.Generator,
    budget: Budget,
) -> Scan:
    """Scan some coordinates, with the others held where climbs from the first `starts` end.

    Each climb fits the other coordinates to the noise at its own place, such as by a phase or by
    the sign of an amplitude. The true peak shows only with some of those values, so there are
    several bases.
    """
    coordinates = kinds.coordinates
    spread, prior = Affine.around(prior_draws), Marginals.of(prior_draws[:, coordinates])
    bases, _ = ascend(density, starts[: budget.within(N_BASES, BASES_SHARE)], spread, STEPS, budget)
    most = min(MOST_POINTS, 16 * WORK // (density.cost + density.dim))
    most = budget.within(most, POINTS_SHARE, N_BASES) // len(bases)
    edges = np.quantile(prior_draws[:, coordinates[0]], np.arange(1, N_SLICES) / N_SLICES)
    scanning, size = budget.share(0.5), affordable(density, BATCH, N_BASES)

    def best_of_slices(points: Array, logps: Array) -> tuple[Array, Array]:
        """Return the highest of the points in each slice, highest first, with their densities."""
        order = np.argsort(-logps)
        slices = np.searchsorted(edges, points[order, coordinates[0]])
        kept = order[np.sort(np.unique(slices, return_index=True)[1])]
        return points[kept], logps[kept]

    def around(base: Array) -> tuple[Array, Array, int]:
        """Scan with one base, and return the best of the slices and the count of points tried."""
        best, logps, tried = bases[:0], np.empty(0), 0
        # The count is fixed, so `batches` never calls its argument for the error.
        for n in scanning.batches("Searching", float, most, most, size):
            points = np.tile(base, (n, 1))
            points[:, coordinates] = prior.draw(n, rng)
            logps = np.append(logps, log_joint(density, points))
            (best, logps), tried = best_of_slices(np.vstack([best, points]), logps), tried + n
        return best, logps, tried

    found, heights, counts = zip(*map(around, bases), strict=True)
    checks = (scanning.in_time(),) if min(counts) < most else ()
    overall, _ = best_of_slices(np.vstack(found), np.concatenate(heights))
    candidates = np.vstack([overall[: PER_BASE * len(bases)], *(x[:PER_BASE] for x in found)])
    ends, logps = ascend(density, candidates, spread, STEPS, budget)
    order = np.argsort(-logps)
    ends, logps = ends[order], logps[order]
    peaks = _distinct_peaks(density, coordinates, ends, logps, spread)
    return Scan(
        kinds,
        n_points=sum(counts),
        highest=ends[: len(bases)],
        peaks=tuple(peaks.values()),
        summits=ends[list(peaks)],
        spread=Affine.around(prior_draws[:, coordinates]),
        checks=checks,
    )


def _distinct_peaks(
    density: Density, coordinates: Array, ends: Array, logps: Array, spread: Affine
) -> dict[int, Mode]:
    """Return the peaks in the `coordinates`, keyed by the index of the first end on each."""
    axes = np.diag(spread.sd)[coordinates]
    pending, peaks = np.ones(len(ends), dtype=bool), dict[int, Mode]()
    while pending.any() and len(peaks) < MOST_PEAKS:
        i = int(pending.argmax())
        widths = _widths(density, ends[i], logps[i], axes)
        shape = Affine.diagonal(ends[i, coordinates], widths * spread.sd[coordinates])
        peaks[i] = Mode(shape, logps[i], regular=False)
        pending &= ~peaks[i].holds(ends[:, coordinates], SAME_PEAK)
        pending[i] = False
    return peaks


def _widths(density: Density, summit: Array, logp: float, axes: Array) -> Array:
    """Return how far along each row of `axes` the log density stays within 1 nat of `logp`.

    The wider side counts. The steps go outwards, since a bisection could land on another peak.
    """
    shifts = np.multiply.outer(WIDTHS, np.concatenate([axes, -axes]))
    logps = log_joint(density, summit + shifts.reshape(-1, len(summit)))
    is_inside = np.logical_and.accumulate(logps.reshape(len(WIDTHS), 2, -1) > logp - 1)
    return WIDTHS[np.maximum(is_inside.sum(axis=0).max(axis=0) - 1, 0)]
