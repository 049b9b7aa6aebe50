"""Affine changes of coordinates that make a density look like a standard normal."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from marglik.compat import Array


@dataclass(frozen=True)
class Frame:
    """The map ``x = center + scale @ z``.

    A frame is refined by well-conditioned factors in z. No covariance is ever formed in x,
    where its condition number can pass 1e30.
    """

    center: Array
    scale: Array

    @cached_property
    def inverse(self) -> Array:
        """The inverse of `scale`, whose rows are first brought to one size."""
        sizes = np.abs(self.scale).max(axis=1)
        try:
            return np.linalg.inv(self.scale / sizes[:, None]) / sizes
        except np.linalg.LinAlgError:  # the frame collapsed in a funnel; nothing lies in it
            return np.full_like(self.scale, np.nan)

    @cached_property
    def log_det(self) -> float:
        """The log of the volume that a unit cube in z takes in x."""
        sizes = np.abs(self.scale).max(axis=1)
        return float(np.linalg.slogdet(self.scale / sizes[:, None])[1] + np.log(sizes).sum())

    @classmethod
    def diagonal(cls, center: Array, widths: Array) -> Frame:
        """A frame along the coordinate axes."""
        return cls(center, np.diag(widths))

    @classmethod
    def around(cls, points: Array) -> Frame:
        """A diagonal frame from the median and the spread, which outliers do not move."""
        widths = stats.median_abs_deviation(points, scale="normal")
        return cls.diagonal(np.median(points, axis=0), np.where(widths > 0, widths, 1.0))

    def to_x(self, z: Array) -> Array:
        """Points from whitened coordinates."""
        return self.center + z @ self.scale.T

    def to_z(self, x: Array) -> Array:
        """Whitened coordinates of points."""
        return (x - self.center) @ self.inverse.T

    def moved(self, center: Array) -> Frame:
        """The same axes at another centre."""
        return Frame(center, self.scale)

    def stretched(self, widths: Array, axes: Array | None = None) -> Frame:
        """Stretch by `widths` along the orthonormal columns of `axes`, or along its own axes."""
        return Frame(self.center, (self.scale if axes is None else self.scale @ axes) * widths)

    def with_covariance(self, covariance: Array) -> Frame:
        """The frame that whitens a covariance given in this frame's coordinates."""
        variances, axes = np.linalg.eigh(covariance)
        return self.stretched(np.sqrt(np.maximum(variances, 1e-14 * variances[-1])), axes)

    def matched(self, points: Array, weights: Array | None = None) -> Frame:
        """Move towards the points' mean and covariance, by as much as they can be believed.

        The James-Stein factor leaves a good frame alone when the sample is small for the dimension.
        """
        z, dim = self.to_z(points), len(self.center)
        weights = np.full(len(z), 1 / len(z)) if weights is None else weights / weights.sum()
        noise = float(weights @ weights)

        def believed(change: Array, count: int) -> Array:
            return change * max(0.0, 1 - noise * count / (np.sum(change**2) + 1e-300))

        mean = weights @ z
        change = (z - mean).T @ ((z - mean) * weights[:, None]) - np.eye(dim)
        diagonal = np.diag(np.diag(change))
        change = believed(diagonal, 2 * dim) + believed(change - diagonal, dim * (dim - 1))
        variances, axes = np.linalg.eigh(np.eye(dim) + change)
        frame = self.moved(self.to_x(believed(mean, dim)))
        return frame.stretched(np.sqrt(np.maximum(variances, 0.01)), axes)

    def balanced(self, points: Array, gradients: Array) -> Frame:
        """The frame in which the points and the log density's gradients have equal covariance.

        This is exact for a Gaussian from few draws, and among several modes it stays nearer to
        the width of one than the covariance does (Seyboldt, Carlson and Carpenter's metric).
        """
        center = np.median(points, axis=0)
        z, g = (points - center) @ self.inverse.T, gradients @ self.scale
        norms = np.nan_to_num([np.linalg.norm(z, axis=1), np.linalg.norm(g, axis=1)], nan=np.inf)
        typical = np.quantile(norms, 0.9, axis=1, keepdims=True, method="lower")
        damping = 1 / np.maximum(1, (norms / (typical + 1e-300)).max(axis=0))[:, None]
        z, g = (np.nan_to_num(a * damping) for a in (z, g))
        z, g = z - z.mean(axis=0), g - g.mean(axis=0)

        widths = np.clip((z.var(axis=0) + 1e-300) / (g.var(axis=0) + 1e-300), 1e-12, 1e4) ** 0.25
        z, g = z / widths, g * widths
        ridge = np.diag(z.var(axis=0) + 1e-100) * 0.1 * z.shape[1]
        spread, pull = z.T @ z + ridge, g.T @ g + ridge
        root, inverse_root = _power(pull, 0.5), _power(pull, -0.5)
        covariance = inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root
        return self.moved(center).stretched(widths).with_covariance(covariance)


def _power(matrix: Array, exponent: float) -> Array:
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, 1e-14 * values[-1]) ** exponent) @ axes.T
