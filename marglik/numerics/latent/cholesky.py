"""Factorising a sparse precision matrix with LAPACK, as a band with a dense border.

Groups, chains and lattices are bands once they are ordered. Of two crossed factors, the larger is
the band and the smaller the border, which is eliminated by its Schur complement.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from marglik.compat import Array

SPARSE = 0.1  # share of a matrix's entries, above which its dense product is the quicker
SMALL = 2**14  # entries of an edge, up to which SciPy's sparse arrays cost more than they save


class Factor(NamedTuple):
    """A square root L of the precision L Lᵀ. Both maps act on the rows of a matrix.

    Attributes
    ----------
    whiten
        L⁻¹, which takes a gradient to the coordinates where the precision is the identity.
    spread
        L⁻ᵀ, which takes standard normal draws to those of the Gaussian.
    """

    log_det: float
    whiten: Callable[[Array], Array]
    spread: Callable[[Array], Array]


def dense(matrix: Array) -> Factor:
    """From the lower triangle. Like the others, it raises LinAlgError if that is not definite."""
    root = np.linalg.cholesky(matrix).T  # SciPy's would hold the interpreter lock
    return Factor(
        np.log(root.diagonal()).sum(),
        lambda x: lapack.dtrtrs(root, x.T, trans=True)[0].T,
        lambda z: lapack.dtrtrs(root, z.T)[0].T,
    )


def banded(band: Array) -> Factor:
    """From the diagonals on and below the main one."""
    if len(band) == 1:
        if not (band > 0).all():
            raise linalg.LinAlgError("A diagonal entry is not positive.")
        sd = 1 / np.sqrt(band[0])
        return Factor(-np.log(sd).sum(), lambda x: x * sd, lambda z: z * sd)
    root = linalg.cholesky_banded(band, lower=True, check_finite=False)
    return Factor(
        np.log(root[0]).sum(),
        lambda x: lapack.dtbtrs(root, x.T, uplo="L")[0].T,
        lambda z: lapack.dtbtrs(root, z.T, uplo="L", trans="T")[0].T,
    )


def bordered(band: Array, edge: Array | sparse.csr_array, corner: Array) -> Factor:
    """Of the matrix ``[[band, edgeᵀ], [edge, corner]]``. A sparse edge needs a diagonal band."""
    first, n = banded(band), band.shape[1]
    if isinstance(edge, sparse.csr_array):
        below = edge.multiply(1 / np.sqrt(band)).tocsr()
        second = dense(corner - (below @ below.T).toarray())
    else:
        below = first.whiten(edge)
        second = dense(corner - below @ below.T)

    def whiten(x: Array) -> Array:
        head = first.whiten(x[:, :n])
        return np.hstack([head, second.whiten(x[:, n:] - (below @ head.T).T)])

    def spread(z: Array) -> Array:
        tail = second.spread(z[:, n:])
        return np.hstack([first.spread(z[:, :n] - (below.T @ tail.T).T), tail])

    return Factor(first.log_det + second.log_det, whiten, spread)


def updated(factor: Factor, directions: Array, weights: Array) -> Factor:
    """After adding each weight, of either sign, times its direction's outer product."""
    basis, triangle = np.linalg.qr(factor.whiten(directions).T)
    changes, axes = np.linalg.eigh(triangle * weights @ triangle.T)
    if not (changes > -1).all():
        raise linalg.LinAlgError("The update is not positive definite.")
    axes, shrink = basis @ axes, 1 / np.sqrt(1 + changes) - 1

    def root(x: Array) -> Array:
        return x + (x @ axes * shrink) @ axes.T

    return Factor(
        factor.log_det + np.log1p(changes).sum() / 2,
        lambda x: root(factor.whiten(x)),
        lambda z: factor.spread(root(z)),
    )


@dataclass(frozen=True)
class Ordering:
    """Where the entries of one sparsity pattern go. `flops` is the cost of factorising.

    Coordinate i has the `place` i; the first `n_band` places are the band. The entries lie at
    `rows` and `columns` of the lower triangle, counted in places.
    """

    place: Array
    order: Array
    n_band: int
    width: int
    rows: Array
    columns: Array
    flops: float

    @classmethod
    def of(cls, rows: Array, columns: Array, borders: Sequence[Array]) -> Ordering:
        """The cheapest of those whose border is one of some masks."""
        n, found = len(borders[0]), []
        graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
        graph = (graph + graph.T).tocsr()
        for border in borders:
            band = np.flatnonzero(~border)
            # As written, a lattice is often a narrower band than Cuthill and McKee make it.
            for inner in (band, band[reverse_cuthill_mckee(graph[band][:, band], True)]):
                order = np.concatenate([inner, np.flatnonzero(border)])
                found.append(cls._along(order, len(band), rows, columns))
        return min(found, key=lambda ordering: ordering.flops)

    @classmethod
    def _along(cls, order: Array, n_band: int, rows: Array, columns: Array) -> Ordering:
        place, border = np.argsort(order), len(order) - n_band
        columns, rows = np.sort([place[rows], place[columns]], axis=0)
        width = int((rows - columns)[rows < n_band].max(initial=0))
        flops = float(n_band) * (width + border * (width > 0)) ** 2 + border**3 / 3
        return cls(place, order, n_band, width, rows, columns, flops)

    @cached_property
    def _destinations(self) -> list[tuple[Array, Array]]:
        """The entries of the band, of the corner and of the edge, with their flat indices there."""
        n, rows, columns = self.n_band, self.rows, self.columns
        border, in_band, in_corner = len(self.place) - n, rows < n, columns >= n
        parts = (
            (in_band, columns * self.width + rows),
            (in_corner, (rows - n) * border + columns - n),
            (~in_band & ~in_corner, (rows - n) * n + columns),
        )
        return [(np.flatnonzero(mask), places[mask]) for mask, places in parts]

    @cached_property
    def _sparse_edge(self) -> sparse.csr_array | None:
        """The numbers of the edge's entries, in their places, if it is worth keeping sparse."""
        (entries, places), n = self._destinations[2], self.n_band
        shape = len(self.place) - n, n
        if self.width or not max(SMALL, len(entries) / SPARSE) < shape[0] * n:
            return None
        return sparse.csr_array((entries, np.divmod(places, n)), shape)

    @cached_property
    def _is_in_order(self) -> bool:
        return bool((self.order[1:] > self.order[:-1]).all())

    def factor(self, entries: Array) -> Factor:
        """The factor, in the coordinates' own order, of the matrix with these entries."""
        n, border = self.n_band, len(self.place) - self.n_band

        def filled(part: int, *shape: int) -> Array:
            matrix, (chosen, places) = np.zeros(shape), self._destinations[part]
            matrix.put(places, entries[chosen])
            return matrix

        band, numbers = filled(0, n, self.width + 1), self._sparse_edge
        if numbers is not None:
            parts = entries[numbers.data], numbers.indices, numbers.indptr
            found = bordered(
                band.T, sparse.csr_array(parts, numbers.shape), filled(1, border, border)
            )
        elif border:
            found = bordered(band.T, filled(2, border, n), filled(1, border, border))
        else:
            found = banded(band.T)
        if self._is_in_order:
            return found
        return Factor(
            found.log_det,
            lambda x: found.whiten(x.take(self.order, axis=1)).take(self.place, axis=1),
            lambda z: found.spread(z.take(self.order, axis=1)).take(self.place, axis=1),
        )
