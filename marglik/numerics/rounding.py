"""Detecting where a log density is only rounding error.

A Student-t with 1e15 degrees of freedom, say, subtracts two log-gammas that no longer differ.
There it can be thousands of nats too high, so that one stray point outweighs the posterior.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, Restricted, affordable, log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.optimize.survey import Survey
from marglik.results import Check

# The relative change that is made to a point. These 16 units in the last place change all later
# roundings.
NUDGE = 2.0**-48
# The rounding error, in nats, above which a draw is noisy. Less is counted in the standard error.
NOISY = 0.1
# The largest fraction of the draws that may be noisy. About the same fraction of the evidence is
# then in doubt.
NOISY_SHARE = 0.01
# The draws at which rounding is measured, which is one batch.
N_NUDGED = 128
# The logs of a positive variable at which noise is sought, since it sets in within this range.
LEVELS = np.arange(14.0, 41.0)
# The distance, in the log, between a cut-off and the noise, and between it and every prior draw.
MARGIN = 3.0
# The distance below the cut-off over which the posterior must be seen to die away.
STRETCH = 8.0
# The nats by which the prior must fall over that stretch, which leaves a thousandth of its density.
PRIOR_FALL = 7.0
# The most nats by which the likelihood may change over that stretch.
LIKELIHOOD_CHANGE = 0.5


@np.errstate(invalid="ignore")
def rounding_error(density: Density, points: Array) -> Array:
    """Return how far a change in the last digits of each point moves its log density."""
    signs = np.where(np.arange(density.dim) % 2, 1, -1)
    # The first nudge is zero, which gives the log density at the point itself.
    nudges = NUDGE * np.array([0 * signs, abs(signs), signs, -abs(signs), -signs])
    nudged = (points * (1 + nudges[:, None])).reshape(-1, density.dim)
    logps = log_joint(density, nudged).reshape(len(nudges), -1)
    steep = 1e-10 * np.abs(logps[0])  # what a mere slope can do, far below the posterior
    changes = np.abs(logps - logps[0]) - steep
    return np.where(np.isfinite(changes), changes, 0).max(axis=0, initial=0)


def with_rounding(density: Density, result: Integral) -> Integral:
    """Add the rounding error at the draws to the se, or a failed check if too many are noisy.

    Observations round alike, so their errors do not average out over the draws.
    """
    n = affordable(density, 5 * N_NUDGED, 40) // 5  # as each is evaluated five times
    errors = rounding_error(density, result.draws[:: -(-len(result.draws) // n)])
    advice = (
        "The posterior reaches values at which the log density is rounding error, such as a huge "
        "shape parameter or a scale near zero; give such a variable a prior with a lighter tail."
    )
    noisy_fraction = np.mean(errors > NOISY)
    check = Check.at_most("share of draws lost to rounding", noisy_fraction, NOISY_SHARE, advice)
    noise = np.minimum(errors, NOISY).mean()
    return result.widened(noise) if check.passed else result.checked(check)


@np.errstate(invalid="ignore")
def truncated(density: Density, survey: Survey) -> Density:
    """Return the density, cut off before any positive variable's tail turns to rounding error.

    That is safe only where the likelihood has reached a limit, as a Student-t's does when it
    turns normal, and the prior is falling. Other noise is left for `with_rounding` to flag.
    """
    best, upper = survey.points[survey.log_joint.argmax()], np.full(density.dim, np.inf)
    for block in (block for block in density.structure.blocks if block.positive):
        probes, ends = np.tile(best, (len(LEVELS), 1)), np.tile(best, (2, 1))
        probes[:, block.span] = LEVELS[:, None]
        if not (noisy := rounding_error(density, probes) > NOISY).any():
            continue
        level = LEVELS[noisy.argmax()] - MARGIN
        ends[:, block.span.start] = level - STRETCH, level
        prior_change, change = np.diff(density.log_densities(ends)).ravel()
        dies = prior_change < -PRIOR_FALL and abs(change) < LIKELIHOOD_CHANGE
        if dies and survey.points[:, block.span].max() < level - MARGIN:
            upper[block.span] = level
    return Restricted(density, upper) if np.isfinite(upper).any() else density
