"""Annealed importance sampling from the Gaussian at the latents' mode to their posterior.

The moves are Hamiltonian, with no accept step: their error in energy goes into the weight, which
stays unbiased (Geffner and Domke 2021). The Gaussian's part of the motion is an exact rotation
(Shahbaba and others 2014), so the step need not shrink as the dimension grows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_flat, or_zero_density
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.monte_carlo import log_sum, resample

# The cost of the calls in one step, whatever the size of their arrays, in units of `Density.cost`.
STEP_OVERHEAD = 6000
# The fraction of the momentum that survives a step, so that it lasts for a few turns.
PERSISTENCE = 0.9
# The antithetic pairs of draws in a round of `centred`. They leave 3% of the skew's variance.
N_CENTRING = 32
# The rounds in which `centred` moves the Gaussian towards the posterior's mass.
CENTRING_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Annealing:
    """A rule that integrates the latents by annealed importance sampling.

    With no steps it is plain importance sampling, which is exact for Gaussian latents. The
    particles are drawn around `shift`, in whitened coordinates. Each step rotates their positions
    and momenta by `angle` radians.
    """

    layout: Layout
    n_steps: int = 0
    shift: Array | float = 0.0
    angle: float = 0.6

    # Two modes count as the same if they are within this many sds of each other.
    reach = 1.0

    @property
    def n_particles(self) -> int:
        """The particles of one estimate: a full batch, which takes no longer than a single pair."""
        return 1 if self.layout.quadratic else max(2, self.layout.terms.batch // 2 * 2)

    @property
    def cost(self) -> int:
        """The work of one estimate, in units of `Density.cost`."""
        return (1 + self.n_steps) * (STEP_OVERHEAD + self.n_particles * self.layout.n_terms)

    @property
    def description(self) -> str:
        """The words that name this rule in a note on the result."""
        if self.layout.quadratic:
            return "exactly, as they are Gaussian"
        how = f"annealing in {self.n_steps} steps" if self.n_steps else "importance sampling"
        return f"by {how} from their Laplace approximation"

    def __call__(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array]:
        """Return the log of an unbiased estimate of the integral, and one draw of the latents.

        The draw is one of the particles, chosen in proportion to its weight.
        """
        terms, at = self.layout.terms, self._shifted(at)
        n = self.n_particles

        def draw() -> Array:  # in antithetic pairs, in which the odd part of the error cancels
            half = rng.standard_normal((-(-n // 2), len(at.center)))
            return np.concatenate([half, -half])[:n]

        z = draw()
        latents, log_weights = at.at(z), at.log_volume + _energy(z)
        momentum = draw() if self.n_steps else z
        cos, sin = np.cos(self.angle / 2), np.sin(self.angle / 2)
        for beta in np.sin(np.pi / 2 * (np.arange(self.n_steps) + 0.5) / max(self.n_steps, 1)) ** 2:
            momentum = PERSISTENCE * momentum + np.sqrt(1 - PERSISTENCE**2) * draw()
            log_weights += _energy(momentum)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            momentum += self.angle * beta * self._residual(at, z)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            log_weights -= _energy(momentum)
        latents = at.at(z) if self.n_steps else latents
        log_weights = or_zero_density(log_weights + terms.values(at.theta, latents).sum(axis=1))
        chosen = resample(log_weights, 1, rng)[0] if n > 1 else 0
        return log_sum(log_weights) - np.log(n), latents[chosen]

    def centred(self, at: Conditional, rng: np.random.Generator) -> Annealing:
        """Return the rule with its Gaussian shifted to where the mean gradient vanishes.

        A skewed posterior has its mass to one side of its mode, so the shift evens out the weights.
        """
        rule = self
        for _ in range(CENTRING_ROUNDS):
            z = rng.standard_normal((N_CENTRING, len(at.center)))
            gradients = self._residual(rule._shifted(at), np.concatenate([z, -z]))
            curvature = max(1, 1 - np.mean(gradients * np.concatenate([z, -z])))
            rule = replace(rule, shift=rule.shift + 0.7 * gradients.mean(axis=0) / curvature)
        return rule

    def _shifted(self, at: Conditional) -> Conditional:
        """Return the Gaussian with its centre moved by `shift`."""
        return at._replace(center=at.at(np.array([self.shift]))[0]) if np.ndim(self.shift) else at

    def _residual(self, at: Conditional, z: Array) -> Array:
        """The whitened gradient of the log joint, less that of the Gaussian."""
        return or_flat(at.factor.whiten(self.layout.terms.gradients(at.theta, at.at(z))) + z)


def _energy(x: Array) -> Array:
    """Return half the squared length of each row."""
    return np.einsum("ij,ij->i", x, x) / 2
