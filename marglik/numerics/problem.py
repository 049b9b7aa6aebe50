"""A density to integrate, with what every method wants to know of it first."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.optimize.multistart import ModeSearch, find_modes
from marglik.numerics.optimize.survey import Survey, survey
from marglik.numerics.rounding import truncated


@dataclass(frozen=True, eq=False)
class Problem:
    """What the routes share, so that none repeats another's search."""

    density: Density
    survey: Survey
    rng: np.random.Generator
    budget: Budget

    @classmethod
    def of(cls, density: Density, rng: np.random.Generator, budget: Budget) -> Problem:
        """Survey the density, and keep out of any tail where it is rounding error."""
        look = survey(density, rng, budget.n_starts or 0)
        return cls(truncated(density, look), look, rng, budget)

    def with_target(self, target_se: float) -> Problem:
        """The same problem, modes and all, to be solved with another precision."""
        other = copy(self)
        vars(other)["budget"] = self.budget.with_target(target_se)
        return other

    @cached_property
    def search(self) -> ModeSearch:
        """The modes, which are looked for when first wanted."""
        return find_modes(self.density, self.survey, self.rng, self.budget)
