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

# The most steps in a row that may gain nothing. Such steps may still be whitening an
# ill-conditioned maximum.
MAX_STALLS = 5
# The gradients that one maximum may cost, unless that would allow fewer than `FEWEST_STEPS`.
GRADIENTS = 12_000
# The steps that Newton's method may take however large the model is.
FEWEST_STEPS = 6
# The squared step, in sds, below which rounding may hide the gain. Such a step is taken untested.
IMPERCEPTIBLE = 1e-4
# The distance from a maximum, in sds, at which the density must fall as its Hessian predicts.
PROBE = 0.1
# The range within which that fall must lie, as a multiple of the predicted fall.
QUADRATIC_RATIOS = 0.5, 4
# The gain, in nats, below which a step counts as a stall.
LEAST_GAIN = 1e-6


@dataclass(frozen=True)
class Accuracy:
    """How closely Newton's method looks at a density.

    Attributes
    ----------
    step
        The step of the finite differences, in sds.
    one_sided
        Whether differences of gradients are taken on one side only, which halves their cost.
    last_step
        The squared length of a step, in sds, at which the method has converged.
    distortion
        How far an entry of the whitened Hessian may then be from the identity's.
    least_curvature
        The smallest curvature that is believed. It limits how much one step can widen the map.
    lengths
        The multiples of a Newton step that the line search tries, all in one batch.
    most_steps
        The limit on the steps.
    """

    step: float
    one_sided: bool
    last_step: float
    distortion: float
    least_curvature: float
    lengths: tuple[float, ...]
    most_steps: int


# For a density that is computed to rounding error. A distortion of 0.02 changes a mode's log mass
# by at most about 0.01 nats for each coordinate.
FINE = Accuracy(
    step=1e-3,
    one_sided=False,
    last_step=1e-8,
    distortion=0.02,
    least_curvature=1e-6,
    lengths=tuple(2.0 ** np.arange(6, -26, -1)),
    most_steps=80,
)
# For a costly density with an error of its own, such as that of an inner optimisation, which
# shorter differences would mistake for curvature. It is enough to place a proposal.
COARSE = Accuracy(
    step=PROBE,
    one_sided=True,
    last_step=0.1,
    distortion=50.0,
    least_curvature=0.2,
    lengths=(1.0, 0.3, 0.1),
    most_steps=8,
)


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

    def holds(self, points: Array, radius: float = 0.5) -> Array:
        """Return a mask of the points that lie within `radius` sds of the maximum."""
        return np.sum(self.affine.to_z(points) ** 2, axis=1) < radius**2


def newton(density: Density, affine: Affine, budget: Budget, accuracy: Accuracy = FINE) -> Mode:
    """Run Newton's method from the map's centre, and return the `Mode` at which it ends.

    The Hessian comes from finite differences, because JAX's own is silently wrong for some Gaussian
    processes. The map is whitened again at every step, which resolves another factor of 1e10 or so
    in the Hessian's condition number. A saddle, ridge, cliff, kink or funnel never settles, and is
    not regular.
    """
    dim, least, stalled = len(affine.center), accuracy.least_curvature, 0
    for _ in range(int(np.clip(GRADIENTS // (2 * dim), FEWEST_STEPS, accuracy.most_steps))):
        logp, slope, hessian = _second_order(density, affine, accuracy)
        if not np.isfinite(hessian).all():
            stalled += 1
            if stalled > MAX_STALLS:
                break
            # The differences reached over an edge of the support.
            affine = affine.stretched(max(0.01, accuracy.step))
            continue

        # The map is whitened in two stages, by the Hessian's diagonal and then by its eigenvectors.
        # Negative curvatures count by their size, so that the step leads uphill even at a saddle.
        widths = 1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), least))
        curvatures, axes = np.linalg.eigh(hessian * widths * widths[:, None])
        stretch = 1 / np.sqrt(np.maximum(np.abs(curvatures), least**2))
        affine = affine.stretched(widths).stretched(stretch, axes)
        step = (slope * widths) @ axes * stretch
        if curvatures[0] > 0 and step @ step < IMPERCEPTIBLE:
            affine, gain = affine.moved(affine.to_x(step)), float(step @ step) / 2
        else:
            affine, gain = _line_search(density, affine, np.outer(accuracy.lengths, step), logp)

        is_whitened = np.abs(hessian - np.eye(dim)).max() < accuracy.distortion
        # A large log density has a larger rounding error, which the second term allows for.
        is_short = step @ step < accuracy.last_step + 1e-13 * abs(logp)
        if curvatures[0] > least**2 and is_whitened and is_short:
            # Differences as long as the probe have measured the fall at that distance already.
            is_smooth = accuracy.step >= PROBE or _is_quadratic(density, affine, logp + gain)
            return Mode(affine, logp + gain, is_smooth)
        stalled = 0 if gain > LEAST_GAIN else stalled + 1
        # When the time runs out, a coarse search stops at once. A fine search goes on while it
        # still gains, since it is then only a few steps from its maximum.
        is_late = budget.expired and (stalled > 2 or accuracy.step >= PROBE)
        if stalled > MAX_STALLS or is_late or budget.evaluations_left < 1:
            break
    return Mode(affine, float(log_joint(density, affine.center[None])[0]), regular=False)


