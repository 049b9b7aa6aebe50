"""Coordinates in which the prior is standard normal and the likelihood's curvature near diagonal.

A weight matrix is stiff along the leading directions of its inputs, and free along pixels that are
always blank. So each variable is turned to the eigenvectors of its gradient's covariance along any
axis where that is correlated (George and others 2018), which needs no knowledge of layers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, or_flat

LONGEST = 1024  # axis that is turned; a longer one costs as much as the layer that it belongs to
SEEN = 3  # gradients for each entry of an axis, below which its eigenvectors are noise
LEAST_GAIN = 0.1  # in the mean log variance of the gradients, for a turn to be worth its time


class Turn(NamedTuple):
    """A `basis` for the entries of an axis that the data touch; the others, after them, need none.

    `places` says where each of the variable's entries lies in that order.
    """

    basis: Any
    places: Any

    def apply(self, part: Any, axis: int, back: bool, xp: Any) -> Any:
        """From coordinates to the variable's entries, or `back`."""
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
        """From dispersed points. Independent Normal priors are matched exactly, by their slopes."""
        center, scale = points.mean(axis=0), points.std(axis=0)
        if from_prior:
            slopes = or_flat(density.gradients(points, 1.0, 0.0)[2])
            matched = np.sqrt(scale / slopes.std(axis=0))
            scale = np.where(np.isfinite(matched), matched, scale)
            center = center + scale**2 * slopes.mean(axis=0)
        slopes = or_flat(density.gradients(points, 0.0, 1.0)[2]) * scale
        shapes = tuple(block.shape or (1,) for block in density.structure.blocks)
        turns = tuple(
            tuple(_turn(part, axis) for axis in range(1, part.ndim))
            for part in _by_variable(slopes, shapes)
        )
        return cls(center, scale, turns, shapes)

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
        """With its arrays copied for JAX."""
        return jax.tree.map(lambda x: jnp.asarray(x, dtype if x.dtype == float else "int32"), self)

    def _turned(self, z: Any, back: bool, xp: Any) -> Any:
        parts = []
        for part, turns in zip(_by_variable(z, self.shapes, xp), self.turns, strict=True):
            for axis, turn in enumerate(turns, 1):
                part = turn.apply(part, axis, back, xp) if turn else part
            parts.append(part.reshape(len(z), -1))
        return xp.concatenate(parts, axis=1)


def _by_variable(points: Any, shapes: tuple[tuple[int, ...], ...], xp: Any = np) -> list[Any]:
    parts = xp.split(points, list(accumulate(map(math.prod, shapes[:-1]))), axis=1)
    return [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]


@np.errstate(invalid="ignore")
def _turn(slopes: Array, axis: int) -> Turn | None:
    """To the eigenvectors of the gradients, each at unit length so that no far point decides.

    None unless those of half the points decorrelate the other half. Hidden units are exchangeable,
    so a turn among them would be arbitrary.
    """
    rows = np.moveaxis(slopes, axis, -1).reshape(-1, slopes.shape[axis])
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
    """The chains' mean over its own mean, kept only as far as their two halves agree.

    Which hidden unit is stiff differs from chain to chain, and says nothing of the next.
    """
    halves = np.log([half.mean(axis=0).ravel() for half in np.array_split(squares, 2)])
    halves -= halves.mean(axis=1, keepdims=True)
    agreement = np.nan_to_num(4 * halves.prod(axis=0).sum() / (halves.sum(axis=0) ** 2).sum())
    shrunk = squares.mean(axis=0) ** np.clip(agreement, 0, 1)
    return shrunk / shrunk.mean()
