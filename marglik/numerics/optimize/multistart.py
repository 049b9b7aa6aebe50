"""The search for the modes of the joint density, from starts all over the prior.

`maxima.py` does the climbing. This module judges whether the climbs may have missed modes, from how
many starts agree on those that were found.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, affordable
from marglik.numerics.integral import USE_AUTO
from marglik.numerics.optimize.maxima import BATCHED, Maxima, with_mass
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import Survey
from marglik.numerics.proposals.affine import Affine
from marglik.results import Check

# The most parameters for methods with dense matrices. A Hessian then takes seconds to factorise.
MAX_DIM = 2000
# The usual number of starts, which is one batch. Nine times in ten, they reach a basin that holds
# 2% of the prior.
N_STARTS = 128
# The share of max_evaluations that gives the number of starts. Each takes some tens of evaluations.
STARTS_SHARE = 0.002
# The fewest starts that must reach each mode. Fewer suggest other modes that no start reached.
ENOUGH_HITS = 4
# The most modes of a conclusive search. More suggest other modes that no start reached.
MAX_MODES = 6
# The largest fraction of the starts that may end where no other start does.
MOST_UNEXPLAINED = 0.1


@dataclass(frozen=True)
class ModeSearch:
    """What a search found.

    Attributes
    ----------
    spread
        Where the starts lay, and how widely.
    modes
        The regular modes that hold any mass, heaviest first.
    best
        The heaviest regular mode, or the highest point found if that is no regular mode.
    unexplained
        The share of starts that suggest more to find: they ended high but at no regular mode,
        or somewhere that few others did. 1 if the search cannot be conclusive.
    ends
        Where the starts ended, however low.
    in_time
        The check that the climbs ended before the time did.
    """

    spread: Affine
    modes: tuple[Mode, ...]
    best: Mode
    unexplained: float
    ends: Array
    in_time: Check

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass, by the Laplace approximation."""
        return softmax([mode.log_mass for mode in self.modes])

    @property
    def check(self) -> Check:
        """Whether the modes that were found can be taken for all that there are."""
        if not self.in_time.passed:
            return self.in_time
        advice = (
            "The search for modes was inconclusive, because the posterior has many modes, or a "
            f"ridge, cliff or funnel instead of a smooth peak; {USE_AUTO}"
        )
        return Check.at_most("unexplained starts", self.unexplained, MOST_UNEXPLAINED, advice)


def refuse_large(dim: int, unstructured: bool = False, instead: str = "") -> None:
    """Raise `EvidenceError` if a model has too many parameters for dense matrices.

    `unstructured` says that a latent structure was sought and not found, which changes the advice.
    `instead` is text that goes before the list of other methods.
    """
    if dim <= MAX_DIM:
        return
    cause = f"this method takes at most {MAX_DIM:,}; use method='auto' for the evidence,"
    if unstructured:
        cause = (
            f"at most {MAX_DIM:,} can be sampled together. A larger model needs latent variables "
            "that can be integrated out (independent groups, crossed factors, a time series or a "
            "spatial field), leaving a few continuous parameters with a smooth maximum. None were "
            "found. Sum out any discrete variables, and index effects by their groups; or use"
        )
    raise EvidenceError(
        f"The model has {dim:,} parameters, and {cause} {instead}method='advi' or 'sgld' for a "
        "lower bound, or 'kfold' with fit='advi' for a predictive score."
    )


def n_starts(density: Density, budget: Budget) -> int:
    """Return the user's number of starts, or else `N_STARTS`, or fewer for a costly density."""
    usual = affordable(density, 4 * N_STARTS, 64) // 4
    return budget.n_starts or budget.within(usual, STARTS_SHARE)


@np.errstate(all="ignore")
def find_modes(
    density: Density, survey: Survey, rng: np.random.Generator, budget: Budget
) -> ModeSearch:
    """Climb from the survey's points, and return the modes with a measure of what was missed.

    A model with discrete variables is not climbed, and its search is marked as inconclusive.
    """
    refuse_large(density.dim)
    budget.report("Searching for modes", 0)
    starts = survey.starts(rng)
    spread = Affine.around(starts)
    if density.structure.discrete.any():
        highest = Mode(spread.moved(starts[0]), survey.log_joint.max(), regular=False)
        return ModeSearch(spread, (), highest, 1, starts[:N_STARTS], budget.in_time())

    maxima = Maxima(density, spread, BATCHED, rng, budget)
    ends, unexplained = maxima.climb(starts[: n_starts(density, budget)])
    modes = with_mass(maxima.regular)
    tallest = max(maxima.found, key=lambda mode: mode.log_density)
    hits = min((mode.holds(ends).sum() for mode in modes), default=0)
    conclusive = len(modes) <= MAX_MODES and hits >= min(ENOUGH_HITS, len(ends))
    unexplained = unexplained if conclusive and not maxima.irregular else 1.0
    best = modes[0] if tallest.regular else tallest
    return ModeSearch(spread, modes, best, unexplained, ends, budget.in_time())
