"""Conjugate linear regression, through the QR factors of the design stacked on its prior.

With y ~ N(Xw, v I) and w ~ N(0, v diag(s²)), everything follows from least squares on the rows
[X; diag(1/s)] against [y; 0]. Neither XᵀX, which squares the condition number, nor an n-by-n
covariance is formed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from marglik.compat import Array

# A downdate that keeps less than this fraction has lost its digits, and is redone from scratch.
CANCELLATION = 1e-6


@dataclass(frozen=True)
class KnownVariance:
    """A noise variance v that is given."""

    variance: float

    def log_marginal(self, n: int, squares: Array | float) -> Array:
        """The log density of `n` independent N(0, v) values with that sum of squares."""
        return np.asarray(-0.5 * (n * np.log(2 * np.pi * self.variance) + squares / self.variance))

    def log_next(self, n: Array | int, squares: Array, square: Array) -> Array:
        """The log density of one more value, after `n` with that sum of squares."""
        return self.log_marginal(1, square)

    def moments(self, n: int, squares: float) -> tuple[float, float]:
        """The posterior means of log v and of 1/v."""
        return np.log(self.variance), 1 / self.variance

    def draw(self, n: int, squares: float, n_draws: int, rng: np.random.Generator) -> Array:
        """Posterior draws of v."""
        return np.full(n_draws, self.variance)


@dataclass(frozen=True)
class InverseGamma:
    """A noise variance with an inverse-gamma prior. Its methods are those of `KnownVariance`."""

    shape: float
    scale: float

    def log_marginal(self, n: int, squares: Array | float) -> Array:
        log_ratio = special.gammaln(n / 2) - special.betaln(self.shape, n / 2)
        tail = (self.shape + n / 2) * np.log1p(squares / (2 * self.scale))
        return log_ratio - n / 2 * np.log(2 * np.pi * self.scale) - tail

    def log_next(self, n: Array | int, squares: Array, square: Array) -> Array:
        shape, width = self.shape + n / 2, 2 * self.scale + squares
        tail = (shape + 0.5) * np.log1p(square / width)
        return -special.betaln(shape, 0.5) - 0.5 * np.log(width) - tail

    def moments(self, n: int, squares: float) -> tuple[float, float]:
        shape, scale = self.shape + n / 2, self.scale + squares / 2
        return np.log(scale) - special.digamma(shape), shape / scale

    def draw(self, n: int, squares: float, n_draws: int, rng: np.random.Generator) -> Array:
        return (self.scale + squares / 2) / rng.gamma(self.shape + n / 2, size=n_draws)


@dataclass(frozen=True, eq=False)
class Ridge:
    """One regression. `spread` is s: the prior's standard deviations over the noise's."""

    design: Array
    y: Array
    spread: Array
    noise: KnownVariance | InverseGamma

    @cached_property
    def _qr(self) -> tuple[Array, Array]:
        return np.linalg.qr(np.vstack([self.design, np.diag(1 / self.spread)]))

    @cached_property
    def _projection(self) -> Array:
        return self._qr[0][: len(self.y)].T @ self.y

    @cached_property
    def _residuals(self) -> Array:
        """The residuals of the data, followed by those of the prior's rows."""
        return np.append(self.y, np.zeros_like(self.spread)) - self._qr[0] @ self._projection

    @cached_property
    def _leverage(self) -> Array:
        return np.sum(self._qr[0][: len(self.y)] ** 2, axis=1)

    @property
    def squares(self) -> float:
        """The smallest penalised sum of squares, ‖y − Xw‖² + ‖w/s‖²."""
        return float(self._residuals @ self._residuals)

    @property
    def misfit(self) -> float:
        """‖y − Xw‖² at the posterior mean."""
        return float(np.sum(self._residuals[: len(self.y)] ** 2))

    @property
    def log_evidence(self) -> float:
        """log p(y)."""
        log_volume = np.log(np.abs(np.diag(self._qr[1])) * self.spread).sum()
        return float(self.noise.log_marginal(len(self.y), self.squares) - log_volume)

    @property
    def mean_log_likelihood(self) -> float:
        """The posterior mean of log p(y | w, v)."""
        n = len(self.y)
        log_variance, precision = self.noise.moments(n, self.squares)
        deviance = n * (np.log(2 * np.pi) + log_variance) + precision * self.misfit
        return float(-0.5 * (deviance + self._leverage.sum()))

    def draw(self, n_draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent posterior draws of w and v."""
        variance = self.noise.draw(len(self.y), self.squares, n_draws, rng)
        scatter = np.sqrt(variance) * rng.standard_normal((len(self.spread), n_draws))
        return linalg.solve_triangular(self._qr[1], self._projection[:, None] + scatter).T, variance

    def loo(self) -> Array:
        """log p(yᵢ | all the others), by removing each row from the one fit."""
        n = len(self.y)
        kept = np.maximum(1 - self._leverage, CANCELLATION)
        square = self._residuals[:n] ** 2 / kept
        rest = np.maximum(self.squares - square, 0)
        scores = self.noise.log_next(n - 1, rest, square) + 0.5 * np.log(kept)
        for i in np.flatnonzero((kept <= CANCELLATION) | (rest < CANCELLATION * self.squares)):
            others = np.arange(n) != i
            fit = replace(self, design=self.design[others], y=self.y[others])
            gain = linalg.solve_triangular(fit._qr[1], self.design[i], trans="T")
            error, inflation = self.y[i] - gain @ fit._projection, 1 + gain @ gain
            score = self.noise.log_next(n - 1, np.asarray(fit.squares), error**2 / inflation)
            scores[i] = score - 0.5 * np.log(inflation)
        return scores

    def sequential(self) -> Array:
        """log p(yᵢ | the earlier ones), by adding one row at a time to the triangular factor."""
        n, d = self.design.shape
        factor = np.zeros((d + 1, d + 1))
        factor[:d, :d] = np.diag(1 / self.spread)
        diagonals = np.empty((n, d + 1))
        for i, row in enumerate(np.column_stack([self.design, self.y])):
            factor[d] = row
            factor = np.linalg.qr(factor, mode="r")
            diagonals[i] = np.abs(factor.diagonal())
        log_volume = np.log(diagonals[:, :d] * self.spread).sum(axis=1)
        square = diagonals[:, d] ** 2
        earlier = np.append(0, np.cumsum(square)[:-1])
        return self.noise.log_next(np.arange(n), earlier, square) - np.diff(log_volume, prepend=0)
