"""Converging on one maximum, and measuring its curvature."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.lbfgs import Objective
from marglik.numerics.proposals.affine import Frame

STEP = 1e-3  # of the finite differences, in standard deviations
LENGTHS = 2.0 ** np.arange(6, -26, -1)


@dataclass(frozen=True)
class Mode:
    """Where an ascent ended. If `regular`, a smooth maximum whose frame whitens the Hessian."""

    frame: Frame
    log_density: float
    regular: bool

    @property
    def center(self) -> Array:
        """The maximum."""
        return self.frame.center

    @property
    def scale(self) -> Array:
        """A matrix A such that A A^T is the inverse Hessian."""
        return self.frame.scale

    @property
    def log_mass(self) -> float:
        """The Laplace approximation of the mass around the mode."""
        return self.log_density + self.frame.log_det + len(self.center) / 2 * np.log(2 * np.pi)

    def holds(self, points: Array) -> Array:
        """Which points lie within half a standard deviation of the maximum."""
        return np.sum(self.frame.to_z(points) ** 2, axis=1) < 0.25


def polish(objective: Objective, frame: Frame, budget: Budget) -> Mode:
    """Newton's method from the frame's centre, whitening the frame at every step.

    The Hessian comes from central differences of the gradient, because JAX's own is silently
    wrong for some Gaussian processes. Each pass resolves another factor of 1e10 or so in its
    condition number. A saddle, ridge, cliff, kink or funnel never settles, and is not regular.
    """
    dim = len(frame.center)
    stalled = 0
    for _ in range(int(np.clip(6000 // dim, 6, 80))):
        shifts = STEP * np.concatenate([np.zeros((1, dim)), frame.scale.T, -frame.scale.T])
        heights, slopes = objective.slopes(frame.center + shifts, frame)
        height = float(heights[0])
        hessian = (slopes[dim + 1 :] - slopes[1 : dim + 1]) / (2 * STEP)
        hessian = (hessian + hessian.T) / 2
        if not (np.isfinite(heights).all() and np.isfinite(hessian).all()):
            stalled += 1
            if stalled > 3:
                break
            frame = frame.stretched(np.full(dim, 0.01))  # the differences reached over an edge
            continue

        widths = 1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), 1e-6))
        curvatures, axes = np.linalg.eigh(hessian * widths * widths[:, None])
        stretch = 1 / np.sqrt(np.maximum(np.abs(curvatures), 1e-12))
        frame = frame.stretched(widths).stretched(stretch, axes)
        step = (slopes[0] * widths) @ axes * stretch
        settled = curvatures[0] > 0 and np.abs(hessian - np.eye(dim)).max() < 0.02
        if settled and step @ step < 1e-8 + 1e-13 * abs(height):
            return Mode(frame, height, _is_quadratic(objective, frame, height))

        trials = frame.to_x(LENGTHS[:, None] * step)
        reached = objective.values(trials)
        if curvatures[0] > 0 and step @ step < 1e-4:  # rounding may hide so small a gain
            frame = frame.moved(frame.to_x(step))
        elif reached.max() > height:
            frame = frame.moved(trials[reached.argmax()])
        stalled = 0 if reached.max() > height + 1e-6 else stalled + 1
        if stalled > 5 or (budget.expired and stalled > 2):
            break
    return Mode(frame, float(objective.values(frame.center[None])[0]), regular=False)


def _is_quadratic(objective: Objective, frame: Frame, height: float) -> bool:
    """Whether a tenth of a standard deviation away the density falls as the Hessian says."""
    axes = frame.scale.T[:: max(1, len(frame.scale) // 32)]
    falls = height - objective.values(frame.center + 0.1 * np.concatenate([axes, -axes]))
    ratio = falls.reshape(2, -1).mean(axis=0) / 0.005
    return bool(np.all((ratio > 0.5) & (ratio < 4)))
