"""Paths of densities ``exp(base + beta * lift)``, from one with mass 1 to the posterior."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.density import log_joint, or_flat, or_zero_density
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.multistart import ModeSearch
from marglik.numerics.optimize.survey import draw_forward
from marglik.numerics.proposals.mixture import Mixture

LONG_WAY = 40.0  # log volume of prior over posterior, past which a sole mode is the better start


class Path:
    """From the prior, raising the likelihood to the power beta."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws at beta = 0."""
        return draw_forward(self.target, n, rng).points

    def values(self, points: Array) -> tuple[Array, Array]:
        """Base and lift."""
        return self._split(points, *self.target.log_densities(points))

    def gradients(self, points: Array, beta: float) -> tuple[Array, Array, Array]:
        """Base, lift, and the gradient of the tempered log density."""
        log_prior, log_likelihood, gradient = self.target.gradients(points, likelihood=beta)
        return *self._split(points, log_prior, log_likelihood), or_flat(gradient)

    def _split(self, points: Array, log_prior: Array, log_likelihood: Array) -> tuple[Array, Array]:
        return or_zero_density(log_prior), or_zero_density(
            np.where(np.isfinite(log_prior), log_likelihood, -np.inf)
        )


class ReferencePath(Path):
    """From a mixture, where the prior is no good start."""

    def __init__(self, target: Target, reference: Mixture) -> None:
        super().__init__(target)
        self.reference = reference

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """See `Path`."""
        return self.reference.draw(n, rng)

    def gradients(self, points: Array, beta: float) -> tuple[Array, Array, Array]:
        """See `Path`."""
        log_prior, log_likelihood, gradient = self.target.gradients(points, beta, beta)
        if beta < 1:
            gradient = gradient + (1 - beta) * self.reference.gradient(points)
        return *self._split(points, log_prior, log_likelihood), or_flat(gradient)

    def _split(self, points: Array, log_prior: Array, log_likelihood: Array) -> tuple[Array, Array]:
        base = self.reference.log_density(points)
        return or_zero_density(base), or_zero_density(log_prior + log_likelihood - base)


class PosteriorPath(Path):
    """The end of every path, with the whole log joint density as the lift."""

    def _split(self, points: Array, log_prior: Array, log_likelihood: Array) -> tuple[Array, Array]:
        return np.zeros(len(points)), or_zero_density(log_prior + log_likelihood)


def choose_path(target: Target, search: ModeSearch, rng: np.random.Generator) -> Path:
    """Start from the prior where possible: its draws reach every mode, and a funnel's neck."""
    look, mode, dim = search.survey, search.best, target.dim
    wide = Mixture((search.spread.stretched(np.full(dim, 1 + 2 / dim)),), np.ones(1), 4 + dim / 4)
    far = search.spread.log_det - mode.frame.log_det > LONG_WAY
    if far and len(search.modes) == 1 and search.check.passed:
        # A funnel's mode is far from its mass, which shows in scattered draws finding more.
        points = wide.draw(512, rng)
        if log_mean(log_joint(target, points) - wide.log_density(points))[0] < mode.log_mass:
            return ReferencePath(target, Mixture((mode.frame,), np.ones(1), 4.0 + 4 * dim))
    if look.from_prior and not look.clipped.any() and np.isfinite(look.log_joint).mean() > 0.05:
        return Path(target)
    return ReferencePath(target, wide)
