"""A Gaussian mixed model, with all but the variances of its effects integrated out.

The response is y = μ + σ Σ Z u + σ ε, with a flat prior on μ and the prior 1/σ. Each block of
effects has a row u = L z for each of its groups, where z is standard normal. Given the matrices L,
the integral over μ, σ and every z is in closed form (Rouder and others 2012).

The rows of the data enter only through a few sums. So the work for one value of the variances does
not grow with the number of rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from marglik.compat import Array

# An eigenvalue of ZᵀZ below this fraction of the largest is rounding error, and is left out.
LEAST_EIGENVALUE = 1e-12
# The ratio of the effects' variance to the noise's above which a Cholesky factor has no digits.
LARGEST_RATIO = 1e13
# The limit on the entries of the matrices that are factorised together, which then fit a cache.
BATCH_ELEMENTS = 2**17
# The fraction of the sum of squares that must remain without a row, or its score has no digits.
LEAST_KEPT = 1e-8
# A number that is larger than any sum of squares of a standardised response.
HUGE = 1e100


class Draws(NamedTuple):
    """Posterior draws of μ and σ, and of each block's z, which is shaped (draw, group, width)."""

    mean: Array
    sigma: Array
    standard: list[Array]


class VarianceComponents:
    """The marginal likelihood of the matrices L, and draws of everything else given them.

    Each of the `blocks` holds the columns Z of one block, shaped (row, group, width). The methods
    take `roots`, which holds each block's L for a batch of points, shaped (point, width, width).

    With the centred columns written as Z = Q R, where Q is orthonormal, the projection Qᵀy has the
    covariance σ² M, where M = I + R L Lᵀ Rᵀ. The rest of y is noise alone.

    Attributes
    ----------
    rank
        The number of rows of M.
    unexplained
        The fraction of the response's variance that no value of the effects can explain.
    """

    def __init__(self, y: Array, blocks: Sequence[Array]) -> None:
        self._n, self._mean, self._sd = len(y), y.mean(), y.std()
        self._shapes = [block.shape[1:] for block in blocks]
        columns = np.hstack([np.empty((len(y), 0)), *(x.reshape(len(y), -1) for x in blocks)])
        self._column_means = columns.mean(axis=0)
        columns, y = columns - self._column_means, (y - self._mean) / self._sd

        eigenvalues, axes = np.linalg.eigh(columns.T @ columns)
        kept = eigenvalues > LEAST_EIGENVALUE * eigenvalues.max(initial=0)
        self._eigenvalues, axes = eigenvalues[kept], axes[:, kept]
        lengths = np.sqrt(self._eigenvalues)
        self.rank, self._factor = len(lengths), lengths[:, None] * axes.T
        self._orthonormal = columns @ (axes / lengths)
        self._projection = y @ self._orthonormal
        self._residuals = y - self._orthonormal @ self._projection
        self._residual = self._residuals @ self._residuals
        self.unexplained = float(self._residual / len(y))
        # With a single variance g, M is the diagonal matrix I + g diag(eigenvalues).
        self._is_diagonal = sum(width for _, width in self._shapes) <= 1
        if not self._is_diagonal:
            self._products = np.concatenate(list(map(_products, self._split(self._factor))))

    @property
    def cost(self) -> int:
        """The number of entries of M that one point needs."""
        return self.rank if self._is_diagonal else self.rank**2

    def log_likelihood(self, roots: Sequence[Array], n_points: int) -> Array:
        """The log density of the response at each point. It is NaN above `LARGEST_RATIO`."""
        if self._is_diagonal:
            diagonal = self._diagonal(roots, n_points)
            log_det, squares = np.log(diagonal).sum(axis=1), (1 / diagonal) @ self._projection**2
        else:
            log_det, squares = np.full((2, n_points), np.nan)
            weights, usable = self._weights(roots), self.variance_ratio(roots) < LARGEST_RATIO
            for batch in self._batches(np.flatnonzero(usable)):
                log_det[batch], squares[batch] = self._by_cholesky(weights[batch])
        half_df = (self._n - 1) / 2
        constant = gammaln(half_df) - np.log(2 * np.sqrt(self._n)) - 2 * half_df * np.log(self._sd)
        return constant - log_det / 2 - half_df * np.log(np.pi * (self._residual + squares))

    def leave_one_out(self, roots: Sequence[Array], n_points: int) -> Array:
        """The log density of each row given all the others, shaped (point, row).

        It is a Student-t, which follows from the diagonal of the response's precision and from the
        product of that precision with the response (Sundararajan and Keerthi 2001).
        """
        q, n = self._orthonormal, self._n
        observed = np.broadcast_to(self._projection, (n_points, 1, self.rank))
        solved = self._solve(roots, observed)[:, 0]
        if self._is_diagonal:
            within = (1 / self._diagonal(roots, n_points)) @ (q**2).T
        else:
            inverses = (np.linalg.inv(self._matrices(x[None])[0]) for x in self._weights(roots))
            within = np.array([np.vecdot(q @ inverse, q) for inverse in inverses])
        precision = 1 - 1 / n - np.vecdot(q, q) + within
        squares = self._residual + (solved @ self._projection)[:, None]
        kept = 1 - (self._residuals + solved @ q.T) ** 2 / (precision * squares)
        constant = gammaln((n - 1) / 2) - gammaln((n - 2) / 2) - np.log(self._sd)
        kept = np.where(kept > LEAST_KEPT, kept, np.nan)
        return constant + (np.log(precision / (np.pi * squares)) + (n - 2) * np.log(kept)) / 2

    def variance_ratio(self, roots: Sequence[Array]) -> Array:
        """A bound on the largest eigenvalue of M - I at each point."""
        return self._eigenvalues.max() * sum((root**2).sum(axis=(1, 2)) for root in roots)

    def draw(
        self, roots: Sequence[Array], n_points: int, n_each: int, rng: np.random.Generator
    ) -> Draws:
        """Make `n_each` independent draws at each point. Those of one point are consecutive.

        A draw of z is a draw of its prior, corrected by the gap between the data and the data that
        it would have given (Hoffman and Ribak 1991).
        """
        shape = n_points, n_each
        prior = rng.standard_normal((*shape, len(self._column_means)))
        imagined = self._effects(roots, prior) @ self._factor.T
        imagined += rng.standard_normal(imagined.shape)
        observed = np.broadcast_to(self._projection, (n_points, 1, self.rank))
        solved = self._solve(roots, np.concatenate([observed, imagined], axis=1))

        squares = self._residual + solved[:, :1] @ self._projection
        sigma = np.sqrt(squares / rng.chisquare(self._n - 1, shape))
        correction = (solved[:, :1] / sigma[..., None] - solved[:, 1:]) @ self._factor
        standard = prior + self._effects([root.mT for root in roots], correction)
        noise = rng.standard_normal(shape) / np.sqrt(self._n)
        mean = sigma * (noise - self._effects(roots, standard) @ self._column_means)
        return Draws(
            self._mean + self._sd * mean.ravel(),
            self._sd * sigma.ravel(),
            self._split(standard.reshape(n_points * n_each, -1)),
        )

    def _split(self, array: Array) -> list[Array]:
        """Divide a last axis over all the effects into each block's (group, width)."""
        ends = pairwise(accumulate((groups * width for groups, width in self._shapes), initial=0))
        return [
            array[..., start:stop].reshape(*array.shape[:-1], *shape)
            for (start, stop), shape in zip(ends, self._shapes, strict=True)
        ]

    def _effects(self, roots: Sequence[Array], standard: Array) -> Array:
        """Multiply each group's z by its block's L. `standard` is shaped (point, draw, effect)."""
        effects = (
            (z * root[:, None] if root.shape[1] == 1 else z @ root.mT[:, None])
            for z, root in zip(self._split(standard), roots, strict=True)
        )
        flat = [effect.reshape(*standard.shape[:2], -1) for effect in effects]
        return np.concatenate([standard[..., :0], *flat], axis=-1)

    def _diagonal(self, roots: Sequence[Array], n_points: int) -> Array:
        """The diagonal of M at each point, in a model with one variance or none."""
        return 1 + roots[0][:, 0] ** 2 * self._eigenvalues if roots else np.empty((n_points, 0))

    def _weights(self, roots: Sequence[Array]) -> Array:
        """The lower triangles of the covariances L Lᵀ, by which the `_products` are multiplied."""
        return np.hstack([(x @ x.mT)[:, *np.tril_indices(x.shape[1])] for x in roots])

    def _matrices(self, weights: Array) -> Array:
        """M at each point."""
        matrices = weights @ self._products
        matrices[:, :: self.rank + 1] += 1
        return matrices.reshape(-1, self.rank, self.rank)

    def _batches(self, indices: Array) -> list[Array]:
        size = max(BATCH_ELEMENTS // self.cost, 1)
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def _by_cholesky(self, weights: Array) -> tuple[Array, Array]:
        """Return log det M and cᵀM⁻¹c at each point, where c is the projection of the response.

        If M = T Tᵀ is bordered by c, the last row of the Cholesky factor is T⁻¹c.
        """
        bordered = np.empty((len(weights), self.rank + 1, self.rank + 1))
        bordered[:, :-1, :-1], bordered[:, -1, -1] = self._matrices(weights), HUGE
        bordered[:, -1, :-1] = bordered[:, :-1, -1] = self._projection
        factors = np.linalg.cholesky(bordered)
        log_det = 2 * np.log(factors.diagonal(axis1=1, axis2=2)[:, :-1]).sum(axis=1)
        return log_det, (factors[:, -1, :-1] ** 2).sum(axis=1)

    def _solve(self, roots: Sequence[Array], vectors: Array) -> Array:
        """Multiply `vectors`, which are shaped (point, vector, rank), by each point's M⁻¹."""
        if self._is_diagonal:
            return vectors / self._diagonal(roots, len(vectors))[:, None]
        weights, batches = self._weights(roots), self._batches(np.arange(len(vectors)))
        return np.concatenate(
            [np.linalg.solve(self._matrices(weights[i]), vectors[i].mT).mT for i in batches]
        )


def _products(factor: Array) -> Array:
    """What each entry in the lower triangle of a block's covariance adds to the flattened M.

    `factor` holds the block's columns of R, shaped (rank, group, width).
    """
    products = []
    for i, j in zip(*np.tril_indices(factor.shape[2]), strict=True):
        product = factor[..., i] @ factor[..., j].T
        products.append((product if i == j else product + product.T).ravel())
    return np.array(products)
