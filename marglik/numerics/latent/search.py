"""Finding the modes and long tails of a density in few dimensions that is costly to evaluate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
from marglik.results import Check

PRECISION, ROUGH = 1e-3, 0.1  # nats still promised at which an ascent stops, and a side look
STEP = 0.1  # of second differences, in sds; shorter ones would see the inner mode's error
ROUNDS, STEPS = 8, 15  # of rescaling the axes, and of L-BFGS between, plus one a dimension
N_DRAWS, FEWEST_STARTS, MOST_STARTS = 32, 2, 16
PER_START = 50  # gradients that a start is allowed for
PULLS = (1, 1, 0.3, 0.01)  # of the way to a draw, as a vague prior's are slow to climb from
NEAR = 2.0  # sds from a known mode, where an ascent can stop
MAX_REFLECTIONS, RIVAL = 128, 30.0  # and the nats within which one is climbed from
ADVICE = "The global parameters have many modes or a ridge; constrain their signs or their order."


@dataclass(frozen=True)
class Outline:
    """The `modes`, heaviest first, and Gaussians along their long `tails`."""

    modes: tuple[Mode, ...]
    tails: tuple[Mode, ...] = ()
    checks: tuple[Check, ...] = ()


def outline(density: Density, rng: np.random.Generator, budget: Budget) -> Outline | None:
    """Climb from the prior's draws, from where the data alone point, and from mirror images.

    None if the highest summit is no smooth maximum. Ascents down a funnel's neck are given up.
    """
    budget.report("Searching for modes", 0)
    draws = density.draw_prior(max(N_DRAWS, budget.n_starts or 0), rng).points
    n_tried = max(affordable(density, 8 * N_DRAWS, 4 * N_DRAWS) // 8, budget.n_starts or 0)
    starts, spread = _starts(density, draws, n_tried, rng)
    modes: list[Mode] = []

    def is_known(points: Array) -> Array:
        near = (np.sum(mode.affine.to_z(points) ** 2, axis=1) < NEAR**2 for mode in modes)
        return np.any([np.abs(_log_changes(density, points)).max(axis=1) > EXTREME, *near], axis=0)

    def climb(start: Array) -> None:
        if len(modes) > MAX_MODES or (modes and budget.expired):
            return
        end, height = _climb(density, spread.moved(start), spread, is_known, budget)
        floor = max((mode.log_density - RIVAL for mode in modes), default=-np.inf)
        if height > floor and not is_known(end.center[None])[0]:
            found = _summit(density, end, budget)
            modes.extend([] if is_known(found.center[None])[0] else [found])

    per_start = PER_START * (density.dim + 1)
    n_starts = affordable(density, MOST_STARTS * per_start, FEWEST_STARTS * per_start) // per_start
    for start in starts[: budget.n_starts or n_starts]:
        climb(start)
    if not any(mode.regular for mode in modes):
        return None
    best = max((mode for mode in modes if mode.regular), key=lambda mode: mode.log_mass)
    likelihood = Tempered(density, prior_power=0)
    climb(_ascend(likelihood, best.center, best.affine, STEPS, budget)[0])
    for image in islice(_reflections(density, best.center), MAX_REFLECTIONS):
        there, halfway = log_joint(density, np.array([image, (image + best.center) / 2]))
        if there > max(best.log_density - RIVAL, halfway):
            climb(image)

    top = max(mode.log_mass for mode in modes)
    kept = sorted(
        (m for m in modes if m.log_mass > top + np.log(NEGLIGIBLE)), key=lambda m: -m.log_mass
    )
    if not kept[0].regular:
        return None
    tails, plateau = list[Mode](), 0.0
    for mode in (mode for mode in kept if mode.regular):
        own, share = long_tails(density, mode, draws, budget)
        tails, plateau = tails + own, plateau + share * np.exp(mode.log_mass - top)
    advice = "A vague prior leaves mass where a scale is all but zero; give it a less vague one."
    checks = (
        Check.at_most("modes of the global parameters", len(modes), MAX_MODES, ADVICE),
        Check.at_most("mass on a scale's plateau", plateau, TOLERATED, advice),
        budget.in_time(),
    )
    return Outline(tuple(kept), tuple(tails), checks)


def differences(density: Density, affine: Affine, step: float) -> tuple[float, Array, Array]:
    """The height at the centre, and the slope and the curvature along each of the map's axes."""
    shifts = step * np.concatenate([np.zeros((1, density.dim)), affine.scale.T, -affine.scale.T])
    heights = log_joint(density, affine.center + shifts)
    height, (ahead, behind) = heights[0], heights[1:].reshape(2, -1)
    return height, (ahead - behind) / (2 * step), (2 * height - ahead - behind) / step**2


def _ascend(
    density: Density,
    start: Array,
    affine: Affine,
    n_steps: int,
    budget: Budget,
    arrived: Callable[[Array], Array] | None = None,
    precision: float = ROUGH,
) -> tuple[Array, float]:
    """From one start. One-sided differences will do, as Newton's method finishes a climb."""
    found = ascend(density, start[None], affine, n_steps, budget, arrived, precision, True)
    return found[0][0], found[1][0]


