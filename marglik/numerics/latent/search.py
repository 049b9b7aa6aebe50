"""Finding the modes and long tails of a density in few dimensions that is costly to evaluate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice, product

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Tempered, affordable, log_joint
from marglik.numerics.integral import TOLERATED
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.multistart import MAX_MODES, NEGLIGIBLE
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import EXTREME, Survey
from marglik.numerics.proposals.affine import Affine
from marglik.results import Check

PRECISION = 1e-3  # nats still promised at which an ascent stops
STEP = 0.1  # of second differences, in sds; shorter ones would see the inner mode's error
ROUNDS, STEPS = 8, 15  # of rescaling the axes, and of L-BFGS between, plus one a dimension
FEWEST_STARTS, MOST_STARTS = 2, 16
MAX_REFLECTIONS, RIVAL = 128, 30.0  # and the nats within which one is climbed from
FIRST_REACH, FURTHEST = 4.0, 12.0  # sds; and on a log scale, beyond which rounding sets in
ADVICE = "The global parameters have many modes or a ridge; constrain their signs or their order."


@dataclass(frozen=True)
class Outline:
    """The `modes`, heaviest first, and Gaussians along the heaviest's long `tails`."""

    modes: tuple[Mode, ...]
    tails: tuple[Mode, ...] = ()
    checks: tuple[Check, ...] = ()


def outline(density: Density, look: Survey, rng: np.random.Generator, budget: Budget) -> Outline:
    """Climb from the prior's draws, from where the data alone point, and from mirror images."""
    budget.report("Searching for modes", 0)
    starts = look.starts(rng)
    spread = Affine.around(starts)
    first = _summit(density, _climb(density, spread.moved(starts[0]), spread, [], budget), budget)
    modes, hits = [first], [1]

    def climb(start: Array) -> None:
        end = _climb(density, spread.moved(start), spread, modes, budget)
        known = [_is_near(mode, end.center[None])[0] for mode in modes]
        if any(known):
            hits[known.index(True)] += 1
        elif log_joint(density, end.center[None])[0] > max(m.log_density for m in modes) - RIVAL:
            found = _summit(density, end, budget)
            if not any(_is_near(mode, found.center[None])[0] for mode in modes):
                modes.append(found)
                hits.append(1)

    per_start = 20 * (2 * density.dim + 1)
    n_starts = affordable(density, MOST_STARTS * per_start, FEWEST_STARTS * per_start) // per_start
    others = starts[1:][rng.permutation(len(starts) - 1)]
    for start in others[: (budget.n_starts or n_starts) - 1]:
        if not budget.expired and len(modes) <= MAX_MODES:
            climb(start)
    best = max(modes, key=lambda mode: mode.log_mass)
    likelihood = Tempered(density, prior_power=0)
    climb(ascend(likelihood, best.center[None], best.affine, STEPS, budget, None, 0.1)[0][0])
    mirrored = np.array([best.center, *islice(_reflections(density, best.center), MAX_REFLECTIONS)])
    for start in mirrored[log_joint(density, mirrored) > best.log_density - RIVAL]:
        if len(modes) <= MAX_MODES and not any(_is_near(mode, start[None])[0] for mode in modes):
            climb(start)

    top = max(mode.log_mass for mode in modes)
    kept = sorted(
        (m for m in modes if m.log_mass > top + np.log(NEGLIGIBLE)), key=lambda m: -m.log_mass
    )
    tails, plateau = _tails(density, kept[0], look, budget)
    advice = "A vague prior leaves mass where a scale is all but zero; give it a less vague one."
    checks = (
        Check.at_most("modes of the global parameters", len(modes), MAX_MODES, ADVICE),
        Check.at_most("mass on a scale's plateau", plateau, TOLERATED, advice),
        Check.at_most("searches cut short", int(budget.expired), 0, "Raise max_seconds."),
    )
    return Outline(tuple(kept), tuple(tails), checks)


def differences(density: Density, affine: Affine, step: float) -> tuple[float, Array, Array]:
    """The height at the centre, and the slope and the curvature along each of the map's axes."""
    shifts = step * np.concatenate([np.zeros((1, density.dim)), affine.scale.T, -affine.scale.T])
    (height,), ahead, behind = np.split(
        log_joint(density, affine.center + shifts), [1, density.dim + 1]
    )
    return height, (ahead - behind) / (2 * step), (2 * height - ahead - behind) / step**2


def _is_near(mode: Mode, points: Array) -> Array:
    return np.sum(mode.affine.to_z(points) ** 2, axis=1) < 4


def _climb(
    density: Density, affine: Affine, spread: Affine, known: list[Mode], budget: Budget
) -> Affine:
    """L-BFGS, on axes that are scaled afresh as it goes, since the data narrow them manyfold."""

    def arrived(points: Array) -> Array:
        return np.any([np.zeros(len(points)), *(_is_near(mode, points) for mode in known)], axis=0)

    affine = affine.stretched(0.1)
    for _ in range(ROUNDS):
        if arrived(affine.center[None])[0] or budget.expired:
            break
        affine, before = _rescaled(density, affine, spread.sd)
        n_steps = STEPS + density.dim
        ends, heights = ascend(
            density, affine.center[None], affine, n_steps, budget, arrived, PRECISION
        )
        affine = affine.moved(ends[0])
        if not heights[0] > before + 1:
            break
    return affine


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
    i, j = np.triu_indices(density.dim, 1)
    for _ in range(ROUNDS):
        height, slope, curvature = differences(density, affine, STEP)
        shifts = STEP * (affine.scale.T[i] + affine.scale.T[j])
        both = log_joint(density, affine.center + np.concatenate([shifts, -shifts])).reshape(2, -1)
        hessian = np.diag(curvature)
        along = (2 * height - both.sum(axis=0)) / STEP**2
        hessian[i, j] = hessian[j, i] = (along - curvature[i] - curvature[j]) / 2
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


def _tails(density: Density, mode: Mode, look: Survey, budget: Budget) -> tuple[list[Mode], float]:
    """Follow each scale's profile outwards while it holds mass; and the share left past the end.

    As a spread goes to zero the likelihood levels off, and only the prior makes the density fall.
    """
    tails, plateau, affine = [], 0.0, mode.affine
    scales = np.flatnonzero(density.structure.mask(lambda block: block.transformed))
    for j, sign in product(scales, (-1, 1)):
        sd, axis = affine.sd[j], affine.scale[j] / affine.sd[j]
        held = Affine(affine.center, affine.scale - np.outer(affine.scale @ axis, axis))
        extent = np.max(sign * (look.points[:, j] - mode.center[j]))
        point, distance = affine.to_x(sign * FIRST_REACH * axis), FIRST_REACH * sd
        while True:
            fall = mode.log_density - log_joint(density, point[None])[0]
            if abs(fall / (distance / sd) ** 2 - 0.5) < 0.1:  # as a Gaussian's
                break
            (point,), (height,) = ascend(density, point[None], held, 4, budget, None, 0.1)
            level = np.exp(height - mode.log_density) / (np.sqrt(2 * np.pi) * sd)
            if not level * max(distance, extent) > NEGLIGIBLE:
                break
            long = held.scale + np.outer(np.eye(density.dim)[j] * distance / 3, axis)
            tails.append(Mode(Affine(point, long), height, regular=False))
            if distance >= FURTHEST:
                plateau += level * extent * (extent > EXTREME)
                break
            further = min(distance, FURTHEST - distance + 1e-9)
            point, distance = point + sign * further * np.eye(density.dim)[j], distance + further
    return tails, plateau
