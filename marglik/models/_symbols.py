"""The closed forms that the Bernoulli and categorical families share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from marglik.compat import Array
from marglik.numerics.codes import symbols
from marglik.numerics.codes.length import Codes
from marglik.numerics.conjugate.dirichlet_multinomial import DirichletMultinomial


class SymbolsForm(ABC):
    """A family says how its data make a Dirichlet-multinomial."""

    @abstractmethod
    def conjugate(self, data: Mapping[str, Array]) -> DirichletMultinomial:
        """The current data and prior, checked."""

    def log_evidence(self, data: Mapping[str, Array]) -> float:
        """The exact log evidence."""
        return self.conjugate(data).log_evidence

    def loo(self, data: Mapping[str, Array]) -> Array:
        """The log probability of each observation, given all the others."""
        return self.conjugate(data).loo()

    def codes(self, data: Mapping[str, Array]) -> Codes:
        """The codes for a sequence of symbols."""
        return symbols.codes(self.conjugate(data))
