"""Looking for ripples in the global parameters of a model whose latents were integrated out.

The search for the modes of those parameters can afford few starts. Along an unknown period or
position, it ends on one of many peaks and may see no other. So the parameters are scanned in the
joint density, which is cheap, with the latents held at a posterior draw.

Those latents have adapted to the peak that was found, and so the scan overstates its lead. The
rival peaks are therefore climbed in the marginal density, in which the latents are integrated out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Section, affordable
from marglik.numerics.integral import TOLERATED, USE_AUTO
from marglik.numerics.optimize.maxima import COSTLY, Maxima
from marglik.numerics.optimize.multistart import MAX_MODES
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.plateau import N_ALONG, rugged_among
from marglik.numerics.optimize.scan import MAX_SCANNED, MOST_PEAKS, SAME_PEAK, Kinds, Scan, scan
from marglik.numerics.optimize.survey import N_POINTS
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.structure import Block
from marglik.results import Check

# The fewest turns between rise and fall that call for a scan. Three peaks make this many, and a
# search from so few starts can miss one of three.
FEWEST_TURNS = 5
# How many of the highest peaks without draws are climbed in the marginal density. The lowest such
# peak is climbed too.
N_RIVALS = 3
# The height, in nats, of the tallest ripples that noise alone makes among thousands.
NOISE_HEIGHT = 7.0
ADVICE = (
    "The posterior has many peaks, as it has for an unknown period, phase or position, and some of "
    f"them may have been missed; narrow the prior of that parameter, or {USE_AUTO}"
)


@dataclass(frozen=True)
class Ripples:
    """A `scan` of a `section` of the joint density, in which the large variables are held."""

    section: Section
    scan: Scan

    @property
    def starts(self) -> list[Array]:
        """Whole points on the peaks that may hold mass, or none if there are too many of those."""
        heights = np.array([peak.log_density for peak in self.scan.peaks])
        n = np.sum(heights - heights[0] + self._log_count > np.log(TOLERATED))
        return list(self.section.completed(self.scan.summits[:n])) if n <= MAX_MODES else []

    @property
    def _log_count(self) -> float:
        """The log of the number of peaks.

        The scan lists only so many. If its list is full, the number is taken to be that of the
        peaks which would fit side by side in the prior.
        """
        peaks = self.scan.peaks
        if len(peaks) < MOST_PEAKS:
            return float(np.log(len(peaks)))
        return max(self.scan.spread.log_det - peaks[0].affine.log_det, np.log(len(peaks)))

    @np.errstate(all="ignore")
    def check(
        self,
        draws: Array,
        marginal: Density,
        is_global: Array,
        rng: np.random.Generator,
        budget: Budget,
    ) -> Check:
        """Check that the peaks which the `draws` do not reach can hold little mass.

        `marginal` is the density of the global parameters, and `is_global` is a mask of them.
        """
        peaks, summits = self.scan.peaks, self.section.completed(self.scan.summits)[:, is_global]
        thetas, scanned = draws[:, is_global], draws[:, self.section.free[self.scan.coordinates]]
        missed = [i for i, peak in enumerate(peaks) if not peak.holds(scanned, SAME_PEAK).any()]

        def climbed(start: Array) -> Mode:
            # The spread only limits the first steps, which the climb then scales for itself.
            maxima = Maxima(
                marginal, Affine.diagonal(start, thetas.std(axis=0)), COSTLY, rng, budget
            )
            maxima.climb(start[None])
            return maxima.found[0]

        # A peak of the joint density need not be a peak of the marginal. The climb from it may then
        # end among the draws, and in that case it is no rival.
        radius = np.sqrt(marginal.dim) + 1
        ends = {i: climbed(summits[i]) for i in dict.fromkeys(missed[:N_RIVALS] + missed[-1:])}
        rivals = {
            i: x for i, x in ends.items() if not (x.regular and x.holds(thetas, radius).any())
        }
        share = self._share_of(rivals, climbed(thetas[0])) if rivals else 0.0
        return Check.at_most("mass that other peaks may hold", share, TOLERATED, ADVICE)

    def _share_of(self, rivals: dict[int, Mode], sampled: Mode) -> float:
        """Return the mass that the other peaks may hold, as a multiple of the `sampled` peak's.

        All of these are maxima of the marginal density. The `rivals` are keyed by their places in
        the scan's list of peaks, and every other peak is taken to be as high as the best of them.

        A further rival may be hidden, because the held latents have absorbed its signal. Their
        power to absorb shows in how much the scan overstates the lead of the highest peak over the
        lowest rival. The scan shrinks a hidden rival's height by the same factor, so one that looks
        like noise in the scan may really be that many times as high as noise.
        """
        peaks, lowest = self.scan.peaks, max(rivals)
        lead_in_scan = peaks[0].log_density - peaks[lowest].log_density
        true_lead = sampled.log_density - rivals[lowest].log_density
        overstated = np.fmax(np.divide(lead_in_scan, true_lead), 1)
        hidden = rivals[lowest].log_density + NOISE_HEIGHT * (overstated - 1)
        highest = np.max([hidden, *(rival.log_density for rival in rivals.values())])
        return float(np.exp(highest - sampled.log_density + self._log_count))


def _is_held(block: Block) -> bool:
    """Whether a variable has more entries than a scan could cover."""
    return block.size > MAX_SCANNED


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

    rugged = rugged_among(section, np.arange(section.dim), point, from_prior(N_ALONG), FEWEST_TURNS)
    if not len(rugged := rugged[:MAX_SCANNED]):
        return None
    drawn = from_prior(affordable(density, N_POINTS, N_ALONG))
    starts = np.tile(point, (len(drawn), 1))
    starts[1:, rugged] = drawn[1:, rugged]
    return Ripples(section, scan(section, Kinds(rugged), starts, drawn, rng, budget))
