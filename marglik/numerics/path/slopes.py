"""The slope of the log evidence at one node, from the chains of both walks.

The plain slope of the log joint density can be very noisy. For the sd s of d Normal weights w it is
‖w‖²/s² − d, whose sd is √(2d) even if the data say nothing of most weights. Written non-centred,
the same model gives w · ∇ log likelihood, which has the same mean and may vary far less.

The two forms differ by w · ∇ log joint + d, which has mean zero under any smooth posterior (Stein's
identity). So does the sum of a variable's gradient, which non-centres a location. These quantities
are the control variates here, two for each variable. Regression weighs them, which chooses among
the centred form, the non-centred form and all that lie between, with no knowledge of the model.
"""

from __future__ import annotations

import math
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, or_flat
from marglik.numerics.sampling.posterior import N_GROUPS, draws_per_chain, error_of_mean

# The fewest draws for each control variate. With fewer, fitting them adds more noise than it saves.
DRAWS_PER_CONTROL = 8


class Series(NamedTuple):
    """At each draw of one walk's chains, the plain slope and the control variates.

    `plain` is shaped (chain, draw), and `controls` is shaped (chain, draw, control).
    """

    plain: Array
    controls: Array

    def joined(self, later: Series) -> Series:
        """Return the series of the same chains, continued by `later`."""
        return Series(*(np.concatenate(pair, axis=1) for pair in zip(self, later, strict=True)))

    def settled(self) -> Series:
        """Drop the first quarter of the draws, and cut a few long chains into `N_GROUPS` stretches.

        The spread between the stretches then gives an error, as that between many chains does.
        """
        n_chains, n_draws = self.plain.shape
        n_each = math.ceil(N_GROUPS / n_chains)
        length = (n_draws - n_draws // 4) // n_each
        kept = (x[:, n_draws - length * n_each :] for x in self)
        return Series(*(x.reshape(n_chains * n_each, length, *x.shape[2:]) for x in kept))

    def coefficients(self) -> Array:
        """Return the weights of the controls that leave the slope with the least variance."""
        controls, plain = np.concatenate(self.controls), self.plain.ravel()
        if len(plain) < DRAWS_PER_CONTROL * controls.shape[1] or not np.isfinite(plain).all():
            return np.zeros(controls.shape[1])
        sds = np.where(controls.std(axis=0) > 0, controls.std(axis=0), 1)
        standard = (controls - controls.mean(axis=0)) / sds
        return np.linalg.lstsq(standard, plain - plain.mean(), rcond=None)[0] / sds


class Mean(NamedTuple):
    """A mean over chains, with its standard error."""

    value: float
    se: float

    @classmethod
    def of(cls, terms: Array) -> Mean:
        """The mean of terms that are shaped (chain, draw)."""
        return cls(float(terms.mean()), error_of_mean(terms))

    @classmethod
    def pooled(cls, first: Mean, second: Mean) -> Mean:
        """The average of two independent means, whose error is at least half of their gap."""
        se = max(math.hypot(first.se, second.se), abs(first.value - second.value)) / 2
        return cls((first.value + second.value) / 2, se)


class Slope(NamedTuple):
    """What the two walks measured at one node.

    Attributes
    ----------
    up, down
        Each walk's slope, with the control variates.
    correction
        What the control variates took from the plain slope, which should be zero but for chance.
    n_effective
        How many independent draws a chain or a stretch is worth. The walks are pooled, since each
        has too few stretches to tell. One that has not mixed still keeps this below two.
    """

    up: Mean
    down: Mean
    correction: Mean
    n_effective: float

    @classmethod
    def of(cls, up: Series, down: Series) -> Slope:
        """Each walk's controls are weighed by the other walk, so that the weights bring no bias."""
        up, down = up.settled(), down.settled()
        corrections = up.controls @ down.coefficients(), down.controls @ up.coefficients()
        terms = up.plain - corrections[0], down.plain - corrections[1]
        n_effective = harmonic_mean([draws_per_chain(x[..., None]) for x in terms])
        correction = Mean.pooled(*map(Mean.of, corrections))
        return cls(Mean.of(terms[0]), Mean.of(terms[1]), correction, n_effective)

    @property
    def mean(self) -> Mean:
        """The slope from both walks."""
        return Mean.pooled(self.up, self.down)


def controls_at(density: Density, points: Array) -> Array:
    """Return the control variates, shaped (point, control).

    Stein's identity fails at the wall of a constraint, so a density with one has no controls.
    """
    if density.structure.constraints:
        return np.empty((len(points), 0))
    gradients, controls = or_flat(density.gradients(points)[2]), []
    for block in density.structure.blocks:
        x, gradient = points[:, block.span], gradients[:, block.span]
        controls += [gradient.sum(axis=1), np.einsum("ij,ij->i", x, gradient) + block.size]
    return np.column_stack(controls)
