"""Hamiltonian moves on the path from a base density to the posterior.

The base is the prior if that can be drawn from, and otherwise a standard normal. The standard
normal's part of the motion is an exact rotation (Shahbaba and others 2014), so the many weights
that the data leave alone cost no accuracy. JAX follows the trajectories, perhaps in float32;
energies and decisions are in float64.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from marglik.compat import Array
from marglik.numerics.ais.metric import Metric
from marglik.numerics.density import Density, or_zero_density
from marglik.numerics.parallel import in_threads
from marglik.numerics.terms import Loops

# The cost from which XLA gives one chain all the cores, so that more threads would only contend.
XLA_SHARES = 2**16
# The widest rescaling of n coordinates has a log factor whose sd is this over √n. Under a standard
# normal, that is about three times the sd of the log of their length.
WIDEST_RESCALING = 2.0


class Chains(NamedTuple):
    """The log density at temperature β is ``base + β * log_ratio``."""

    z: Array
    base: Array
    log_ratio: Array

    @property
    def log_posterior(self) -> Array:
        """The log density at β = 1."""
        return self.base + self.log_ratio

    def accepting(self, taken: Array, proposed: Chains) -> Chains:
        """Return the chains, with the `proposed` states where those were `taken`."""
        base, log_ratio = np.where(taken, proposed[1:], self[1:])
        return Chains(np.where(taken[:, None], proposed.z, self.z), base, log_ratio)


@dataclass(frozen=True, eq=False)
class Path:
    """The tempered densities, in the coordinates of a `metric`. Chains come in even numbers."""

    density: Density
    loops: Loops
    metric: Metric
    from_prior: bool

    def start(self, n: int, rng: np.random.Generator) -> Chains:
        """Independent draws of the base."""
        if self.from_prior:
            return self.at(self.metric.to_z(self.density.draw_prior(n, rng).points))
        return self.at(rng.standard_normal((n, self.density.dim)))

    def at(self, z: Array) -> Chains:
        """Chains at given coordinates."""
        # A trajectory with no steps and angles of zero only evaluates the density.
        return self._follow(z, z, 0 * z, 0.0, 0)[0]

    def move(
        self, chains: Chains, beta: float, angles: Array, n_steps: int, rng: np.random.Generator
    ) -> tuple[Chains, float, Array]:
        """Make one move; return the chains, the mean acceptance rate and the squared gradients.

        `angles` are the step size over the root of each coordinate's mass. Each chain takes a
        random fraction of the step that can be near zero (Neal 2011). Otherwise no chain could
        enter a far stiffer region.

        The acceptance rate treats an error in the energy alike for either sign, which at
        equilibrium leaves its mean unchanged. Chains that lag behind a forward run lose energy and
        accept any step. Those of a reverse run gain as much, and would stand still.
        """
        n = len(chains.z)
        velocity = rng.standard_normal(chains.z.shape, dtype=chains.z.dtype)
        angles = angles * rng.power(2, (n, 1))
        end, final, squares = self._follow(chains.z, velocity, angles, beta, n_steps)
        log_acceptance = end.base - chains.base + beta * (end.log_ratio - chains.log_ratio)
        log_acceptance = or_zero_density(log_acceptance + _energy(velocity) - _energy(final))
        taken = rng.random(n) < np.exp(np.minimum(log_acceptance, 0))
        acceptance = 2 * expit(-np.abs(log_acceptance))
        rate = float(acceptance[np.isfinite(chains.log_ratio)].mean())
        return chains.accepting(taken, end), rate, squares

    def rescale(self, chains: Chains, group: Array, rng: np.random.Generator) -> Chains:
        """Propose to scale a `group` of coordinates by one factor, at the posterior.

        Each weight of a layer may be stiff while their common scale is loose. Trajectories then
        need hundreds of moves to change that scale, and this needs few (Liu and Sabatti 2000).
        """
        shape = len(chains.z), 1
        log_factor = rng.normal(0, WIDEST_RESCALING / np.sqrt(len(group)), shape) * rng.random(
            shape
        )
        z = chains.z.copy()
        z[:, group] *= np.exp(log_factor)
        end = self.at(z)
        log_acceptance = end.log_posterior - chains.log_posterior + len(group) * log_factor[:, 0]
        return chains.accepting(np.log(rng.random(len(z))) < log_acceptance, end)

    def rounding(self, chains: Chains) -> Array:
        """Return each chain's log joint in float64, less the value that the chain has used."""
        exact = np.add(*self.density.log_densities(self.metric.to_x(chains.z)))
        return np.nan_to_num(exact - chains.base - chains.log_ratio, posinf=0, neginf=0)

    @cached_property
    def _metric(self) -> Metric:
        return self.metric.on_device(self.loops.dtype)

    def _follow(
        self, z: Array, velocity: Array, angles: Array, beta: float, n_steps: int
    ) -> tuple[Chains, Array, Array]:
        """Follow trajectories; return their ends, final velocities and squared gradients."""
        dtype = self.loops.dtype

        def part(*state: Array) -> list[Array]:
            arguments = self._metric, *state, np.asarray(beta, dtype), int(n_steps)
            found = self.loops.run(_trajectory, *arguments, from_prior=self.from_prior)
            return list(map(np.asarray, found))

        # The first call, which has no steps, compiles. That is for one thread to do.
        n_threads = 1 if self.density.cost >= XLA_SHARES else 2
        parts = (np.split(np.asarray(x, dtype), n_threads) for x in (z, velocity, angles))
        found = zip(*(in_threads if n_steps else map)(part, *parts), strict=True)
        z, velocity, squares, log_prior, log_likelihood = map(np.concatenate, found)
        self.loops.count(len(z) * (n_steps + 1))
        base = log_prior.astype(float) - self.loops.log_prior_mass
        log_ratio = log_likelihood.astype(float)
        if not self.from_prior:
            normal = -_energy(z) - np.log(np.sqrt(2 * np.pi) * self.metric.scale).sum()
            base, log_ratio = normal, base + log_ratio - normal
        return Chains(z, base, log_ratio), velocity, squares


def _energy(x: Array) -> Array:
    return np.einsum("ij,ij->i", x, x, dtype=float) / 2


def _trajectory(
    terms: Any,
    data: Any,
    metric: Metric,
    z: jax.Array,
    velocity: jax.Array,
    angles: jax.Array,
    beta: jax.Array,
    n_steps: int,
    *,
    from_prior: bool,
) -> Any:
    """Integrate Hamilton's equations by `n_steps` exact rotations, with kicks between them.

    A rotation is the motion under the standard normal. A kick changes the velocity by the gradient
    of the rest of the log density. Half kicks come first and last. With half rotations at the ends
    instead, a chain far out would gain energy at every try, and never move.
    """
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def residual(z: jax.Array) -> Any:
        log_prior, log_likelihood = jax.vmap(lambda x: terms(x, data, None))(metric.to_x(z, jnp))
        excess = (1 if from_prior else beta) * (log_prior.sum() + (z**2).sum() / 2)
        return excess + beta * log_likelihood.sum(), (log_prior, log_likelihood)

    def step(i: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        z, v, *_ = state
        z, v = jnp.where(i > 0, cos * z + sin * v, z), jnp.where(i > 0, cos * v - sin * z, v)
        force, parts = jax.grad(residual, has_aux=True)(z)
        v += jnp.where((i > 0) & (i < n_steps), 1, 0.5) * angles * force
        return z, v, (force - z) ** 2, *parts

    return jax.lax.fori_loop(0, n_steps + 1, step, (z, velocity, z, z[:, 0], z[:, 0]))
