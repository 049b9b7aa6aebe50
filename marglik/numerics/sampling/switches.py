"""Moves that switch between two states of the discrete variables, and carry the others along.

Such a move maps the Laplace approximation in one state onto that in the other, as a reversible jump
does (Green 1995, 2003). Its Jacobian is known, so it is valid however rough they are. It changes
only what differs between the states, so it also serves particles whose other discrete values are
those of neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.stepwise import State, heavy_states

# The factor by which a coordinate's sd must differ between two states for it to be rescaled. The
# other coordinates are only shifted.
RESCALED = 2.0
# The shift, in sds, from which two states need a switch even if no coordinate is rescaled.
SHIFTED = 2.0


@dataclass(frozen=True)
class Switch:
    """A map between two states, which is its own inverse.

    Attributes
    ----------
    centers
        The highest point of each state.
    shares
        Each state's share of the mass of both, by their Laplace approximations.
    is_regular
        Whether both states have a smooth maximum. If not, the shares mean nothing.
    differing
        The discrete coordinates in which the states differ.
    rescaled
        The continuous coordinates whose width differs.
    axes
        How every coordinate moves with the whitened `rescaled` ones, shaped (2, dim, rescaled).
    """

    centers: Array
    shares: Array
    is_regular: bool
    differing: Array
    rescaled: Array
    axes: Array

    @classmethod
    def between(cls, first: State, second: State, is_discrete: Array) -> Switch:
        """Return the switch between two states."""
        centers, free = np.array([first.point, second.point]), first.free
        is_rescaled = _is_rescaled(first.mode, second.mode)
        axes = np.zeros((*centers.shape, is_rescaled.sum()))
        for side, affine in enumerate([first.mode.affine, second.mode.affine]):
            axes[side, free] = affine.scale @ np.linalg.qr(affine.scale[is_rescaled].T).Q
        differing = np.flatnonzero(is_discrete & (centers[0] != centers[1]))
        shares = softmax([first.log_mass, second.log_mass])
        is_regular = first.mode.regular and second.mode.regular
        return cls(centers, shares, is_regular, differing, free[is_rescaled], axes)

    def holds(self, side: int, points: Array) -> Array:
        """Return a mask of the points whose differing coordinates are those of one state."""
        return (points[:, self.differing].round() == self.centers[side, self.differing]).all(axis=1)

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move the points that are in either state; return all points, and the log Jacobian.

        The map is not random. It takes `rng` only so that it can be called as a `Flow` is.
        """
        moved, log_jacobian = points.copy(), np.zeros(len(points))
        centers, axes = self.centers, self.axes
        log_volumes = np.linalg.slogdet(axes[:, self.rescaled]).logabsdet
        for here, there in (0, 1), (1, 0):
            offsets = points[is_here := self.holds(here, points)] - centers[here]
            z = np.linalg.solve(axes[here, self.rescaled], offsets[:, self.rescaled].T)
            moved[is_here] += centers[there] - centers[here] + ((axes[there] - axes[here]) @ z).T
            log_jacobian[is_here] = log_volumes[there] - log_volumes[here]
        return moved, log_jacobian


def find_switches(density: Density, draws: Array, scattered: Array, budget: Budget) -> list[Switch]:
    """Return switches between the heaviest state and the others that `heavy_states` finds.

    Like the other searches for missed mass, this one may run into overtime.
    """
    with budget.checking():
        states = heavy_states(density, draws, scattered, budget.with_overtime())
    far = (state for state in states[1:] if _are_far_apart(states[0].mode, state.mode))
    return [Switch.between(states[0], state, density.structure.discrete) for state in far]


def _are_far_apart(first: Mode, second: Mode) -> bool:
    """Whether the continuous coordinates differ so much that ordinary moves would seldom cross."""
    is_shifted = np.abs(first.center - second.center) > SHIFTED * first.affine.sd
    return bool(is_shifted.any() or _is_rescaled(first, second).any())


def _is_rescaled(first: Mode, second: Mode) -> Array:
    return np.abs(np.log(first.affine.sd / second.affine.sd)) > np.log(RESCALED)


def imbalances(switches: Sequence[Switch], points: Array) -> Array:
    """Return the fraction of the points that each switch must move to give its states their due.

    The odds of two states may depend on the other discrete values. So a point counts as being in
    a state only if the two agree in every coordinate that any of the switches changes.
    """
    varied = np.unique(np.concatenate([switch.differing for switch in switches]))
    values = points[:, varied].round()
    is_in = np.array([(values == x.centers[:, None, varied]).all(axis=2) for x in switches])
    counts, shares = is_in.sum(axis=2), np.array([switch.shares for switch in switches])
    surplus = counts[:, 0] - shares[:, 0] * counts.sum(axis=1)
    surplus = np.where([switch.is_regular for switch in switches], surplus, 0)
    return np.abs(surplus) / max(is_in.any(axis=(0, 1)).sum(), 1)
