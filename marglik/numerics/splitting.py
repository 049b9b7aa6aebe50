"""Subset simulation (Au and Beck 2001): draws from a region too small for the prior to hit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from marglik.compat import Array

Relaxed: TypeAlias = Callable[[Array], tuple[Array, Array]]  # log prior without limits, and margin

KEPT, MOST_LEVELS = 0.25, 60  # the share at each level; together they reach a mass of 1e-36
N_MOVES, ACCEPTANCE = 12, 0.3  # of a random walk at each level


def within_region(relaxed: Relaxed, points: Array, rng: np.random.Generator) -> Array:
    """Prior draws, moved through ever higher margins until those are positive, if they can be."""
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
            taken = (new_margin > level) & (
                new_prior - log_prior > -rng.exponential(size=len(points))
            )
            points[taken], log_prior[taken] = proposal[taken], new_prior[taken]
            margin[taken] = new_margin[taken]
            step *= np.exp(taken.mean() - ACCEPTANCE)
        if level == 0:
            break
    return points
