"""Recognising a Gaussian regression with a shrinkage prior, and reading its parts from the terms.

Each coefficient is Gaussian given a *local scale* of its own. Under a horseshoe prior those scales
are a variable of the model, and its coordinates are called their *levels*. A coefficient may be
centred, or may be written as a standard *effect* times a factor that depends on its level. A
Laplace prior has no such variable, but it too is a mixture of Gaussians (Andrews and Mallows 1974).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.latent.candidates import large, will_leave_few
from marglik.numerics.latent.laplace import LOG_ROOT
from marglik.numerics.latent.layout import Layout, dense_layout
from marglik.numerics.latent.partition import Partition
from marglik.numerics.latent.probes import Probes, spans
from marglik.numerics.structure import Block, Structure

# The most coefficients. The filter's work grows as their cube.
MOST_COEFFICIENTS = 300
# The largest variance inflation factor of a coefficient. Beyond it, one large effect can pass from
# a predictor to its near copy, and the filter would seldom find both of those modes.
MOST_INFLATION = 100.0
# The effect at which curvatures are read. Any would do for a quadratic, and one so large leaves no
# rounding error from the lower powers.
FAR = 2.0**60


class Likelihood(NamedTuple):
    """The terms other than the priors of the coefficients and their scales, at one θ.

    As a function of the coefficients they are a Gaussian, with the least-squares `estimates` as its
    mean. Its height is `log_peak`, of which `log_prior` is the prior of θ. `slopes` is its gradient
    at zero.
    """

    theta: Array
    estimates: Array
    precision: Array
    covariance: Array
    slopes: Array
    log_peak: float
    log_prior: float
    log_volume: float


class Components(NamedTuple):
    """Gaussian priors of the coefficients at some `levels`, all shaped (node, coefficient).

    The effects have these `sds`, and a coefficient is its effect times its factor. `log_densities`
    holds the log prior density of the levels.
    """

    levels: Array
    log_densities: Array
    sds: Array
    factors: Array

    @property
    def variances(self) -> Array:
        """The prior variances of the coefficients."""
        return (self.sds * self.factors) ** 2


def variables(structure: Structure) -> tuple[Block, ...]:
    """Return the variable that may hold the effects, and any that may hold their local scales.

    The result is empty if the sizes and the priors of the variables rule out a shrinkage prior.
    """
    blocks = large(structure.blocks)
    effects = max((b for b in blocks if not b.transformed), key=lambda b: b.size, default=None)
    if not effects or effects.size > MOST_COEFFICIENTS or structure.discrete.any():
        return ()
    found = (effects, *(b for b in blocks if b.transformed and b.size == effects.size))
    is_mixture = len(found) == (1 if effects.laplace else 2)
    return found if is_mixture and will_leave_few(structure, found) else ()


@dataclass(frozen=True, eq=False)
class Regression:
    """A layout whose latents are the `effects` and any local `scales`.

    `priors` sorts the terms of their priors by coefficient.
    """

    layout: Layout
    effects: Block
    scales: Block | None
    priors: Partition

    @classmethod
    def of(cls, density: Density, rng: np.random.Generator) -> Regression | None:
        """Return the regression, or None if the model is not one or is too nearly collinear."""
        found = variables(density.structure)
        latent = tuple(block for block in density.structure.blocks if block in found)
        if not latent or (terms := density.split(latent)) is None:
            return None
        effects, scales = found[0], found[1] if len(found) > 1 else None
        probes = Probes(density, latent, terms, rng)
        priors = _by_coefficient(probes, density.n_observations, rng)
        if not probes.are_quadratic([effects])[priors.of_term == effects.size].all():
            return None
        layout = dense_layout(density, latent, terms, probes)
        regression = cls(layout, effects, scales, priors)
        theta, u = layout.point[~layout.is_latent], layout.point[layout.is_latent]
        terms.compile_ahead(theta, u, with_gradients=True)
        return regression if regression.explains(theta, u + rng.standard_normal(len(u))) else None

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.effects.size

    @cached_property
    def usual_levels(self) -> Array:
        """The levels of the local scales at which every coefficient is taken to be its effect."""
        return self.layout.point[self.scales.span] if self.scales else np.zeros(self.size)

    def latents(self, effects: Array, levels: Array) -> Array:
        """Join effects and levels into the layout's latents, along the last axis."""
        effects, levels = np.broadcast_arrays(effects, levels)
        parts = [effects if block == self.effects else levels for block in self.layout.latent]
        return np.concatenate(parts, axis=-1)

    def likelihood(self, theta: Array) -> Likelihood | None:
        """Return the likelihood at θ, or None if it does not determine every coefficient."""
        *along_axes, slopes = self._slopes(
            theta, FAR * np.eye(self.size + 1, self.size), self.usual_levels
        )
        precision = (slopes - np.array(along_axes)) / FAR
        sds = precision.diagonal() ** -0.5
        try:
            root = np.linalg.cholesky(sds[:, None] * precision * sds)
        except np.linalg.LinAlgError:
            return None
        inverse = lapack.dtrtri(root, lower=True)[0] * sds
        covariance = inverse.T @ inverse
        if not (covariance.diagonal() <= MOST_INFLATION * sds**2).all():
            return None
        estimates = covariance @ slopes
        (values,) = self.layout.terms.values(
            theta, self.latents(estimates[None], self.usual_levels)
        )
        return Likelihood(
            theta,
            estimates,
            precision,
            covariance,
            slopes,
            log_peak=values[self._is_likelihood].sum(),
            log_prior=values[self.layout.in_prior].sum(),
            log_volume=self.size * LOG_ROOT + np.log(inverse.diagonal()).sum(),
        )

    def components(self, likelihood: Likelihood, levels: Array) -> Components:
        """Return the Gaussian priors of the coefficients, given `levels` of their local scales."""
        theta, zeros = likelihood.theta, np.zeros(self.size)
        if not self.scales:
            # Given a Laplace scale b, the sd is b·exp(level), and exp(level) is Rayleigh.
            at_zero, at_far = self._log_priors(theta, np.array([zeros, zeros + FAR]), zeros)
            b, relative = FAR / (at_zero - at_far), np.exp(levels)
            log_densities = at_zero + np.log(2 * b) + 2 * levels - relative**2 / 2
            return Components(levels, log_densities, b * relative, np.ones_like(levels))

        at_zero = self._log_priors(theta, zeros, levels)
        sds = FAR / np.sqrt(2 * (at_zero - self._log_priors(theta, zeros + FAR, levels)))
        factors = np.ones_like(levels)
        if self.scales.in_likelihood:
            factors = self._slopes(theta, zeros, levels) / likelihood.slopes
        # A level that overflows has no density, and its other numbers must not be NaN.
        log_densities = at_zero + np.log(sds) + LOG_ROOT
        is_finite = np.isfinite(log_densities + (sds * factors) ** 2)
        sds, factors = np.where(is_finite, [sds, factors], 1.0)
        return Components(levels, np.where(is_finite, log_densities, -np.inf), sds, factors)

    def explains(self, theta: Array, u: Array) -> bool:
        """Whether the parts that are read at θ add up to the model's own log density at u."""
        if (likelihood := self.likelihood(theta)) is None:
            return False
        where = spans(self.layout.latent)
        effects = u[where[self.effects]]
        levels = u[where[self.scales]] if self.scales else self.usual_levels
        prior = self.components(likelihood, levels[None])
        errors, z = prior.factors[0] * effects - likelihood.estimates, effects / prior.sds
        falls = (z**2 / 2 if self.scales else np.abs(z)).sum()
        falls += errors @ likelihood.precision @ errors / 2
        peak = likelihood.log_peak + self._log_priors(theta, 0 * effects, levels[None]).sum()
        actual = self.layout.terms.values(theta, u[None]).sum()
        adds_up = np.isclose(peak - falls, actual, rtol=1e-9, atol=1e-4)
        return bool(adds_up) and self._are_separate(likelihood, levels)

    def _are_separate(self, likelihood: Likelihood, levels: Array) -> bool:
        """Whether each coefficient's factor at these `levels` depends on its own level alone.

        Some levels at a time go back to the usual ones. They are chosen by the binary digits of
        their numbers, so that every coefficient stays once while any other one goes back.
        """
        digits = np.arange(self.size) >> np.arange(self.size.bit_length())[:, None] & 1
        stays = np.vstack([np.ones(self.size), digits, 1 - digits]) > 0
        factors = self.components(likelihood, np.where(stays, levels, self.usual_levels)).factors
        return bool(np.isclose(factors, factors[0], rtol=1e-7, atol=0)[stays].all())

    @cached_property
    def _is_likelihood(self) -> Array:
        return self.priors.of_term == self.size

    def _slopes(self, theta: Array, effects: Array, levels: Array) -> Array:
        """Return the likelihood's gradient in the effects, shaped (row, coefficient)."""
        latents, weights = self.latents(effects, levels), self._is_likelihood.astype(float)
        gradients = self.layout.terms.gradients(theta, latents, weights)
        return gradients[:, spans(self.layout.latent)[self.effects]]

    def _log_priors(self, theta: Array, effects: Array, levels: Array) -> Array:
        """Return the log prior of each effect and its level, shaped (row, coefficient)."""
        values = self.layout.terms.values(theta, self.latents(effects, levels))
        return self.priors.totals(values)[:, :-1]


def _by_coefficient(probes: Probes, n_observations: int, rng: np.random.Generator) -> Partition:
    """Sort the terms that read one coefficient alone, other than observations, by coefficient.

    If a direction is multiplied by each coefficient's number, such a term's slope is multiplied by
    a whole number, which names its coefficient.
    """
    size = probes.blocks[0].size
    direction, numbers = rng.uniform(1, 2, size), np.arange(size)
    plain, numbered = (
        sum(probes.slopes(block, x) for block in probes.blocks)
        for x in (direction, direction * numbers)
    )
    nearest = np.round(ratios := np.divide(numbered, plain))
    is_local = (np.abs(ratios - nearest) < 1e-6) & np.isin(nearest, numbers)
    is_local[:n_observations] = False
    return Partition(numbers, np.where(is_local, nearest, size).astype(int), size)
