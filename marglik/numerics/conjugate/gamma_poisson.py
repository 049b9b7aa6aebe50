"""Poisson counts whose common rate has a Gamma prior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from marglik.compat import Array
from marglik.numerics.conjugate.dirichlet_multinomial import log_rising


@dataclass(frozen=True, eq=False)
class GammaPoisson:
    """yᵢ ~ Poisson(λ exposureᵢ) with λ ~ Gamma(shape, rate)."""

    y: Array
    exposure: Array
    shape: float
    rate: float

    @property
    def posterior(self) -> tuple[float, float]:
        """The shape and rate of the Gamma posterior."""
        return self.shape + self.y.sum(), self.rate + self.exposure.sum()

    @property
    def log_evidence(self) -> float:
        """log p(y), by the chain rule."""
        return float(self.sequential().sum())

    @property
    def mean_log_likelihood(self) -> float:
        """The posterior mean of the log likelihood."""
        shape, rate = self.posterior
        jensen = self.y.sum() * (special.digamma(shape) - np.log(shape))
        return float(self.log_likelihood(shape / rate) + jensen)

    def log_likelihood(self, rate: float) -> float:
        """log p(y | λ = rate)."""
        mean = rate * self.exposure
        return float(np.sum(special.xlogy(self.y, mean) - mean - special.gammaln(self.y + 1)))

    def loo(self) -> Array:
        """The log probability of each count, given all the others."""
        others = _earlier(self.exposure) + _earlier(self.exposure[::-1])[::-1]
        return self._log_next(self.y.sum() - self.y, others)

    def sequential(self) -> Array:
        """The log probability of each count, given the earlier ones."""
        return self._log_next(_earlier(self.y), _earlier(self.exposure))

    def _log_next(self, events: Array, exposure: Array) -> Array:
        """Return each count's negative binomial log probability, after `events` in `exposure`."""
        shape, odds = self.shape + events, self.exposure / (self.rate + exposure)
        ways = np.where(self.y > 0, log_rising(shape, np.maximum(self.y, 1)), 0)
        ways -= special.gammaln(self.y + 1)
        return ways - shape * np.log1p(odds) - self.y * np.log1p(1 / odds)


def _earlier(values: Array) -> Array:
    """Return the sum of the values before each one."""
    return np.append(0, np.cumsum(values)[:-1])
