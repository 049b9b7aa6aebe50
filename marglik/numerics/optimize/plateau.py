"""Random search over a plateau, where no slope leads to a peak.

The likelihood of a source's place is one: it changes only near a sensor.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.numerics.budget import Budget
from marglik.numerics.density import WORK, Density, affordable, log_joint
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.survey import FEW, Survey
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.marginals import Marginals

FLAT = 1e-3  # nats over a typical distance between prior draws, at most of the survey's points
MAX_FLAT = 8  # coordinates; in more, no affordable number of points would come near a peak
MOST_POINTS, BATCH = 2**20, 2**14
STEPS = 30  # of L-BFGS, to bring the other coordinates near their best


@np.errstate(all="ignore")
def with_plateau_peaks(
    density: Density, look: Survey, rng: np.random.Generator, budget: Budget
) -> Survey:
    """The survey, with the highest of many points on any plateau that it shows."""
    if not density.has_gradient:
        return look
    some = look.points[np.isfinite(look.log_joint)][: affordable(density, 128, FEW)]
    slopes = np.abs(density.gradients(some, 0.0, 1.0)[2])
    # An entry with no slope anywhere, in a variable that has some, is one that no datum reads.
    felt = (slopes > 0).any(axis=0)
    felt |= density.structure.mask(lambda block: not felt[block.span].any())
    flat = felt & density.structure.mask(lambda block: block.in_likelihood and not block.discrete)
    flat &= np.median(slopes, axis=0) * np.median(np.abs(some - some[::-1]), axis=0) < FLAT
    if not 0 < flat.sum() <= MAX_FLAT:
        return look
    starts = look.starts(rng)
    ends, logps = ascend(density, starts[:FEW], Affine.around(starts), STEPS, budget)
    prior = Marginals.of(look.points[np.isfinite(look.log_prior)][:, flat])
    best, plateau_peaks, logps, tried = ends[logps.argmax()], starts[:0], logps[:0], 0
    most = min(MOST_POINTS, 16 * WORK // (density.cost + density.dim))
    budget = budget.share(0.5)
    for n in budget.batches("Searching", float, most, most, affordable(density, BATCH, FEW)):
        points = np.tile(best, (n, 1))
        points[:, flat] = prior.draw(n, rng)
        plateau_peaks, logps = (
            np.concatenate([plateau_peaks, points]),
            np.append(logps, log_joint(density, points)),
        )
        highest = np.argsort(-logps)[:FEW]
        plateau_peaks, logps, tried = plateau_peaks[highest], logps[highest], tried + n
    checks = (budget.in_time(),) if tried < most else ()
    return replace(look, plateau_peaks=plateau_peaks, n_scanned=tried, checks=checks)
