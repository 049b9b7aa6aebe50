"""Looking for posterior mass where the data alone would put the parameters.

When prior and data conflict, heavy tails let either be the outlier (O'Hagan 1979). The mode that
sides with the data then lies so far out in the prior that no start and no particle comes near it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import hadamard
from scipy.special import expit

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Tempered, affordable, log_joint
from marglik.numerics.integral import TOLERATED, USE_AUTO
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import EXTREME
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.affine import Affine, outlying
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.rounding import NOISY, rounding_error
from marglik.results import Check

N_STARTS, STEPS_OUT, STEPS_BACK = 8, 30, 60  # of L-BFGS, which has only to change basin
HOPS, MAX_HOPPED = 8, 32  # steps of coordinate search, and the discrete coordinates that take them
SQUEEZES, MAX_SQUEEZED = np.array([2.0, 3.5, 5.0, 6.5]), 6  # falls in the log of a scale
REACHES, MAX_AXES = 2 ** np.arange(2, 14, 0.5), 32  # sds along each of so many coordinates
MAX_OUTLINED, MAX_MODES = 48, 8  # ends whose width is measured, and the heaviest whose mass is
N_DRAWS, DF = 2048, 4.0  # of a heavy-tailed proposal, as the outlines are rough
MASS_SE, MAX_BATCHES = 0.25, 32  # one weight can overstate a mass, which is wanted within twofold
STRAYS = 0.05  # share of the draws, below which those in a far mode say little of its weight
MISSED = "mass where the data point"

Region: TypeAlias = Callable[[Array, Array], Array]  # a mask, from points and their log joint

# Which coordinates follow the data. Any three of sixteen take every combination.
_FOLLOWS = np.concatenate([hadamard(16), -hadamard(16)]) > 0


@dataclass(frozen=True)
class Missed:
    """Maxima that a sample did not reach, and their mass beside the sample's evidence."""

    components: tuple[Affine, ...] = ()
    log_mass: float = -np.inf
    log_evidence: float = 0.0
    unseen: Region | None = None
    checks: tuple[Check, ...] = ()  # the search's own, which fails only once the time is up

    @property
    @np.errstate(over="ignore")
    def share(self) -> float:
        """Their mass as a share of the evidence."""
        return float(np.exp(self.log_mass - self.log_evidence))

    def covered(self, proposal: Mixture) -> Mixture:
        """The proposal, with half of its weight moved to these maxima."""
        df = DF + len(self.components[0].center)
        return replace(proposal.joined(list(self.components), 0.5), df=df)

    def reached_by(self, density: Density, draws: Array, log_evidence: float) -> bool:
        """Whether a new sample has at least half as many draws there as their mass calls for.

        That is judged by the new sample's evidence, as the first can be low for other reasons too.
        """
        found = self.unseen(draws, log_joint(density, draws)).mean() if self.unseen else 0.0
        return found >= 0.5 * expit(self.log_mass - log_evidence)

    def failures(self, se: float | None, remedy: str = USE_AUTO) -> tuple[Check, ...]:
        """A failed check if they matter beside an estimate's error, or time ran out."""
        advice = f"Prior and data conflict, and a mode on the data's side was missed; {remedy}"
        check = Check.at_most(MISSED, self.share, max(TOLERATED, (se or 0) / 2), advice)
        return self.checks if check.passed else (check,)


@np.errstate(all="ignore")
def beyond_draws(problem: Problem, draws: Array, log_evidence: float) -> Missed:
    """What a sample of the posterior has missed, or has reached with too few of its draws."""
    far = outlying(draws)
    if 0 < far.mean() < STRAYS:
        missed = _beyond_range(problem, draws[~far], log_evidence)
        if missed.failures(0) and not missed.reached_by(problem.density, draws, log_evidence):
            return missed
    return _beyond_range(problem, draws, log_evidence)


def _beyond_range(problem: Problem, draws: Array, log_evidence: float) -> Missed:
    """The mass that lies outside the draws' range, or is denser than they suggest."""
    density, cover = problem.density, Mixture((Affine.around(draws),), np.ones(1), DF)
    ceiling = np.max(log_joint(density, draws) - cover.log_density(draws)) + 2
    low, high = draws.min(axis=0), draws.max(axis=0)
    reach = 0.65 * (high - low) + density.structure.discrete

    def unseen(points: Array, logps: Array) -> Array:
        far = (np.abs(points - (low + high) / 2) > reach).any(axis=1)
        return far | (logps - cover.log_density(points) > ceiling)

    return beyond(problem, cover, unseen, draws, log_evidence)


def beyond(
    problem: Problem, cover: Mixture, unseen: Region, draws: Array, log_evidence: float
) -> Missed:
    """The mass in the region that is `unseen`. `cover` outlines the `draws`."""
    budget = problem.budget.with_overtime()
    missed = _search(problem.with_budget(budget), cover, unseen, draws, log_evidence)
    return missed if (in_time := budget.in_time()).passed else replace(missed, checks=(in_time,))


