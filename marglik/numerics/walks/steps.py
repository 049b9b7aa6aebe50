"""The probabilities of a walk's steps between the nodes of an evenly spaced grid.

A step's density can have a peak that is far narrower than the grid's spacing. The trapezoid rule is
therefore corrected at the three central nodes, so that the peak has the right mass, mean and
variance (Kapur and Rokhlin 1997). The grid then needs to resolve only the posterior of the states.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marglik.compat import Array

# The sd, in spacings, of the Gaussian taper that separates a density's peak from its tails.
TAPER = 3.0
# The longest step that counts towards the peak, in spacings. The taper there is 2e-10.
PEAK_REACH = 20.0
# The distance between the logs of neighbouring step sizes at which the peak is integrated.
LOG_SPACING = 0.3
# The step sizes of each sign that are evaluated together. They span eight powers of ten.
N_SIZES = 64
# The most such sets of ever smaller sizes.
MOST_SETS = 4
# The fraction of the peak's mass at the smallest size below which smaller sizes are left out.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Steps:
    """Two quadratures of each time's step density, with the step measured in spacings.

    The masses are shaped (time, size), and are divided by that time's density at a step of zero.
    `log_scale` is the sum of the logs of those divisors.

    Attributes
    ----------
    whole, whole_masses
        Every whole number of spacings that fits in the grid, and the trapezoid rule's masses.
    fine, fine_masses
        Sizes that close in on zero geometrically, and the tapered peak's masses at them.
    """

    whole: Array
    whole_masses: Array
    fine: Array
    fine_masses: Array
    log_scale: float

    @classmethod
    def of(cls, logps_at: Callable[[Array], Array], n_nodes: int) -> Steps:
        """Tabulate the log densities, which ``logps_at(sizes)`` gives shaped (size, time)."""
        whole = np.arange(1.0 - n_nodes, n_nodes)
        logps = logps_at(whole)
        at_zero, sets, masses = logps[n_nodes - 1], [], []
        for counts in np.arange(MOST_SETS * N_SIZES).reshape(MOST_SETS, -1):
            sets.append(
                sizes := np.outer(PEAK_REACH * np.exp(-LOG_SPACING * counts), [1, -1]).ravel()
            )
            widths = LOG_SPACING * np.abs(sizes) * _taper(sizes)
            masses.append(np.exp(logps_at(sizes) - at_zero).T * widths)
            if (masses[-1][:, -1] < NEGLIGIBLE * np.hstack(masses).sum(axis=1)).all():
                break
        whole_masses = np.ascontiguousarray(np.exp(logps - at_zero).T)
        return cls(whole, whole_masses, np.concatenate(sets), np.hstack(masses), at_zero.sum())

    def between_nodes(self) -> Array:
        """Return the corrected masses of the `whole` steps."""
        is_central = np.abs(self.whole) <= 1
        powers = np.vander(self.whole, 3, increasing=True) * _taper(self.whole)[:, None]
        moments = self.fine_masses @ np.vander(self.fine, 3, increasing=True)
        missing = moments - self.whole_masses @ (powers * ~is_central[:, None])
        masses = self.whole_masses.copy()
        masses[:, is_central] = np.maximum(missing @ np.linalg.inv(powers[is_central]), 0)
        return masses

    def for_drawing(self) -> tuple[Array, Array, Array]:
        """Return sizes that cover both the peak and the tails, their cells' widths, and masses."""
        widths = np.append(LOG_SPACING * np.abs(self.fine), np.ones(len(self.whole)))
        tails = self.whole_masses * (1 - _taper(self.whole))
        return np.append(self.fine, self.whole), widths, np.hstack([self.fine_masses, tails])


def _taper(sizes: Array) -> Array:
    return np.exp(-0.5 * (sizes / TAPER) ** 2)
