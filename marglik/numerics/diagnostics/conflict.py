"""Looking for posterior mass where the data alone would put the parameters.

When prior and data conflict, heavy tails let either be the outlier (O'Hagan 1979). The mode that
sides with the data then lies so far out in the prior that no start and no particle comes near it.

The search climbs the likelihood alone from a few posterior draws, and then climbs the posterior
from where that ends. It measures the mass of any new maximum by importance sampling.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import hadamard
from scipy.special import expit, softmax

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

# The number of posterior draws from which the search starts.
N_STARTS = 8
# The steps of L-BFGS away from the posterior. They are few, as it has only to change basin.
STEPS_OUT = 30
# The steps of L-BFGS up the posterior from each distant start.
STEPS_BACK = 60
# The number of steps in the search along discrete coordinates.
HOPS = 8
# The most discrete coordinates that take those steps.
MAX_HOPPED = 32
# The amounts by which the log of a scale is lowered, to hold that scale small.
SQUEEZES = np.array([2.0, 3.5, 5.0, 6.5])
# The most positive variables that are held small in turn.
MAX_SQUEEZED = 6
# The distances, in sds, at which the density is probed along each coordinate.
REACHES = 2 ** np.arange(2, 14, 0.5)
# The most coordinates that a model may have for those probes to be made.
MAX_AXES = 32
# The most end points of the search whose width is measured.
MAX_OUTLINED = 48
# The most of those, heaviest first, whose mass is measured.
MAX_MODES = 8
# The number of draws in one batch of that measurement.
N_DRAWS = 2048
# The base degrees of freedom of the proposals. Their tails are heavy, as the widths are rough.
DF = 4.0
# The standard error at which a log mass is known well enough. One weight can overstate a mass,
# which is wanted within a factor of two.
MASS_SE = 0.25
# The most batches that are drawn to reach that error.
MAX_BATCHES = 32
# If less than this fraction of the draws lies in a far mode, they say little of its weight.
STRAYS = 0.05
# The fraction of its due share of the draws below which a known mode has its mass measured.
STARVED = 0.1
# The most of the evidence that a sampler may lose in known modes, if there may be unknown ones.
MOST_LOST = 0.1
# The most weight that a new proposal gives to the missed mass, in case that is overstated.
MOST_COVERED = 0.9
# The fraction of that weight which the missed maxima share evenly, since their masses are rough.
EVEN_SHARE = 0.1
MISSED = "posterior mass that was missed"

# A region takes points and their log joint densities, and returns a mask of those that lie in it.
Region: TypeAlias = Callable[[Array, Array], Array]

# Each row says which coordinates of a start follow the data, and which stay at a posterior draw.
# Any three of the sixteen columns take every combination.
_FOLLOWS = np.concatenate([hadamard(16), -hadamard(16)]) > 0


@dataclass(frozen=True)
class Missed:
    """Maxima that a sample did not reach, and their mass beside the sample's evidence."""

    maxima: tuple[Mode, ...] = ()
    log_mass: float = -np.inf
    log_evidence: float = 0.0
    unseen: Region | None = None
    checks: tuple[Check, ...] = ()  # the search's own, which fail if it cannot have been complete
    se: float = 0.0  # the error of `log_mass`

    @property
    @np.errstate(over="ignore")
    def share(self) -> float:
        """The missed mass, as a fraction of the evidence."""
        return float(np.exp(self.log_mass - self.log_evidence))

    def covered(self, proposal: Mixture) -> Mixture:
        """The proposal, with at least half of its weight moved to these maxima."""
        share = np.clip(expit(self.log_mass - self.log_evidence), 0.5, MOST_COVERED)
        by_mass = softmax([mode.log_mass for mode in self.maxima])
        weights = (1 - EVEN_SHARE) * by_mass + EVEN_SHARE / len(by_mass)
        return Mixture(
            (*proposal.components, *(mode.affine for mode in self.maxima)),
            np.append((1 - share) * proposal.weights, share * weights),
            DF + len(self.maxima[0].center),
        )

    def reached_by(self, density: Density, draws: Array, log_evidence: float) -> bool:
        """Whether a new sample has at least half the draws that the missed mass calls for.

        The mass is compared with the new sample's evidence, since the first sample's can be low for
        other reasons too. Half allows for an error of `MASS_SE`. If a few heavy weights left the
        error larger, the mass is taken to be lower by twice the excess.
        """
        found = self.unseen(draws, log_joint(density, draws)).mean() if self.unseen else 0.0
        log_mass = self.log_mass - 2 * max(self.se - MASS_SE, 0)
        return found >= 0.5 * expit(log_mass - log_evidence)

    def failures(self, se: float | None, remedy: str = USE_AUTO) -> tuple[Check, ...]:
        """Return a failed check if the mass matters beside the error `se`, or time ran out."""
        advice = f"A mode was missed, as happens when prior and data conflict; {remedy}"
        check = Check.at_most(MISSED, self.share, max(TOLERATED, (se or 0) / 2), advice)
        return self.checks if check.passed else (check,)


