"""The `Density` of the global parameters θ, with coefficients and local scales integrated out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.latent import cholesky
from marglik.numerics.latent.collapsed import FLOPS_PER_COST, Collapsed, Evaluation
from marglik.numerics.latent.quadrature import random_shifts
from marglik.numerics.shrinkage.exchanges import particles_needed
from marglik.numerics.shrinkage.filters import Problems, by_moments, by_particles
from marglik.numerics.shrinkage.mixtures import Mixtures
from marglik.numerics.shrinkage.regression import Likelihood, Regression

# The most entries in the covariances of all the particles that are filtered together.
ELEMENTS = 2**21
# The work of reading the likelihood and the priors at one θ, whatever their size. Like the next
# two, it is in units of `Density.cost`.
READING_COST = 30_000
# The further work of that reading for each coefficient, as a fraction of the model's own cost.
COLUMN_COST = 0.2
# The work of weighing the components of one prior, for one particle.
STEP_COST = 25
# The pilot runs of the filter, each of which gives one draw of the local scales.
N_PILOTS = 16
# The particles in a pilot run.
PILOT_PARTICLES = 8
# The factor by which a pilot's nodes reach further than usual, to show scales seldom drawn.
PILOT_REACH = 2


class Shrunk(Collapsed):
    """The marginal density of θ by a filter that passes through the coefficients in some `order`.

    At first it is the smooth approximation by moments. With particles, each value is the log of an
    unbiased estimate.

    The filter does best if the large coefficients come last, when the small ones have explained
    most of their errors. At first their size is judged from their least-squares estimates.
    """

    def __init__(self, regression: Regression, rng: np.random.Generator, budget: Budget) -> None:
        layout = regression.layout
        super().__init__(layout, rng, budget)
        self.regression, self.n_particles = regression, 0
        self.cost = int(READING_COST + COLUMN_COST * regression.size * layout.density.cost)
        first = regression.likelihood(layout.point[~layout.is_latent])
        assert first, "A regression is only recognised where it has a likelihood."
        self._order = np.argsort(first.estimates**2 / first.covariance.diagonal())

    def with_particles(self, n_particles: int) -> Shrunk:
        """Return the density whose inner integral is estimated by so many particles."""
        other, size = copy(self), self.regression.size
        particle_cost = size * STEP_COST + size**3 // FLOPS_PER_COST
        other.n_particles = n_particles
        other.cost += (n_particles - self.n_particles) * particle_cost
        return other

    def tune(self, theta: Array) -> float:
        """Order the coefficients by their posterior size at θ, and return `particles_needed`."""
        if (likelihood := self.regression.likelihood(theta)) is None:
            return np.inf
        size = self.regression.size
        priors = Mixtures.of(self.regression, likelihood, np.full(size, 0.5), PILOT_REACH)
        pilots = self._problems([likelihood] * N_PILOTS, [priors] * N_PILOTS)
        draws = by_particles(pilots, PILOT_PARTICLES, self._rng)[1][:, np.argsort(self._order)]
        variances = np.array([priors.chosen(nodes).variances for nodes in draws])
        sizes = np.log1p(variances * likelihood.precision.diagonal()).mean(axis=0)
        self._order = np.argsort(sizes)
        return particles_needed(self._problems([likelihood], [priors]), draws[:, self._order])

    def evaluate(self, points: Array, draws: bool = True) -> Iterator[Evaluation]:
        at_once = max(1, ELEMENTS // (max(self.n_particles, 1) * self.regression.size**2))
        for start in range(0, len(points), at_once):
            read = [self._read(theta) for theta in points[start : start + at_once]]
            found = self._filtered([x for x in read if isinstance(x, Likelihood)], draws)
            for x in read:
                yield next(found) if isinstance(x, Likelihood) else Evaluation(0.0, x, self._cold)

    def _read(self, theta: Array) -> Likelihood | float:
        """Return the likelihood at θ, or else the log density there, which is -inf or NaN."""
        if not self.allows(theta):
            return -np.inf
        if self._budget.expired:
            return np.nan
        likelihood = self.regression.likelihood(theta)
        if likelihood and np.isfinite(likelihood.log_peak):
            return likelihood
        is_zero = self.layout.terms.values(theta, self._cold[None]).sum() == -np.inf
        return -np.inf if is_zero else np.nan

    def _filtered(self, likelihoods: Sequence[Likelihood], draws: bool) -> Iterator[Evaluation]:
        """Yield an `Evaluation` for each of the likelihoods, which are filtered together."""
        shifts = np.full((len(likelihoods), self.regression.size), 0.5)
        if self.n_particles:
            shifts = random_shifts(shifts.shape, self._rng)
        priors = list(map(partial(Mixtures.of, self.regression), likelihoods, shifts))
        problems = self._problems(likelihoods, priors)
        if self.n_particles:
            log_densities, nodes = by_particles(problems, self.n_particles, self._rng)
        else:
            log_densities, draws = by_moments(problems)[0], False

        for i, likelihood in enumerate(likelihoods):
            log_joint = likelihood.log_peak + likelihood.log_volume + log_densities[i]
            u = self._cold
            if draws and np.isfinite(log_joint):
                u = self._draw(likelihood, priors[i], nodes[i, np.argsort(self._order)])
            yield Evaluation(likelihood.log_prior, log_joint, u)

    def _problems(self, likelihoods: Sequence[Likelihood], priors: Sequence[Mixtures]) -> Problems:
        """Stack likelihoods and their priors, with the coefficients in the filter's order."""
        order = self._order
        return Problems(
            np.array([x.estimates[order] for x in likelihoods]),
            np.array([x.covariance[order][:, order] for x in likelihoods]),
            np.array([x.components.variances.T[order] for x in priors]),
            np.array([x.log_weights.T[order] for x in priors]),
        )

    def _draw(self, likelihood: Likelihood, priors: Mixtures, nodes: Array) -> Array:
        """Draw the latents given the nodes of the local scales, where the effects are Gaussian."""
        levels, _, sds, factors = priors.chosen(nodes)
        scales = sds * factors  # In these units, no tiny or huge scale spoils the factorisation.
        precision = np.eye(len(sds)) + scales[:, None] * likelihood.precision * scales
        factor = cholesky.dense(precision)
        whitened = factor.whiten(scales[None] * likelihood.slopes)
        (z,) = factor.spread(whitened + self._rng.standard_normal(len(sds)))
        return self.regression.latents(sds * z, levels)
