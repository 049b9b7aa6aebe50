"""Starts for a search, at which the latent variables have far wider priors than at a known mode.

The likelihood of a mixed model can have two maxima. Take a covariate that differs mostly between
the groups, and acts within them. At one maximum its slope fits the groups' means. At the other it
fits the differences within the groups, and very large group effects undo it between them. A deep
valley lies between the two, and draws of the prior seldom lie beyond it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, Tempered, log_joint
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
# The least and the greatest factor on an axis when it is rescaled.
STRETCHES = 0.01, 1e4
# The two amounts by which a log coordinate is moved either way, to tell whether it is such a scale.
SHIFTS = np.array([5.0, 10.0])
# The most by which the loss of likelihood grows from the first shift down to the second, if the
# coordinate is a scale of the latents. For the scale of the noise it grows over a hundredfold.
LEVELS_OFF = 20.0
# The points on the way back from the wide scales, of which the highest is the start.
N_BACK = 13
# The amounts by which a log variance is raised along a ray. The last is beyond floating point.
RISES = np.arange(0.0, 32.0, 2.0)
# The most sets of variances that are raised together. The smallest sets are taken first.
MOST_SETS = 64
# The most starts that are taken from the rays that begin at the prior's mode.
N_FROM_PRIOR = 3


def with_wide_scales(maxima: Maxima, levels: Sequence[float] = (WIDE,)) -> Iterator[Array]:
    """Yield the point to which the likelihood leads while the latents' scales are held wide.

    The log scales are raised by each of the `levels` in turn. They are then lowered again, for as
    long as that raises the posterior density.
    """
    density = maxima.density
    for best in with_mass(maxima.regular)[:1]:
        is_scale = are_scales(density, best.center)
        # Correlations matter little at wide scales, and each would cost further evaluations.
        is_held = is_scale | density.structure.mask(lambda block: block.covariance)
        axes = np.diag(best.affine.sd)[:, ~is_held]
        for level in levels if is_scale.any() else ():
            end = _up_the_likelihood(maxima, Affine(best.center + level * is_scale, axes))
            back = end - np.linspace(0, level, N_BACK)[:, None] * is_scale
            if (logps := log_joint(density, back)).max() > -np.inf:
                yield back[logps.argmax()]


def _up_the_likelihood(maxima: Maxima, affine: Affine) -> Array:
    """Climb the likelihood from the map's centre along its axes, and return the end point.

    The axes are rescaled before each round, as wide scales leave a slope far less determined.
    """
    likelihood, budget = Tempered(maxima.density, prior_power=0), maxima.budget
    for _ in range(RESCALINGS if affine.scale.size else 0):
        before, _, curvature = differences(likelihood, affine, 1.0)
        affine = affine.stretched(np.nan_to_num(np.abs(curvature) ** -0.5, nan=1).clip(*STRETCHES))
        (end,), (logp,) = ascend(
            likelihood, affine.center[None], affine, STEPS_ALONE, budget, None, ROUGH, True
        )
        affine = affine.moved(end)
        if not logp > before + 1:
            break
    return affine.center


def are_scales(density: Density, point: Array) -> Array:
    """A mask of the coordinates that act as the log of a scale of the latents.

    The likelihood levels off as such a coordinate falls, and keeps changing as it rises.
    """
    is_scale = density.structure.mask(lambda block: block.transformed)
    axes = np.eye(density.dim)[is_scale]
    moved = point + np.multiply.outer(np.append(-SHIFTS, SHIFTS), axes).reshape(-1, density.dim)
    log_likelihood = density.log_densities(np.vstack([point, moved]))[1]
    lower, lowest, higher, highest = log_likelihood[0] - log_likelihood[1:].reshape(4, -1)
    is_scale[is_scale] = (lowest < LEVELS_OFF * np.maximum(lower, 1)) & (abs(highest - higher) > 1)
    return is_scale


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
