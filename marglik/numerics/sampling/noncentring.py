"""Partially non-centred moves (Papaspiliopoulos, Roberts and Sköld 2003), which travel a funnel.

Hamiltonian moves cannot follow a model into the neck where a scale pins other coordinates: to
each other, as in a hierarchy, or to the data, as a small noise does. Draws that miss the neck give
a bridge that is low by its mass, with nothing to show for it.

Given the scale, those coordinates are roughly Gaussian. The affine map from that Gaussian at one
scale to that at another is measured from gradients, so it needs no knowledge of the model. Its
powers are a group, and a step along it has a known Jacobian, whether the Gaussians fit or not.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from marglik.compat import Array
from marglik.numerics.density import Density

# The values of a scale, in sds, at which the Gaussians are measured. They bound the body, a neck on
# either side, and the far end of the lower neck. A scale that the data do not bound from below has
# a tail many times as long as its body is wide.
LEVELS = (-15.0, -5.0, -1.5, 1.5, 5.0)
# The most elements that a variable may have and still be tried as a scale.
LARGEST_SCALE = 8
# The most coordinates that are tried as scales, since each costs 5 Hessians.
MAX_SCALES = 12
# The step of the finite differences, in sds.
DIFFERENCE = 1e-4
# The change in a coordinate's log curvature, per sd of the scale, above which the scale pins it.
PINNED = 0.1
# The least change in the pinned coordinates' log volume, per sd of the scale, that makes a funnel.
# Hamiltonian moves cope with less.
FUNNEL = 0.5


@dataclass(frozen=True)
class Flow:
    """As the coordinate `scale` grows by t, ``dy/dt = rates * y + drift(x)`` in ``y = to_y @ u``.

    Here u holds the `pinned` coordinates, and the drift is affine in those that stay put.
    """

    scale: int
    width: float
    pinned: Array
    to_y: Array
    from_y: Array
    rates: Array
    origin: Array
    drift: Array  # its last column is the constant

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Step by a tenth of `width` to all of it; return the points, and the log Jacobian."""
        n, offsets = len(points), points - self.origin
        t = rng.choice([-1, 1], (n, 1)) * 0.1 ** rng.random((n, 1)) * self.width
        velocity = self.rates * (offsets[:, self.pinned] @ self.to_y.T)
        velocity += offsets @ self.drift[:, :-1].T + self.drift[:, -1]
        moved = points.copy()
        moved[:, self.scale] += t[:, 0]
        moved[:, self.pinned] += (velocity * t * special.exprel(self.rates * t)) @ self.from_y.T
        return moved, t[:, 0] * self.rates.sum()


def cost_of_search(density: Density) -> int:
    """Return the number of gradients that `find_flows` evaluates."""
    return len(_possible_scales(density)) * len(LEVELS) * (density.dim + 1)


def _possible_scales(density: Density) -> list[int]:
    """Return the coordinates of the small variables, the positive ones first."""
    small = [b for b in density.structure.blocks if b.size <= LARGEST_SCALE and not b.discrete]
    small.sort(key=lambda block: (not block.positive, block.size))
    return [i for block in small for i in range(block.span.start, block.span.stop)][:MAX_SCALES]


def find_flows(density: Density, point: Array, widths: Array) -> list[Flow]:
    """The flows of whichever coordinates act as scales, around a typical `point`."""
    if not density.has_gradient:
        return []
    flows = []
    for scale in _possible_scales(density):
        expansions = _expansions(density, point, widths, scale)
        for gap, pair in zip(np.diff(LEVELS), pairwise(expansions), strict=True):
            flows.append(_between(np.array(pair), gap, point, widths, scale))
    return [flow for flow in flows if flow]


def _expansions(density: Density, point: Array, widths: Array, scale: int) -> Array:
    """At each level of the scale, the gradient's Jacobian and then its value, in units of sds."""
    dim = len(point)
    probes = np.tile(np.eye(dim + 1, dim) * DIFFERENCE, (len(LEVELS), 1, 1))
    probes[:, :, scale] = np.array(LEVELS)[:, None]
    gradients = density.gradients(point + widths * probes.reshape(-1, dim))[2] * widths
    expansions = gradients.reshape(probes.shape).mT
    expansions[..., :-1] = (expansions[..., :-1] - expansions[..., -1:]) / DIFFERENCE
    return expansions


def _between(pair: Array, gap: float, point: Array, widths: Array, scale: int) -> Flow | None:
    """The flow that takes one expansion's Gaussian to the other's, if they make a funnel."""
    curvatures = -pair.diagonal(axis1=1, axis2=2)
    changes = np.log(curvatures[1] / curvatures[0]) / gap
    pinned = np.flatnonzero((curvatures > 0).all(axis=0) & (np.abs(changes) > PINNED))
    if np.abs(changes[pinned]).sum() / 2 < FUNNEL:
        return None
    rows = pair[:, pinned]
    hessians = -(rows[:, :, pinned] + rows[:, :, pinned].mT) / 2
    try:
        ratios, from_y = linalg.eigh(hessians[1], hessians[0])
    except (linalg.LinAlgError, ValueError):  # not concave, or not finite: there is no Gaussian
        return None
    rates = -np.log(ratios) / (2 * gap)
    if not (np.isfinite(rows).all() and FUNNEL < abs(rates.sum()) < np.inf):
        return None

    # What is left of the rows gives the means of y, where its precisions are 1 and `ratios`.
    rows[:, :, pinned] = 0
    first, second = from_y.T @ rows[0], from_y.T @ rows[1] / ratios[:, None]
    drift = second - first / np.sqrt(ratios)[:, None]
    drift /= gap * special.exprel(rates * gap)[:, None]
    to_y, width = from_y.T @ hessians[0] / widths[pinned], widths[scale]
    drift /= width * np.append(widths, 1)
    from_y = widths[pinned, None] * from_y
    return Flow(scale, gap * width, pinned, to_y, from_y, rates / width, point, drift)
