"""Climbing from many starts at once.

Library optimisers take one start at a time, or need their loop compiled with the model, which
costs more than all the rest of an estimate. Here each iteration is one batched evaluation.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import or_flat, or_zero_density
from marglik.numerics.proposals.affine import Frame

MEMORY = 6


@dataclass(frozen=True)
class Objective:
    """The log joint density, or with ``prior=0`` the log likelihood, seen through a frame."""

    target: Target
    prior: float = 1.0

    def values(self, points: Array) -> Array:
        """The objective at each point."""
        return self._combine(*self.target.log_densities(points))

    def slopes(self, points: Array, frame: Frame) -> tuple[Array, Array]:
        """The objective, and its gradient in the frame's coordinates."""
        if self.target.has_gradient:
            log_prior, log_likelihood, gradient = self.target.gradients(points, prior=self.prior)
            return self._combine(log_prior, log_likelihood), or_flat(gradient @ frame.scale)
        step = 1e-4
        shifts = step * np.concatenate([frame.scale.T, -frame.scale.T])
        around = self.values((points[:, None] + shifts).reshape(-1, points.shape[1]))
        ahead, behind = np.split(around.reshape(len(points), -1), 2, axis=1)
        return self.values(points), or_flat((ahead - behind) / (2 * step))

    def _combine(self, log_prior: Array, log_likelihood: Array) -> Array:
        return or_zero_density(self.prior * log_prior + log_likelihood)


def ascend(
    objective: Objective,
    starts: Array,
    frame: Frame,
    n_steps: int,
    budget: Budget,
    arrived: Callable[[Array], Array] | None = None,
) -> tuple[Array, Array]:
    """Run L-BFGS from every start, each with its own line search; return the ends and heights.

    A start stops when it gains nothing more, or when `arrived` says that its end is known.
    """
    ends, index = starts.copy(), np.arange(len(starts))
    x = starts.copy()
    height, slope = objective.slopes(x, frame)
    heights = height.copy()
    gain = 1 / np.maximum(np.linalg.norm(slope, axis=1), 1)  # inverse curvature of the last step
    length = np.ones(len(x))
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)

    for _ in range(n_steps):
        step = length[:, None] * _direction(slope, gain, history)
        promise = _dot(step, slope)
        trial = x + step @ frame.scale.T
        new_height, new_slope = objective.slopes(trial, frame)
        accept = new_height >= height + 1e-4 * np.maximum(promise, 0)

        change = slope - new_slope
        curvature = _dot(step, change)
        useful = accept & (curvature > 0.05 * promise) & np.isfinite(curvature) & (promise > 0)
        if useful.any():
            mask = useful[:, None]
            history.append(
                (
                    np.where(mask, step, 0),
                    np.where(mask, change, 0),
                    np.where(useful, 1 / curvature, 0),
                )
            )
        gain = np.where(useful, curvature / _dot(change, change), gain)
        # Where the slope hardly fell there is no curvature to learn from, so stride out.
        length = np.where(useful, 1.0, length * np.where(accept, 4.0, 0.2))
        x[accept], height[accept], slope[accept] = (
            trial[accept],
            new_height[accept],
            new_slope[accept],
        )
        ends[index], heights[index] = x, height

        going = (np.abs(promise) > 1e-9) | (accept & ~useful & (promise > 0))
        if arrived is not None:
            going &= ~arrived(x)
        if not going.any() or budget.expired:
            break
        if going.sum() <= 0.75 * len(x):
            x, height, slope = x[going], height[going], slope[going]
            gain, length, index = gain[going], length[going], index[going]
            history = deque(((s[going], y[going], r[going]) for s, y, r in history), MEMORY)
    return ends, heights


def _direction(slope: Array, gain: Array, history: deque[tuple[Array, Array, Array]]) -> Array:
    """The two-loop recursion (Nocedal 1980), row by row."""
    direction, shares = slope.copy(), []
    for step, change, inverse in reversed(history):
        shares.append(inverse * _dot(step, direction))
        direction -= shares[-1][:, None] * change
    direction *= gain[:, None]
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        direction += (share - inverse * _dot(change, direction))[:, None] * step
    return direction


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)