def differences(density: Density, affine: Affine, step: float) -> tuple[float, Array, Array]:
    """Return the log density at the map's centre, and its slope and curvature along each axis.

    They come from central differences, in whitened coordinates. The curvature is minus the second
    derivative, so it is positive at a maximum.
    """
    shifts = step * np.concatenate([np.zeros((1, density.dim)), affine.scale.T, -affine.scale.T])
    logps = log_joint(density, affine.center + shifts)
    logp, (ahead, behind) = logps[0], logps[1:].reshape(2, -1)
    return logp, (ahead - behind) / (2 * step), (2 * logp - ahead - behind) / step**2


def _second_order(
    density: Density, affine: Affine, accuracy: Accuracy
) -> tuple[float, Array, Array]:
    """Return the log density, its gradient and minus its Hessian, in whitened coordinates.

    The Hessian is not finite if the differences left the support.
    """
    dim, step, axes = density.dim, accuracy.step, accuracy.step * affine.scale.T
    if density.has_gradient:
        shifts = np.vstack([np.zeros(dim), axes, *(() if accuracy.one_sided else (-axes,))])
        logps, slopes = with_slopes(density, affine.center + shifts, affine)
        if accuracy.one_sided:
            hessian = (slopes[0] - slopes[1:]) / step
        else:
            hessian = (slopes[dim + 1 :] - slopes[1 : dim + 1]) / (2 * step)
        if not np.isfinite(logps).all():
            hessian = np.full_like(hessian, np.nan)
        return float(logps[0]), slopes[0], (hessian + hessian.T) / 2

    logp, slope, curvature = differences(density, affine, step)
    hessian = np.diag(curvature)
    if dim > 1:
        i, j = np.triu_indices(dim, 1)
        diagonals = np.vstack([axes[i] + axes[j], -axes[i] - axes[j]])
        both = log_joint(density, affine.center + diagonals).reshape(2, -1).sum(axis=0)
        along_diagonal = (2 * logp - both) / step**2
        hessian[i, j] = hessian[j, i] = (along_diagonal - curvature[i] - curvature[j]) / 2
    return float(logp), slope, hessian


def _line_search(
    density: Density, affine: Affine, steps: Array, logp: float
) -> tuple[Affine, float]:
    """Return the map moved by the best of the whitened `steps`, if any is a gain, and that gain."""
    trials = affine.to_x(steps)
    reached = log_joint(density, trials)
    if not reached.max() > logp:
        return affine, 0.0
    return affine.moved(trials[reached.argmax()]), float(reached.max() - logp)


def _is_quadratic(density: Density, affine: Affine, logp: float) -> bool:
    """Whether, at a distance of `PROBE`, the density falls roughly as the Hessian says."""
    # A large model is probed along 32 to 63 of its axes.
    axes = affine.scale.T[:: max(1, len(affine.scale) // 32)]
    falls = logp - log_joint(density, affine.center + PROBE * np.concatenate([axes, -axes]))
    ratio = falls.reshape(2, -1).mean(axis=0) / (PROBE**2 / 2)
    return bool(np.all((ratio > QUADRATIC_RATIOS[0]) & (ratio < QUADRATIC_RATIOS[1])))
