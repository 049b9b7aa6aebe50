"""Looking for sets of predictors that hold mass only at other values of the global parameters θ.

The strata are chosen at the mode of θ. A smaller set of predictors leaves larger residuals, so at
that mode's noise it can seem negligible, although with more noise it outweighs all the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from marglik.compat import Array
from marglik.numerics.optimize.newton import PROBE, Mode
from marglik.numerics.shrinkage.density import Shrunk
from marglik.numerics.shrinkage.filters import Mixed
from marglik.numerics.shrinkage.strata import SUSPICIOUS, Piloted, Stratum, hidden_masses

# The fractions of a Newton step that are tried. For the log of the noise, a whole one overshoots.
LENGTHS = 0.6 ** np.arange(6)
# The distance from the mode, in sds, within which the strata's own search sees any set of weight.
SEEN = 2.0


def missed_elsewhere(
    density: Shrunk,
    mixed: Mixed,
    strata: Sequence[Piloted],
    modes: Sequence[Mode],
    n_particles: int,
    rng: np.random.Generator,
) -> float:
    """Return the largest mass that the filter misses away from the first mode, as a share of it.

    `mixed` is the regression at that mode. The share is a ratio of heights, since the posterior of
    θ has a similar width under any set of predictors.
    """
    largest, top = 0.0, modes[0]
    log_integral = np.logaddexp.reduce([piloted.log_integral for piloted in strata])
    height = density.log_constant(top.center) + log_integral
    for rivals in filter(None, (piloted.rivals(mixed) for piloted in strata)):
        peaks = _peaks(density, [rival.small for rival in rivals], top, height)
        for theta in (*(mode.center for mode in modes[1:]), *peaks):
            if there := density.pilot(theta):
                log_total = height - density.log_constant(theta)
                _, masses = hidden_masses(there, rivals, log_total, n_particles, rng)
                largest = masses.max(initial=largest)
    return largest


def _peaks(density: Shrunk, rivals: Sequence[Stratum], top: Mode, height: float) -> Iterator[Array]:
    """Yield the θ that best suits each rival, if it is new and the rival may have mass there."""
    nearby = top.affine.to_x(PROBE * np.eye(density.dim + 1, density.dim, -1))
    logs = np.array([density.in_strata(theta, rivals) for theta in nearby])
    slopes, seen = ((logs[1:] - logs[0]) / PROBE).T, [np.zeros(density.dim)]
    floor = height + np.log(SUSPICIOUS)
    for rival, start, slope in zip(rivals, logs[0], slopes, strict=True):
        if start + slope @ slope / 2 > floor and slope @ slope > SEEN**2:
            steps = np.outer(LENGTHS, slope)
            reached = np.ravel([density.in_strata(x, [rival]) for x in top.affine.to_x(steps)])
            best = steps[reached.argmax()]
            if reached.max() > floor and np.linalg.norm(best - seen, axis=1).min() > SEEN:
                seen.append(best)
                yield top.affine.to_x(best)
