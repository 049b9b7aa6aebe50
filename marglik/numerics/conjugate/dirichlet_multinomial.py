"""A sequence of symbols whose probabilities have a Dirichlet prior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from marglik.compat import Array


@dataclass(frozen=True, eq=False)
class DirichletMultinomial:
    """The conjugate fit to `symbols` from 0 to K − 1. `concentration` has K entries."""

    symbols: Array
    concentration: Array

    @cached_property
    def counts(self) -> Array:
        """How often each symbol occurs."""
        return np.bincount(self.symbols, minlength=len(self.concentration))

    @property
    def posterior(self) -> Array:
        """The concentration of the Dirichlet posterior."""
        return self.concentration + self.counts

    @property
    def log_evidence(self) -> float:
        """The log probability of the sequence in its order, not of its counts."""
        seen = self.counts > 0
        each = log_rising(self.concentration[seen], self.counts[seen])
        return float(each.sum() - log_rising(self.concentration.sum(), len(self.symbols)))

    @property
    def mean_log_likelihood(self) -> float:
        """The posterior mean of the log likelihood."""
        mean_log = special.digamma(self.posterior) - special.digamma(self.posterior.sum())
        return float(self.counts @ mean_log)

    def loo(self) -> Array:
        """The log probability of each symbol, given all the others."""
        return self._log_next(self.counts[self.symbols] - 1, len(self.symbols) - 1)

    def sequential(self) -> Array:
        """The log probability of each symbol, given the earlier ones."""
        alike = pd.Series(self.symbols).groupby(self.symbols).cumcount().to_numpy()
        return self._log_next(alike, np.arange(len(self.symbols)))

    def _log_next(self, alike: Array, seen: Array | int) -> Array:
        """Return each symbol's log probability after `seen` others, of which `alike` equal it."""
        prior = self.concentration
        return np.log((prior[self.symbols] + alike) / (prior.sum() + seen))


def log_rising(start: Array | float, length: Array | int) -> Array:
    """log Γ(start + length) − log Γ(start) for length > 0, without their cancellation."""
    return special.gammaln(length) - special.betaln(start, length)
