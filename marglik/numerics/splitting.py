"""Subset simulation (Au and Beck 2001): draws from a region too small for the prior to hit.

The survey of the prior falls back on this when a model's constraints reject nearly all of its prior
draws. The points serve as starts for later searches, and the region's mass is not estimated here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from marglik.compat import Array

# A function that gives, at each point, the log prior without its constraints and the margin by
# which they hold. The margin is positive inside the region, and more negative the further out a
# point is.
Relaxed: TypeAlias = Callable[[Array], tuple[Array, Array]]

# The fraction of the particles that lies above each level. A level is a threshold on the margin.
KEPT = 0.25
# The most levels, which together reach a region with a prior mass of 1e-36.
MOST_LEVELS = 60
# The random-walk Metropolis moves at each level.
N_MOVES = 12
# The acceptance rate towards which the size of those moves is adapted.
ACCEPTANCE = 0.3


def within_region(relaxed: Relaxed, points: Array, rng: np.random.Generator) -> Array:
    """Move prior draws into the region where the constraints hold, and return them.

    Each level keeps the particles with the highest margins, resamples them, and moves them without
    letting their margins fall below the level. If the margins never become positive, the points
    that are returned still lie outside the region.
    """
    log_prior, margin = map(np.array, relaxed(points))
    step = 1 / np.sqrt(points.shape[1])
    for _ in range(MOST_LEVELS):
        margin = np.where(np.isfinite(log_prior) & ~np.isnan(margin), margin, -np.inf)
        level = min(np.quantile(margin, 1 - KEPT, method="lower"), 0)
        if not len(above := np.flatnonzero(margin > level)):
            break
        chosen = rng.choice(above, len(points))
        points, log_prior, margin = points[chosen], log_prior[chosen], margin[chosen]
        for _ in range(N_MOVES):
            # A difference of two particles has the region's shape (ter Braak 2006).
            proposal = points + step * (rng.permutation(points) - rng.permutation(points))
            new_prior, new_margin = relaxed(proposal)
            # This is Metropolis's rule, since the log of a uniform draw is minus an exponential.
            taken = (new_margin > level) & (
                new_prior - log_prior > -rng.exponential(size=len(points))
            )
            points[taken], log_prior[taken] = proposal[taken], new_prior[taken]
            margin[taken] = new_margin[taken]
            step *= np.exp(taken.mean() - ACCEPTANCE)
        if level == 0:
            break
    return points
