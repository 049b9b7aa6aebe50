"""Multistart search for the posterior's modes.

L-BFGS climbs from points all over the prior, and Newton's method examines the high end points. A
mode is regular if it is a smooth maximum with a positive definite curvature. The search also judges
whether it may have missed modes, from how many starts agree on those that it found.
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
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.newton import Mode, newton
from marglik.numerics.optimize.survey import Survey
from marglik.numerics.proposals.affine import Affine
from marglik.results import Check

# The most parameters for methods with dense matrices. A Hessian then takes seconds to factorise.
MAX_DIM = 2000
# The usual number of starts, which is one batch. Nine times in ten, they reach a basin that holds
# 2% of the prior.
N_STARTS = 128
# The steps of L-BFGS before Newton's method is first used, in a small model and in a large one. A
# large model takes more, since its Newton steps cost more.
ROUGH_STEPS = (12, 150)
# The number of parameters above which a model counts as large.
LARGE_DIM = 100
# The further steps of L-BFGS, if Newton's method has found a regular mode.
STEPS = 200
# The further steps if it has not, in which case more steps would settle nothing.
STEPS_WITHOUT_MODE = 60
# The most high end points that Newton's method examines, since each costs a few Hessians.
MAX_REFINED = 24
# The mass, as a fraction of the heaviest mode's, that is ignored. It is far below any target_se.
NEGLIGIBLE = 1e-5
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
            f"The posterior has many modes, or a ridge, cliff or funnel in place of one; {USE_AUTO}"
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
            f"at most {MAX_DIM:,} can be sampled together. No independent groups, crossed factors, "
            "chain or field were found that leave a few continuous parameters with a smooth "
            "maximum. Sum out any discrete variables, and index effects by their groups; or use"
        )
    raise EvidenceError(
        f"The model has {dim:,} parameters, and {cause} {instead}method='advi' or 'sgld' for a "
        "lower bound, or 'kfold' with fit='advi' for a predictive score."
    )


def n_starts(density: Density, budget: Budget) -> int:
    """Return the user's number of starts, or else `N_STARTS`, or fewer for a costly density."""
    return budget.n_starts or affordable(density, 4 * N_STARTS, 64) // 4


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

    n_steps = ROUGH_STEPS[density.dim > LARGE_DIM]
    ends, logps = ascend(density, starts[: n_starts(density, budget)], spread, n_steps, budget)
    first = newton(density, spread.moved(ends[logps.argmax()]), budget)
    maxima = _Maxima(density, first)
    affine, n_steps = (first.affine, STEPS) if first.regular else (spread, STEPS_WITHOUT_MODE)
    ends, logps = ascend(density, ends, affine, n_steps, budget, maxima.hold)
    unexplained = maxima.settle(affine, ends, logps, rng, budget)

    found = sorted(maxima.regular, key=lambda mode: -mode.log_mass)
    modes = tuple(m for m in found if m.log_mass > found[0].log_mass + np.log(NEGLIGIBLE))
    tallest = max(found + maxima.irregular, key=lambda mode: mode.log_density)
    hits = min((mode.holds(ends).sum() for mode in modes), default=0)
    conclusive = len(modes) <= MAX_MODES and hits >= min(ENOUGH_HITS, len(ends))
    unexplained = unexplained if conclusive and not maxima.irregular else 1.0
    best = modes[0] if tallest.regular else tallest
    return ModeSearch(spread, modes, best, unexplained, ends, budget.in_time())


class _Maxima:
    """The regular modes found so far, and the high end points that are not regular modes."""

    def __init__(self, density: Density, first: Mode) -> None:
        self.density = density
        self.regular, self.irregular = ([first], []) if first.regular else ([], [first])

    def hold(self, points: Array) -> Array:
        """Return a mask of the points that are at one of the regular modes."""
        return np.any([np.zeros(len(points)), *(m.holds(points) for m in self.regular)], axis=0)

    def settle(
        self, affine: Affine, ends: Array, logps: Array, rng: np.random.Generator, budget: Budget
    ) -> float:
        """Move `ends` to their maxima, and return the fraction that are alone at a low maximum.

        By Good and Turing's rule, that fraction estimates the probability of the basins that no
        start reached. It is 1 if high end points were left unexamined. `ends` is changed in place.
        """
        pending = ~self.hold(ends)

        def finish(i: int) -> None:
            mode = newton(self.density, affine.moved(ends[i]), budget)
            ends[i], pending[i] = mode.center, False
            if not self.hold(ends[[i]])[0] and mode.log_density > self._floor():
                (self.regular if mode.regular else self.irregular).append(mode)
            pending[self.hold(ends)] = False

        for done in range(MAX_REFINED + 1):
            if not len(high := np.flatnonzero(pending & (logps > self._floor()))):
                break
            if done == MAX_REFINED or len(self.irregular) > 2 or budget.expired:
                return 1.0
            finish(high[logps[high].argmax()])

        # A low end may be a maximum, or only a slow climb. Newton's method tells which, for a few.
        _, group, sizes = np.unique(logps.round(2), return_inverse=True, return_counts=True)
        alone = np.flatnonzero(pending & (sizes[group] == 1))
        if self.irregular or not len(alone):
            return 0.0
        for i in (tried := rng.permutation(alone)[: min(1 + len(alone) // 4, 6)]):
            finish(i)
        return len(alone) / len(ends) * float(np.mean(~self.hold(ends[tried])))

    def _floor(self) -> float:
        """Return the log density below which a maximum must be absurdly wide to hold any mass."""
        top = max(self.regular or self.irregular, key=lambda mode: mode.log_mass)
        return top.log_density - 25 - 2 * self.density.dim
