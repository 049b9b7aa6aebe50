"""The evidence and exact leave-one-out score of a small model, by Gauss-Legendre quadrature.

One tensor grid serves the posterior and every leave-one-out posterior. Each pass places its cells
by the marginals of the last, and raises both their number and the order of the rule, so that two
passes share no node. The answer stands when three passes in a row agree, or two if there are
three continuous axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import special

LogDensities = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

EVIDENCE_TOLERANCE = 0.001
LOO_TOLERANCE = 0.01
# (cells, order) of each pass, by the number of continuous axes.
SEARCH = {
    0: [],
    1: [(200, 3), (60, 3)],
    2: [(24, 2), (14, 2), (14, 2)],
    3: [(10, 2), (7, 2), (7, 2)],
}
PASSES = {
    0: [(1, 1), (1, 1)],
    1: [(60, 4), (100, 5), (200, 6), (400, 7)],
    2: [(14, 3), (18, 4), (24, 5), (32, 6), (44, 7), (64, 8)],
    3: [(7, 3), (8, 4), (10, 5), (13, 6)],
}
AGREEMENTS = {0: 1, 1: 2, 2: 2, 3: 1}  # in a row, since one can be a coincidence
LARGEST_GRID = 15_000_000  # points times rows
BLOCK = 8192
NEGLIGIBLE = 1e-7  # posterior mass that a single outer cell may hold
FLOOR = -1e9  # stands for log 0, so that a row can be subtracted from the total
LOWEST_ROW = -500.0  # some of SciPy's log densities underflow at -745
N_POINTS = 64


class NotConverged(ArithmeticError):
    """The quadrature cannot vouch for its answer."""


@dataclass(frozen=True)
class Truth:
    """What the quadrature found, with `points` that are spread as the posterior is."""

    log_evidence: float
    loo: float
    points: np.ndarray


@dataclass(frozen=True)
class Axis:
    """A continuous parameter, integrated over t: its unconstrained value is linear in sinh t.

    `centre` and `unit` only say where the search starts. `breaks` are always edges of cells: list
    the kinks, the jumps and the places of narrow features.
    """

    lower: float
    upper: float
    centre: float
    unit: float = 1.0
    breaks: Sequence[float] = ()

    def _unconstrained(self, x: np.ndarray) -> np.ndarray:
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            return special.logit((x - self.lower) / (self.upper - self.lower))
        if np.isfinite(self.lower):
            return np.log((x - self.lower) / self._distance(self.lower))
        if np.isfinite(self.upper):
            return -np.log((self.upper - x) / self._distance(self.upper))
        return (x - self.centre) / self.unit

    def _distance(self, bound: float) -> float:
        return max(abs(self.centre - bound), self.unit)

    def place(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameter at t, and its derivative."""
        s = np.sinh(t)
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            above = (self.upper - self.lower) * special.expit(s)
            return self.lower + above, above * special.expit(-s) * np.cosh(t)
        if np.isfinite(self.lower):
            above = self._distance(self.lower) * np.exp(s)
            return self.lower + above, above * np.cosh(t)
        if np.isfinite(self.upper):
            below = self._distance(self.upper) * np.exp(-s)
            return self.upper - below, below * np.cosh(t)
        return self.centre + self.unit * s, self.unit * np.cosh(t)

    def locate(self, values: Iterable[float]) -> np.ndarray:
        """The t of those values that lie between the bounds."""
        inside = np.array([x for x in values if self.lower < x < self.upper])
        return np.arcsinh(self._unconstrained(inside))

    def span(self) -> np.ndarray:
        """The range of t, which reaches 1e8 units towards infinity and 1e-13 towards a bound."""
        bounded = np.isfinite([self.lower, self.upper])
        reach = np.where(bounded, 30.0, 18.0 if bounded.any() else 1e8)
        return np.arcsinh(reach * [-1, 1])

    def rule(self, edges: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights in t, for cells with these edges and the axis's own."""
        edges = np.r_[self.span(), edges, self.locate(self.breaks)]
        edges = np.unique(np.clip(edges, *self.span()).round(12))
        nodes, weights = special.roots_legendre(order)
        half = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def integrate(axes: Sequence[Axis | np.ndarray], log_densities: LogDensities, n_rows: int) -> Truth:
    """Integrate over `axes`, where an array lists the values of a discrete parameter.

    `log_densities` takes points shaped (n, axes), and returns the log prior and one column of log
    likelihood for each row of data.

    Raises
    ------
    NotConverged
        If the passes do not agree, or the data are all but impossible.
    """
    continuous = {i: axis for i, axis in enumerate(axes) if isinstance(axis, Axis)}
    search = SEARCH[len(continuous)]
    last, agreements = None, 0
    marginals: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
    for step, (cells, order) in enumerate(search + PASSES[len(continuous)]):
        rules, grid = {}, [(axis, np.ones(np.shape(axis))) for axis in axes]
        for i, axis in continuous.items():
            edges = _adapted(*marginals[i], cells) if step else _first_edges(axis, cells)
            rules[i] = t, weights = axis.rule(edges, order)
            x, slope = axis.place(t)
            grid[i] = x, weights * slope
        shape = [len(x) for x, _ in grid]
        if math.prod(shape) * n_rows > LARGEST_GRID:
            break
        points, log_integrals, shares = _one_pass(grid, log_densities, n_rows)
        for i, rule in rules.items():
            others = tuple(j + 1 for j in range(len(axes)) if j != i)
            marginals[i] = (*rule, shares.reshape(-1, *shape).sum(axis=others))
        if step < len(search):
            continue
        rows = log_integrals[0] - log_integrals[1:]
        if log_integrals[0] < FLOOR / 2 or rows.min() < LOWEST_ROW:
            raise NotConverged("the data are all but impossible")
        agrees = (
            last is not None
            and abs(log_integrals[0] - last[0]) < EVIDENCE_TOLERANCE
            and np.abs(rows - last[1]).sum() < LOO_TOLERANCE
        )
        agreements = agreements + 1 if agrees else 0
        if agreements == AGREEMENTS[len(continuous)]:
            return Truth(float(log_integrals[0]), float(rows.sum()), _resample(points, shares[0]))
        last = log_integrals[0], rows
    raise NotConverged("the resolutions do not agree")


def _one_pass(
    grid: Sequence[tuple[np.ndarray, np.ndarray]], log_densities: LogDensities, n_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points, the log integrals, and each point's share of each integral.

    The first integral has all the rows, and the others leave one out in turn.
    """
    mesh = np.meshgrid(*[x for x, _ in grid], indexing="ij")
    points = np.column_stack([x.ravel() for x in mesh]).astype(float)
    log_weights = reduce(np.add.outer, [np.log(weights) for _, weights in grid]).ravel()
    terms = np.empty((n_rows + 1, len(points)))
    for start in range(0, len(points), BLOCK):
        block = slice(start, start + BLOCK)
        with np.errstate(all="ignore"):
            log_prior, rows = map(_floored, log_densities(points[block]))
        terms[0, block] = log_weights[block] + log_prior + rows.sum(axis=1)
        terms[1:, block] = terms[0, block] - rows.T
    peaks = terms.max(axis=1, keepdims=True)
    terms -= peaks
    np.exp(np.maximum(terms, -600, out=terms), out=terms)  # underflow is slow
    totals = terms.sum(axis=1, keepdims=True)
    terms /= totals
    return points, (peaks + np.log(totals)).ravel(), terms


def _floored(log_density: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_density), np.maximum(log_density, FLOOR), FLOOR)


def _first_edges(axis: Axis, cells: int) -> np.ndarray:
    """Cells that widen outwards, and two of one unit, since t takes its scale from any bound."""
    widening = np.sinh(np.linspace(*np.arcsinh(axis.span()), cells + 1))
    return np.r_[widening, axis.locate(axis.centre + axis.unit * np.array([-1, 0, 1]))]


def _adapted(t: np.ndarray, weights: np.ndarray, masses: np.ndarray, cells: int) -> np.ndarray:
    """Edges that share out a low power of the marginals, which keeps tails and lesser modes."""
    below = np.cumsum(masses, axis=1).max(axis=0)
    above = np.cumsum(masses[:, ::-1], axis=1).max(axis=0)[::-1]
    held = np.flatnonzero((below > NEGLIGIBLE) & (above > NEGLIGIBLE))
    window = slice(max(held[0] - 1, 0), held[-1] + 2)
    height = (masses / weights).max(axis=0)[window] ** 0.25
    # A peak may lie anywhere between two nodes, so the higher of them counts.
    area = np.maximum(height[1:], height[:-1]) * np.diff(t[window])
    # Area alone would starve the flanks of a peak that stands on a wide plateau.
    rise = np.abs(np.diff(height))
    share = np.r_[0, np.cumsum(area / area.sum() + rise / rise.sum())]
    return np.interp(np.linspace(0, share[-1], cells + 1), share, t[window])


def _resample(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    levels = (np.arange(N_POINTS) + 0.5) / N_POINTS
    return points[np.searchsorted(np.cumsum(shares), levels)]
