"""Gaussians from which the gradient methods start, and in whose coordinates they move."""

from __future__ import annotations

import numpy as np
from scipy.stats import iqr

from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.affine import Affine

# The most coordinates for which modes are searched for and a d-by-d matrix is formed.
LARGEST_DENSE = 500


def isotropic(dim: int, sd: float = 1.0) -> Affine:
    """The Gaussian about the origin with the same sd in every direction."""
    return Affine(np.zeros(dim), np.full(dim, float(sd)))


def laplace_fits(density: Density, rng: np.random.Generator, budget: Budget) -> list[Affine]:
    """The Laplace approximation at each regular mode, heaviest first; none for a large model."""
    if density.dim > LARGEST_DENSE:
        return []
    return [mode.affine for mode in Problem(density, rng, budget).search.modes]


def prior_fit(density: Density, rng: np.random.Generator, n_draws: int) -> Affine:
    """The median and a robust sd of each coordinate's prior; (0, 1) where it cannot be drawn."""
    draws = rng.standard_normal((n_draws, density.dim))
    if not density.structure.undrawable:
        points, clipped = density.draw_prior(n_draws, rng)
        draws = np.where(np.isnan(points) | clipped[:, None], draws, points)
    spread = iqr(draws, axis=0, scale="normal")
    return Affine(np.median(draws, axis=0), np.where(spread > 0, spread, 1.0))


def starts_from(density: Density, laplace: list[Affine], rng: np.random.Generator) -> list[Affine]:
    """Return the Gaussians from which a fit may start.

    Narrowed copies are included, for a mode that is flat or has a steep side.
    """
    if laplace:
        return [fit.stretched(shrink) for fit in laplace[:8] for shrink in (1, 0.3, 0.03)]
    prior, initial = prior_fit(density, rng, 16), density.initial_point
    if density.dim > LARGEST_DENSE:
        # A network ends higher if its weights start near zero; the jitter tells its units apart.
        jittered = initial + 0.03 * prior.linear(rng.standard_normal(density.dim))
        return [start.stretched(0.1) for start in (prior.moved(jittered), prior)]
    return [q.stretched(s) for q in (prior, prior.moved(initial)) for s in (1, 0.1, 0.01, 0.001)]
