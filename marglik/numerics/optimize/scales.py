"""Starts for a search, at which the latent variables have far wider priors than at a known mode.

The likelihood of a mixed model can have two maxima. Take a covariate that differs mostly between
the groups, and acts within them. At one maximum its slope fits the groups' means. At the other it
fits the differences within the groups, and very large group effects undo it between them. A deep
valley lies between the two, and draws of the prior seldom lie beyond it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, Tempered, affordable, log_joint
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.maxima import RESCALINGS, STEPS_ALONE, Maxima, with_mass
from marglik.numerics.optimize.newton import differences
from marglik.numerics.optimize.tails import ROUGH
from marglik.numerics.proposals.affine import Affine

# The amount by which a log scale is raised. Its effects are then all but free.
WIDE = 12.0
# The amounts that are tried in turn where effects are known to be likely to cancel. The first keeps
# the arithmetic accurate, and the last suits the log of a variance.
WIDE_LEVELS = (6.0, 12.0, 24.0)
# A costly climb at wide scales goes on only if it promises this many nats for each latent. Wide
# scales cost each latent several nats, so a smaller gain cannot lead to a mode that matters.
LEAST_GAIN = 0.02
# The evaluations of a typical climb. It counts as costly if they take over a second.
PER_CLIMB = 50
# The least and the greatest factor on an axis when it is rescaled.
STRETCHES = 0.01, 1e4
# The two amounts by which a coordinate is moved either way, to tell whether it is such a scale.
SHIFTS = np.array([5.0, 10.0])
# The most entries of an untransformed variable that may hold the logs of scales.
MOST_LOG_SCALES = 4
# The most by which the loss of likelihood grows from the first shift down to the second, if a
# transformed coordinate is a scale of the latents. For the noise it grows over a hundredfold.
LEVELS_OFF = 20.0
# The same limit for a precision or an untransformed coordinate. It is stricter, in order to exclude
# a location parameter, whose loss at least doubles when the shift does.
LEVELS_OFF_CLEARLY = 1.8
# The most by which the loss grows as a scale widens. For a positive slope it grows far more.
GROWS_SLOWLY = 100.0
# The points on the way back from the wide scales, of which the highest is the start.
N_BACK = 13
# The amounts by which a log variance is raised along a ray. The last is beyond floating point.
RISES = np.arange(0.0, 32.0, 2.0)
# The most sets of variances that are raised together. The smallest sets are taken first.
MOST_SETS = 64
# The most starts that are taken from the rays that begin at the prior's mode.
N_FROM_PRIOR = 3


def with_wide_scales(
    maxima: Maxima, levels: Sequence[float] = (WIDE,), n_latent: int = 0
) -> Iterator[Array]:
    """Yield the points to which the likelihood leads while the latents' scales are held wide.

    The log scales are widened by each of the `levels` in turn. They are then narrowed again, for as
    long as that raises the posterior density.
    """
    density = maxima.density
    # Correlations matter little at wide scales, and each would cost further evaluations.
    is_covariance = density.structure.mask(lambda block: block.covariance)
    # The log of a positive slope promises little at first, so only a costly climb is cut short.
    is_costly = affordable(density, PER_CLIMB, 0) < PER_CLIMB
    least = LEAST_GAIN * n_latent if is_costly else 0.0
    for best in with_mass(maxima.regular)[:1]:
        for direction, level in product(_widenings(density, best.center, n_latent), levels):
            axes = np.diag(best.affine.sd)[:, (direction == 0) & ~is_covariance]
            end = _up_the_likelihood(maxima, Affine(best.center + level * direction, axes), least)
            back = end - np.linspace(0, level, N_BACK)[:, None] * direction
            if (logps := log_joint(density, back)).max() > -np.inf:
                yield back[logps.argmax()]


def _widenings(density: Density, point: Array, n_latent: int) -> list[Array]:
    """The directions in which the scales of the integrated latents widen.

    The usual scales, which are transformed and widen as they rise, go together. Any other goes
    alone, and also twice as far, since it may be the log of a precision. Widening costs each latent
    at most a nat for each unit, which tells such a scale from a Student-t's degrees of freedom.
    """
    signs, (near, far) = widening_signs(density, point)
    signs = signs * (np.abs(far) < GROWS_SLOWLY * np.maximum(np.abs(near), 1))
    is_usual = (signs > 0) & density.structure.mask(lambda block: block.transformed)
    is_other = (signs != 0) & ~is_usual & (far - near < 1.1 * n_latent * np.ptp(SHIFTS))
    others = np.diag(signs)[is_other]
    return [*([1.0 * is_usual] if is_usual.any() else []), *others, *2 * others]


def _up_the_likelihood(maxima: Maxima, affine: Affine, least_gain: float) -> Array:
    """Climb the likelihood from the map's centre along its axes, and return the end point.

    The axes are rescaled before each round, as wide scales leave a slope far less determined. The
    climb ends when a round promises less than `least_gain`.
    """
    likelihood, budget = Tempered(maxima.density, prior_power=0), maxima.budget
    for _ in range(RESCALINGS if affine.scale.size else 0):
        before, slope, curvature = differences(likelihood, affine, 1.0)
        if np.nansum(slope**2 / np.abs(curvature)) / 2 < least_gain:
            break
        affine = affine.stretched(np.nan_to_num(np.abs(curvature) ** -0.5, nan=1).clip(*STRETCHES))
        (end,), (logp,) = ascend(
            likelihood, affine.center[None], affine, STEPS_ALONE, budget, None, ROUGH, True
        )
        affine = affine.moved(end)
        if not logp > before + 1:
            break
    return affine.center


def widening_signs(density: Density, point: Array) -> tuple[Array, Array]:
    """Tell which coordinates may be the log of a scale of the latents, and which way each widens.

    The likelihood levels off as such a scale narrows, and keeps changing as it widens.

    Returns
    -------
    signs
        1 for a coordinate that widens as it rises, -1 for one that widens as it falls, or else 0.
    losses
        The loss of log likelihood at each of the `SHIFTS` that way, shaped (shift, coordinate).
    """
    is_transformed = density.structure.mask(lambda block: block.transformed)
    is_tried = is_transformed | density.structure.mask(lambda block: block.size <= MOST_LOG_SCALES)
    shifts = np.multiply.outer(np.append(-SHIFTS, SHIFTS), np.eye(density.dim)[is_tried])
    points = point + np.vstack([np.zeros(density.dim), *shifts])
    log_likelihood, losses = density.log_densities(points)[1], np.zeros((4, density.dim))
    losses[:, is_tried] = log_likelihood[0] - log_likelihood[1:].reshape(4, -1)
    below, above = losses[:2], losses[2:]

    def widens(narrow: Array, wide: Array, most: Array | float) -> Array:
        return (narrow[1] < most * np.maximum(narrow[0], 1)) & (np.abs(wide[1] - wide[0]) > 1)

    rising = widens(below, above, np.where(is_transformed, LEVELS_OFF, LEVELS_OFF_CLEARLY))
    falling = widens(above, below, LEVELS_OFF_CLEARLY)
    # Under long tails a location seems to do both. A transformed coordinate that does is a scale.
    signs = np.where(rising & is_transformed, 1.0, 1.0 * rising - falling)
    return signs, np.where(signs > 0, above, below)


def rays(origin: Array, n_variances: int) -> Array:
    """Points at which each set of the variances in turn is raised, shaped (set, rise, coordinate).

    The log variances are the first coordinates. All of them together are always one of the sets.
    """
    every = range(n_variances)
    sets = (chosen for size in every[1:] for chosen in combinations(every, size))
    masks = [np.isin(range(len(origin)), x) for x in (every, *islice(sets, MOST_SETS - 1))]
    return origin + RISES[:, None] * np.array(masks)[:, None]


def along_rays(maxima: Maxima, n_variances: int) -> Iterator[Array]:
    """Yield starts for a cheap density of variances alone, which can be scanned far more widely.

    From each mode, every peak beyond a valley is a start. So are the highest peaks on the rays from
    the prior's mode, which keep the other variances small.
    """
    density = maxima.density
    from_prior, logps = _peaks(density, rays(density.initial_point, n_variances))
    yield from from_prior[np.argsort(-logps)[:N_FROM_PRIOR]]
    for mode in maxima.found:  # The list grows as the loop goes.
        if mode.log_density > maxima.floor:
            yield from _peaks(density, rays(mode.center, n_variances))[0]


def _peaks(density: Density, points: Array) -> tuple[Array, Array]:
    """The local maxima along each ray, apart from its first point, with their log densities."""
    logps = log_joint(density, points.reshape(-1, density.dim)).reshape(points.shape[:2])
    after = np.pad(logps[:, 2:], ((0, 0), (0, 1)), constant_values=-np.inf)
    is_peak = (logps[:, 1:] > logps[:, :-1]) & (logps[:, 1:] >= after)
    return points[:, 1:][is_peak], logps[:, 1:][is_peak]
