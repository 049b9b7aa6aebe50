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

# The fraction of a matrix's entries that are nonzero, above which a dense product is quicker.
SPARSE = 0.1
# The size of an edge (see `bordered`) up to which SciPy's sparse arrays cost more than they save.
SMALL = 2**14


class Factor(NamedTuple):
    """A square root L of the precision L Lᵀ. Both maps act on the rows of a matrix.

    Attributes
    ----------
    log_det
        The log determinant of L, which is half that of the precision.
    whiten
        L⁻¹, which takes a gradient to the coordinates where the precision is the identity.
    spread
        L⁻ᵀ, which takes standard normal draws to those of the Gaussian.
    """

    log_det: float
    whiten: Callable[[Array], Array]
    spread: Callable[[Array], Array]


def dense(matrix: Array) -> Factor:
    """Factorise a dense matrix, of which only the lower triangle is read.

    Like the other factorisations, it raises LinAlgError if the matrix is not positive definite.
    """
    root = np.linalg.cholesky(matrix).T  # SciPy's would hold the interpreter lock
    return Factor(
        np.log(root.diagonal()).sum(),
        lambda x: lapack.dtrtrs(root, x.T, trans=True)[0].T,
        lambda z: lapack.dtrtrs(root, z.T)[0].T,
    )


def banded(band: Array) -> Factor:
    """Factorise a banded matrix. The rows of `band` are its main diagonal and those below it."""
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


def in_blocks(band: Array) -> Factor:
    """Do as `banded` does, for a band that is a chain of separate blocks as large as it is wide.

    The blocks' roots are inverted, which makes whitening many rows several times quicker.
    """
    (size, n), factor = band.shape, banded(band)
    inverses = factor.whiten(np.tile(np.eye(size), n // size)).T.reshape(-1, size, size)
    return factor._replace(
        whiten=lambda x: (inverses @ x.T.reshape(n // size, size, len(x))).reshape(x.T.shape).T
    )


def bordered(
    band: Array, edge: Array | sparse.csr_array, corner: Array, has_blocks: bool = False
) -> Factor:
    """Factorise ``[[band, edgeᵀ], [edge, corner]]`` by the Schur complement of the band.

    The `edge` may be sparse only if the band is diagonal. `has_blocks` says that the band suits
    `in_blocks`.
    """
    first, n = in_blocks(band) if has_blocks else banded(band), band.shape[1]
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
    """Return the factor of the precision after an update of low rank.

    The update adds each of the `weights`, which may be negative, times the outer product of the
    matching row of `directions`.
    """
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
    """An order of the coordinates that turns a sparsity pattern into a band with a border.

    Coordinate i goes to position ``place[i]``, and `order` is the inverse permutation. The first
    `n_band` positions are the band, which has `width` diagonals below the main one. The nonzero
    entries of the reordered lower triangle lie at `rows` and `columns`. One factorisation costs
    `flops` operations.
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
        """Return the ordering that is cheapest to factorise, trying each mask in `borders`."""
        n, found = len(borders[0]), []
        graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
        graph = (graph + graph.T).tocsr()
        for border in borders:
            band = np.flatnonzero(~border)
            # A lattice's own order often gives a narrower band than reverse Cuthill-McKee does.
            for inner in (band, band[reverse_cuthill_mckee(graph[band][:, band], True)]):
                order = np.concatenate([inner, np.flatnonzero(border)])
                found.append(cls._along(order, len(band), rows, columns))
        return min(found, key=lambda ordering: ordering.flops)

    @classmethod
    def _along(cls, order: Array, n_band: int, rows: Array, columns: Array) -> Ordering:
        """Return the ordering for a given permutation, with its bandwidth and its cost."""
        place, border = np.argsort(order), len(order) - n_band
        columns, rows = np.sort([place[rows], place[columns]], axis=0)
        width = int((rows - columns)[rows < n_band].max(initial=0))
        flops = float(n_band) * (width + border * (width > 0)) ** 2 + border**3 / 3
        return cls(place, order, n_band, width, rows, columns, flops)

    @cached_property
    def _destinations(self) -> list[tuple[Array, Array]]:
        """For the band, the corner and the edge: which entries each takes, and at which indices."""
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
        """The edge as a sparse array of indices into the entries, or None if dense is quicker."""
        (entries, places), n = self._destinations[2], self.n_band
        shape = len(self.place) - n, n
        if self.width or not max(SMALL, len(entries) / SPARSE) < shape[0] * n:
            return None
        return sparse.csr_array((entries, np.divmod(places, n)), shape)

    @cached_property
    def _has_blocks(self) -> bool:
        """Whether the band consists of separate blocks, as groups with several effects make."""
        size, in_band = self.width + 1, self.rows < self.n_band
        are_separate = np.array_equal(self.rows[in_band] // size, self.columns[in_band] // size)
        return size > 1 and self.n_band % size == 0 and are_separate

    @cached_property
    def _is_in_order(self) -> bool:
        return bool((self.order[1:] > self.order[:-1]).all())

    def factor(self, entries: Array) -> Factor:
        """Factorise the matrix that has these `entries` at `rows` and `columns`.

        The factor that is returned acts on coordinates in their original order.
        """
        n, border = self.n_band, len(self.place) - self.n_band

        def filled(part: int, *shape: int) -> Array:
            matrix, (chosen, places) = np.zeros(shape), self._destinations[part]
            matrix.put(places, entries[chosen])
            return matrix

        band, edge_indices = filled(0, n, self.width + 1), self._sparse_edge
        if edge_indices is not None:
            parts = entries[edge_indices.data], edge_indices.indices, edge_indices.indptr
            factor = bordered(
                band.T, sparse.csr_array(parts, edge_indices.shape), filled(1, border, border)
            )
        elif border:
            factor = bordered(
                band.T, filled(2, border, n), filled(1, border, border), self._has_blocks
            )
        else:
            factor = banded(band.T)
        if self._is_in_order:
            return factor
        return Factor(
            factor.log_det,
            lambda x: factor.whiten(x.take(self.order, axis=1)).take(self.place, axis=1),
            lambda z: factor.spread(z.take(self.order, axis=1)).take(self.place, axis=1),
        )
