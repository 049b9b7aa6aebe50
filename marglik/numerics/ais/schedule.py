"""The temperatures of an annealing run, and the tuning of its Hamiltonian moves at each.

The path from β = 0 to 1 is cut into segments, each with one diagonal mass matrix and one step size.
A move is one Hamiltonian trajectory of several steps. Step sizes are angles in radians, because the
motion under a standard normal is a rotation (see `moves.py`). A pilot run finds the first schedule,
and each later run refines it, so that the log weights gain variance evenly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri

from marglik.compat import Array
from marglik.numerics.ais.moves import Chains, Path
from marglik.numerics.budget import Budget, now
from marglik.numerics.density import or_zero_density

# The number of segments of the path.
N_SEGMENTS = 32
# The number of moves that the pilot makes in each segment.
PILOT_MOVES = 3
# The most steps in one of the pilot's moves.
PILOT_STEPS = 6
# The target acceptance rate. It is a little above the best for a sampler, 0.65, because the chains
# differ in stiffness.
ACCEPTANCE = 0.75
# The step size with which the pilot starts, in radians.
FIRST_STEP = 0.3
# The largest step size, in radians.
LONGEST_STEP = 1.0
# The length of a move in radians, which is about a quarter turn after the steps are jittered.
DURATION = 2.0
# The fewest steps in a move.
FEWEST_STEPS = 3
# The most steps in a move. A move that calls for more has short steps because of a few stiff
# directions. The likelihood lies in those directions, and they forget their start in fewer steps.
MOST_STEPS = 14
# The weight of the past in the pilot's running mean of the squared gradients.
MEMORY = 0.75
# The sd, in segments, of the Gaussian kernel that smooths a noisy measurement along the path.
SMOOTHING = 2.0
# The fraction of the mean length that `refined` adds to every segment, so that a stretch of the
# path whose variance was underestimated still gets some segments.
EVEN_SHARE = 0.1


class Run(NamedTuple):
    """The outcome of one annealing run.

    Attributes
    ----------
    chains
        Where the chains ended.
    increments
        The gains in log weight, shaped (segment, chain).
    acceptance
        The acceptance rate in each segment.
    pace
        The seconds that a step took.
    unmoved
        The number of segments that were crossed without moves, because the time was up.
    """

    chains: Chains
    increments: Array
    acceptance: Array
    pace: float
    unmoved: int = 0

    @property
    def log_weights(self) -> Array:
        """Each chain's estimate of the log evidence."""
        return or_zero_density(self.increments.sum(axis=0))


@dataclass(frozen=True)
class Schedule:
    """The segments of the path, with the step size and the masses of the moves in each.

    The `knots` are the ends of the segments on the scale log(1 + β/`onset`), where the `onset` is
    the β at which the likelihood begins to matter. That scale is linear in β below the onset, and
    logarithmic above it. A run spaces its temperatures evenly on that scale within each segment.

    `steps` holds each segment's step size, `masses` is shaped (segment, dim), and `pace` is the
    seconds that a step takes.
    """

    onset: float
    knots: Array
    steps: Array
    masses: Array
    pace: float

    @property
    def n_gradients(self) -> int:
        """The gradients that one chain takes along the path, with one move in each segment."""
        return int(np.sum(_n_steps(self.steps) + 1))

    @property
    def seconds(self) -> float:
        """The seconds that a run takes with one move per segment."""
        return self.pace * self.n_gradients

    def move(
        self, path: Path, chains: Chains, segment: int, beta: float, rng: np.random.Generator
    ) -> tuple[Chains, float]:
        """The chains after one move with a segment's mass and step, and its acceptance."""
        angles = self.steps[segment] / np.sqrt(self.masses[segment])
        return path.move(chains, beta, angles, int(_n_steps(self.steps[segment])), rng)[:2]

    def run(
        self,
        path: Path,
        chains: Chains,
        n_moves: int,
        rng: np.random.Generator,
        budget: Budget,
        reverse: bool = False,
    ) -> Run:
        """Anneal the chains along the whole path, with `n_moves` in each segment.

        Where time is short there are fewer moves, which adds variance but no bias. A forward run
        weighs the chains before each move, and a `reverse` run after it.
        """
        order, n_steps = slice(None, None, -1 if reverse else 1), _n_steps(self.steps)
        increments, acceptance = np.zeros((N_SEGMENTS, len(chains.z))), np.zeros(N_SEGMENTS)
        # `steps_left` counts one move in each segment that is still to come.
        start, steps_done, steps_left, pace = now(), 0, np.sum(n_steps + 1), self.pace
        unmoved = 0
        for j in range(N_SEGMENTS)[order]:
            unmoved += budget.expired
            label = "Annealing in reverse" if reverse else "Annealing"
            budget.report(label, 1 - steps_left / np.sum(n_steps + 1))
            n = max(1, int(budget.affordable(n_moves, pace * steps_left)))
            betas = self.onset * np.expm1(np.linspace(self.knots[j], self.knots[j + 1], n + 1))
            for low, high in list(pairwise(betas))[order]:
                moved, chance = chains, ACCEPTANCE
                if not budget.expired:
                    moved, chance = self.move(path, chains, j, high, rng)
                increments[j] += (high - low) * (moved if reverse else chains).log_ratio
                chains, acceptance[j] = moved, acceptance[j] + chance / n
            steps_done, steps_left = steps_done + n * (n_steps[j] + 1), steps_left - n_steps[j] - 1
            pace = (now() - start) / steps_done
        return Run(chains, increments, acceptance, pace, unmoved)

    def refined(self, runs: Sequence[Run]) -> Schedule:
        """Return a schedule whose segments add equal variance (Syed and others 2024)."""
        variances = [robust_variance(run.increments) for run in runs]
        # A segment's length is the sd of its log weight. The new knots divide the total evenly.
        lengths = np.sqrt(scipy.ndimage.gaussian_filter1d(np.mean(variances, axis=0), SMOOTHING))
        lengths = np.cumsum([0, *(lengths + EVEN_SHARE * lengths.mean() + 1e-12)])
        knots = np.interp(np.linspace(0, lengths[-1], N_SEGMENTS + 1), lengths, self.knots)
        acceptance = np.nan_to_num(np.mean([run.acceptance for run in runs], axis=0))
        steps = _adapted(self.steps, scipy.ndimage.gaussian_filter1d(acceptance, SMOOTHING))
        # Steps and masses are interpolated from the old segments' midpoints to the new ones'.
        old, new = ((x[1:] + x[:-1]) / 2 for x in (self.knots, knots))
        steps, masses = (
            np.exp(
                scipy.interpolate.make_interp_spline(old, np.log(x), k=1)(new.clip(old[0], old[-1]))
            )
            for x in (steps, self.masses)
        )
        return replace(self, knots=knots, steps=steps, masses=masses, pace=runs[-1].pace)


