"""Distributions of pairs (x, y) that can be sampled, evaluated, conditioned and integrated over."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError

# A grid covers this many standard deviations. A normal has 3e-12 of its mass beyond them.
REACH = 7.0


class Truth(Protocol):
    """What the divergences need of a distribution. The first axis of x and y counts the pairs."""

    def sample(self, n: int, random_seed: Any = None) -> tuple[Array, Array]:
        """`n` independent pairs."""

    def log_density(self, x: Array, y: Array) -> Array:
        """log p(x, y)."""

    def log_conditional(self, x: Array, y: Array) -> Array:
        """log p(y | x)."""

    def grid(self, n_nodes: int) -> tuple[Array, Array, Array]:
        """x, y and the volume of each cell, with `n_nodes` along each continuous axis."""


class PlanarMixture:
    """A mixture of Gaussians over the plane of x and y.

    Parameters
    ----------
    components
        One row each: weight, mean of x, mean of y, sd of x, sd of y, correlation.
    """

    def __init__(self, components: ArrayLike) -> None:
        table = inputs.finite("components", components)
        if table.ndim != 2 or table.shape[1] != 6:
            raise EvidenceError(
                f"components has shape {table.shape}; pass one row per component: weight, "
                "mean of x, mean of y, sd of x, sd of y, correlation."
            )
        self._weights = _probabilities("The weights", table[:, 0])
        self._means, self._sds, self._rho = table[:, 1:3], table[:, 3:5], table[:, 5]
        if (self._sds <= 0).any() or (abs(self._rho) >= 1).any():
            raise EvidenceError(
                "A component has no density; give each positive sds and a correlation strictly "
                "between -1 and 1."
            )

    def sample(self, n: int, random_seed: Any = None) -> tuple[Array, Array]:
        """See `Truth`."""
        n, rng = inputs.whole("n", n, 1), np.random.default_rng(random_seed)
        k = rng.choice(len(self._weights), n, p=self._weights)
        x = rng.normal(self._means[k, 0], self._sds[k, 0])
        return x, rng.normal(*self._given(x, k))

    def log_density(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        given = stats.norm.logpdf(np.expand_dims(y, -1), *self._given(np.expand_dims(x, -1), ...))
        return special.logsumexp(self._log_marginals(x) + given, axis=-1, b=self._weights)

    def log_conditional(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        marginal = special.logsumexp(self._log_marginals(x), axis=-1, b=self._weights)
        return self.log_density(x, y) - marginal

    def grid(self, n_nodes: int) -> tuple[Array, Array, Array]:
        """Even steps over a box around all the components."""
        low = (self._means - REACH * self._sds).min(axis=0)
        high = (self._means + REACH * self._sds).max(axis=0)
        axes, steps = np.linspace(low, high, n_nodes, retstep=True, axis=1)
        x, y = (axis.ravel() for axis in np.meshgrid(*axes))
        return x, y, np.full(len(x), np.prod(steps))

    def _log_marginals(self, x: Array) -> Array:
        return stats.norm.logpdf(np.expand_dims(x, -1), self._means[:, 0], self._sds[:, 0])

    def _given(self, x: Array, k: Any) -> tuple[Array, Array]:
        """The mean and sd of y given x within the components `k`."""
        (mean_x, mean_y), (sd_x, sd_y), rho = self._means[k].T, self._sds[k].T, self._rho[k]
        return mean_y + rho * sd_y * (x - mean_x) / sd_x, sd_y * np.sqrt(1 - rho**2)


class LinearGaussian:
    """x uniform on (0, 1), and y normal around ``slope * x + intercept`` with the given sd."""

    def __init__(self, slope: float = 1.0, intercept: float = -0.5, sd: float = 0.4) -> None:
        self._line = [inputs.setting("slope", slope), inputs.setting("intercept", intercept)]
        self._sd = inputs.positive("sd", sd)

    def sample(self, n: int, random_seed: Any = None) -> tuple[Array, Array]:
        """See `Truth`."""
        rng = np.random.default_rng(random_seed)
        x = rng.random(inputs.whole("n", n, 1))
        return x, rng.normal(np.polyval(self._line, x), self._sd)

    def log_density(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        return stats.uniform.logpdf(x) + self.log_conditional(x, y)

    def log_conditional(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        return stats.norm.logpdf(y, np.polyval(self._line, x), self._sd)

    def grid(self, n_nodes: int) -> tuple[Array, Array, Array]:
        """Gauss-Legendre nodes in x, and even steps in y that follow the line."""
        nodes, widths = special.roots_sh_legendre(n_nodes)
        residuals, step = np.linspace(-REACH * self._sd, REACH * self._sd, n_nodes, retstep=True)
        x, residual = (axis.ravel() for axis in np.meshgrid(nodes, residuals))
        return x, np.polyval(self._line, x) + residual, np.tile(widths * step, n_nodes)


class NoisyXor:
    """Points x in the plane from four round Gaussians, labelled y = 1 where the signs agree.

    ======  ======  ========  =========  =========
    Class   Weight  Centre    Sd in "A"  Sd in "B"
    ======  ======  ========  =========  =========
    0       0.24    (1, −1)   0.5        0.7
    0       0.16    (−1, 1)   0.7        0.5
    1       0.18    (1, 1)    0.5        0.7
    1       0.42    (−1, −1)  0.7        0.5
    ======  ======  ========  =========  =========

    The label is that of the Gaussian, so the classes overlap.
    """

    def __init__(self, variant: str = "A") -> None:
        if variant not in ("A", "B"):
            raise EvidenceError(f"variant is {variant!r}; choose 'A' or 'B'.")
        sds = (0.5, 0.7) if variant == "A" else (0.7, 0.5)
        self._weights = np.array([0.24, 0.16, 0.18, 0.42])
        self._centres = np.array([(1, -1), (-1, 1), (1, 1), (-1, -1)])
        self._sds, self._labels = np.tile(sds, 2)[:, None], np.array([0, 0, 1, 1])

    def sample(self, n: int, random_seed: Any = None) -> tuple[Array, Array]:
        """See `Truth`."""
        rng = np.random.default_rng(random_seed)
        k = rng.choice(4, inputs.whole("n", n, 1), p=self._weights)
        return rng.normal(self._centres[k], self._sds[k]), self._labels[k]

    def log_density(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        own = self._labels == np.expand_dims(y, -1)
        return special.logsumexp(np.where(own, self._log_clusters(x), -np.inf), axis=-1)

    def log_conditional(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        return self.log_density(x, y) - special.logsumexp(self._log_clusters(x), axis=-1)

    def grid(self, n_nodes: int) -> tuple[Array, Array, Array]:
        """Even steps over a square, once for each class."""
        edge = 1 + REACH * self._sds.max()
        axis, step = np.linspace(-edge, edge, n_nodes, retstep=True)
        first, second, y = (values.ravel() for values in np.meshgrid(axis, axis, [0, 1]))
        return np.column_stack([first, second]), y, np.full(len(y), step**2)

    def _log_clusters(self, x: Array) -> Array:
        each = stats.norm.logpdf(np.expand_dims(x, -2), self._centres, self._sds)
        return np.log(self._weights) + each.sum(axis=-1)


class Categorical:
    """Whole numbers x and y, counted from 0.

    Parameters
    ----------
    probabilities
        The table p(x, y) with a row for each x, or a vector p(y), for which x is always 0.
    """

    def __init__(self, probabilities: ArrayLike) -> None:
        self._table = np.atleast_2d(_probabilities("The probabilities", probabilities))
        if self._table.ndim != 2:
            raise EvidenceError(
                f"The probabilities have shape {self._table.shape}; pass a vector or a matrix."
            )

    def sample(self, n: int, random_seed: Any = None) -> tuple[Array, Array]:
        """See `Truth`."""
        rng = np.random.default_rng(random_seed)
        cells = rng.choice(self._table.size, inputs.whole("n", n, 1), p=self._table.ravel())
        return np.divmod(cells, self._table.shape[1])

    def log_density(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        inside = np.isin(x, range(len(self._table))) & np.isin(y, range(self._table.shape[1]))
        cell = tuple(np.where(inside, index, 0).astype(int) for index in (x, y))
        return special.xlogy(1, np.where(inside, self._table[cell], 0))

    def log_conditional(self, x: Array, y: Array) -> Array:
        """See `Truth`."""
        row = self.log_density(np.expand_dims(x, -1), np.arange(self._table.shape[1]))
        return self.log_density(x, y) - special.logsumexp(row, axis=-1)

    def grid(self, n_nodes: int) -> tuple[Array, Array, Array]:
        """Every cell."""
        x, y = np.divmod(np.arange(self._table.size), self._table.shape[1])
        return x, y, np.ones(len(x))


def _probabilities(name: str, values: ArrayLike) -> Array:
    array = inputs.finite(name, values)
    if (array < 0).any() or abs(array.sum() - 1) > 1e-8:
        raise EvidenceError(
            f"{name} are not a distribution; pass numbers that are 0 or more and sum to 1."
        )
    return array / array.sum()
