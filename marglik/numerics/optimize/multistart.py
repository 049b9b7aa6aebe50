"""Searching for the posterior's modes from dispersed starts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics.rounding import fence
from marglik.numerics.optimize.lbfgs import Objective, ascend
from marglik.numerics.optimize.newton import Mode, polish
from marglik.numerics.optimize.survey import Survey, survey
from marglik.numerics.proposals.affine import Frame
from marglik.results import Check

MAX_DIM = 2000
FIRST_STARTS, ALL_STARTS = 128, 384
MAX_POLISHED = 24
NEGLIGIBLE = 1e-5  # share of the mass
ENOUGH_HITS = 4
MAX_MODES = 6  # with more, one that no start reached is too likely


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
    doubt
        The share of starts that suggest more to find: they ended high but at no regular mode,
        or somewhere that few others did. 1 if the search cannot be conclusive.
    """

    survey: Survey
    spread: Frame
    modes: tuple[Mode, ...]
    best: Mode
    doubt: float

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass, by the Laplace approximation."""
        return softmax([mode.log_mass for mode in self.modes])

    @property
    def check(self) -> Check:
        """Whether the modes that were found can be taken for all that there are."""
        advice = (
            "The posterior has many modes, or a ridge, cliff or funnel in place of one; "
            "use method='auto', which then samples by tempering."
        )
        return Check.at_most("unexplained starts", self.doubt, 0.1, advice)


def refuse_large(target: Target) -> None:
    """Refuse a model too large for dense dim-by-dim matrices."""
    if target.dim > MAX_DIM:
        raise EvidenceError(
            f"The model has {target.dim:,} parameters, and this method takes at most "
            f"{MAX_DIM:,}; use method='advi' or 'sgld' for a lower bound, or 'kfold' with "
            "fit='advi' for a predictive score."
        )


@np.errstate(all="ignore")
def find_modes(
    target: Target, rng: np.random.Generator, budget: Budget, prior: float = 1.0
) -> ModeSearch:
    """Climb from points all over the prior. ``prior=0`` maximises the likelihood alone.

    This also sets the target's `ceiling`, for whatever samples it next.
    """
    refuse_large(target)
    budget.report("Searching for modes", 0)
    target.ceiling = None
    objective, look = Objective(target, prior), survey(target, rng)
    target.ceiling = fence(target, look)
    # A prior so vague that its draws underflow puts them where no optimiser comes back from.
    source = survey(target, rng, use_prior=False) if look.clipped.mean() > 0.02 else look
    starts = source.starts(rng)[:ALL_STARTS]
    frame = Frame.around(starts)
    if target.discrete.any():
        return ModeSearch(
            look, frame, (), Mode(frame.moved(starts[0]), source.log_joint.max(), False), 1
        )

    n_steps = 12 if target.dim <= 100 else 150  # Newton's steps cost more as the dimension grows
    ends, heights = ascend(objective, starts[:FIRST_STARTS], frame, n_steps, budget)
    climb = _Climb(objective, polish(objective, frame.moved(ends[heights.argmax()]), budget), frame)
    climb.run(ends, rng, budget)
    several = len(climb.found) > 1 or climb.strays
    if several and climb.found and not climb.irregular and len(starts) > FIRST_STARTS:
        climb.run(starts[FIRST_STARTS:], rng, budget)

    found = sorted(climb.found, key=lambda mode: -mode.log_mass)
    modes = tuple(m for m in found if m.log_mass > found[0].log_mass + np.log(NEGLIGIBLE))
    tallest = max(found + climb.irregular, key=lambda mode: mode.log_density)
    conclusive = (
        0 < len(modes) <= MAX_MODES
        and all(mode.holds(climb.ends).sum() >= min(ENOUGH_HITS, len(ends)) for mode in modes)
        and not climb.irregular
        and not climb.unfinished
    )
    doubt = climb.strays / len(climb.ends) if conclusive else 1.0
    return ModeSearch(look, frame, modes, modes[0] if tallest.regular else tallest, doubt)


class _Climb:
    """Takes starts to their maxima, and keeps count of where they ended.

    Attributes
    ----------
    irregular
        High points that are no regular mode.
    unfinished
        Whether high ends were left unexamined.
    strays
        About how many starts ended alone at a low maximum. By Good and Turing's rule, their
        share estimates that of the basins which no start has reached.
    """

    def __init__(self, objective: Objective, first: Mode, frame: Frame) -> None:
        self.objective, self.frame = objective, first.frame if first.regular else frame
        self.found, self.irregular = ([first], []) if first.regular else ([], [first])
        self.ends = np.empty((0, len(first.center)))
        self.unfinished, self.strays = False, 0.0

    def run(self, starts: Array, rng: np.random.Generator, budget: Budget) -> None:
        n_steps = 200 if self.found else 60
        ends, heights = ascend(self.objective, starts, self.frame, n_steps, budget, self._is_known)
        pending = ~self._is_known(ends)

        def finish(i: int) -> None:
            mode = polish(self.objective, self.frame.moved(ends[i]), budget)
            ends[i], pending[i] = mode.center, False
            if not self._is_known(ends[[i]])[0] and mode.log_density > self._floor():
                (self.found if mode.regular else self.irregular).append(mode)
            pending[self._is_known(ends)] = False

        for _ in range(MAX_POLISHED):
            high = np.flatnonzero(pending & (heights > self._floor()))
            if not len(high) or len(self.irregular) > 2 or budget.expired:
                break
            finish(high[heights[high].argmax()])
        self.unfinished |= bool((pending & (heights > self._floor())).any())

        # A low end may be a maximum, or only a slow climb. Newton's method tells which, for a few.
        _, group, sizes = np.unique(heights.round(2), return_inverse=True, return_counts=True)
        alone = np.flatnonzero(pending & (sizes[group] == 1))
        if len(alone) and not (self.irregular or self.unfinished):
            tried = rng.permutation(alone)[: min(1 + len(alone) // 4, 6)]
            for i in tried:
                finish(i)
            self.strays += len(alone) * float(np.mean(~self._is_known(ends[tried])))
        self.ends = np.concatenate([self.ends, ends])

    def _is_known(self, points: Array) -> Array:
        known = np.zeros(len(points), dtype=bool)
        for mode in self.found:
            known |= mode.holds(points)
        return known

    def _floor(self) -> float:
        """The height below which a maximum would have to be absurdly wide to hold any mass."""
        top = max(self.found or self.irregular, key=lambda mode: mode.log_mass)
        return top.log_density - 25 - 2 * len(top.center)
