"""What each route to the evidence returns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from marglik.compat import Array
from marglik.results import Check

# The number of posterior draws in a result, which is as many as PyMC's four chains give.
N_DRAWS = 4000
# The fraction of the evidence that may be missed, which is half of the default target_se.
TOLERATED = 0.005
# The largest missed fraction of the evidence that is added to the error, and is not a failure.
SMALL_LOSS = 0.02
# The standard errors by which two estimates may differ. Two correct estimates are further apart
# once in 16,000 times.
AGREEMENT_SE = 4.0
# A further gap that is always allowed, since it changes no Bayes factor by more than 1%.
AGREEMENT_NATS = 0.01
# The remedy for a failed check of one route. The loop over all routes puts another in its place.
USE_AUTO = "use method='auto', which tries other ways of computing the evidence."
DISAGREE = (
    "Two independent estimates of the evidence disagree, so at least one has missed part of the "
    "posterior; reparametrise the model (non-centre it, or order a mixture's components)."
)


@dataclass(frozen=True)
class Integral:
    """The log of the joint density's integral, with equally weighted posterior draws.

    `draws` is shaped (draw, dim), and is worth `n_effective` independent draws. The loop over
    routes fills in `route`, the name of the route that gave the result, and `tried`, the failed
    checks of every route that it tried.

    Annealing adds the `reverse` estimate with its error, and sets `only_bound` if the value is only
    a lower bound. Importance sampling adds `logps`, the log joint density at the draws. Code that
    replaces `draws` must replace `logps` too.
    """

    value: float
    se: float | None = None
    draws: Array = field(default_factory=lambda: np.empty((1, 0)))
    n_effective: float = math.inf
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    route: str = ""
    tried: Mapping[str, tuple[Check, ...]] = field(default_factory=dict)
    reverse: tuple[float, float] | None = None
    only_bound: bool = False
    logps: Array | None = None

    @property
    def failures(self) -> tuple[Check, ...]:
        """The checks that failed."""
        return tuple(check for check in self.checks if not check.passed)

    @property
    def reliable(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    def checked(self, *checks: Check, notes: Iterable[str] = ()) -> Integral:
        """Return a copy with further checks and notes."""
        return replace(self, checks=(*self.checks, *checks), notes=(*self.notes, *notes))

    def widened(self, error: float | None) -> Integral:
        """Return a copy whose standard error includes a further, independent `error`."""
        return replace(self, se=math.hypot(self.se or 0, error)) if error else self


def agreement(name: str, gap: float, errors: tuple[float | None, ...], advice: str) -> Check:
    """Check that a gap between two estimates is within their joint error."""
    spread = math.hypot(*(se or 0.0 for se in errors))
    return Check.at_most(name, gap, AGREEMENT_SE * spread + AGREEMENT_NATS, advice)
