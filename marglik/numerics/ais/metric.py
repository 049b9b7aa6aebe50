"""Coordinates in which the prior is standard normal and the likelihood's curvature near diagonal.

A weight matrix is stiff along the leading directions of its inputs, and free along pixels that are
always blank. So each variable is turned to the eigenvectors of its gradient's covariance along each
of its axes (George and others 2018), which needs no knowledge of layers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, or_flat

LONGEST = 1024  # axis that is turned; a longer one costs as much as the layer that it belongs to
SEEN = 3  # gradients for each entry of an axis, below which its eigenvectors are noise
LEAST_GAIN = 0.1  # in the mean log variance of the gradients, for a turn to be worth its time


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Metric:
    """The map ``x = center + scale * turned(z)``. Each variable has a basis or None, by axis."""

    center: Any
    scale: Any
    bases: tuple[tuple[Any, ...], ...]
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, density: Density, points: Array, from_prior: bool) -> Metric:
        """From dispersed points. Independent Normal priors are matched exactly, by their slopes."""
        center, scale = points.mean(axis=0), points.std(axis=0)
        if from_prior:
            slopes = or_flat(density.gradients(points, 1.0, 0.0)[2])
            matched = np.sqrt(scale / slopes.std(axis=0))
            scale = np.where(np.isfinite(matched), matched, scale)
            center = center + scale**2 * slopes.mean(axis=0)
        slopes = or_flat(density.gradients(points, 0.0, 1.0)[2]) * scale
        shapes = tuple(block.shape or (1,) for block in density.structure.blocks)
        bases = tuple(
            tuple(_eigenvectors(part, axis) for axis in range(1, part.ndim))
            for part in _by_variable(slopes, shapes)
        )
        return cls(center, scale, bases, shapes)

    def to_x(self, z: Any, xp: Any = np) -> Any:
        """The points at coordinates shaped (n, dim). Under ``jax.jit``, `xp` is ``jax.numpy``."""
        return self.center + self.scale * self._turned(z, 1, xp)

    def to_z(self, points: Array) -> Array:
        """The inverse of `to_x`."""
        return self._turned((points - self.center) / self.scale, 0, np)

    def masses(self, squares: Array) -> Array:
        """A diagonal mass from each chain's mean squared gradient, which estimates the curvature.

        A variable's mass is a product over its axes, and no lighter than the prior makes it.
        """
        masses = []
        for part in _by_variable(squares, self.shapes):
            mass = part.mean()
            for axis in range(1, part.ndim):
                others = tuple(i for i in range(1, part.ndim) if i != axis)
                mass = mass * _shrunk(part.mean(axis=others, keepdims=True))
            masses.append(mass.ravel())
        return np.fmax(np.concatenate(masses), 1.0)

    def on_device(self, dtype: str) -> Metric:
        """With its arrays copied for JAX."""
        return jax.tree.map(lambda x: jnp.asarray(x, dtype), self)

    def _turned(self, z: Any, side: int, xp: Any) -> Any:
        parts = []
        for part, bases in zip(_by_variable(z, self.shapes), self.bases, strict=True):
            for axis, basis in enumerate(bases, 1):
                if basis is not None:
                    part = xp.moveaxis(xp.tensordot(part, basis, (axis, side)), -1, axis)
            parts.append(part.reshape(len(z), -1))
        return xp.concatenate(parts, axis=1)


def _by_variable(points: Any, shapes: tuple[tuple[int, ...], ...]) -> list[Any]:
    spans = pairwise(accumulate(map(math.prod, shapes), initial=0))
    return [points[:, a:b].reshape(-1, *s) for (a, b), s in zip(spans, shapes, strict=True)]


@np.errstate(invalid="ignore")
def _eigenvectors(slopes: Array, axis: int) -> Array | None:
    """Of the gradients along one axis, each at unit length, so that no far point decides.

    None unless those of half the points decorrelate the other half. Hidden units are exchangeable,
    so a turn among them would be arbitrary.
    """
    length = slopes.shape[axis]
    if not 1 < length <= min(LONGEST, slopes.size / length / SEEN):
        return None
    rows = np.moveaxis(slopes, axis, -1).reshape(-1, length)
    rows = or_flat(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    first, second = (half.T @ half for half in np.array_split(rows, 2))
    trial, floor = np.linalg.eigh(first)[1], 1e-6 * np.trace(second) / length
    before, after = np.diag(second), np.sum(trial * (second @ trial), axis=0)
    gain = np.mean(np.log((before + floor) / (after + floor)))
    return np.linalg.eigh(first + second)[1] if gain > LEAST_GAIN else None


def _shrunk(squares: Array) -> Array:
    """The chains' mean over its own mean, kept only as far as their two halves agree.

    Which hidden unit is stiff differs from chain to chain, and says nothing of the next.
    """
    halves = np.log([half.mean(axis=0).ravel() for half in np.array_split(squares, 2)])
    halves -= halves.mean(axis=1, keepdims=True)
    agreement = np.nan_to_num(4 * halves.prod(axis=0).sum() / (halves.sum(axis=0) ** 2).sum())
    shrunk = squares.mean(axis=0) ** np.clip(agreement, 0, 1)
    return shrunk / shrunk.mean()
