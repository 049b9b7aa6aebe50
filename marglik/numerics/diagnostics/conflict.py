"""Looking for posterior mass where the data alone would put the parameters.

When prior and data conflict, heavy tails let either be the outlier (O'Hagan 1979). The mode that
sides with the data then lies so far out in the prior that no start and no particle comes near it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import hadamard

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import is_rounding_noise, log_joint
from marglik.numerics.optimize.lbfgs import Objective, ascend
from marglik.numerics.optimize.newton import Mode, polish
from marglik.numerics.proposals.affine import Frame
from marglik.numerics.proposals.mixture import Mixture, log_sum
from marglik.results import Check

N_LED, STEPS_OUT, STEPS_BACK = 8, 30, 60
HOPS, MAX_HOPPED = 8, 32
SQUEEZES, MAX_SQUEEZED = np.array([2.0, 3.5, 5.0, 6.5]), 6  # falls in the log of a scale
MAX_OUTLINED, MAX_OUTPOSTS = 48, 8
N_DRAWS, MAX_ROUNDS, DF = 2048, 12, 4.0
TOLERATED = 0.005  # share of the evidence

Region: TypeAlias = Callable[[Array, Array], Array]  # a mask, from points and their log joint

# Which coordinates follow the data. Any three of sixteen take every combination.
_FOLLOWS = np.concatenate([hadamard(16), -hadamard(16)]) > 0


@dataclass(frozen=True)
class Outposts:
    """Maxima that a sample did not reach, and their mass as a share of the sample's evidence."""

    frames: tuple[Frame, ...] = ()
    share: float = 0.0
    unseen: Region | None = None

    def reached_by(self, target: Target, draws: Array) -> bool:
        """Whether a new sample has at least half as many draws there as their mass calls for."""
        found = self.unseen(draws, log_joint(target, draws)).mean() if self.unseen else 0.0
        return found >= 0.5 * (1 - 1 / (1 + self.share))

    def failures(self, remedy: str = "use method='auto'.") -> list[Check]:
        """A failed check if they matter, and otherwise none."""
        advice = f"Prior and data conflict, and a mode on the data's side was missed; {remedy}"
        check = Check.at_most("mass where the data point", self.share, TOLERATED, advice)
        return [] if check.passed else [check]


@np.errstate(all="ignore")
def beyond_draws(
    target: Target, draws: Array, log_evidence: float, rng: np.random.Generator, budget: Budget
) -> Outposts:
    """What a sample of the posterior has missed."""
    cover = Mixture((Frame.around(draws),), np.ones(1), DF)
    ceiling = np.max(log_joint(target, draws) - cover.log_density(draws)) + 2
    low, high = draws.min(axis=0), draws.max(axis=0)

    def unseen(points: Array, heights: Array) -> Array:
        far = np.abs(points - (low + high) / 2) > 0.65 * (high - low) + target.discrete
        return far.any(axis=1) | (heights - cover.log_density(points) > ceiling)

    return beyond(target, cover, unseen, draws, log_evidence, rng, budget)