def _second_order(density: Density, affine: Affine) -> tuple[float, Array, Array]:
    """The height, the gradient and minus the Hessian, in whitened coordinates."""
    axes = STEP * affine.scale.T
    if density.has_gradient:
        heights, slopes = with_slopes(
            density, affine.center + np.vstack([0 * axes[0], axes]), affine
        )
        hessian = (slopes[0] - slopes[1:]) / STEP + 0 * heights.sum()  # NaN if any is off an edge
        return heights[0], slopes[0], (hessian + hessian.T) / 2
    height, slope, curvature = differences(density, affine, STEP)
    i, j = np.triu_indices(len(axes), 1)
    both = log_joint(density, affine.center + np.vstack([axes[i] + axes[j], -axes[i] - axes[j]]))
    along, hessian = (2 * height - both.reshape(2, -1).sum(axis=0)) / STEP**2, np.diag(curvature)
    hessian[i, j] = hessian[j, i] = (along - curvature[i] - curvature[j]) / 2
    return height, slope, hessian


def _log_changes(density: Density, points: Array) -> Array:
    """From the initial point, of the coordinates that are logs or logits; 0 for the others."""
    return (points - density.initial_point) * density.structure.mask(lambda b: b.transformed)


def _starts(
    density: Density, draws: Array, n: int, rng: np.random.Generator
) -> tuple[Array, Affine]:
    """The best of `n` prior draws, then other high ones. Some are pulled inwards first."""
    points = np.where(np.isnan(draws), density.initial_point + rng.normal(size=draws.shape), draws)
    changes = _log_changes(density, points)
    points = points - changes + np.clip(changes, -FURTHEST / 2, FURTHEST / 2)
    origin = density.initial_point
    pulled = origin + np.resize(PULLS, n)[:, None] * (points[:n] - origin)
    heights = log_joint(density, pulled)
    order = np.argsort(-heights)[: max(1, np.isfinite(heights).sum() * 3 // 4)]
    return pulled[[order[0], *rng.permutation(order[1:])]], Affine.around(points)


def _climb(
    density: Density,
    affine: Affine,
    spread: Affine,
    arrived: Callable[[Array], Array],
    budget: Budget,
) -> tuple[Affine, float]:
    """L-BFGS, on axes that are scaled afresh as it goes, since the data narrow them manyfold."""
    affine, height, n_steps = affine.stretched(0.1), -np.inf, STEPS + density.dim
    for _ in range(ROUNDS):
        if arrived(affine.center[None])[0]:
            break
        affine, before = _rescaled(density, affine, spread.sd)
        end, height = _ascend(density, affine.center, affine, n_steps, budget, arrived, PRECISION)
        affine = affine.moved(end)
        if not height > before + 1:
            break
    return affine, height


def _rescaled(density: Density, affine: Affine, widest: Array) -> tuple[Affine, float]:
    """A diagonal map whose widths are about the conditional sds; and the height."""
    for _ in range(ROUNDS):
        height, _, curvature = differences(density, affine, STEP)
        change = np.nan_to_num(
            np.clip(np.abs(curvature) ** -0.5, 0.01, widest / affine.sd), nan=0.01
        )
        affine = affine.stretched(change)
        if (change > 0.02).all():
            break
    return affine, height


def _summit(density: Density, affine: Affine, budget: Budget) -> Mode:
    """Newton's method on second differences, until the map whitens the Hessian roughly."""
    for _ in range(ROUNDS):
        height, slope, hessian = _second_order(density, affine)
        if not np.isfinite(hessian).all():
            affine = affine.stretched(0.1)  # the differences reached over an edge
            continue
        curvatures, axes = np.linalg.eigh(hessian)
        widths = np.maximum(np.abs(curvatures), 1e-2) ** -0.5
        affine, step = affine.stretched(widths, axes), slope @ axes * widths
        trials = affine.to_x(np.outer([0, 1, 0.3, 0.1], step))
        heights = log_joint(density, trials)
        affine, height = affine.moved(trials[heights.argmax()]), heights.max()
        if step @ step < 0.1 and curvatures[0] > 0.02 and curvatures[-1] < 50:
            return Mode(affine, height, regular=True)
        if budget.expired:
            break
    return Mode(affine, height, regular=False)


def _reflections(density: Density, point: Array) -> Iterator[Array]:
    """With signs flipped or entries swapped, which may leave the likelihood as it was."""
    blocks = density.structure.blocks
    plain = [np.arange(density.dim)[block.span] for block in blocks if not block.positive]
    subsets = (part for n in (1, len(plain), 2, 3) for part in combinations(plain, n) if part)
    for flipped in (*map(np.concatenate, subsets), *(i for x in plain if len(x) > 1 for i in x)):
        yield point * np.where(np.isin(np.arange(density.dim), flipped), -1, 1)
    swapped = point.copy()
    for block in blocks:
        swapped[block.span] = point[block.span][::-1]
    yield swapped
