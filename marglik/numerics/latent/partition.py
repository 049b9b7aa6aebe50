"""Latent coordinates and terms, sorted into parts that are independent of one another.

No term reads coordinates of two parts, so each part can be optimised and integrated on its own.
Coordinates that would join the parts can be set aside as a border, given which the parts are
independent.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from marglik.compat import Array


@dataclass(frozen=True, eq=False)
class Partition:
    """The index of the part to which each coordinate and each term belongs.

    Coordinates and terms that belong to no part have the index `n_parts`.
    """

    of_coordinate: Array
    of_term: Array
    n_parts: int

    @classmethod
    def connected(cls, matrix: sparse.csr_array, border: Array, wide: Array) -> Partition:
        """Return the connected components of an incidence matrix shaped (term, coordinate).

        The coordinates in the mask `border` are left out. Any `wide` term joins all the others into
        one part.
        """
        inner = matrix[:, ~border]
        labels = connected_components(inner.T @ inner, directed=False)[1]
        if len(wide):
            labels = np.zeros_like(labels)
        n_parts, (term, coordinate) = int(labels.max()) + 1, inner.nonzero()
        of_coordinate, of_term = np.full(len(border), n_parts), np.full(inner.shape[0], n_parts)
        of_coordinate[~border], of_term[term], of_term[wide] = labels, labels[coordinate], 0
        return cls(of_coordinate, of_term, n_parts)

    @cached_property
    def border(self) -> Array:
        """A mask of the coordinates that belong to no part."""
        return self.of_coordinate == self.n_parts

    @cached_property
    def largest(self) -> int:
        """The most coordinates in one part."""
        return int(np.bincount(self.of_coordinate[~self.border]).max())

    @cached_property
    def rank(self) -> Array:
        """Each coordinate's place within its part; 0 in the border."""
        order = np.argsort(self.of_coordinate, kind="stable")
        labels = self.of_coordinate[order]
        return (np.arange(len(order)) - np.searchsorted(labels, labels))[
            np.argsort(order)
        ] * ~self.border

    def totals(self, values: Array) -> Array:
        """Sum values shaped (..., term) by part. A last column sums the terms that have no part."""
        return (self._members @ values.T).T

    @cached_property
    def _members(self) -> sparse.csr_array:
        n = len(self.of_term)
        return sparse.csr_array((np.ones(n), (self.of_term, np.arange(n))), (self.n_parts + 1, n))