def _search(
    problem: Problem, cover: Mixture, unseen: Region, draws: Array, log_evidence: float
) -> Missed:
    density, budget, dim = problem.density, problem.budget, problem.density.dim
    affine = cover.components[int(np.argmax(cover.weights))]
    near = draws[:: -(-len(draws) // N_STARTS)]
    ends, logps = _climb(density, cover, affine, near, problem.survey.plateau_peaks, budget)
    pending = unseen(ends, logps) & (logps > -np.inf)
    if pending.any():
        pending[pending] = rounding_error(density, ends[pending]) <= NOISY
    found: list[Mode] = []
    most = np.clip(2**23 // dim**2, MAX_MODES, MAX_OUTLINED)  # each is a dense matrix
    while pending.any() and len(found) < most and not (found and budget.expired):
        i = np.flatnonzero(pending)[logps[pending].argmax()]
        found.append(_outline(density, Affine.diagonal(ends[i], affine.sd), logps[i]))
        pending &= np.sum(found[-1].affine.to_z(ends) ** 2, axis=1) > 4 * dim
        pending[i] = False
    if not found:
        return Missed()

    heaviest = sorted(found, key=lambda mode: -mode.log_mass)[:MAX_MODES]
    components = tuple(mode.affine for mode in heaviest)
    proposal = Mixture(components, np.full(len(components), 1 / len(components)), DF + dim)
    log_weights, n = np.empty(0), affordable(density, N_DRAWS, 128)
    for _ in range(MAX_BATCHES):
        logps = log_joint(density, points := proposal.draw(n, problem.rng))
        batch = np.where(unseen(points, logps), logps - proposal.log_density(points), -np.inf)
        log_mass, se = log_mean(log_weights := np.append(log_weights, batch))
        missed = Missed(components, log_mass, log_evidence, unseen)
        if se < MASS_SE or missed.share <= TOLERATED or budget.expired:
            break
    return missed


def _climb(
    density: Density,
    cover: Mixture,
    affine: Affine,
    near: Array,
    plateau_peaks: Array,
    budget: Budget,
) -> tuple[Array, Array]:
    """Go out from `near` to where the data point, and climb from there and from `plateau_peaks`."""

    def covered(points: Array) -> Array:
        return cover.radii(points).min(axis=0) < density.dim

    likelihood = Tempered(density, prior_power=0)
    far, _ = ascend(likelihood, near, affine, STEPS_OUT, budget)
    far[0] = _coordinate_search(likelihood, far[0])
    turns = np.arange(len(_FOLLOWS)) % len(near)
    crossed = np.where(_FOLLOWS[:, np.arange(density.dim) % 16], far[turns], near[turns])
    squeezed = list(_squeezed(density, affine, near[0], budget))
    starts = np.concatenate(
        [
            far,
            crossed[: affordable(density, 256, 32) // 8],
            plateau_peaks,
            _along_axes(density, affine, near[0]),
            *squeezed,
        ]
    )
    ends, _ = ascend(density, starts, affine, STEPS_BACK, budget, covered)
    ends = np.concatenate([ends, *squeezed])  # set free, these may slide down a funnel's neck
    return ends, log_joint(density, ends)


def _along_axes(density: Density, affine: Affine, near: Array) -> Array:
    """The highest points at which the density has risen again, far out along one coordinate.

    A mixture's component can leave the other data for an outlier, and no slope here shows it.
    """
    n_axes = affordable(density, 2 * len(REACHES) * MAX_AXES, 0) // (2 * len(REACHES))
    axes = np.diag(affine.sd)[: n_axes if density.dim <= MAX_AXES else 0]
    points = near + np.multiply.outer(REACHES, np.concatenate([axes, -axes]))
    if not points.size:
        return points[0]
    logps = log_joint(density, points.reshape(-1, density.dim)).reshape(len(REACHES), -1)
    logs = (points - near)[1:, :, density.structure.mask(lambda block: block.transformed)]
    risen = (logps[1:] > logps[:-1]) & (np.abs(logs) < EXTREME).all(axis=2)  # or it overflowed
    return points[1:][risen][np.argsort(-logps[1:][risen])[:N_STARTS]]


def _coordinate_search(density: Density, point: Array) -> Array:
    """Climb along the discrete coordinates, which have no slope."""
    axes = np.eye(len(point))[density.structure.discrete][:MAX_HOPPED]
    if not len(axes):
        return point
    lengths = np.outer([1, -1], 2.0 ** np.arange(20)).ravel()
    steps = np.concatenate([np.zeros((1, len(point))), *np.multiply.outer(lengths, axes)])
    for _ in range(HOPS):
        point = point + steps[log_joint(density, point + steps).argmax()]
    return point


def _squeezed(density: Density, affine: Affine, near: Array, budget: Budget) -> Iterator[Array]:
    """The best points with one scale held small, so that it can no longer absorb a conflict.

    A hierarchy's spread can do that, and its likelihood does not say where the mean should be.
    """
    blocks = [block for block in density.structure.blocks if block.positive]
    for block in blocks[:MAX_SQUEEZED]:
        starts, scale = np.tile(near, (len(SQUEEZES), 1)), affine.scale.copy()
        starts[:, block.span] -= SQUEEZES[:, None]
        scale[block.span] = 0
        yield ascend(density, starts, Affine(near, scale), STEPS_OUT, budget)[0]


def _outline(density: Density, affine: Affine, logp: float) -> Mode:
    """How far each coordinate runs to a fall of 1 nat, which needs no smooth maximum."""
    low, high = np.full(density.dim, -20.0), np.full(density.dim, 12.0)
    for _ in range(7):
        middle = (low + high) / 2
        shifts = affine.scale.T * np.exp(middle)[:, None]
        around = log_joint(density, affine.center + np.concatenate([shifts, -shifts]))
        inside = around.reshape(2, -1).max(axis=0) > logp - 1
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return Mode(affine.stretched(np.exp(low)), logp, regular=False)