@np.errstate(all="ignore")
def beyond_draws(
    problem: Problem, draws: Array, log_evidence: float, modes: Sequence[Mode] = ()
) -> Missed:
    """What a sample of the posterior has missed, or has reached with too few of its draws.

    Any `modes` that are known serve as further starts, and each must have its share of the draws.
    """
    far, problem = outlying(draws), problem.thorough

    def is_lacking(missed: Missed) -> bool:
        return bool(missed.failures(0)) and not missed.reached_by(
            problem.density, draws, log_evidence
        )

    with problem.budget.checking():
        outside = Missed()
        if 0 < far.mean() < STRAYS:
            outside = _beyond_range(problem, draws[~far], log_evidence, modes)
        if not is_lacking(outside):
            outside = _beyond_range(problem, draws, log_evidence, modes)
        if not is_lacking(starved := _starved(problem, draws, log_evidence, modes)):
            return outside
    larger = max(outside, starved, key=lambda missed: missed.log_mass)
    maxima, checks = outside.maxima + starved.maxima, outside.checks + starved.checks
    return replace(larger, maxima=maxima, checks=checks)


def _starved(problem: Problem, draws: Array, log_evidence: float, modes: Sequence[Mode]) -> Missed:
    """Measure the mass of the known modes that have far fewer draws than Laplace's mass calls for.

    Such a mode may lie well within the draws' range, as a narrow mode of a network does among its
    own mirror images.
    """
    radius = np.sqrt(problem.density.dim) + 1  # This holds nine tenths of a Gaussian.
    starved = [
        mode
        for mode in modes
        if mode.holds(draws, radius).mean() < STARVED * np.exp(min(mode.log_mass - log_evidence, 0))
    ]
    if not starved:
        return Missed()

    def unseen(points: Array, logps: Array) -> Array:
        return np.any([mode.holds(points, radius) for mode in starved], axis=0)

    missed = _measured(problem, starved, unseen, log_evidence)
    # A sampler that lost more has also lost such modes as the search could not list. Covering
    # the known ones would hide that. After a scan of the whole prior, the unlisted modes are the
    # low ones, which are so many that the sampler finds them in bulk.
    conclusive = problem.search.check
    if missed.share > MOST_LOST and not (conclusive.passed or problem.survey.scan):
        advice = (
            "The sampler misses narrow modes, and there are too many to list; use method='ais'."
        )
        return replace(missed, checks=(replace(conclusive, advice=advice),))
    return missed


def _beyond_range(
    problem: Problem, draws: Array, log_evidence: float, modes: Sequence[Mode]
) -> Missed:
    """Search for mass outside the draws' range, or where the density is higher than they imply."""
    density, cover = problem.density, Mixture((Affine.around(draws),), np.ones(1), DF)
    ceiling = np.max(log_joint(density, draws) - cover.log_density(draws)) + 2
    low, high = draws.min(axis=0), draws.max(axis=0)
    reach = 0.65 * (high - low) + density.structure.discrete

    def unseen(points: Array, logps: Array) -> Array:
        far = (np.abs(points - (low + high) / 2) > reach).any(axis=1)
        return far | (logps - cover.log_density(points) > ceiling)

    return beyond(problem, cover, unseen, draws, log_evidence, modes)


def beyond(
    problem: Problem,
    cover: Mixture,
    unseen: Region,
    draws: Array,
    log_evidence: float,
    modes: Sequence[Mode] = (),
) -> Missed:
    """Search for posterior mass in the region `unseen`, and return what was missed.

    `cover` is a mixture that roughly describes the `draws`.
    """
    budget = problem.budget.with_overtime()
    peaks = np.vstack([problem.survey.peaks, *(mode.center for mode in modes)])
    missed = _search(problem.with_budget(budget), cover, unseen, draws, log_evidence, peaks)
    return missed if (in_time := budget.in_time()).passed else replace(missed, checks=(in_time,))


