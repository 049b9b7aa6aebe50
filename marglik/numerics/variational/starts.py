"""Gaussians, as approximations to a posterior and as coordinates that make it round."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import iqr

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.multistart import find_modes

LARGEST_DENSE = 500  # coordinates; beyond this there is no mode search and no d-by-d matrix


class Gaussian(NamedTuple):
    """The distribution of center + scale·z for standard normal z, and that map from z.

    `scale` is a matrix, or a vector that stands for a diagonal one. Unlike `frame.Frame`, it
    therefore serves any dimension, and it can be passed into ``jax.jit``.
    """

    center: Any
    scale: Any

    def stretch(self, z: Any) -> Any:
        """The linear part of the map, along the last axis."""
        return z * self.scale if self.scale.ndim == 1 else z @ self.scale.T

    def place(self, z: Any) -> Any:
        """The points at coordinates `z`."""
        return self.center + self.stretch(z)

    def pull(self, gradient: Any) -> Any:
        """A gradient with respect to the point, as one with respect to z."""
        return gradient * self.scale if self.scale.ndim == 1 else gradient @ self.scale

    def locate(self, points: Array) -> Array:
        """The inverse of `place`."""
        offsets = points - self.center
        if self.scale.ndim == 1:
            return offsets / self.scale
        return np.linalg.solve(self.scale, offsets.T).T

    @property
    def log_volume(self) -> float:
        """log |det scale|."""
        if self.scale.ndim == 1:
            return float(np.log(self.scale).sum())
        return float(np.linalg.slogdet(self.scale)[1])

    def log_density(self, z: Array) -> Array:
        """The Gaussian's log density at ``place(z)``."""
        return -0.5 * ((z**2).sum(axis=-1) + z.shape[-1] * math.log(2 * math.pi)) - self.log_volume


def isotropic(dim: int, sd: float = 1.0) -> Gaussian:
    """The Gaussian about the origin with the same sd in every direction."""
    return Gaussian(np.zeros(dim), np.full(dim, float(sd)))


def laplace_fits(target: Target, rng: np.random.Generator, budget: Budget) -> list[Gaussian]:
    """The Laplace approximation at each regular mode, heaviest first; none for a large model."""
    if target.dim > LARGEST_DENSE:
        return []
    modes = find_modes(target, rng, budget).modes
    return [Gaussian(mode.center, mode.scale) for mode in modes if mode.regular]


def prior_fit(target: Target, rng: np.random.Generator, n_draws: int) -> Gaussian:
    """The median and a robust sd of each coordinate's prior; (0, 1) where it cannot be drawn."""
    draws = rng.standard_normal((n_draws, target.dim))
    if target.compiled.audit.draws_follow_prior:
        from_prior = target.draw_prior(n_draws, rng)
        draws = np.where(np.isfinite(from_prior), from_prior, draws)
    spread = iqr(draws, axis=0, scale="normal")
    return Gaussian(np.median(draws, axis=0), np.where(spread > 0, spread, 1.0))


def refuse_unless_continuous(target: Target, method: str) -> None:
    """Refuse a model that gradient steps cannot explore."""
    if discrete := [block.name for block in target.compiled.graph.blocks if block.discrete]:
        raise EvidenceError(
            f"{method!r} follows gradients, which cannot move the discrete variable "
            f"{quoted(discrete)}; use method='auto'."
        )
    if target.dim == 0:
        raise EvidenceError(
            f"{method!r} has no continuous variable to integrate over; use method='auto'."
        )
