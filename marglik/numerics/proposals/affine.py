"""Affine maps that whiten a density, which are also the Gaussians that approximate it.

To whiten a density is to find coordinates z in which it is nearly standard normal. One such map
serves as the curvature at a mode, as a component of a proposal, and as the metric of Markov moves.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from marglik.compat import Array

# The upper quartile of a standard normal, which turns a median absolute deviation into an sd.
QUARTILE = 0.6744897501960817
# The distance in sds beyond which a point is outlying. No draw of a Gaussian reaches it.
FAR = 6.0
# Eigenvalues below this fraction of the largest are rounding error.
RESOLUTION = 1e-14
# The least variance after a refit, as a fraction of the present one, so that a few heavy draws
# cannot collapse a proposal.
LEAST_VARIANCE = 0.01
# The quantile of the norms above which `score_matched` scales a point and its gradient down, so
# that the huge gradients in a funnel's neck do not decide the fit.
USUAL_NORM = 0.9
# The points for each coordinate that the ridge of `score_matched` is worth. The ridge shrinks the
# correlations towards 0 when the points are few.
RIDGE = 0.1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Affine:
    """The map ``x = center + scale @ z``, and the distribution of x for standard normal z.

    A map is refined by measuring a covariance in z, where it is well conditioned, and multiplying
    `scale` by its square root. No covariance is ever formed in x, where its condition number can
    pass 1e30. For a large model `scale` is a vector that stands for a diagonal matrix; such a map
    cannot be refined.
    """

    center: Any
    scale: Any

    @classmethod
    def diagonal(cls, center: Array, widths: Array) -> Affine:
        """A map along the coordinate axes. A width of 0, which says nothing, counts as 1."""
        return cls(center, np.diag(np.where(widths > 0, widths, 1.0)))

    @classmethod
    def around(cls, points: Array) -> Affine:
        """A diagonal map from the median and the spread, which outliers do not move."""
        center = np.median(points, axis=0)
        return cls.diagonal(center, np.median(np.abs(points - center), axis=0) / QUARTILE)

    @cached_property
    def inverse(self) -> Array:
        """The inverse of a matrix `scale`. Its rows are scaled to one size first, for accuracy."""
        sizes = np.abs(self.scale).max(axis=1)
        try:
            return np.linalg.inv(self.scale / sizes[:, None]) / sizes
        except np.linalg.LinAlgError:
            # The map has collapsed, as in a funnel. With NaN, no point counts as near its centre.
            return np.full_like(self.scale, np.nan)

    @cached_property
    def log_det(self) -> float:
        """The log of the volume that a unit cube in z takes in x."""
        if self.scale.ndim == 1:
            return float(np.log(self.scale).sum())
        sizes = np.abs(self.scale).max(axis=1)
        return float(np.linalg.slogdet(self.scale / sizes[:, None])[1] + np.log(sizes).sum())

    @property
    def sd(self) -> Array:
        """The standard deviation of each coordinate of x."""
        return self.scale if self.scale.ndim == 1 else np.linalg.norm(self.scale, axis=1)

    def linear(self, z: Any) -> Any:
        """The linear part of the map, along the last axis."""
        return z * self.scale if self.scale.ndim == 1 else z @ self.scale.T

    def to_x(self, z: Any) -> Any:
        """Points from whitened coordinates."""
        return self.center + self.linear(z)

    def to_z(self, x: Array) -> Array:
        """Whitened coordinates of points."""
        offsets = x - self.center
        return offsets / self.scale if self.scale.ndim == 1 else offsets @ self.inverse.T

    def pull_back(self, gradient: Any) -> Any:
        """A gradient with respect to x, as one with respect to z."""
        return gradient * self.scale if self.scale.ndim == 1 else gradient @ self.scale

    def log_density(self, z: Array) -> Array:
        """The Gaussian's log density at ``to_x(z)``."""
        return -0.5 * ((z**2).sum(axis=-1) + z.shape[-1] * np.log(2 * np.pi)) - self.log_det

    def moved(self, center: Array) -> Affine:
        """The same axes at another centre."""
        return Affine(center, self.scale)

    def stretched(self, widths: Array | float, axes: Array | None = None) -> Affine:
        """Stretch by `widths` along the orthonormal columns of `axes`, or along its own axes."""
        return Affine(self.center, (self.scale if axes is None else self.scale @ axes) * widths)

    def with_covariance(self, covariance: Array, least: float = 0.0) -> Affine:
        """The map that whitens a covariance given in z, with no variance below `least`."""
        variances, axes = np.linalg.eigh(covariance)
        floor = max(least, RESOLUTION * variances[-1])
        return self.stretched(np.sqrt(np.maximum(variances, floor)), axes)

    def matched(self, points: Array, weights: Array | None = None) -> Affine:
        """Return the map moved towards the points' mean and covariance.

        Each change is shrunk by the James-Stein factor, which leaves a good map alone when the
        sample is small for the dimension.
        """
        z, dim = self.to_z(points), len(self.center)
        weights = np.full(len(z), 1 / len(z)) if weights is None else weights / weights.sum()
        noise = float(weights @ weights)  # one over the effective number of points

        def shrunk(change: Array, count: int) -> Array:
            """Shrink a change whose squared size would be ``noise * count`` from noise alone."""
            return change * max(0.0, 1 - noise * count / (np.sum(change**2) + 1e-300))

        mean = weights @ z
        change = (z - mean).T @ ((z - mean) * weights[:, None]) - np.eye(dim)
        diagonal = np.diag(np.diag(change))
        change = shrunk(diagonal, 2 * dim) + shrunk(change - diagonal, dim * (dim - 1))
        moved = self.moved(self.to_x(shrunk(mean, dim)))
        return moved.with_covariance(np.eye(dim) + change, LEAST_VARIANCE)

    def score_matched(self, points: Array, gradients: Array) -> Affine:
        """The map under which the points and the log density's gradients have equal covariance.

        This is the metric of Seyboldt, Carlson and Carpenter. For a Gaussian it needs far fewer
        draws than the sample covariance does. If there are several modes, it stays nearer to the
        width of one mode.
        """
        centred = self.moved(np.median(points, axis=0))
        z, g = (points - centred.center) @ self.inverse.T, self.pull_back(gradients)
        norms = np.nan_to_num([np.linalg.norm(z, axis=1), np.linalg.norm(g, axis=1)], nan=np.inf)
        usual = np.quantile(norms, USUAL_NORM, axis=1, keepdims=True, method="lower")
        damping = 1 / np.maximum(1, (norms / (usual + 1e-300)).max(axis=0))[:, None]
        z, g = (np.nan_to_num(a * damping) for a in (z, g))
        z, g = z - z.mean(axis=0), g - g.mean(axis=0)

        # Each axis is matched alone first, by the fourth root of the ratio of the variances. A flat
        # direction has no gradient, so the clip lets one call widen it only tenfold.
        widths = np.clip((z.var(axis=0) + 1e-300) / (g.var(axis=0) + 1e-300), 1e-12, 1e4) ** 0.25
        z, g = z / widths, g * widths
        ridge = np.diag(z.var(axis=0) + 1e-100) * RIDGE * z.shape[1]
        point_scatter, gradient_scatter = z.T @ z + ridge, g.T @ g + ridge
        # This covariance C solves C @ gradient_scatter @ C = point_scatter.
        root, inverse_root = _power(gradient_scatter, 0.5), _power(gradient_scatter, -0.5)
        covariance = inverse_root @ _power(root @ point_scatter @ root, 0.5) @ inverse_root
        return centred.stretched(widths).with_covariance(covariance)


def _power(matrix: Array, exponent: float) -> Array:
    """Return a power of a symmetric matrix, with a floor under its eigenvalues."""
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, RESOLUTION * values[-1]) ** exponent) @ axes.T


def outlying(points: Array) -> Array:
    """A mask of the points that lie far from most, in a long tail or a lesser mode."""
    return (np.abs(Affine.around(points).to_z(points)) > FAR).any(axis=1)
