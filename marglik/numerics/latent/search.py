"""Finding the modes and long tails of a density in few dimensions that is costly to evaluate.

The collapsed density usually has no gradient, and each value needs a factorisation. So the search
climbs from a few starts, one at a time, by L-BFGS on finite differences. A climb stops early if it
nears a known mode, and Newton's method finishes any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Tempered, affordable, log_joint
from marglik.numerics.integral import TOLERATED
from marglik.numerics.optimize.lbfgs import ascend, with_slopes
from marglik.numerics.optimize.multistart import MAX_MODES, NEGLIGIBLE
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import EXTREME
from marglik.numerics.optimize.tails import FURTHEST, long_tails
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.symmetry.search import LIKELIHOOD, find_flips, probes_near
from marglik.numerics.symmetry.signs import SignFold, flipped
from marglik.results import Check

# The predicted further gain, in nats, at which an ascent to a mode stops.
PRECISION = 1e-3
# The predicted further gain at which an ascent stops if it only looks for another basin.
ROUGH = 0.1
# The step of second differences, in sds. Shorter ones would see the error of the inner mode.
STEP = 0.1
# How often the axes are rescaled in one climb, and the most steps of Newton's method at its end.
ROUNDS = 8
# The steps of L-BFGS between two rescalings, to which one is added for each dimension.
STEPS = 15
# The prior draws among which the starts are chosen.
N_DRAWS = 32
# The number of starts for a costly density.
FEWEST_STARTS = 2
# The number of starts for a cheap density.
MOST_STARTS = 16
# The gradients that one start is expected to take.
PER_START = 50
# The fractions of the way from the initial point to a prior draw at which starts lie, in turn. The
# draws of a vague prior are slow to climb from.
PULLS = (1, 1, 0.3, 0.01)
# The sds from a known mode within which an ascent can stop.
NEAR = 2.0
# The guesses at a mirror image that are tried for each mode.
MAX_REFLECTIONS = 128
# The nats below the best mode within which an image or the end of a climb is still followed up.
RIVAL = 30.0
# The modes that a proposal can cover, where they are images that the prior tells apart.
MOST_IMAGES = 32
ADVICE = "The global parameters have many modes or a ridge; constrain their signs or their order."


@dataclass(frozen=True)
class Outline:
    """The `modes`, heaviest first, and Gaussians along their long `tails`.

    If there is a `fold`, each mode also stands for its mirror images under that.
    """

    modes: tuple[Mode, ...]
    tails: tuple[Mode, ...] = ()
    checks: tuple[Check, ...] = ()
    fold: SignFold | None = None


def outline(
    density: Density, rng: np.random.Generator, budget: Budget, exact: Density | None = None
) -> Outline | None:
    """Return the modes and tails of a density, or None if its highest point is no smooth maximum.

    The climbs start from the prior's draws, from near the maximum of the likelihood, and from
    mirror images of the modes. Symmetries are read from the `exact` density, if the density that is
    climbed has an error that would hide them.
    """
    budget.report("Searching for modes", 0)
    draws = density.draw_prior(max(N_DRAWS, budget.n_starts or 0), rng).points
    n_tried = max(affordable(density, 8 * N_DRAWS, 4 * N_DRAWS) // 8, budget.n_starts or 0)
    starts, spread = _starts(density, draws, n_tried, rng)
    climbs = _Climbs(density, exact or density, spread, rng, budget)
    per_start = PER_START * (density.dim + 1)
    n_starts = affordable(density, MOST_STARTS * per_start, FEWEST_STARTS * per_start) // per_start
    for start in starts[: budget.n_starts or n_starts]:
        climbs.climb(start)
    if not (regular := [mode for mode in climbs.modes if mode.regular]):
        return None
    best = max(regular, key=lambda mode: mode.log_mass)
    likelihood = Tempered(density, prior_power=0)
    climbs.climb(_ascend(likelihood, best.center, best.affine, STEPS, budget)[0])
    climbs.climb_from_images(best)

    top = max(mode.log_mass for mode in climbs.modes)
    kept = [mode for mode in climbs.modes if mode.log_mass > top + np.log(NEGLIGIBLE)]
    kept.sort(key=lambda mode: -mode.log_mass)
    if not kept[0].regular:
        return None
    fold = SignFold.around(climbs.flips, kept[0].affine) if len(climbs.flips) else None
    kept = [_beside(mode, fold) for mode in kept] if fold else kept
    tails, plateau = list[Mode](), 0.0
    for mode in (mode for mode in kept if mode.regular):
        mode_tails, plateau_fraction = long_tails(density, mode, draws, budget)
        tails, plateau = (
            tails + mode_tails,
            plateau + plateau_fraction * np.exp(mode.log_mass - top),
        )
    advice = "A vague prior leaves mass where a scale is all but zero; give it a less vague one."
    checks = (
        Check.at_most("modes of the global parameters", len(climbs.modes), climbs.most, ADVICE),
        Check.at_most("mass on a scale's plateau", plateau, TOLERATED, advice),
        budget.in_time(),
    )
    return Outline(tuple(kept), tuple(tails), checks, fold)


class _Climbs:
    """The maxima that the climbs have reached so far, of which none is an image of another.

    Attributes
    ----------
    flips
        The sign flips that leave the density as it is. They are sought at the first regular mode.
    rough_flips
        The sign flips that leave the likelihood as it is, and so lead near to other modes.
    """

    def __init__(
        self,
        density: Density,
        exact: Density,
        spread: Affine,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self._density, self._exact, self._spread = density, exact, spread
        self._rng, self._budget = rng, budget
        self.modes: list[Mode] = []
        self.flips = self.rough_flips = np.empty((0, density.dim), dtype=bool)

    @property
    def most(self) -> int:
        """How many modes there may be before others are likely to have been missed."""
        n_images = 2 ** max(0, len(self.rough_flips) - len(self.flips))
        return min(MAX_MODES * n_images, MOST_IMAGES)

    def climb(self, start: Array) -> None:
        """Climb from one start, and keep the maximum if it is new and high enough."""
        density, spread, budget = self._density, self._spread, self._budget
        if len(self.modes) > self.most or (self.modes and budget.expired):
            return
        end, logp = _climb(density, spread.moved(start), spread, self._are_known, budget)
        floor = max((mode.log_density - RIVAL for mode in self.modes), default=-np.inf)
        if not logp > floor or self._are_known(end.center[None])[0]:
            return
        found = _summit(density, end, budget)
        if self._are_known(found.center[None])[0]:
            return
        if found.regular and not any(mode.regular for mode in self.modes):
            probes = probes_near(self._exact, found.affine, self._rng)
            self.flips = find_flips(self._exact, probes)
            self.rough_flips = find_flips(self._exact, probes, [LIKELIHOOD])
        self.modes.append(found)

    def climb_from_images(self, best: Mode) -> None:
        """Climb from each image of a mode that is high, and lies beyond a valley.

        A mode that is found in this way has its own images tried in turn.
        """
        for mode in self.modes:  # the list grows as the loop goes
            guesses = islice(_reflections(self._density, mode.center), MAX_REFLECTIONS)
            is_high = mode.log_mass > best.log_mass + np.log(NEGLIGIBLE)
            for image in (*flipped(mode.center, self.rough_flips), *(guesses if is_high else ())):
                if self._are_known(image[None])[0] or len(self.modes) > self.most:
                    continue
                pair = np.array([image, (image + mode.center) / 2])
                at_image, halfway = log_joint(self._density, pair)
                if at_image > max(best.log_density - RIVAL, halfway):
                    self.climb(image)

    def _are_known(self, points: Array) -> Array:
        """Return a mask of the points from which there is no need to climb.

        They are near a known mode or one of its images, or are lost down a funnel's neck.
        """
        known = np.abs(_log_changes(self._density, points)).max(axis=1) > EXTREME
        for affine in (mode.affine for mode in self.modes):
            images = flipped(points, SignFold.around(self.flips, affine).nearest(points))
            known |= np.sum(affine.to_z(images) ** 2, axis=1) < NEAR**2
        return known


def _beside(mode: Mode, fold: SignFold) -> Mode:
    """The image of a mode that the fold keeps."""
    (mask,) = fold.nearest(mode.center[None])
    affine = Affine(flipped(mode.center, mask), flipped(mode.affine.scale, mask[:, None]))
    return replace(mode, affine=affine)


def differences(density: Density, affine: Affine, step: float) -> tuple[float, Array, Array]:
    """Return the log density at the map's centre, and its slope and curvature along each axis.

    They come from central differences, in whitened coordinates. The curvature is minus the second
    derivative, so it is positive at a maximum.
    """
    shifts = step * np.concatenate([np.zeros((1, density.dim)), affine.scale.T, -affine.scale.T])
    logps = log_joint(density, affine.center + shifts)
    logp, (ahead, behind) = logps[0], logps[1:].reshape(2, -1)
    return logp, (ahead - behind) / (2 * step), (2 * logp - ahead - behind) / step**2


def _ascend(
    density: Density,
    start: Array,
    affine: Affine,
    n_steps: int,
    budget: Budget,
    arrived: Callable[[Array], Array] | None = None,
    precision: float = ROUGH,
) -> tuple[Array, float]:
    """Run L-BFGS from one start, and return where it ends and the log density at that point.

    One-sided differences are accurate enough, since Newton's method finishes a climb.
    """
    found = ascend(density, start[None], affine, n_steps, budget, arrived, precision, True)
    return found[0][0], found[1][0]


def _second_order(density: Density, affine: Affine) -> tuple[float, Array, Array]:
    """Return the log density, its gradient and minus its Hessian, in whitened coordinates."""
    axes = STEP * affine.scale.T
    if density.has_gradient:
        # The first offset is zero, for the centre itself.
        logps, slopes = with_slopes(density, affine.center + np.vstack([0 * axes[0], axes]), affine)
        # Zero times -inf is NaN, so the Hessian is NaN if any point lies outside the support.
        hessian = (slopes[0] - slopes[1:]) / STEP + 0 * logps.sum()
        return logps[0], slopes[0], (hessian + hessian.T) / 2
    logp, slope, curvature = differences(density, affine, STEP)
    i, j = np.triu_indices(len(axes), 1)
    both = log_joint(density, affine.center + np.vstack([axes[i] + axes[j], -axes[i] - axes[j]]))
    along, hessian = (2 * logp - both.reshape(2, -1).sum(axis=0)) / STEP**2, np.diag(curvature)
    hessian[i, j] = hessian[j, i] = (along - curvature[i] - curvature[j]) / 2
    return logp, slope, hessian


def _log_changes(density: Density, points: Array) -> Array:
    """Return each log or logit coordinate's offset from the initial point, and 0 for the rest."""
    return (points - density.initial_point) * density.structure.mask(lambda b: b.transformed)