def _search(
    problem: Problem,
    cover: Mixture,
    unseen: Region,
    draws: Array,
    log_evidence: float,
    peaks: Array,
) -> Missed:
    """Climb to maxima in the region `unseen`, and measure their mass by importance sampling."""
    density, budget, dim = problem.density, problem.budget, problem.density.dim
    affine = cover.components[int(np.argmax(cover.weights))]
    near = draws[:: -(-len(draws) // N_STARTS)]
    ends, logps = _climb(density, cover, affine, near, peaks, budget)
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
    return _measured(problem, found, unseen, log_evidence) if found else Missed()


def _measured(problem: Problem, found: list[Mode], unseen: Region, log_evidence: float) -> Missed:
    """Measure the mass in the region `unseen`, by importance sampling from the maxima in it."""
    density, budget, dim = problem.density, problem.budget, problem.density.dim
    heaviest = sorted(found, key=lambda mode: -mode.log_mass)[:MAX_MODES]
    components = tuple(mode.affine for mode in heaviest)
    proposal = Mixture(components, np.full(len(components), 1 / len(components)), DF + dim)
    log_weights, n = np.empty(0), affordable(density, N_DRAWS, 128)
    for _ in range(MAX_BATCHES):
        logps = log_joint(density, points := proposal.draw(n, problem.rng))
        batch = np.where(unseen(points, logps), logps - proposal.log_density(points), -np.inf)
        log_mass, se = log_mean(log_weights := np.append(log_weights, batch))
        missed = Missed(tuple(heaviest), log_mass, log_evidence, unseen, se=se)
        if se < MASS_SE or missed.share <= TOLERATED or budget.expired:
            break
    return missed


def _climb(
    density: Density,
    cover: Mixture,
    affine: Affine,
    near: Array,
    peaks: Array,
    budget: Budget,
) -> tuple[Array, Array]:
    """Return the end points of climbs from many distant starts, and their log joint densities.

    The starts are where the likelihood alone leads from the draws `near`, crosses of those points
    with the draws, the known `peaks`, and the points of `_along_axes` and `_squeezed`.
    """

    def covered(points: Array) -> Array:
        return cover.radii(points).min(axis=0) < density.dim

    likelihood = Tempered(density, prior_power=0)
    far, _ = ascend(likelihood, near, affine, STEPS_OUT, budget)
    far[0] = _coordinate_search(likelihood, far[0])
    turns = np.arange(len(_FOLLOWS)) % len(near)
    crossed = np.where(_FOLLOWS[:, np.arange(density.dim) % 16], far[turns], near[turns])
    probed = [_along_axes(density, affine, near[0]), *_squeezed(density, affine, near[0], budget)]
    starts = np.concatenate([far, crossed[: affordable(density, 256, 32) // 8], peaks, *probed])
    ends, _ = ascend(density, starts, affine, STEPS_BACK, budget, covered)
    ends = np.concatenate([ends, *probed])  # A climb from these may slide down a funnel's neck.
    return ends, log_joint(density, ends)


def _along_axes(density: Density, affine: Affine, near: Array) -> Array:
    """Return the highest points at which the density rises again, far along one coordinate.

    A mixture's component can leave the other data for an outlier, and no gradient near the
    posterior shows it.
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
    """Yield the best points with one scale held small, so that it cannot absorb a conflict.

    The spread of a hierarchy can absorb one, and the likelihood does not say where the hierarchy's
    mean should be.
    """
    blocks = [block for block in density.structure.blocks if block.positive]
    for block in blocks[:MAX_SQUEEZED]:
        starts, scale = np.tile(near, (len(SQUEEZES), 1)), affine.scale.copy()
        starts[:, block.span] -= SQUEEZES[:, None]
        scale[block.span] = 0
        yield ascend(density, starts, Affine(near, scale), STEPS_OUT, budget)[0]


def _outline(density: Density, affine: Affine, logp: float) -> Mode:
    """Return a mode whose widths are the distances at which the log density falls by 1 nat.

    They are found by bisection along each coordinate, which needs no smooth maximum.
    """
    low, high = np.full(density.dim, -20.0), np.full(density.dim, 12.0)
    for _ in range(7):
        middle = (low + high) / 2
        shifts = affine.scale.T * np.exp(middle)[:, None]
        around = log_joint(density, affine.center + np.concatenate([shifts, -shifts]))
        inside = around.reshape(2, -1).max(axis=0) > logp - 1
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return Mode(affine.stretched(np.exp(low)), logp, regular=False)
