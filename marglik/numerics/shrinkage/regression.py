"""Reading the likelihood and the priors of a Gaussian regression from the terms of its density.

Each coefficient is Gaussian given a *local scale* of its own. Under a horseshoe prior those scales
are a variable of the model. Its unconstrained coordinates are called log scales here, as they
usually are. A coefficient may be centred, or may be written as a standard *effect* times a factor
that depends on its scale. A Laplace prior has no such variable, but it too is a mixture of
Gaussians (Andrews and Mallows 1974). Under a spike-and-slab prior, a binary *indicator* takes the
place of each log scale (George and McCulloch 1993; Kuo and Mallick 1998).

Any other variables that are Gaussian together with the effects, such as an intercept or group
effects, are integrated out with them. Their priors count as part of the likelihood.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from marglik.compat import Array
from marglik.numerics.latent.laplace import LOG_ROOT
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.partition import Partition
from marglik.numerics.structure import Block

# The largest variance inflation factor, beyond which rounding may hide that the data leave a
# coefficient undetermined.
MOST_INFLATION = 1e7
# The effect at which curvatures are read. Any would do for a quadratic, and one so large leaves no
# rounding error from the lower powers.
FAR = 2.0**60


def binary_digits(size: int) -> Array:
    """The binary digits of the coefficients' numbers, shaped (digit, coefficient), lowest first."""
    return np.arange(size) >> np.arange(size.bit_length())[:, None] & 1 > 0


class Likelihood(NamedTuple):
    """The terms other than the priors of the coefficients and their scales, at one θ.

    They are a Gaussian function of the coefficients, which come first, and of the other Gaussian
    variables.

    Attributes
    ----------
    estimates, precision
        The Gaussian's mean, which holds the least-squares estimates, and its precision.
    covariance
        The covariance of the coefficients alone.
    slopes
        The gradient at zero.
    log_maximum, log_mass
        The logs of the function's maximum and of its integral.
    log_prior
        The part of either that is the prior of θ.
    """

    theta: Array
    estimates: Array
    precision: Array
    covariance: Array
    slopes: Array
    log_maximum: float
    log_mass: float
    log_prior: float


class Components(NamedTuple):
    """Gaussian priors of the coefficients at some `log_scales`, all shaped (node, coefficient).

    The effects have these `sds`, and a coefficient is its effect times its factor. `log_densities`
    holds the log prior density of the log scales.
    """

    log_scales: Array
    log_densities: Array
    sds: Array
    factors: Array

    @property
    def variances(self) -> Array:
        """The prior variances of the coefficients."""
        return (self.sds * self.factors) ** 2


