"""Keeping the samplers out of a prior's far tail, where the density is rounding error.

There it can be thousands of nats too high, so that one stray point outweighs the posterior.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.density import is_rounding_noise
from marglik.numerics.optimize.survey import Survey

LEVELS = np.arange(14.0, 41.0)  # of the log of a positive variable
MARGIN = 3.0  # between the fence and the noise, and between the fence and every prior draw
STRETCH = 8.0  # below the fence, over which the posterior must be seen to die away
PRIOR_FALL = 7.0  # nats


def fence(target: Target, look: Survey) -> Array | None:
    """The highest value to allow each coordinate, or None if no limit is needed.

    A fence is safe only where the likelihood has reached a limit, as a Student-t's does when it
    turns normal, and the prior is falling. Other noise is left open, for
    `marglik.numerics.diagnostics.floating_point` to flag.
    """
    best = look.log_joint.argmax()
    ceiling = np.full(target.dim, np.inf)
    for block in target.compiled.graph.blocks:
        if not block.positive:
            continue
        probes = np.tile(look.points[best], (len(LEVELS), 1))
        probes[:, block.span] = LEVELS[:, None]
        noisy = is_rounding_noise(target, probes)
        if not noisy.any():
            continue
        level = LEVELS[noisy.argmax()] - MARGIN
        ends = np.tile(look.points[best], (2, 1))
        ends[:, block.span.start] = level - STRETCH, level
        prior, likelihood = target.log_densities(ends)
        with np.errstate(invalid="ignore"):
            dies = prior[0] - prior[1] > PRIOR_FALL and abs(likelihood[0] - likelihood[1]) < 0.5
        if dies and look.points[:, block.span].max() < level - MARGIN:
            ceiling[block.span] = level
    return ceiling if np.isfinite(ceiling).any() else None
