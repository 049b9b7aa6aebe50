"""The gradient and Hessian of the log joint in the latent coordinates, sparse or dense."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marglik.compat import Array
from marglik.numerics.latent import cholesky
from marglik.numerics.latent.cholesky import Factor, Ordering
from marglik.numerics.terms import Terms


class Expansion(NamedTuple):
    """The terms at one point, and their sum to second order.

    ``factor(damping)`` factorises minus the Hessian. With damping, its diagonal is made positive
    and raised by that share (Marquardt 1963).
    """

    values: Array
    gradient: Array
    factor: Callable[[float], Factor]


def _damped(diagonal: Array, damping: float) -> Array:
    return (1 + damping) * np.abs(diagonal) if damping else diagonal


class Dense:
    """Every coordinate may meet every other."""

    def __init__(self, terms: Terms, size: int, n_terms: int) -> None:
        self._terms, self.n_passes, self.flops = terms, size, size**3 / 3 + 4.0 * size**2 * n_terms

    def __call__(self, theta: Array, u: Array) -> Expansion:
        precision = -self._terms.hessian(theta, u)
        diagonal = precision.diagonal().copy()

        def factor(damping: float) -> Factor:
            np.fill_diagonal(precision, _damped(diagonal, damping))
            return cholesky.dense(precision)

        values, gradient = self._terms.values(theta, u[None]), self._terms.gradients(theta, u[None])
        return Expansion(values[0], gradient[0], factor)


class Sparse:
    """Each term's own small Hessian, from one pass for each pair of colours.

    The `matrix` is shaped (term, coordinate), and no term has two coordinates of one colour.
    Each of the `wide` terms is left out of it, and varies along its one of the `directions` only.
    """

    def __init__(
        self,
        terms: Terms,
        matrix: sparse.csr_array,
        colours: Array,
        borders: Sequence[Array],
        wide: Array,
        directions: Array,
    ) -> None:
        self._terms, self._wide, self._directions = terms, wide, directions
        (n_terms, n), n_colours = matrix.shape, colours.max() + 1
        self._seeds = (colours == np.arange(n_colours)[:, None]).astype(float)
        term, coordinate = matrix.nonzero()
        met = np.full((n_colours, n_terms), -1)
        met[colours[coordinate], term] = coordinate

        def adding(targets: Array, sources: Array, size: int) -> sparse.csr_array:
            return sparse.csr_array((np.ones(len(sources)), (targets, sources)), (size, n_terms))

        self._to_gradient = [adding(x[x >= 0], np.flatnonzero(x >= 0), n) for x in met]
        both = {
            (c, d): np.flatnonzero((met[c] >= 0) & (met[d] >= 0))
            for c, d in combinations_with_replacement(range(n_colours), 2)
        }
        keys = {
            pair: (n, 1) @ np.sort(met[np.ix_(pair, shared)], axis=0)
            for pair, shared in both.items()
            if len(shared) or pair[0] == pair[1]
        }
        diagonal = np.arange(n) * (n + 1)
        entries = np.unique(np.concatenate([diagonal, *keys.values()]))
        self._to_entries = {
            pair: adding(np.searchsorted(entries, key), both[pair], len(entries))
            for pair, key in keys.items()
        }
        self._diagonal = np.searchsorted(entries, diagonal)
        self._ordering = Ordering.of(*np.divmod(entries, n), borders)
        self.n_passes, self.flops = len(keys) + len(wide), self._ordering.flops

    def __call__(self, theta: Array, u: Array) -> Expansion:
        gradient, entries = np.zeros(len(u)), np.zeros(len(self._ordering.rows))
        for (c, d), to_entries in self._to_entries.items():
            values, slopes, bends = self._terms.derivatives(theta, u, *self._seeds[[c, d]])
            entries -= to_entries @ bends
            if c == d:
                gradient += self._to_gradient[c] @ slopes
        weights = []
        for term, direction in zip(self._wide, self._directions, strict=True):
            _, slopes, bends = self._terms.derivatives(theta, u, direction, direction)
            gradient += slopes[term] * direction
            weights.append(-bends[term])
        diagonal = entries[self._diagonal]

        def factor(damping: float) -> Factor:
            entries[self._diagonal] = _damped(diagonal, damping)
            if not weights:
                return self._ordering.factor(entries)
            # A wide term may be all that fixes a field's level. So one coordinate is pinned
            # for the sparse factorisation, and set free again in the update.
            pinned = np.unique(np.abs(self._directions).argmax(axis=1))
            stiffness, axes = np.abs(diagonal[pinned]), np.arange(len(u)) == pinned[:, None]
            entries[self._diagonal[pinned]] += stiffness
            return cholesky.updated(
                self._ordering.factor(entries),
                np.vstack([self._directions, axes]),
                np.append(weights, -stiffness),
            )

        return Expansion(values, gradient, factor)
