"""A density to integrate, with what every method wants to know of it first."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.latent.layout import Layout, find_layout
from marglik.numerics.optimize.multistart import (
    MAX_DIM,
    MOST_UNEXPLAINED,
    ModeSearch,
    find_modes,
    n_starts,
)
from marglik.numerics.optimize.plateau import with_scan
from marglik.numerics.optimize.survey import FEW, MOST_POINTS, Survey, survey
from marglik.numerics.rounding import truncated

# The share of max_evaluations that the survey may take.
SURVEY_SHARE = 0.03
# The share at which the search for modes stops, so that a sampler can still go on without one.
SEARCH_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Problem:
    """What the routes share, so that none repeats another's search.

    The survey, the layout and the search are each computed on first use and then kept. They draw
    from `rng`, so their results depend on the order in which they are first used. The search may
    add a scan to the survey, so read the survey after it.
    """

    given: Density
    rng: np.random.Generator
    budget: Budget

    @cached_property
    def _first_look(self) -> Survey:
        most = self.budget.within(MOST_POINTS, SURVEY_SHARE, 2 * FEW)
        return survey(self.given, self.rng, self.budget.n_starts or 0, most)

    @cached_property
    def density(self) -> Density:
        """The given density, without any far tail in which it is only rounding error."""
        first_look = self._first_look
        with self.budget.checking():
            return truncated(self.given, first_look)

    @cached_property
    def _for_checks(self) -> Problem:
        other = Problem(self.given, self.rng, self.budget)
        vars(other)["_for_checks"] = other
        return other

    @property
    def thorough(self) -> Problem:
        """The problem as checks see it, which is this problem unless evaluations are limited.

        Such a limit thins out the survey and the search. So checks make their own, at full size,
        and must use them within ``budget.checking()``.
        """
        return self if self.budget.meter.limit == np.inf else self._for_checks

    @cached_property
    def survey(self) -> Survey:
        """Points all over the prior, with a scan of any plateau or ripples of the likelihood."""
        if not 0 < self.given.dim <= MAX_DIM:
            return self._first_look
        return with_scan(self.density, self._first_look, self.rng, self.budget)

    @cached_property
    def layout(self) -> Layout | None:
        """The latent variables, if the model has such a structure."""
        return find_layout(self.given, self.rng)

    def with_target(self, target_se: float) -> Problem:
        """The same problem, modes and all, to be solved with another precision."""
        return self.with_budget(self.budget.with_target(target_se))

    def with_budget(self, budget: Budget) -> Problem:
        """Return the same problem with another budget, keeping all that has been computed."""
        other = copy(self)
        vars(other)["budget"] = budget
        return other

    @cached_property
    def search(self) -> ModeSearch:
        """The modes, which are looked for when first wanted.

        An inconclusive search may show ripples that the survey could not see. They are then
        scanned, the scan is added to the `survey`, and the search is made again.
        """
        density, survey, rng = self.density, self.survey, self.rng
        budget = self.budget.with_evaluations(SEARCH_SHARE)
        search = find_modes(density, survey, rng, budget)
        if search.check.passed or survey.scan or density.structure.discrete.any() or budget.expired:
            return search
        vars(self)["survey"] = survey = with_scan(density, survey, rng, budget, search.ends)
        return find_modes(density, survey, rng, budget) if survey.scan else search

    @property
    def notes(self) -> list[str]:
        """Notes on how narrow a peak could have been missed, given a plateau or several modes.

        By the rule of three, n starts miss a fraction 3/n of the prior once in twenty times.
        """
        if scan := self.survey.scan:
            return [scan.note]
        search = vars(self).get("search")
        if search is None or self.density.structure.discrete.any():
            return []
        if len(search.modes) == 1 and search.unexplained <= MOST_UNEXPLAINED:
            return []
        n = n_starts(self.density, self.budget)
        return [
            f"The posterior is not one smooth peak. The search for modes, from {n} starts, may "
            f"have missed a peak whose basin holds less than {300 / n:.2g}% of the prior; raise "
            "n_starts to look for one."
        ]
