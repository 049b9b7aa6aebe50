"""Converging on one maximum by Newton's method, and measuring its curvature.

The curvature is kept as an affine map that whitens the Hessian. Each step takes its finite
differences along the axes of the previous map, so they stay accurate in an ill-conditioned
posterior.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.optimize.lbfgs import with_slopes
from marglik.numerics.proposals.affine import Affine

# The step of the finite differences, in standard deviations.
STEP = 1e-3
# The multiples of a Newton step that the line search tries, all in one batch.
LENGTHS = 2.0 ** np.arange(6, -26, -1)
# How far the whitened Hessian may be from the identity. This is 0.01 nats for each coordinate.
SETTLED = 0.02
# The most steps in a row that may gain nothing. Such steps may still be whitening an
# ill-conditioned maximum.
MAX_STALLS = 5
# The gradients that one maximum may cost, though the limit on steps stays between 6 and 80.
GRADIENTS = 12_000


@dataclass(frozen=True)
class Mode:
    """The end of an ascent, as a map centred on the end point, with the log density at it.

    If it is `regular`, it is a smooth maximum, and the map whitens the Hessian.
    """

    affine: Affine
    log_density: float
    regular: bool

    @property
    def center(self) -> Array:
        """The maximum."""
        return self.affine.center

    @property
    def log_mass(self) -> float:
        """The Laplace approximation of the log mass around the mode."""
        return self.log_density + self.affine.log_det + len(self.center) / 2 * np.log(2 * np.pi)

    def holds(self, points: Array) -> Array:
        """Return a mask of the points that lie within half a standard deviation of the maximum."""
        return np.sum(self.affine.to_z(points) ** 2, axis=1) < 0.25


def newton(density: Density, affine: Affine, budget: Budget) -> Mode:
    """Run Newton's method from the map's centre, and return the `Mode` at which it ends.

    The Hessian comes from central differences of the gradient, because JAX's own is silently
    wrong for some Gaussian processes. The map is whitened again at every step, which resolves
    another factor of 1e10 or so in the Hessian's condition number. A saddle, ridge, cliff, kink or
    funnel never settles, and is not regular.
    """
    dim = len(affine.center)
    stalled = 0
    for _ in range(int(np.clip(GRADIENTS // (2 * dim), 6, 80))):
        shifts = STEP * np.concatenate([np.zeros((1, dim)), affine.scale.T, -affine.scale.T])
        logps, slopes = with_slopes(density, affine.center + shifts, affine)
        logp = float(logps[0])
        hessian = (slopes[dim + 1 :] - slopes[1 : dim + 1]) / (2 * STEP)
        hessian = (hessian + hessian.T) / 2
        if not (np.isfinite(logps).all() and np.isfinite(hessian).all()):
            stalled += 1
            if stalled > MAX_STALLS:
                break
            affine = affine.stretched(0.01)  # the differences reached over an edge
            continue

        widths = 1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), 1e-6))
        curvatures, axes = np.linalg.eigh(hessian * widths * widths[:, None])
        stretch = 1 / np.sqrt(np.maximum(np.abs(curvatures), 1e-12))
        affine = affine.stretched(widths).stretched(stretch, axes)
        step = (slopes[0] * widths) @ axes * stretch
        settled = curvatures[0] > 0 and np.abs(hessian - np.eye(dim)).max() < SETTLED
        if settled and step @ step < 1e-8 + 1e-13 * abs(logp):
            return Mode(affine, logp, _is_quadratic(density, affine, logp))

        trials = affine.to_x(LENGTHS[:, None] * step)
        reached = log_joint(density, trials)
        if curvatures[0] > 0 and step @ step < 1e-4:  # rounding may hide so small a gain
            affine = affine.moved(affine.to_x(step))
        elif reached.max() > logp:
            affine = affine.moved(trials[reached.argmax()])
        stalled = 0 if reached.max() > logp + 1e-6 else stalled + 1
        if stalled > MAX_STALLS or (budget.expired and stalled > 2):
            break
    return Mode(affine, float(log_joint(density, affine.center[None])[0]), regular=False)


def _is_quadratic(density: Density, affine: Affine, logp: float) -> bool:
    """Whether a tenth of a standard deviation away the density falls as the Hessian says."""
    axes = affine.scale.T[:: max(1, len(affine.scale) // 32)]
    falls = logp - log_joint(density, affine.center + 0.1 * np.concatenate([axes, -axes]))
    ratio = falls.reshape(2, -1).mean(axis=0) / 0.005
    return bool(np.all((ratio > 0.5) & (ratio < 4)))
