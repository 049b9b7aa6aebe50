"""Finding where the posterior ends, along rays from its draws."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, affordable, log_joint

# The number of rays, which make one batch.
N_RAYS = 128
# A cliff that is more than this many nats below a typical draw hides no mass that matters.
NEAR = 8.0
# The steps of bisection towards a cliff. They leave a gap that PyTensor and JAX agree on.
CLIFF_STEPS = 16
# The fall in log density, in nats, that marks the fringe of the posterior.
FALL = 12.0
# The steps of bisection towards the fringe.
FALL_STEPS = 14
# The log of a ray's length, in sds, lies between minus and plus this.
LONGEST = 7.0


class Crossings(NamedTuple):
    """Pairs of nearby points, on either side of an edge."""

    inside: Array
    outside: Array


def cliffs(density: Density, draws: Array, rng: np.random.Generator) -> Crossings:
    """Return points on either side of cliffs, where a density that matters drops to zero."""
    origins, first, second = rng.choice(draws, (3, affordable(density, N_RAYS, 16)))
    outside = origins + 2 * (first - second) * ~density.structure.discrete
    zero = np.add(*density.log_densities(outside)) == -np.inf
    if not zero.any():
        return Crossings(outside[zero], outside[zero])
    logps = log_joint(density, origins)
    inside, outside = origins[zero], outside[zero]
    for _ in range(CLIFF_STEPS):
        middle = (inside + outside) / 2
        finite = np.isfinite(log_joint(density, middle))[:, None]
        inside, outside = np.where(finite, middle, inside), np.where(finite, outside, middle)
    near = log_joint(density, inside) > np.median(logps) - NEAR
    return Crossings(inside[near], outside[near])


def fringe(density: Density, draws: Array, rng: np.random.Generator) -> Array:
    """Points just past where the density has fallen by `FALL`, along axes and other directions."""
    n = affordable(density, N_RAYS, 16)
    widths = np.maximum(draws.std(axis=0), density.structure.discrete)
    axes = (rng.permutation(density.dim)[:n, None] == np.arange(density.dim)) * widths
    along = np.concatenate([axes, -axes])
    along = np.tile(along, (-(-n // 2 // len(along)), 1))
    directions = np.concatenate([along, np.subtract(*rng.choice(draws, (2, n // 2)))])
    origins = rng.choice(draws, len(directions))
    floor = np.median(log_joint(density, origins)) - FALL
    low, high = np.full((2, len(origins), 1), [[[-LONGEST]], [[LONGEST]]])
    for _ in range(FALL_STEPS):
        middle = (low + high) / 2
        above = log_joint(density, origins + np.exp(middle) * directions)[:, None] > floor
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return origins + np.exp(high) * directions
