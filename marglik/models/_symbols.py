"""The closed forms that the Bernoulli and categorical families share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from marglik.compat import Array
from marglik.frontend.closed_form import Codes
from marglik.numerics.codes import symbols
from marglik.numerics.conjugate.dirichlet_multinomial import Urn


class SymbolsForm(ABC):
    """A family says how its data make an urn."""

    @abstractmethod
    def urn(self, data: Mapping[str, Array]) -> Urn:
        """The current data and prior, checked."""

    def log_evidence(self, data: Mapping[str, Array]) -> float:
        """The exact log evidence."""
        return self.urn(data).log_evidence

    def loo(self, data: Mapping[str, Array]) -> Array:
        """The log probability of each observation, given all the others."""
        return self.urn(data).loo()

    def codes(self, data: Mapping[str, Array]) -> Codes:
        """The codes for a sequence of symbols."""
        return symbols.codes(self.urn(data))
