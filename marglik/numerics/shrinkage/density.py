"""The `Density` of the global parameters θ, with coefficients and local scales integrated out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from itertools import product

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.latent import cholesky
from marglik.numerics.latent.collapsed import FLOPS_PER_COST, Collapsed, Evaluation
from marglik.numerics.latent.quadrature import random_shifts
from marglik.numerics.monte_carlo import log_sum, resample
from marglik.numerics.shrinkage.filters import Mixed, by_moments
from marglik.numerics.shrinkage.mixtures import N_NODES, Mixtures
from marglik.numerics.shrinkage.orders import by_forward_selection, by_significance
from marglik.numerics.shrinkage.regression import Likelihood, Regression
from marglik.numerics.shrinkage.strata import Stratum, filtered

# The most entries in the matrices of all the values of θ that are filtered together.
ELEMENTS = 2**20
# The work of reading the likelihood and the priors at one θ, whatever their size. Like the next
# two, it is in units of `Density.cost`.
READING_COST = 30_000
# The further work of that reading for each coefficient, as a fraction of the model's own cost.
COLUMN_COST = 0.2
# The work of weighing the components of one prior, for one particle.
STEP_COST = 25
# The nodes of each prior in a pilot, which has only one set of them and so needs them finer.
PILOT_NODES = 2 * N_NODES


class Shrunk(Collapsed):
    """The marginal density of θ, by a filter that passes through the coefficients.

    At first it is the smooth approximation by moments, in whichever of two orders finds more mass.
    With particles, each value is the log of an unbiased estimate.
    """

    def __init__(self, regression: Regression, rng: np.random.Generator, budget: Budget) -> None:
        layout = regression.layout
        super().__init__(layout, rng, budget)
        self.regression, self.n_particles = regression, 0
        self._reading_cost = int(READING_COST + COLUMN_COST * regression.size * layout.density.cost)
        self.cost = self._reading_cost
        first = self.pilot(layout.point[~layout.is_latent])
        assert first, "A regression is only recognised where it has a likelihood."
        wholes = [Stratum.whole(order(first)) for order in (by_significance, by_forward_selection)]
        self.strata = [wholes[by_moments([whole.of(first) for whole in wholes]).argmax()]]

    def with_particles(self, n_particles: int, strata: list[Stratum]) -> Shrunk:
        """Return the density whose inner integral has so many particles in each of the `strata`."""
        other, size = copy(self), self.regression.size
        other.n_particles, other.strata = n_particles, strata
        particle_cost = size * STEP_COST + size**3 // FLOPS_PER_COST
        other.cost = self._reading_cost + len(strata) * n_particles * particle_cost
        return other

    def pilot(self, theta: Array) -> Mixed | None:
        """Return the regression at θ with fine nodes, or None if it has no likelihood there."""
        if (likelihood := self.regression.likelihood(theta)) is None:
            return None
        return self._at_midpoints(likelihood, PILOT_NODES)

    def log_constant(self, theta: Array) -> float:
        """Return what must be added to the filter's log estimate at θ to give the log density."""
        likelihood = self._read(theta)
        return likelihood.log_mass if isinstance(likelihood, Likelihood) else -np.inf

    def in_strata(self, theta: Array, strata: Sequence[Stratum]) -> Array:
        """Return the smooth approximation of the log density at θ, within each of the strata."""
        likelihood = self._read(theta)
        if not isinstance(likelihood, Likelihood):
            return np.full(len(strata), -np.inf)
        mixed = self._at_midpoints(likelihood)
        return likelihood.log_mass + by_moments([stratum.of(mixed) for stratum in strata])

    def _at_midpoints(self, likelihood: Likelihood, n_nodes: int = N_NODES) -> Mixed:
        shifts = np.full(self.regression.size, 0.5)
        return _mixed(likelihood, Mixtures.of(self.regression, likelihood, shifts, n_nodes))

    def evaluate(self, points: Array, draws: bool = True) -> Iterator[Evaluation]:
        at_once = max(1, ELEMENTS // (len(self.strata) * self.regression.n_gaussian**2))
        for start in range(0, len(points), at_once):
            read = [self._read(theta) for theta in points[start : start + at_once]]
            likelihoods = [x for x in read if isinstance(x, Likelihood)]
            found = (
                self._sampled(likelihoods, draws) if self.n_particles else self._smooth(likelihoods)
            )
            for x in read:
                yield next(found) if isinstance(x, Likelihood) else Evaluation(0.0, x, self._cold)

    def _read(self, theta: Array) -> Likelihood | float:
        """Return the likelihood at θ, or else the log density there, which is -inf or NaN."""
        if not self.allows(theta):
            return -np.inf
        if self._budget.expired:
            return np.nan
        likelihood = self.regression.likelihood(theta)
        if likelihood and np.isfinite(likelihood.log_maximum):
            return likelihood
        is_zero = self.layout.terms.values(theta, self._cold[None]).sum() == -np.inf
        return -np.inf if is_zero else np.nan

    def _smooth(self, likelihoods: Sequence[Likelihood]) -> Iterator[Evaluation]:
        """Yield the approximation by moments for each of the likelihoods."""
        (whole,) = self.strata
        mixed = [whole.of(self._at_midpoints(likelihood)) for likelihood in likelihoods]
        for likelihood, log_density in zip(likelihoods, by_moments(mixed), strict=True):
            yield Evaluation(likelihood.log_prior, likelihood.log_mass + log_density, self._cold)

    def _sampled(self, likelihoods: Sequence[Likelihood], draws: bool) -> Iterator[Evaluation]:
        """Yield an unbiased estimate for each of the likelihoods, with a draw if that is wanted."""
        shifts = random_shifts((len(likelihoods), self.regression.size), self._rng)
        priors = list(map(partial(Mixtures.of, self.regression), likelihoods, shifts))
        pairs = list(product(map(_mixed, likelihoods, priors), self.strata))
        logs, nodes = (
            np.split(x, len(priors)) for x in filtered(pairs, self.n_particles, self._rng)
        )
        for i, likelihood in enumerate(likelihoods):
            log_joint, u = likelihood.log_mass + float(log_sum(logs[i])), self._cold
            if draws and np.isfinite(log_joint):
                (stratum,) = resample(logs[i], 1, self._rng)
                u = self._draw(likelihood, priors[i], nodes[i][stratum])
            yield Evaluation(likelihood.log_prior, log_joint, u)

    def _draw(self, likelihood: Likelihood, priors: Mixtures, nodes: Array) -> Array:
        """Draw the latents given the nodes of the local scales, where the rest are Gaussian."""
        chosen, n_others = priors.chosen(nodes), self.regression.n_gaussian - len(nodes)
        sds, factors = (np.append(x, np.ones(n_others)) for x in (chosen.sds, chosen.factors))
        scales = sds * factors  # In these units, no tiny or huge scale spoils the factorisation.
        of_priors = np.diag(np.arange(len(sds)) < len(nodes))
        factor = cholesky.dense(of_priors + scales[:, None] * likelihood.precision * scales)
        whitened = factor.whiten(scales[None] * likelihood.slopes)
        (z,) = factor.spread(whitened + self._rng.standard_normal(len(sds)))
        return self.regression.latents(sds * z, chosen.log_scales)


def _mixed(likelihood: Likelihood, priors: Mixtures) -> Mixed:
    """Return what the filter needs of a likelihood and its priors."""
    estimates, variances = (
        likelihood.estimates[: len(likelihood.covariance)],
        priors.components.variances,
    )
    return Mixed(estimates, likelihood.covariance, variances.T, priors.log_weights.T)
