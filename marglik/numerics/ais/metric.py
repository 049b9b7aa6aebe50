"""Coordinates in which the prior is standard normal and the likelihood's curvature near diagonal.

A weight matrix is stiff along the leading directions of its inputs, and free along pixels that are
always blank. So each variable is rotated to the eigenvectors of its gradient's covariance, along
any axis where the gradient is correlated (George and others 2018). This needs no knowledge of
layers. The rotation of one axis is called a turn.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, or_flat

# The longest axis that is rotated. A longer one would cost as much as the layer it belongs to.
LONGEST = 1024
# The fewest gradients for each entry of an axis. With fewer, the eigenvectors are noise.
SEEN = 3
# The least fall in the mean log variance of the gradients that makes a rotation worth its time.
LEAST_GAIN = 0.1


class Turn(NamedTuple):
    """The rotation of one axis of a variable.

    `basis` rotates the entries that the data touch. The other entries are ordered after those, and
    need no rotation. `places` gives the position of each of the variable's entries in that order.
    """

    basis: Any
    places: Any

    def apply(self, part: Any, axis: int, back: bool, xp: Any) -> Any:
        """Map coordinates to the variable's entries along `axis`, or the other way if `back`."""
        part = xp.take(part, xp.argsort(self.places), axis) if back else part
        touched, blank = xp.split(part, [len(self.basis)], axis)
        touched = xp.moveaxis(xp.tensordot(touched, self.basis, (axis, int(not back))), -1, axis)
        part = xp.concatenate([touched, blank], axis)
        return part if back else xp.take(part, self.places, axis, mode="clip")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Metric:
    """The map ``x = center + scale * turned(z)``. Each variable has a turn or None, by axis."""

    center: Any
    scale: Any
    turns: tuple[tuple[Turn | None, ...], ...]
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, density: Density, points: Array, from_prior: bool) -> Metric:
        """Fit a metric to dispersed points."""
        center, scale = (
            _of_prior(density, points) if from_prior else (points.mean(0), points.std(0))
        )
        gradients = or_flat(density.gradients(points, 0.0, 1.0)[2]) * scale
        shapes = tuple(block.shape or (1,) for block in density.structure.blocks)
        turns = tuple(
            tuple(_turn(part, axis) for axis in range(1, part.ndim))
            for part in _by_variable(gradients, shapes)
        )
        return cls(center, scale, turns, shapes)

    def rescaled(self, density: Density, prior_draws: Array) -> Metric:
        """Return the metric with the same turns, for a density with another prior."""
        center, scale = _of_prior(density, prior_draws)
        return replace(self, center=center, scale=scale)

    def to_x(self, z: Any, xp: Any = np) -> Any:
        """The points at coordinates shaped (n, dim). Under ``jax.jit``, `xp` is ``jax.numpy``."""
        return self.center + self.scale * self._turned(z, False, xp)

    def to_z(self, points: Array) -> Array:
        """The inverse of `to_x`."""
        return self._turned((points - self.center) / self.scale, True, np)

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
        """Return the metric with its arrays copied for JAX."""
        return jax.tree.map(lambda x: jnp.asarray(x, dtype if x.dtype == float else "int32"), self)

    def _turned(self, z: Any, back: bool, xp: Any) -> Any:
        parts = []
        for part, turns in zip(_by_variable(z, self.shapes, xp), self.turns, strict=True):
            for axis, turn in enumerate(turns, 1):
                part = turn.apply(part, axis, back, xp) if turn else part
            parts.append(part.reshape(len(z), -1))
        return xp.concatenate(parts, axis=1)


def _of_prior(density: Density, draws: Array) -> tuple[Array, Array]:
    """Return the prior's centre and scale. The gradients make them exact for a Normal prior."""
    gradients, sds = or_flat(density.gradients(draws, 1.0, 0.0)[2]), draws.std(axis=0)
    matched = np.sqrt(sds / gradients.std(axis=0))
    scale = np.where(np.isfinite(matched), matched, sds)
    return draws.mean(axis=0) + scale**2 * gradients.mean(axis=0), scale


def _by_variable(points: Any, shapes: tuple[tuple[int, ...], ...], xp: Any = np) -> list[Any]:
    """Split points shaped (n, dim) into one array for each variable, shaped (n, *shape)."""
    parts = xp.split(points, list(accumulate(map(math.prod, shapes[:-1]))), axis=1)
    return [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]


@np.errstate(invalid="ignore")
def _turn(gradients: Array, axis: int) -> Turn | None:
    """Return the rotation of an axis to the gradients' eigenvectors, or None if it gains nothing.

    Each gradient is scaled to unit length, so that no far point dominates. The eigenvectors from
    half of the points must decorrelate the other half. That rules out a rotation among hidden
    units, which would be arbitrary because they are exchangeable.
    """
    rows = np.moveaxis(gradients, axis, -1).reshape(-1, gradients.shape[axis])
    rows = or_flat(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    touched = rows.any(axis=0)
    if not 1 < (length := touched.sum()) <= min(LONGEST, len(rows) / SEEN):
        return None
    first, second = (half.T @ half for half in np.array_split(rows[:, touched], 2))
    trial, floor = np.linalg.eigh(first)[1], 1e-6 * np.trace(second) / length
    before, after = np.diag(second), np.sum(trial * (second @ trial), axis=0)
    if np.log((before + floor) / (after + floor)).sum() <= LEAST_GAIN * length:
        return None
    return Turn(np.linalg.eigh(first + second)[1], np.argsort(np.argsort(~touched, kind="stable")))


def _shrunk(squares: Array) -> Array:
    """Return each entry's relative mean squared gradient, shrunk towards 1.

    The differences between entries are kept only as far as two halves of the chains agree on them.
    Which hidden unit is stiff differs from chain to chain, and says nothing of the next chain.
    """
    halves = np.log([half.mean(axis=0).ravel() for half in np.array_split(squares, 2)])
    halves -= halves.mean(axis=1, keepdims=True)
    agreement = np.nan_to_num(4 * halves.prod(axis=0).sum() / (halves.sum(axis=0) ** 2).sum())
    shrunk = squares.mean(axis=0) ** np.clip(agreement, 0, 1)
    return shrunk / shrunk.mean()
