"""Markov moves for a population of particles, all stepped together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_zero_density
from marglik.numerics.proposals.affine import Frame
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.interweaving import NonCentred, Rescaling
from marglik.numerics.sampling.paths import Path

ACCEPTANCE = 0.7
MAX_LEAPS = 16
FUNNEL_STEPS = 3


@dataclass
class Particles:
    """Points, with the two parts of their tempered log density ``base + beta * lift``."""

    points: Array
    base: Array
    lift: Array

    def heights(self, beta: float) -> Array:
        """The tempered log density."""
        return or_zero_density(self.base + beta * self.lift)

    def take(self, index: Array | slice) -> Particles:
        """A copy of some of the particles."""
        return Particles(*(np.array(a[index]) for a in (self.points, self.base, self.lift)))


class Mover:
    """Hamiltonian moves where there is a gradient, and differential evolution everywhere.

    Only the first `n_pilots` particles tune the moves, so the others stay unbiased by that.
    """

    def __init__(self, path: Path, pilots: Array, rng: np.random.Generator) -> None:
        self.path, self.rng, self.n_pilots = path, rng, len(pilots)
        target = path.target
        self.smooth = np.flatnonzero(~target.discrete & target.has_gradient)
        n_rough = target.dim - len(self.smooth)
        self.n_walks = min(2 + 3 * n_rough, 40) if n_rough else 1
        self.frame = Frame.around(pilots[:, self.smooth])
        self.step_size = 0.8 / max(len(self.smooth), 1) ** 0.25
        self.donors, self.widths = pilots.copy(), np.ones(target.dim)
        self.funnel_moves = [move for move in (NonCentred(target), Rescaling(target)) if move]

    def tune(self, particles: Particles, beta: float) -> None:
        """Fit the moves to where the pilots are now."""
        self.donors = particles.points[: self.n_pilots].copy()
        self.widths = np.diag(Frame.around(self.donors).scale)
        if len(self.smooth):
            gradients = self.path.gradients(self.donors, beta)[2]
            self.frame = self.frame.balanced(self.donors[:, self.smooth], gradients[:, self.smooth])

    def sweep(self, particles: Particles, beta: float, adapt: bool = True) -> None:
        """Move every particle in place, leaving the tempered density invariant."""
        if len(self.smooth):
            rate = self._hamiltonian(particles, beta)
            if adapt:
                self.step_size = min(1.5, self.step_size * np.exp(1.5 * (rate - ACCEPTANCE)))
        for _ in range(self.n_walks):
            self._walk(particles, beta)
        for move in self.funnel_moves * FUNNEL_STEPS:
            points, log_jacobian = move.propose(particles.points, self.widths, self.rng)
            accepted = self._accept(particles, self._at(points), beta, log_jacobian)
            if adapt:
                move.learn(accepted[: self.n_pilots])

    def jump(self, particles: Particles, proposal: Mixture) -> None:
        """An independence move on the posterior, which carries particles between modes."""
        points = proposal.draw(len(particles.points), self.rng)
        correction = proposal.log_density(particles.points) - proposal.log_density(points)
        self._accept(particles, self._at(points), 1.0, correction)

    def _hamiltonian(self, particles: Particles, beta: float) -> float:
        """Return the acceptance rate of the pilots that took ordinary steps."""
        n, scale = len(particles.points), self.frame.scale
        smooth = self.smooth if len(self.smooth) < particles.points.shape[1] else slice(None)
        # Some particles take far shorter steps: no one step suits a funnel's mouth and its neck.
        short = self.rng.random(n) < 0.2
        factor = np.where(short, 0.5 * 0.02 ** self.rng.random(n), self.rng.uniform(0.6, 1.3, n))
        step = self.step_size * factor[:, None]
        n_leaps = int(np.clip(np.ceil(1.7 / self.step_size), 2, MAX_LEAPS))

        points = particles.points.copy()
        momentum = self.rng.standard_normal((n, len(scale)))
        energy = np.sum(momentum**2, axis=1) / 2
        momentum += step / 2 * (self.path.gradients(points, beta)[2][:, smooth] @ scale)
        for leap in range(n_leaps):
            points[:, smooth] += (step * momentum) @ scale.T
            base, lift, gradient = self.path.gradients(points, beta)
            momentum += (step if leap < n_leaps - 1 else step / 2) * (gradient[:, smooth] @ scale)
        correction = energy - np.sum(momentum**2, axis=1) / 2
        accepted = self._accept(particles, Particles(points, base, lift), beta, correction)
        return float(accepted[: self.n_pilots][~short[: self.n_pilots]].mean())

    def _walk(self, particles: Particles, beta: float) -> None:
        """Step by a difference of two pilots (ter Braak 2006), in all coordinates or a few."""
        n, dim = particles.points.shape
        first, second = self.rng.integers(len(self.donors), size=(2, n))
        chosen = self.rng.random((n, dim)) < self.rng.choice([0, 2 / dim, 1], (n, 1))
        chosen[np.arange(n), self.rng.integers(dim, size=n)] = True
        usual = 1.7 / np.sqrt(chosen.sum(axis=1)) * 1.5 * 0.1 ** self.rng.random(n)
        length = np.where(self.rng.random(n) < 0.15, 1.0, usual)  # 1 goes from mode to mode
        step = length[:, None] * chosen * (self.donors[first] - self.donors[second])
        points = particles.points + step
        self._accept(particles, self._at(points), beta, 0.0)

    def _at(self, points: Array) -> Particles:
        return Particles(points, *self.path.values(points))

    def _accept(
        self, particles: Particles, trial: Particles, beta: float, correction: Array | float
    ) -> Array:
        log_ratio = trial.heights(beta) - particles.heights(beta) + correction
        accepted = -self.rng.standard_exponential(len(log_ratio)) < log_ratio
        particles.points[accepted] = trial.points[accepted]
        particles.base[accepted] = trial.base[accepted]
        particles.lift[accepted] = trial.lift[accepted]
        return accepted
