"""Random search over a plateau of the likelihood, where no slope leads to a peak.

For example, the likelihood of a source's location changes only near a sensor. The flat coordinates
are drawn many times from their priors, while the others stay at their best values. A rugged
coordinate, such as an unknown period, is searched in the same way, since its slope leads only to
the nearest of thousands of ripples.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import WORK, Density, affordable, log_joint
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.survey import FEW, Survey
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.marginals import Marginals

# A coordinate is flat if its median slope changes the log likelihood by less than this many nats
# over a typical distance between prior draws.
FLAT = 1e-3
# A coordinate is rugged if its slope promises this many times the change that moving it brings.
RUGGED = 20.0
# The most flat coordinates. In more, no affordable number of points would come near a peak.
MAX_FLAT = 8
# The most points that are tried on the plateau.
MOST_POINTS = 2**20
# The most points that are evaluated at once.
BATCH = 2**14
# The steps of L-BFGS that bring the other coordinates near their best values.
STEPS = 30
# The share of max_evaluations for the points at which the slopes are measured.
PROBES_SHARE = 0.002
# The share of max_evaluations for the points on the plateau.
PLATEAU_SHARE = 0.2


@np.errstate(all="ignore")
def with_plateau_peaks(
    density: Density, survey: Survey, rng: np.random.Generator, budget: Budget
) -> Survey:
    """Return the survey, with the highest of many random points on any plateau that it shows."""
    if not density.has_gradient:
        return survey
    n_probes = budget.within(affordable(density, 128, FEW), PROBES_SHARE, FEW)
    probes = survey.points[np.isfinite(survey.log_joint)][:n_probes]
    _, log_likelihood, gradients = density.gradients(probes, 0.0, 1.0)
    slopes = np.abs(gradients)
    # An entry with no slope anywhere, in a variable that has some, is one that no datum reads.
    is_read = (slopes > 0).any(axis=0)
    is_read |= density.structure.mask(lambda block: not is_read[block.span].any())
    flat = is_read & density.structure.mask(
        lambda block: block.in_likelihood and not block.discrete
    )
    promised = np.median(slopes, axis=0) * np.median(np.abs(probes - probes[::-1]), axis=0)
    suspects = np.flatnonzero(flat & _slope_is_fleeting(density, probes, gradients))
    suspects = suspects[np.argsort(-promised[suspects])][:MAX_FLAT]
    changes = [_change_along(i, density, probes, log_likelihood) for i in suspects]
    rugged = suspects[promised[suspects] > RUGGED * np.array(changes)]
    flat &= promised < FLAT
    flat[rugged] = True
    if not 0 < flat.sum() <= MAX_FLAT:
        return survey
    starts = survey.starts(rng)
    n_climbs = budget.within(FEW, PROBES_SHARE)
    ends, logps = ascend(density, starts[:n_climbs], Affine.around(starts), STEPS, budget)
    prior = Marginals.of(survey.points[np.isfinite(survey.log_prior)][:, flat])
    # On a plateau all climbs leave the other coordinates alike. Among ripples each climb fits them
    # to its own ripple, such as by a phase, and the true peak shows only with some of those values.
    bases = ends if len(rugged) else ends[[logps.argmax()]]
    most = min(MOST_POINTS, 16 * WORK // (density.cost + density.dim))
    most = budget.within(most, PLATEAU_SHARE, FEW) // len(bases)
    budget, size = budget.share(0.5), affordable(density, BATCH, FEW)

    def scan(base: Array) -> tuple[Array, int]:
        """Return the highest points that differ from `base` on the plateau, and the count tried."""
        peaks, logps, tried = starts[:0], np.empty(0), 0
        # The fewest and the most draws are equal, so no error is asked for; `float` stands in.
        for n in budget.batches("Searching", float, most, most, size):
            points = np.tile(base, (n, 1))
            points[:, flat] = prior.draw(n, rng)
            peaks, logps = np.vstack([peaks, points]), np.append(logps, log_joint(density, points))
            highest = np.argsort(-logps)[: FEW // len(bases)]
            peaks, logps, tried = peaks[highest], logps[highest], tried + n
        return peaks, tried

    peaks, counts = zip(*map(scan, bases), strict=True)
    checks = (budget.in_time(),) if min(counts) < most else ()
    return replace(
        survey,
        plateau_peaks=np.vstack(peaks),
        n_scanned=sum(counts),
        rugged=tuple(rugged),
        checks=checks,
    )


def _slope_is_fleeting(density: Density, probes: Array, gradients: Array) -> Array:
    """A mask of the coordinates whose slope changes by half of its size over a short distance.

    That holds for every rugged coordinate, however little of the likelihood it accounts for. One
    batch of gradients thus spares most other coordinates a test of their own.
    """
    nearby = probes + (probes[::-1] - probes) / RUGGED
    changes = density.gradients(nearby, 0.0, 1.0)[2] - gradients
    return np.mean(np.abs(changes) < np.abs(gradients) / 2, axis=0) < 0.5


def _change_along(coordinate: int, density: Density, probes: Array, before: Array) -> float:
    """The median change in the log likelihood when one coordinate takes another probe's value."""
    moved = probes.copy()
    moved[:, coordinate] = probes[::-1, coordinate]
    return float(np.median(np.abs(density.log_densities(moved)[1] - before)))