def beyond(
    target: Target,
    cover: Mixture,
    unseen: Region,
    draws: Array,
    log_evidence: float,
    rng: np.random.Generator,
    budget: Budget,
) -> Outposts:
    """The mass in the region that is `unseen`. `cover` outlines the `draws`."""
    frame = cover.frames[int(np.argmax(cover.weights))]
    ends, heights = _climb(target, cover, frame, draws[:: -(-len(draws) // N_LED)], budget)
    pending = unseen(ends, heights) & (heights > -np.inf)
    widths = np.linalg.norm(frame.scale, axis=1)
    found: list[Mode] = []
    most = np.clip(2**23 // target.dim**2, MAX_OUTPOSTS, MAX_OUTLINED)  # each is a dense matrix
    while pending.any() and len(found) < most and not (found and budget.expired):
        i = np.flatnonzero(pending)[heights[pending].argmax()]
        found.append(_outline(target, Frame.diagonal(ends[i], widths), heights[i]))
        pending &= np.sum(found[-1].frame.to_z(ends) ** 2, axis=1) > 4 * target.dim
        pending[i] = False
    if not found:
        return Outposts()

    heaviest = sorted(found, key=lambda mode: -mode.log_mass)[:MAX_OUTPOSTS]
    frames = [_sharpened(target, mode.frame, budget) for mode in heaviest]
    proposal = Mixture(tuple(frames), np.full(len(frames), 1 / len(frames)), DF + target.dim)
    shares: list[float] = []
    # One lucky draw in a funnel's neck can pass the limit, so a share near it is measured again.
    while not shares or (TOLERATED < np.mean(shares) < 1 and len(shares) < MAX_ROUNDS):
        points = proposal.draw(N_DRAWS, rng)
        heights = log_joint(target, points)
        log_weights = heights - proposal.log_density(points)
        mass = log_sum(np.where(unseen(points, heights), log_weights, -np.inf))
        shares.append(float(np.exp(mass - log_evidence)) / N_DRAWS)
    return Outposts(tuple(frames), float(np.mean(shares)), unseen)


def _climb(
    target: Target, cover: Mixture, frame: Frame, near: Array, budget: Budget
) -> tuple[Array, Array]:
    """Go out from `near` to where the data point, and climb the posterior from there."""

    def covered(points: Array) -> Array:
        return cover.radii(points).min(axis=0) < target.dim

    likelihood = Objective(target, prior=0)
    far, _ = ascend(likelihood, near, frame, STEPS_OUT, budget)
    far[0] = _hop(likelihood, far[0])
    turns = np.arange(len(_FOLLOWS)) % len(near)
    crossed = np.where(_FOLLOWS[:, np.arange(target.dim) % 16], far[turns], near[turns])
    squeezed = list(_squeezed(target, frame, near[0], budget))
    starts = np.concatenate([far, crossed, *squeezed])
    ends, _ = ascend(Objective(target), starts, frame, STEPS_BACK, budget, covered)
    ends = np.concatenate([ends, *squeezed])  # set free, these may slide down a funnel's neck
    return ends, np.where(is_rounding_noise(target, ends), -np.inf, log_joint(target, ends))


def _hop(objective: Objective, point: Array) -> Array:
    """Climb along the discrete coordinates, which have no slope."""
    axes = np.eye(len(point))[objective.target.discrete][:MAX_HOPPED]
    if not len(axes):
        return point
    lengths = np.outer([1, -1], 2.0 ** np.arange(20)).ravel()
    steps = np.concatenate([np.zeros((1, len(point))), *np.multiply.outer(lengths, axes)])
    for _ in range(HOPS):
        point = point + steps[objective.values(point + steps).argmax()]
    return point


def _squeezed(target: Target, frame: Frame, near: Array, budget: Budget) -> Iterator[Array]:
    """The best points with one scale held small, so that it can no longer absorb a conflict.

    A hierarchy's spread can do that, and its likelihood does not say where the mean should be.
    """
    blocks = [block for block in target.compiled.graph.blocks if block.positive]
    for block in blocks[:MAX_SQUEEZED]:
        starts, scale = np.tile(near, (len(SQUEEZES), 1)), frame.scale.copy()
        starts[:, block.span] -= SQUEEZES[:, None]
        scale[block.span] = 0
        yield ascend(Objective(target), starts, Frame(near, scale), STEPS_OUT, budget)[0]


def _outline(target: Target, frame: Frame, height: float) -> Mode:
    """How far each coordinate runs to a fall of 1 nat, which needs no smooth maximum."""
    low, high = np.full(target.dim, -20.0), np.full(target.dim, 12.0)
    for _ in range(7):
        middle = (low + high) / 2
        shifts = frame.scale.T * np.exp(middle)[:, None]
        around = log_joint(target, frame.center + np.concatenate([shifts, -shifts]))
        inside = around.reshape(2, -1).max(axis=0) > height - 1
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return Mode(frame.stretched(np.exp(low)), height, regular=False)


def _sharpened(target: Target, frame: Frame, budget: Budget) -> Frame:
    """The Laplace frame if the centre is a smooth maximum, since that knows the correlations."""
    objective = Objective(target)
    level = np.abs(objective.slopes(frame.center[None], frame)[1]).max() < 0.2
    if level and not target.discrete.any() and (mode := polish(objective, frame, budget)).regular:
        return mode.frame
    return frame
