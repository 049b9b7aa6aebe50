"""Moves that switch between two states of the discrete variables, and carry the others along.

Such a move maps the Laplace approximation in one state onto that in the other, as a reversible jump
does (Green 1995, 2003). Its Jacobian is known, so it is valid however rough they are. It changes
only what differs between the states, and so also serves particles that are elsewhere in neither.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.optimize.stepwise import State

# The factor by which a coordinate's sd must differ between two states for it to be rescaled. The
# other coordinates are only shifted.
RESCALED = 2.0


@dataclass(frozen=True)
class Switch:
    """A map between two states, which is its own inverse. Each array has one entry for each state.

    Attributes
    ----------
    centers
        The highest point of the state.
    differing
        The discrete coordinates in which the states differ.
    rescaled
        The continuous coordinates whose width differs.
    axes
        How every coordinate moves with the whitened `rescaled` ones, shaped (2, dim, rescaled).
    """

    centers: Array
    differing: Array
    rescaled: Array
    axes: Array

    @classmethod
    def between(cls, first: State, second: State, is_discrete: Array) -> Switch:
        """Return the switch between two states."""
        centers, free = np.array([first.point, second.point]), first.free
        affines = first.mode.affine, second.mode.affine
        is_rescaled = np.abs(np.log(affines[0].sd / affines[1].sd)) > np.log(RESCALED)
        axes = np.zeros((*centers.shape, is_rescaled.sum()))
        for side, affine in enumerate(affines):
            axes[side, free] = affine.scale @ np.linalg.qr(affine.scale[is_rescaled].T).Q
        differing = np.flatnonzero(is_discrete & (centers[0] != centers[1]))
        return cls(centers, differing, free[is_rescaled], axes)

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move the points that are in either state; return all points, and the log Jacobian."""
        moved, log_jacobian = points.copy(), np.zeros(len(points))
        centers, axes = self.centers, self.axes
        log_volumes = np.linalg.slogdet(axes[:, self.rescaled]).logabsdet
        for here, there in (0, 1), (1, 0):
            offsets = points - centers[here]
            is_here = (np.abs(offsets[:, self.differing]) < 0.5).all(axis=1)
            z = np.linalg.solve(axes[here, self.rescaled], offsets[is_here][:, self.rescaled].T)
            moved[is_here] += centers[there] - centers[here] + ((axes[there] - axes[here]) @ z).T
            log_jacobian[is_here] = log_volumes[there] - log_volumes[here]
        return moved, log_jacobian
