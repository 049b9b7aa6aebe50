"""Paths of densities ``exp(base + beta * lift)``, from one with mass 1 to the posterior."""

from __future__ import annotations

import numpy as np
from scipy import stats

from marglik.compat import Array
from marglik.engine.density import or_flat, or_zero_density
from marglik.engine.frame import Frame
from marglik.engine.modes import ModeSearch
from marglik.engine.survey import draw_forward
from marglik.target import Target

DF = 4.0
LARGE_DIM = 60  # above it, the way from the prior is long, and a sole mode is a better start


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
        # The draws follow the normalised prior, which is the target's own.
        return or_zero_density(log_prior), or_zero_density(log_likelihood + 0 * log_prior)


class ReferencePath(Path):
    """From independent Student-t coordinates in a frame, for a prior that is no good start."""

    def __init__(self, target: Target, frame: Frame) -> None:
        super().__init__(target)
        self.frame = frame
        self._constant = target.dim * stats.t.logpdf(0, DF) - frame.log_det

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """See `Path`."""
        return self.frame.to_x(rng.standard_t(DF, (n, self.target.dim)))

    def gradients(self, points: Array, beta: float) -> tuple[Array, Array, Array]:
        """See `Path`."""
        log_prior, log_likelihood, gradient = self.target.gradients(points, beta, beta)
        if beta < 1:
            z = self.frame.to_z(points)
            gradient = gradient - (1 - beta) * ((DF + 1) * z / (DF + z**2)) @ self.frame.inverse
        return *self._split(points, log_prior, log_likelihood), or_flat(gradient)

    def _split(self, points: Array, log_prior: Array, log_likelihood: Array) -> tuple[Array, Array]:
        z = self.frame.to_z(points)
        base = self._constant - (DF + 1) / 2 * np.log1p(z**2 / DF).sum(axis=1)
        return or_zero_density(base), or_zero_density(log_prior + log_likelihood - base)


class PosteriorPath(Path):
    """The end of every path, with the whole log joint density as the lift."""

    def _split(self, points: Array, log_prior: Array, log_likelihood: Array) -> tuple[Array, Array]:
        return np.zeros(len(points)), or_zero_density(log_prior + log_likelihood)


def choose_path(target: Target, search: ModeSearch, rng: np.random.Generator) -> Path:
    """Start from the prior where possible: its draws reach every mode, and a funnel's neck."""
    look = search.survey
    usable = (
        look.from_prior and not look.clipped.any() and np.isfinite(look.log_joint).mean() > 0.05
    )
    sole_mode = len(search.modes) == 1 and search.best.regular
    if usable and not (sole_mode and search.check.passed and target.dim > LARGE_DIM):
        return Path(target)
    if sole_mode and (search.check.passed or look.clipped.any()):
        return ReferencePath(target, search.best.frame)
    return ReferencePath(target, Frame.around(look.starts(rng)))
