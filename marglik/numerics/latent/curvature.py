"""The gradient and Hessian of the log joint in the latent coordinates, sparse or dense.

Newton's method needs both at every step. A dense Hessian takes one pass of derivatives for each
coordinate. A sparse one takes far fewer, because coordinates that share no term are given the same
colour and are differentiated together.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marglik.compat import Array
from marglik.numerics.latent import cholesky
from marglik.numerics.latent.cholesky import Factor, Ordering
from marglik.numerics.terms import Terms

# The relative error within which a term's curvature counts as that of a single linear predictor.
RANK_ONE = 1e-8


class Expansion(NamedTuple):
    """The terms at one point, and their sum to second order.

    ``factor(damping)`` factorises minus the Hessian. With damping, its diagonal is made positive
    and raised by that fraction (Marquardt 1963).
    """

    values: Array
    gradient: Array
    factor: Callable[[float], Factor]


def _damped(diagonal: Array, damping: float) -> Array:
    return (1 + damping) * np.abs(diagonal) if damping else diagonal


class Dense:
    """Computes the `Expansion` with a dense Hessian, for terms that may read any coordinates."""

    def __init__(self, terms: Terms, size: int, n_terms: int) -> None:
        self._terms, self.n_passes, self.flops = terms, size, size**3 / 3 + 4.0 * size**2 * n_terms
        self.n_products = 0

    def __call__(self, theta: Array, u: Array) -> Expansion:
        values, gradient, hessian = self._terms.expansion(theta, u)
        precision = -hessian
        diagonal = precision.diagonal().copy()

        def factor(damping: float) -> Factor:
            np.fill_diagonal(precision, _damped(diagonal, damping))
            return cholesky.dense(precision)

        return Expansion(values, gradient, factor)


def have_rank_one(terms: Terms, theta: Array, u: Array, rng: np.random.Generator) -> bool:
    """Whether each term's Hessian has rank one, as it has if the term reads one linear predictor.

    For such a matrix H, and for no other, ``(aᵀHb)² = (aᵀHa)(bᵀHb)`` along any two directions.
    """
    a, b = rng.standard_normal((2, len(u)))
    aa, bb, ab = (terms.derivatives(theta, u, *pair)[2] for pair in ((a, a), (b, b), (a, b)))
    return bool(np.all(np.abs(ab**2 - aa * bb) <= RANK_ONE * (aa**2 + bb**2)))


class Sparse:
    """Computes the `Expansion` as a sum of each term's own small Hessian.

    The incidence `matrix` is shaped (term, coordinate), and no term has two coordinates of one
    colour. So one pass of derivatives along two colours gives one entry of every term's Hessian. If
    those Hessians have `rank_one`, their product with a single vector determines them, and one pass
    for each colour is enough.

    The `wide` terms read too many coordinates to be in the matrix. Each varies only along its own
    row of `directions`, so it enters the factor as an update of rank one.
    """

    def __init__(
        self,
        terms: Terms,
        matrix: sparse.csr_array,
        colours: Array,
        borders: Sequence[Array],
        wide: Array,
        directions: Array,
        rank_one: bool = False,
    ) -> None:
        self._terms, self._wide, self._directions = terms, wide, directions
        (n_terms, n), n_colours = matrix.shape, colours.max() + 1
        seeds = (colours == np.arange(n_colours)[:, None]).astype(float)
        term, coordinate = matrix.nonzero()
        # The coordinate of each colour that each term reads, or -1 if it reads none.
        coordinate_of = np.full((n_colours, n_terms), -1)
        coordinate_of[colours[coordinate], term] = coordinate

        # The pairs of colours, those of one colour first, with the terms that have both.
        pairs = sorted(
            combinations_with_replacement(range(n_colours), 2), key=lambda p: p[0] != p[1]
        )
        sharing = {
            (c, d): np.flatnonzero((coordinate_of[c] >= 0) & (coordinate_of[d] >= 0))
            for c, d in pairs
        }
        sharing = {(c, d): shared for (c, d), shared in sharing.items() if len(shared) or c == d}
        first, second = np.array(list(sharing)).T
        pair = np.repeat(np.arange(len(sharing)), list(map(len, sharing.values())))
        shared = np.concatenate(list(sharing.values()))
        ends = np.sort([coordinate_of[side[pair], shared] for side in (first, second)], axis=0)
        keys, diagonal = (n, 1) @ ends, np.arange(n) * (n + 1)
        entries = np.unique(np.concatenate([diagonal, keys]))
        self._diagonal = np.searchsorted(entries, diagonal)
        self._ordering = Ordering.of(*np.divmod(entries, n), borders)

        # The passes are shaped (pass, term). These matrices sum them once they are flattened.
        meetings, size = colours[coordinate] * n_terms + term, n_colours * n_terms
        self._to_gradient = sparse.csr_array(
            (np.ones(len(term)), (coordinate, meetings)), (n, size)
        )
        self._vector: Array | None = None
        if rank_one and len(sharing) > n_colours:
            vector = np.random.default_rng(0).standard_normal(n)  # any generic one will do
            self._vector = np.where(coordinate_of >= 0, vector[coordinate_of], 0.0)
            factors, places = (side[pair] * n_terms + shared for side in (first, second))
            along, across = seeds, np.tile(vector, (n_colours, 1))
        else:
            factors, places = -np.ones(len(shared)), pair * n_terms + shared
            along, across = seeds[first], seeds[second]
        self._to_entries = sparse.csr_array(
            (factors, (np.searchsorted(entries, keys), places)),
            (len(entries), len(along) * n_terms),
        )
        self._passes = terms.passes(np.vstack([along, directions]), np.vstack([across, directions]))
        self.n_passes, self.flops = len(along) + len(wide), self._ordering.flops
        self.n_products = len(shared)  # the entries of all the terms' small Hessians

    def __call__(self, theta: Array, u: Array) -> Expansion:
        values, slopes, curvatures = self._passes(theta, u)
        gradient = self._to_gradient @ slopes.ravel()[: self._to_gradient.shape[1]]
        entries = self._entries(curvatures[: self.n_passes - len(self._wide)])
        diagonal = entries[self._diagonal]
        wide_passes = self.n_passes - len(self._wide) + np.arange(len(self._wide)), self._wide
        gradient += slopes[wide_passes] @ self._directions

        def factor(damping: float) -> Factor:
            entries[self._diagonal] = _damped(diagonal, damping)
            if not len(self._wide):
                return self._ordering.factor(entries)
            # A wide term may be all that fixes a field's level. So one coordinate is pinned
            # for the sparse factorisation, and set free again in the update.
            pinned = np.unique(np.abs(self._directions).argmax(axis=1))
            stiffness, axes = np.abs(diagonal[pinned]), np.arange(len(u)) == pinned[:, None]
            entries[self._diagonal[pinned]] += stiffness
            return cholesky.updated(
                self._ordering.factor(entries),
                np.vstack([self._directions, axes]),
                np.append(-curvatures[wide_passes], -stiffness),
            )

        return Expansion(values, gradient, factor)

    def _entries(self, curvatures: Array) -> Array:
        """Return the entries of minus the Hessian, by summing those of the terms.

        A matrix H of rank one equals ``(Hv)(Hv)ᵀ / vᵀHv`` for almost any vector v. For such terms,
        the summing matrix holds the place of each first factor, and is filled in with its value.
        """
        if self._vector is None:
            return self._to_entries @ curvatures.ravel()
        totals = np.einsum("ij,ij->j", curvatures, self._vector)
        filled = copy(self._to_entries)
        filled.data = curvatures.take(self._to_entries.data)
        return filled @ (curvatures / np.where(totals == 0, np.inf, -totals)).ravel()
