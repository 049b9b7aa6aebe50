"""The forward algorithm for a walk on a grid of states (Kitagawa 1987).

It sums over every path through the grid. So it counts each time at which a level may have shifted,
whereas the Gaussian at one mode sees only one of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.walks.steps import Steps
from marglik.numerics.walks.walk import Walk, path_of

# The number of nodes is a multiple of this.
FEWEST_NODES = 32
# The least probability that the recursions hold. A product of two is still a normal float, and
# subnormal floats are a hundred times slower.
TINY = 1e-150
# The least overlap of the forward and backward probabilities at which `TINY` does not matter.
LEAST_OVERLAP = 1e-100


class Grid(NamedTuple):
    """Evenly spaced nodes from `low` to `high`, for the states less their trend."""

    low: float
    high: float
    n_nodes: int

    @classmethod
    def with_spacing(cls, low: float, high: float, spacing: float) -> Grid:
        """Return the grid with at most this spacing."""
        n_sets = np.nan_to_num(np.divide(high - low, spacing) / FEWEST_NODES, nan=np.inf)
        return cls(low, high, FEWEST_NODES * (1 + int(min(n_sets, 1e9))))

    @property
    def spacing(self) -> float:
        """The distance between neighbouring nodes."""
        return (self.high - self.low) / (self.n_nodes - 1)

    @property
    def nodes(self) -> Array:
        """The nodes, in rising order."""
        return np.linspace(self.low, self.high, self.n_nodes)


@dataclass(frozen=True)
class Forward:
    """A pass of the forward algorithm at one θ. Its arrays have a row for each time.

    Attributes
    ----------
    trend
        The path that takes the most probable step at every time.
    likelihoods
        The terms that read one state, at each node, as fractions of their highest value.
    transitions
        The probability of each whole step.
    filtered
        The probability of each node, given the terms up to that time.
    log_integral
        The log of the integral over the states, without the terms that read none of them.
    """

    grid: Grid
    trend: Array
    steps: Steps
    likelihoods: Array
    transitions: Array
    filtered: Array
    log_integral: float

    @classmethod
    def run(cls, walk: Walk, theta: Array, drifts: Array, grid: Grid) -> Forward:
        """Sum over all the paths through the `grid`, which moves by the `drifts` at each step."""
        trend, spacing = path_of(drifts), grid.spacing
        logps = walk.state_logps(theta, trend + grid.nodes[:, None])
        highest = logps.max(axis=0)
        likelihoods = np.ascontiguousarray(np.exp(logps - highest).T) + TINY
        steps = Steps.of(
            lambda sizes: walk.step_logps(theta, drifts + spacing * sizes[:, None]), grid.n_nodes
        )
        masses = steps.between_nodes()
        transitions = masses / masses.sum(axis=1, keepdims=True) + TINY
        filtered, totals = _recursion(likelihoods, transitions)
        log_scales = highest.sum() + steps.log_scale + walk.length * np.log(spacing)
        log_integral = log_scales + np.log(masses.sum(axis=1)).sum() + np.log(totals).sum()
        is_accurate = totals.min() > LEAST_OVERLAP
        log_integral = log_integral if is_accurate else np.nan
        return cls(grid, trend, steps, likelihoods, transitions, filtered, log_integral)

    @cached_property
    def smoothed(self) -> Array:
        """The probability of each node at each time, given all the terms; NaN on underflow."""
        backward = _recursion(self.likelihoods[::-1], self.transitions[::-1, ::-1])[0][::-1]
        both = (self.filtered - TINY) * (backward - TINY) / self.likelihoods
        overlaps = both.sum(axis=1, keepdims=True)
        return both / np.where(overlaps > LEAST_OVERLAP, overlaps, np.nan)

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw a path backwards from its end. Its states lie between the nodes too."""
        (n_times, n_nodes), (sizes, widths, masses) = self.filtered.shape, self.steps.for_drawing()
        places, indices = np.empty(n_times), np.arange(n_nodes)
        uniforms, jitters = rng.uniform(0, 1, len(places)), rng.uniform(-0.5, 0.5, len(places))
        places[-1] = _pick(self.filtered[-1], uniforms[-1]) + jitters[-1]
        for t in range(n_times - 2, -1, -1):
            before = np.interp(places[t + 1] - sizes, indices, self.filtered[t], TINY, TINY)
            chosen = _pick(before * masses[t], uniforms[t])
            places[t] = places[t + 1] - sizes[chosen] - jitters[t] * widths[chosen]
        return self.trend + self.grid.low + self.grid.spacing * places


def _recursion(likelihoods: Array, transitions: Array) -> tuple[Array, Array]:
    """Return each time's filtered probabilities, and the total by which they were divided."""
    filtered, totals = likelihoods.copy(), np.empty(len(likelihoods))
    for t, row in enumerate(filtered):
        if t:
            row *= np.convolve(transitions[t - 1], filtered[t - 1], "valid")
        totals[t] = row.sum()
        row /= totals[t]
        row += TINY
    return filtered, totals


def _pick(weights: Array, uniform: float) -> int:
    """Return an index with a probability in proportion to its weight."""
    cumulative = weights.cumsum()
    return int(cumulative.searchsorted(uniform * cumulative[-1]))
