"""A proposal that draws each coordinate from a histogram of its own.

Its bins hold equal shares of the draws, so it fits a spike beside a slab, and d coordinates with
two modes each cost d histograms where a mixture would need 2**d components.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array

# The number of draws in a bin, which fixes the bin's density to within a fifth.
PER_BIN = 24
# The most bins in one histogram.
MAX_BINS = 256
# The fraction of each coordinate's mass that is given to a Cauchy, which reaches past the draws.
TAIL_SHARE = 0.03
# The nats by which a histogram must beat a Gaussian for its coordinate to count as irregular. A
# Laplace distribution beats one by 0.07.
IRREGULAR = 0.5


@dataclass(frozen=True)
class Marginals:
    """A product of histograms, whose `edges` are shaped (coordinate, bin + 1)."""

    edges: Array

    @classmethod
    def of(cls, points: Array) -> Marginals:
        """Bins between the quantiles of each coordinate. Copies of a point count once."""
        points = np.unique(points, axis=0)
        n_bins = int(np.clip(len(points) // PER_BIN, 2, MAX_BINS))
        edges = np.quantile(points, np.linspace(0, 1, n_bins + 1), axis=0).T
        least = 1e-12 * (np.abs(edges).max(axis=1, keepdims=True) + 1e-280)
        return cls(edges + least * np.arange(n_bins + 1))

    @property
    def irregular(self) -> Array:
        """The coordinates that have several modes or scales."""
        widths, (low, high) = np.diff(self.edges), np.quantile(self.edges, [0.05, 0.95], axis=1)
        entropy = np.log(widths * widths.shape[1]).mean(axis=1)
        gaussian = 0.5 + np.log(np.sqrt(2 * np.pi) * (high - low) / 3.3)
        return np.flatnonzero(gaussian - entropy > IRREGULAR)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws."""
        dim = len(self.edges)
        return self.draw_at(np.broadcast_to(np.arange(dim), (n, dim)), rng)

    def log_density(self, points: Array) -> Array:
        """The log density at each point."""
        return np.sum([self.log_density_of(j, x) for j, x in enumerate(points.T)], axis=0)

    def draw_at(self, coordinates: Array, rng: np.random.Generator) -> Array:
        """One value for each entry of an array of coordinates."""
        edges, shape = self.edges, coordinates.shape
        bins = rng.integers(edges.shape[1] - 1, size=shape)
        body = rng.uniform(edges[coordinates, bins], edges[coordinates, bins + 1])
        center, width = self._tail(coordinates)
        tail = center + width * rng.standard_cauchy(shape)
        return np.where(rng.random(shape) < TAIL_SHARE, tail, body)

    def log_density_of(self, coordinate: int, x: Array) -> Array:
        """One coordinate's log density."""
        edges, (center, width) = self.edges[coordinate], self._tail(coordinate)
        by_bin = np.pad(1 / (np.diff(edges) * (len(edges) - 1)), 1)
        tail = 1 / (np.pi * width * (1 + ((x - center) / width) ** 2))
        return np.log((1 - TAIL_SHARE) * by_bin[np.searchsorted(edges, x)] + TAIL_SHARE * tail)

    def _tail(self, coordinates: Array | int) -> tuple[Array, Array]:
        """Return the centre and the scale of each coordinate's Cauchy."""
        low, high = self.edges[coordinates, 0], self.edges[coordinates, -1]
        return (low + high) / 2, (high - low) / 2
