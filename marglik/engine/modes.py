"""Searching for the posterior's modes from dispersed starts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.engine.ascent import Objective, ascend
from marglik.engine.budget import Budget
from marglik.engine.frame import Frame
from marglik.engine.newton import Mode, polish
from marglik.engine.survey import Survey, survey
from marglik.errors import EvidenceError
from marglik.results import Check
from marglik.target import Target

MAX_DIM = 2000
FIRST_STARTS, ALL_STARTS = 64, 256
MAX_POLISHED = 24
NEGLIGIBLE = 1e-5  # share of the mass
ENOUGH_HITS = 4
MAX_MODES = 6  # with more, one that no start reached is too likely


@dataclass(frozen=True)
class ModeSearch:
    """What a search found.

    Attributes
    ----------
    modes
        The regular modes that hold any mass, heaviest first.
    best
        The heaviest regular mode, or the highest point found if that is no regular mode.
    doubt
        The share of starts that suggest more to find: they ended high but at no regular mode,
        or somewhere that few others did. 1 if the search cannot be conclusive.
    """

    survey: Survey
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
            f"{MAX_DIM:,}; use method='advi' or 'sgld' for a lower bound."
        )


@np.errstate(all="ignore")
def find_modes(
    target: Target, rng: np.random.Generator, budget: Budget, prior: float = 1.0
) -> ModeSearch:
    """Climb from points all over the prior. ``prior=0`` maximises the likelihood alone."""
    refuse_large(target)
    budget.report("Searching for modes", 0)
    objective, look = Objective(target, prior), survey(target, rng)
    starts = look.starts(rng)[:ALL_STARTS]
    frame = Frame.around(starts)
    if target.discrete.any():
        return ModeSearch(look, (), Mode(frame.moved(starts[0]), look.log_joint.max(), False), 1)

    n_steps = 12 if target.dim <= 100 else 150  # Newton's steps cost more as the dimension grows
    ends, heights = ascend(objective, starts[:FIRST_STARTS], frame, n_steps, budget)
    first = polish(objective, frame.moved(ends[heights.argmax()]), budget)
    found = [first] if first.regular else []
    frame = first.frame if first.regular else frame

    def is_known(points: Array) -> Array:
        return np.any([mode.holds(points) for mode in found] or [[False] * len(points)], axis=0)

    ends, heights = ascend(objective, ends, frame, 300 if found else 60, budget, is_known)
    if found and not is_known(ends).all() and len(starts) > FIRST_STARTS:
        more = ascend(objective, starts[FIRST_STARTS:], frame, 300, budget, is_known)
        ends, heights = np.concatenate([ends, more[0]]), np.concatenate([heights, more[1]])

    irregular = [] if first.regular else [first]
    pending = ~is_known(ends)
    for _ in range(MAX_POLISHED):
        pending &= heights > _floor(found, heights, target.dim)
        if not pending.any() or len(irregular) > 2 or budget.expired:
            break
        i = np.flatnonzero(pending)[heights[pending].argmax()]
        mode = polish(objective, frame.moved(ends[i]), budget)
        ends[i], heights[i], pending[i] = mode.center, mode.log_density, False
        if not is_known(ends[[i]])[0]:
            (found if mode.regular else irregular).append(mode)
        pending &= ~is_known(ends)

    found.sort(key=lambda mode: -mode.log_mass)
    modes = tuple(m for m in found if m.log_mass > found[0].log_mass + np.log(NEGLIGIBLE))
    tallest = max(found + irregular, key=lambda mode: mode.log_density)
    unknown = heights[~is_known(ends)]
    conclusive = (
        0 < len(modes) <= MAX_MODES
        and all(mode.holds(ends).sum() >= min(ENOUGH_HITS, len(ends)) for mode in modes)
        and not (unknown > _floor(found, heights, target.dim)).any()
    )
    # Good and Turing: the share of starts that ended alone estimates the share not yet seen.
    _, counts = np.unique(unknown.round(2), return_counts=True)
    doubt = float(np.sum(counts == 1) / len(ends)) if conclusive else 1.0
    return ModeSearch(look, modes, modes[0] if tallest.regular else tallest, doubt)


def _floor(found: list[Mode], heights: Array, dim: int) -> float:
    """The height below which a maximum would have to be absurdly wide to hold any mass."""
    top = max(found, key=lambda mode: mode.log_mass).log_density if found else heights.max()
    return top - 25 - 2 * dim
