"""What each route to the evidence returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.results import Check, Estimate

N_DRAWS = 4000  # posterior draws that are handed on
LARGEST_SE = 0.2  # past this, an error bar on a log is itself not to be trusted


@dataclass(frozen=True)
class Integral:
    """The log of the joint density's integral, with equally weighted posterior draws.

    `draws` is shaped (draw, dim), and is worth `n_effective` independent draws.
    """

    value: float
    se: float | None
    route: str
    draws: Array
    n_effective: float
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def reliable(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    def checked(self, *checks: Check, notes: tuple[str, ...] = ()) -> Integral:
        """With further checks and notes."""
        return replace(self, checks=(*self.checks, *checks), notes=(*self.notes, *notes))

    def with_precision(self, budget: Budget, limit: str) -> Integral:
        """With a check on the size of the error, and a note if it missed its target."""
        if self.se is None:
            return self
        advice = "The estimate is too noisy for its error bar to hold; raise max_seconds."
        check = Check.at_most("standard error", self.se, max(LARGEST_SE, budget.target_se), advice)
        if self.se <= 1.05 * budget.target_se:
            return self.checked(check)
        cause = "max_seconds ran out" if budget.expired else limit
        return self.checked(check, notes=(f"The se is above target_se, as {cause}.",))

    def as_estimate(self, target: Target, method: str) -> Estimate:
        """The result that a user sees."""
        return Estimate(
            value=self.value,
            se=self.se,
            kind="consistent" if target.dim else "exact",
            method=method,
            checks=self.checks,
            notes=self.notes,
            idata=target.to_idata(self.draws[None], "resampled"),
        )


def agreement(name: str, gap: float, errors: tuple[float | None, ...], advice: str) -> Check:
    """Check that a gap between two estimates is within their joint error."""
    spread = math.hypot(*(se or 0.0 for se in errors))
    return Check.at_most(name, gap, 4 * spread + 0.01, advice)