def _starts(
    density: Density, draws: Array, n: int, rng: np.random.Generator
) -> tuple[Array, Affine]:
    """Return starts chosen among `n` prior draws, and a map with the spread of the draws.

    Some draws are first moved towards the initial point, by `PULLS`. The highest comes first, and
    the rest of the highest three quarters follow in random order.
    """
    points = np.where(np.isnan(draws), density.initial_point + rng.normal(size=draws.shape), draws)
    changes = _log_changes(density, points)
    points = points - changes + np.clip(changes, -FURTHEST / 2, FURTHEST / 2)
    origin = density.initial_point
    shrunk = origin + np.resize(PULLS, n)[:, None] * (points[:n] - origin)
    logps = log_joint(density, shrunk)
    order = np.argsort(-logps)[: max(1, np.isfinite(logps).sum() * 3 // 4)]
    return shrunk[[order[0], *rng.permutation(order[1:])]], Affine.around(points)


def _climb(
    density: Density,
    affine: Affine,
    spread: Affine,
    arrived: Callable[[Array], Array],
    budget: Budget,
) -> tuple[Affine, float]:
    """Climb by L-BFGS, and return a map centred on the end point, with its log density.

    The axes are rescaled between rounds, since the posterior is many times narrower than the prior.
    """
    affine, logp, n_steps = affine.stretched(0.1), -np.inf, STEPS + density.dim
    for _ in range(ROUNDS):
        if arrived(affine.center[None])[0]:
            break
        affine, before = _rescaled(density, affine, spread.sd)
        end, logp = _ascend(density, affine.center, affine, n_steps, budget, arrived, PRECISION)
        affine = affine.moved(end)
        if not logp > before + 1:
            break
    return affine, logp


def _rescaled(density: Density, affine: Affine, widest: Array) -> tuple[Affine, float]:
    """Return a diagonal map whose widths are about the conditional sds, and the log density."""
    for _ in range(ROUNDS):
        logp, _, curvature = differences(density, affine, STEP)
        change = np.nan_to_num(
            np.clip(np.abs(curvature) ** -0.5, 0.01, widest / affine.sd), nan=0.01
        )
        affine = affine.stretched(change)
        if (change > 0.02).all():
            break
    return affine, logp


def _summit(density: Density, affine: Affine, budget: Budget) -> Mode:
    """Finish a climb by Newton's method on second differences, and return the mode.

    The mode is regular if the steps become short and the map roughly whitens the Hessian.
    """
    for _ in range(ROUNDS):
        logp, slope, hessian = _second_order(density, affine)
        if not np.isfinite(hessian).all():
            affine = affine.stretched(0.1)  # the differences reached over an edge
            continue
        curvatures, axes = np.linalg.eigh(hessian)
        widths = np.maximum(np.abs(curvatures), 1e-2) ** -0.5
        affine, step = affine.stretched(widths, axes), slope @ axes * widths
        trials = affine.to_x(np.outer([0, 1, 0.3, 0.1], step))
        logps = log_joint(density, trials)
        affine, logp = affine.moved(trials[logps.argmax()]), logps.max()
        if step @ step < 0.1 and curvatures[0] > 0.02 and curvatures[-1] < 50:
            return Mode(affine, logp, regular=True)
        if budget.expired:
            break
    return Mode(affine, logp, regular=False)


def _reflections(density: Density, point: Array) -> Iterator[Array]:
    """Yield the point with signs flipped or entries reversed, as guesses at mirror images."""
    blocks = density.structure.blocks
    plain = [np.arange(density.dim)[block.span] for block in blocks if not block.positive]
    subsets = (part for n in (1, len(plain), 2, 3) for part in combinations(plain, n) if part)
    for chosen in (*map(np.concatenate, subsets), *(i for x in plain if len(x) > 1 for i in x)):
        yield flipped(point, np.isin(np.arange(density.dim), chosen))
    swapped = point.copy()
    for block in blocks:
        swapped[block.span] = point[block.span][::-1]
    yield swapped
