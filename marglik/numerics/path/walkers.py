"""Markov chains that follow the posterior from one value of a setting to the next.

A walker is plain data: the chains' points and the tuning of their moves. It holds no density, so it
can be saved or sent to another process, and it carries its warm-up on to a neighbouring value.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.ais.bidirectional import FEWEST_SURVEYED, path_and_pilot
from marglik.numerics.ais.metric import Metric
from marglik.numerics.ais.moves import Chains, Path
from marglik.numerics.ais.schedule import Tuning
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, affordable
from marglik.numerics.optimize.survey import survey
from marglik.numerics.sampling.mcmc import Moves
from marglik.numerics.terms import Loops

# The most chains of a small model, which is one batch.
MOST_CHAINS = 128
# The fewest chains of a small model. They also tune the moves, which needs some spread.
FEWEST_CHAINS = 32
# The sweeps between two tunings of a small model's moves, during a warm-up.
TUNE_EVERY = 4
# The most chains of a large model. Each has to warm up at every node, so few long ones do best.
MOST_LARGE_CHAINS = 8
# The limit on a large model's number of chains times the cost of one.
BATCH_ELEMENTS = 2**16
# The most steps in a large model's trajectory. Annealing stops sooner, since it makes many moves.
MOST_STEPS = 24
# The mass from which a coordinate counts as stiff. Its steps are a quarter of the prior's, or less.
STIFF_MASS = 16.0
# The rescalings that follow each trajectory. Each costs as much as one step.
N_RESCALINGS = 3


class Walker(Protocol):
    """Chains at `points`, which are shaped (chain, dim). Its methods return a new walker."""

    @property
    def points(self) -> Array: ...

    @property
    def stiffness(self) -> float:
        """How much narrower the posterior is than the prior, to compare between nodes."""

    def warmed(self, density: Density, n: int, rng: np.random.Generator, budget: Budget) -> Walker:
        """Make `n` moves that tune themselves to the density."""

    def advanced(
        self, density: Density, n: int, rng: np.random.Generator, budget: Budget
    ) -> tuple[Walker, Array]:
        """Make `n` moves while there is time; also return the draws, as (chain, draw, dim)."""

    def cost(self, density: Density) -> float:
        """The work of one move of all the chains."""


@dataclass(frozen=True, eq=False)
class SmallWalker:
    """Many chains with the moves of tempering, which suit any posterior of a moderate size."""

    points: Array
    moves: Moves
    stiffness: float = 0.0

    @classmethod
    def among(cls, draws: Array, density: Density, rng: np.random.Generator) -> SmallWalker:
        """Start from posterior draws, so that each mode has its share of the chains."""
        # A sweep takes about eight evaluations for each chain.
        n_chains = affordable(density, 8 * MOST_CHAINS, 8 * FEWEST_CHAINS) // 64 * 8
        points = np.resize(rng.permutation(draws), (n_chains, density.dim))
        return cls(points, Moves(density, points, rng))

    def warmed(self, density: Density, n: int, rng: np.random.Generator, budget: Budget) -> Walker:
        other = self._copy(rng)
        for done in range(n):
            if budget.expired:
                break
            if done % TUNE_EVERY == 0:
                other.moves.tune(density, other.points)
            other.moves.sweep(density, other.points)
        return other

    def advanced(
        self, density: Density, n: int, rng: np.random.Generator, budget: Budget
    ) -> tuple[Walker, Array]:
        other, draws = self._copy(rng), list[Array]()
        while len(draws) < n and not (draws and budget.expired):
            other.moves.sweep(density, other.points, adapt=False)
            draws.append(other.points.copy())
        return other, np.stack(draws, axis=1)

    def cost(self, density: Density) -> float:
        return len(self.points) * self.moves.cost(density)

    def _copy(self, rng: np.random.Generator) -> SmallWalker:
        """A copy that may be changed, since `Moves` works in place."""
        moves = copy(self.moves)
        moves.rng = rng
        return SmallWalker(self.points.copy(), moves)


@dataclass(frozen=True, eq=False)
class LargeWalker:
    """A few chains with the Hamiltonian moves of annealing, which need no dense matrix."""

    points: Array
    metric: Metric
    tuning: Tuning
    from_prior: bool

    @classmethod
    def annealed(cls, density: Density, rng: np.random.Generator, budget: Budget) -> LargeWalker:
        """Start from the prior, and reach the posterior by one short annealing run."""
        n_pairs = int(np.clip(BATCH_ELEMENTS // density.cost // 2, 1, MOST_LARGE_CHAINS // 2))
        path, schedule, run = path_and_pilot(density, _loops(density), n_pairs, rng, budget)
        mass = schedule.masses[-1]
        tuning = Tuning(float(schedule.steps[-1]), mass, np.tile(mass, (2 * n_pairs, 1)))
        return cls(path.metric.to_x(run.chains.z), path.metric, tuning, path.from_prior)

    @property
    def stiffness(self) -> float:
        return float(np.log(self.tuning.mass / self.tuning.step**2).mean())

    def warmed(self, density: Density, n: int, rng: np.random.Generator, budget: Budget) -> Walker:
        metric = self.metric
        if self.from_prior:  # The metric is scaled to the prior, which the setting may change.
            metric = metric.rescaled(density, survey(density, rng, most=FEWEST_SURVEYED).points)
        path = Path(density, _loops(density), metric, self.from_prior)
        chains, tuning, steps = self._carried(path), self.tuning, list[float]()
        while len(steps) < n and not (steps and budget.expired):
            chains, tuning = tuning.adapting_move(path, chains, 1.0, MOST_STEPS, rng)
            chains = _rescaled(path, chains, tuning.mass, rng)
            steps.append(tuning.step)
        # With so few chains the step is noisy, so its later values are averaged.
        tuning = tuning._replace(step=float(np.exp(np.log(steps[len(steps) // 2 :]).mean())))
        return LargeWalker(metric.to_x(chains.z), metric, tuning, self.from_prior)

    def advanced(
        self, density: Density, n: int, rng: np.random.Generator, budget: Budget
    ) -> tuple[Walker, Array]:
        path = Path(density, _loops(density), self.metric, self.from_prior)
        chains, states = path.at(self.metric.to_z(self.points)), list[Array]()
        angles, n_steps = self.tuning.angles, self.tuning.n_steps(MOST_STEPS)
        while len(states) < n and not (states and budget.expired):
            chains = path.move(chains, 1.0, angles, n_steps, rng)[0]
            chains = _rescaled(path, chains, self.tuning.mass, rng)
            states.append(chains.z)
        z = np.stack(states, axis=1)
        draws = self.metric.to_x(np.concatenate(z)).reshape(z.shape)
        return replace(self, points=draws[:, -1].copy()), draws

    def cost(self, density: Density) -> float:
        n_gradients = len(self.points) * (self.tuning.n_steps(MOST_STEPS) + 1 + N_RESCALINGS)
        return 3 * n_gradients * (density.cost + density.dim)

    def _carried(self, path: Path) -> Chains:
        """Carry the chains to a new prior: leave each where it is, or move it with the prior.

        The first suits parameters that the data fix, and the second those that the prior governs.
        Each chain takes whichever has the larger density, counting the change of volume.
        """
        left, moved = (path.at(metric.to_z(self.points)) for metric in (path.metric, self.metric))
        log_volume = np.log(path.metric.scale / self.metric.scale).sum()
        return left.accepting(moved.log_posterior + log_volume > left.log_posterior, moved)


def _rescaled(path: Path, chains: Chains, mass: Array, rng: np.random.Generator) -> Chains:
    """Rescale the stiff coordinates of a few variables, chosen at random. Large ones gain most."""
    stiff = [
        block.span.start + np.flatnonzero(mass[block.span] > STIFF_MASS)
        for block in path.density.structure.blocks
    ]
    if (weights := np.sqrt([len(group) for group in stiff])).any():
        for chosen in rng.choice(len(stiff), N_RESCALINGS, p=weights / weights.sum()):
            chains = path.rescale(chains, stiff[chosen], rng)
    return chains


def _loops(density: Density) -> Loops:
    """The density under ``jax.jit``, in the precision that annealing would choose."""
    loops = density.traced("float32" if density.structure.singular == "network" else "float64")
    if loops is None:
        raise EvidenceError(
            "A path through a model this large follows JAX's gradient, and an Op of this model has "
            "none; use sweep."
        )
    return loops
