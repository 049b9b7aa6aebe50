"""Looking for ripples in the global parameters of a model whose latents were integrated out.

The search for the modes of those parameters can afford few starts. Along an unknown period or
position, it ends on one of thousands of ripples and sees no other. So the parameters are scanned
in the joint density, which is cheap, with the latents held at a posterior draw.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Section, affordable
from marglik.numerics.integral import TOLERATED, USE_AUTO
from marglik.numerics.optimize.plateau import TURNS, rugged_among
from marglik.numerics.optimize.scan import MAX_SCANNED, SAME_PEAK, Kinds, Scan, scan
from marglik.numerics.optimize.survey import N_POINTS
from marglik.numerics.structure import Block
from marglik.results import Check

# The fewest entries of a variable that is held. A scan could not cover so many coordinates.
FEWEST_HELD = MAX_SCANNED + 1
# The most peaks from which a route may start again. With more, many others matter as well.
MOST_STARTS = 4
ADVICE = (
    "The posterior has many narrow peaks, as for a weak signal of unknown period or position, and "
    f"some of them were missed; narrow the prior of that parameter, or {USE_AUTO}"
)


@dataclass(frozen=True)
class Ripples:
    """A `scan` of a `section` of the joint density, in which the large variables are held."""

    section: Section
    scan: Scan

    @property
    def _log_bounds(self) -> Array:
        """For each peak, the log mass if the whole prior were as high as it, over the highest's.

        That bounds the mass of this peak together with all the lower ones.
        """
        highest = self.scan.peaks[0]
        heights = np.array([peak.log_density for peak in self.scan.peaks]) - highest.log_density
        return heights + self.scan.spread.log_det - highest.affine.log_det

    @property
    def starts(self) -> list[Array]:
        """Whole points on the peaks that matter, or none if there are too many of them."""
        n = np.sum(self._log_bounds > np.log(TOLERATED))
        return list(self.section.completed(self.scan.summits[:n])) if n <= MOST_STARTS else []

    def check(self, draws: Array) -> Check:
        """Check that the peaks which the `draws` do not reach can hold little mass."""
        scanned = draws[:, self.section.free[self.scan.coordinates]]
        is_missed = np.array([not x.holds(scanned, SAME_PEAK).any() for x in self.scan.peaks])
        is_missed[-1] |= len(is_missed) > MOST_STARTS  # It stands for those not listed.
        bound = np.exp(self._log_bounds[is_missed].max(initial=-np.inf))
        return Check.at_most("bound on the mass in other ripples", bound, TOLERATED, ADVICE)


def _is_held(block: Block) -> bool:
    return block.size >= FEWEST_HELD


@np.errstate(all="ignore")
def find_ripples(
    density: Density, draw: Array, rng: np.random.Generator, budget: Budget
) -> Ripples | None:
    """Scan any rugged coordinates of the small variables, around a posterior `draw`."""
    structure = density.structure
    section = Section(density, draw, np.flatnonzero(~structure.mask(_is_held)))
    if not section.dim:
        return None
    point, held = draw[section.free], list(filter(_is_held, structure.blocks))

    def from_prior(n: int) -> Array:
        """Draw the free coordinates, and scatter around the point any that cannot be drawn."""
        drawn = density.draw_prior(n, rng, held).points[:, section.free]
        return np.where(np.isnan(drawn), point + rng.normal(size=drawn.shape), drawn)

    rugged = rugged_among(section, np.arange(section.dim), point, from_prior(max(TURNS)))
    if not len(rugged := rugged[:MAX_SCANNED]):
        return None
    drawn = from_prior(affordable(density, N_POINTS, max(TURNS)))
    starts = np.tile(point, (len(drawn), 1))
    starts[1:, rugged] = drawn[1:, rugged]
    return Ripples(section, scan(section, Kinds(rugged), starts, drawn, rng, budget))
