"""Whether Markov chains have mixed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik import compat
from marglik.compat import Array
from marglik.numerics.density import Density, log_joint
from marglik.results import Check

# The least effective sample size. Vehtari and others (2021) ask for 400 of each quantity, but this
# limit is for the worst of many.
LEAST_ESS = 200
# The largest R-hat. They ask for 1.01 of each quantity, and this too is for the worst of many.
R_HAT = 1.02
# The older limit on R-hat, which is used for the short, thinned chains of `sgld`.
ROUGH_R_HAT = 1.1
# The most coordinates that are diagnosed, since ArviZ takes them one at a time.
MAX_COORDINATES = 100
# The most observations whose log likelihoods are diagnosed, for the same reason.
MAX_ROWS = 20
# The most chains that `r_hats` diagnoses.
MAX_CHAINS = 8


@dataclass(frozen=True)
class Trace:
    """Draws shaped (chain, draw, dim), their log joint density, and how they were made."""

    points: Array
    logps: Array
    watched: Array  # the quantities by which mixing is judged, shaped (chain, draw, any)
    are_chains: bool
    divergences: int | None

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The checks on mixing. They are made on first use, since a route may need no draws."""
        checks = mixing_checks(self.watched, self.logps, self.are_chains)
        if self.divergences is not None:
            advice = (
                "Your sampler reported divergences, so it may have missed part of the posterior; "
                "raise target_accept in pm.sample, or leave idata out."
            )
            checks.append(Check.at_most("divergences", self.divergences, 0, advice))
        return tuple(checks)

    @property
    def by_nuts(self) -> bool:
        """Whether NUTS made the draws. No other sampler counts divergences."""
        return self.divergences is not None

    @property
    def n_effective(self) -> float:
        """The least ESS."""
        return self.checks[0].value


@np.errstate(all="ignore")
def mixing_checks(watched: Array, logps: Array, are_chains: bool) -> list[Check]:
    """The worst ESS and R-hat of the log density and of quantities shaped (chain, draw, any)."""
    stride = -(-watched.shape[2] // MAX_COORDINATES)
    series = [logps, *np.moveaxis(watched[:, :, ::stride], 2, 0)]
    if len(logps) == 1:  # its two halves stand in for two chains
        series = [x[0, : x.size // 2 * 2].reshape(2, -1) for x in series]
    longer, ess = "sample for longer, or leave idata out.", np.min(list(map(compat.ess, series)))
    checks = [
        Check.at_least(
            "ESS", ess, LEAST_ESS, f"The effective sample size of the draws is too small; {longer}"
        )
    ]
    if are_chains:
        r_hat = np.max(list(map(compat.rhat, series)))
        checks.append(Check.at_most("R-hat", r_hat, R_HAT, f"The chains disagree; {longer}"))
    return checks


def some_rows(density: Density, chains: Array) -> Array:
    """The log likelihoods of evenly spaced observations, shaped (chain, draw, observation)."""
    stride = -(-density.n_observations // MAX_ROWS)
    return np.array([density.pointwise(x)[:, ::stride].copy() for x in chains])


@np.errstate(all="ignore")
def r_hats(density: Density, chains: Array) -> dict[str, float]:
    """R-hat of the log density, and the largest over some observations' log likelihoods.

    Chains of a network or mixture may agree on these while their parameters never do.
    `chains` is shaped (chain, draw, dim); with fewer than four draws there is no R-hat.
    """
    chains = chains[:MAX_CHAINS]
    points, shape = np.concatenate(chains), chains.shape[:2]
    if shape[1] < 4:
        return {}
    logps = log_joint(density, points).reshape(shape)
    found = {"r_hat_log_density": compat.rhat(logps)}
    if density.n_observations:
        rows = np.moveaxis(some_rows(density, chains), 2, 0)
        found["r_hat_predictions"] = np.fmax.reduce([compat.rhat(x) for x in rows])
    return found