class Tuning(NamedTuple):
    """The step size and the masses of a move, with the mean squared gradients that give those."""

    step: float
    mass: Array
    mean_squares: Array

    @property
    def angles(self) -> Array:
        """The angle by which one step turns each coordinate."""
        return self.step / self.mass**0.5

    def n_steps(self, most: int) -> int:
        """Return how many steps make a move, up to `most`."""
        return int(_n_steps(self.step, most))

    def adapting_move(
        self, path: Path, chains: Chains, beta: float, most_steps: int, rng: np.random.Generator
    ) -> tuple[Chains, Tuning]:
        """Make one move, and return the chains and a tuning that has learnt from it."""
        moved, chance, squares = path.move(chains, beta, self.angles, self.n_steps(most_steps), rng)
        # Only accepted moves tune the masses, since a rejected one may have diverged.
        taken = (moved.z != chains.z).any(axis=1, keepdims=True)
        updated = MEMORY * self.mean_squares + (1 - MEMORY) * squares
        mean_squares = np.where(taken, updated, self.mean_squares)
        step = float(_adapted(self.step, chance))
        return moved, Tuning(step, path.metric.masses(mean_squares), mean_squares)


def pilot(
    path: Path, chains: Chains, onset: float, rng: np.random.Generator, budget: Budget
) -> tuple[Schedule, Run]:
    """Make a forward run that adapts as it goes, and return its schedule and the run.

    The adaptation biases its weights, so they are not used in the estimate.
    """
    grid = np.linspace(0, np.log1p(1 / onset), N_SEGMENTS * PILOT_MOVES + 1)
    steps, masses = np.zeros(N_SEGMENTS), np.ones((N_SEGMENTS, path.density.dim))
    increments, start, done = np.zeros((N_SEGMENTS, len(chains.z))), now(), 1
    tuning = Tuning(FIRST_STEP, np.ones(path.density.dim), np.ones(chains.z.shape))
    for k, (low, high) in enumerate(pairwise(onset * np.expm1(grid))):
        budget.report("Annealing: pilot", k / len(grid))
        increments[j := k // PILOT_MOVES] += (high - low) * chains.log_ratio
        if not budget.expired:
            done += tuning.n_steps(PILOT_STEPS) + 1
            chains, tuning = tuning.adapting_move(path, chains, high, PILOT_STEPS, rng)
        steps[j], masses[j] = tuning.step, tuning.mass
    pace, steps = (
        (now() - start) / done,
        scipy.ndimage.gaussian_filter1d(steps, SMOOTHING),
    )
    run = Run(chains, increments, np.full(N_SEGMENTS, ACCEPTANCE), pace)
    return Schedule(onset, grid[::PILOT_MOVES], steps, masses, pace).refined([run]), run


def robust_variance(values: Array) -> Array:
    """Return a variance along the last axis that ignores a few stuck or dead chains."""
    finite = np.ma.masked_invalid(values)
    deviations = np.abs(finite - np.ma.median(finite, axis=-1, keepdims=True))
    return np.ma.filled(np.ma.median(deviations, axis=-1) / ndtri(0.75), 0.0) ** 2


def _adapted(step: Array | float, acceptance: Array | float) -> Array:
    """Return the step size, raised or lowered to bring the acceptance rate to its target."""
    return np.minimum(step * np.exp(np.nan_to_num(acceptance) - ACCEPTANCE), LONGEST_STEP)


def _n_steps(step: Array | float, most: int = MOST_STEPS) -> Array:
    """Return how many steps of this size make a move of about `DURATION`."""
    return np.clip(np.ceil(DURATION / np.asarray(step)), FEWEST_STEPS, most).astype(int)