@dataclass(frozen=True, eq=False)
class Regression:
    """A layout whose latents are the `effects`, any local `scales`, and other Gaussian variables.

    `priors` sorts the terms of the priors of the effects and the scales by coefficient.
    """

    layout: Layout
    effects: Block
    scales: Block | None
    priors: Partition

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.effects.size

    @property
    def has_indicators(self) -> bool:
        """Whether the local scales are binary."""
        return self.scales is not None and self.scales.binary

    @property
    def n_gaussian(self) -> int:
        """The number of effects and other Gaussian coordinates together."""
        return len(self._gaussian)

    @cached_property
    def usual_log_scales(self) -> Array:
        """The log scales at which every coefficient is taken to equal its effect."""
        return self.layout.point[self.scales.span] if self.scales else np.zeros(self.size)

    def latents(self, gaussian: Array, log_scales: Array) -> Array:
        """Join the Gaussian coordinates and the log scales into u, along the last axis."""
        rows = np.broadcast_shapes(gaussian.shape[:-1], log_scales.shape[:-1])
        u = np.empty((*rows, len(self._gaussian) + len(self._local)))
        u[..., self._gaussian], u[..., self._local] = gaussian, log_scales[..., : len(self._local)]
        return u

    def likelihood(self, theta: Array) -> Likelihood | None:
        """Return the likelihood at θ, or None if it does not determine every coefficient."""
        n, usual = self.n_gaussian, self.usual_log_scales
        *along_axes, slopes = self._slopes(theta, FAR * np.eye(n + 1, n), usual)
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
        estimates = inverse.T @ (inverse @ slopes)
        (values,) = self.layout.terms.values(theta, self.latents(estimates[None], usual))
        log_maximum = values[self._is_likelihood].sum()
        return Likelihood(
            theta,
            estimates,
            precision,
            covariance[: self.size, : self.size],
            slopes,
            log_maximum,
            log_mass=log_maximum + n * LOG_ROOT + np.log(inverse.diagonal()).sum(),
            log_prior=values[self.layout.in_prior].sum(),
        )

    def components(self, likelihood: Likelihood, log_scales: Array) -> Components:
        """Return the Gaussian priors of the coefficients, given their local scales."""
        theta, zeros = likelihood.theta, np.zeros(self.n_gaussian)
        if not self.scales:
            # Given a Laplace scale b, the sd is b times a local scale with a Rayleigh prior.
            ends = np.array([zeros, zeros + FAR])
            at_zero, at_far = self._log_priors(theta, ends, self.usual_log_scales)
            b, scales = FAR / (at_zero - at_far), np.exp(log_scales)
            log_densities = at_zero + np.log(2 * b) + 2 * log_scales - scales**2 / 2
            return Components(log_scales, log_densities, b * scales, np.ones_like(scales))

        at_zero = self._log_priors(theta, zeros, log_scales)
        sds = FAR / np.sqrt(2 * (at_zero - self._log_priors(theta, zeros + FAR, log_scales)))
        factors = np.ones_like(log_scales)
        if self.scales.in_likelihood:
            factors = (self._slopes(theta, zeros, log_scales) / likelihood.slopes)[:, : self.size]
        # A scale that overflows has no density, and its other numbers must not be NaN.
        log_densities = at_zero + np.log(sds) + LOG_ROOT
        is_finite = np.isfinite(log_densities + (sds * factors) ** 2)
        sds, factors = np.where(is_finite, [sds, factors], 1.0)
        return Components(log_scales, np.where(is_finite, log_densities, -np.inf), sds, factors)

    def trials(self, rng: np.random.Generator) -> Array:
        """Return values of u at which to test whether the model is such a regression.

        One random point will do for continuous scales. Indicators can hide a term by chance, so
        every pair of them is tried at all four of its values.
        """
        u = self.layout.point[self.layout.is_latent]
        u = u + rng.standard_normal(len(u))
        if not self.has_indicators:
            return u[None]
        return self.latents(u[self._gaussian], np.vstack([np.zeros(self.size), self._halves]))

    def explains(self, theta: Array, u: Array) -> bool:
        """Whether the parts that are read at θ add up to the model's own log density at u."""
        if (likelihood := self.likelihood(theta)) is None:
            return False
        gaussian = u[self._gaussian]
        log_scales = u[None, self._local] if self.scales else self.usual_log_scales[None]
        prior = self.components(likelihood, log_scales)
        z = gaussian[: self.size] / prior.sds
        at_zero = self._log_priors(theta, np.zeros(self.n_gaussian), log_scales)
        log_prior = np.sum(at_zero - (z**2 / 2 if self.scales else np.abs(z)))

        gaussian[: self.size] *= prior.factors[0]
        errors = gaussian - likelihood.estimates
        log_likelihood = likelihood.log_maximum - errors @ likelihood.precision @ errors / 2
        actual = self.layout.terms.values(theta, u[None]).sum()
        adds_up = np.isclose(log_prior + log_likelihood, actual, rtol=1e-9, atol=1e-4)
        return bool(adds_up) and self._are_separate(likelihood, log_scales)

    def _are_separate(self, likelihood: Likelihood, log_scales: Array) -> bool:
        """Whether each coefficient's prior and factor depend on its own local scale alone.

        Half of the scales at a time are reset to their usual values, and the components of the rest
        must not change.
        """
        halves = np.where(self._halves, log_scales, self.usual_log_scales)
        parts = np.array(self.components(likelihood, halves))
        return bool(np.isclose(parts, parts[:, :1], rtol=1e-7, atol=0)[:, self._halves].all())

    @cached_property
    def _halves(self) -> Array:
        """A mask of all the coefficients, and then masks of halves of them.

        For any two coefficients, some half holds the first and not the second.
        """
        digits = binary_digits(self.size)
        return np.vstack([np.ones(self.size, dtype=bool), digits, ~digits])

    @cached_property
    def _gaussian(self) -> Array:
        """The places in u of the effects, and then of the other Gaussian variables."""
        others = set(self.layout.latent) - {self.effects, self.scales}
        return np.append(self._places({self.effects}), self._places(others))

    @cached_property
    def _local(self) -> Array:
        """The places in u of the log scales, if the model has any."""
        return self._places({self.scales})

    def _places(self, blocks: Collection[Block | None]) -> Array:
        is_wanted = self.layout.density.structure.mask(lambda block: block in blocks)
        return np.flatnonzero(is_wanted[self.layout.is_latent])

    @cached_property
    def _is_likelihood(self) -> Array:
        return self.priors.of_term == self.size

    def _slopes(self, theta: Array, gaussian: Array, log_scales: Array) -> Array:
        """Return the likelihood's gradient in the Gaussian coordinates, at each row."""
        latents, weights = self.latents(gaussian, log_scales), self._is_likelihood.astype(float)
        return self.layout.terms.gradients(theta, latents, weights)[:, self._gaussian]

    def _log_priors(self, theta: Array, gaussian: Array, log_scales: Array) -> Array:
        """Return the log prior of each effect and its scale, shaped (row, coefficient)."""
        values = self.layout.terms.values(theta, self.latents(gaussian, log_scales))
        return self.priors.totals(values)[:, :-1]
