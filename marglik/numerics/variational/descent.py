"""Moving many points by gradient steps, while keeping account of their entropy.

The points start as draws of a known distribution. A step of size α on the energy U, which is minus
the log joint, changes the log volume around a point by log det(I − αH), where H is the Hessian of
U. The sum of these changes tracks the entropy. Adding the mean log joint gives a lower bound on the
log evidence at every step. A stiffness is α times the largest curvature.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint as exact_log_joint
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.variational.traced import Terms, Traced

# The most steps in one call of the compiled loop.
CHUNK_STEPS = 50
# The limit on steps times chains times coordinates in one such call.
CHUNK_ELEMENTS = 2**21
# The steps of the power method at each checkpoint. It carries on from the previous checkpoint.
POWER_STEPS = 8
# The most checkpoints at which a run with Hutchinson's estimate measures the curvature.
CURVATURE_CHECKS = 20
# The width of the finite differences, in units of √(step size).
DIFFERENCE = 1e-3

# The largest step size times curvature under which each account of the entropy is a bound.
STEP_LIMITS = {"exact": 1.0, "hutchinson": 0.683802}


@dataclass(frozen=True)
class Run:
    """What a run recorded. Arrays by step include step 0, the start.

    Attributes
    ----------
    initial_entropy
        One term per chain, −log q₀, in whitened coordinates.
    log_joint
        (step, chain), on all the data. NaN where it was not `evaluated`.
    log_volume
        (step − 1, chain): log det(I − αH) of each step, or its stochastic lower bound.
    stiffnesses
        (step − 1, chain): α times the largest curvature; 0 where it was not measured.
    positions
        The points at each checkpoint that was reached.
    """

    descent: Descent
    initial_entropy: Array
    step_sizes: Array
    log_joint: Array
    evaluated: Array
    log_volume: Array
    stiffnesses: Array
    positions: dict[int, Array]

    def lost(self, last: int) -> Array:
        """A mask of the chains that met a non-finite value by step `last`."""
        values = self.log_joint[: last + 1][self.evaluated[: last + 1]]
        return ~(np.isfinite(values).all(axis=0) & np.isfinite(self.log_volume[:last]).all(axis=0))

    def stiffness(self, last: int) -> float:
        """The largest step size times curvature that was seen before step `last`."""
        seen = self.stiffnesses[:last]
        return float(np.where(np.isnan(seen), np.inf, seen).max(initial=0))

    def entropy(self, chains: Array) -> Array:
        """One term per step and chain, whose mean over the chains bounds the entropy.

        Noise adds entropy by the entropy-power inequality. That recursion is convex, so it is
        applied to the mean; each chain's term is the mean plus its influence, to first order,
        which is what a standard error needs.
        """
        dim = len(self.descent.affine.center)
        terms = [self.initial_entropy[chains]]
        for step_size, change in zip(self.step_sizes, self.log_volume[:, chains], strict=True):
            term = terms[-1] + change
            if self.descent.noisy:
                before = 2 * term.mean() / dim
                after = np.logaddexp(before, math.log(4 * math.pi * math.e * step_size))
                term = dim / 2 * after + np.exp(before - after) * (term - term.mean())
            terms.append(term)
        return np.array(terms) + self.descent.affine.log_det

    def curves(self, last: int = 0) -> xr.Dataset:
        """The bound and its parts by step and chain, without the chains lost by step `last`."""
        chains = ~self.lost(last)
        chains = chains if chains.sum() > 1 else np.ones_like(chains)
        with np.errstate(all="ignore"):
            entropy = self.entropy(chains)[self.evaluated]
            log_joint = self.log_joint[self.evaluated][:, chains]
            parts = {"bound": log_joint + entropy, "entropy": entropy, "log_joint": log_joint}
        return xr.Dataset(
            {name: (("step", "chain"), values) for name, values in parts.items()},
            {"step": np.flatnonzero(self.evaluated)},
        )


@dataclass(frozen=True)
class Descent:
    """The steps ``z ← z − α∇U + √(2α)·noise`` in the coordinates of `affine`."""

    traced: Traced
    affine: Affine
    entropy: str
    noisy: bool

    def curvature(self, points: Array, rng: np.random.Generator) -> Array:
        """The largest curvature at each point, in absolute value."""
        z, probes = self.affine.to_z(points), rng.standard_normal(points.shape)
        step_size = 1e-6  # sets only the width of the finite differences
        for _ in range(3):
            stiffness, probes = self._stiffness(z, probes, step_size, rng)
            curvature = stiffness / step_size
            usable = curvature[np.isfinite(curvature) & (curvature > 0)]
            step_size = 1 / np.median(usable) if len(usable) else step_size
        return curvature

    def run(
        self,
        start: tuple[Array, Array],
        step_sizes: Array,
        checkpoints: Array,
        rng: np.random.Generator,
        budget: Budget,
        give_up: bool,
    ) -> Run:
        """Take gradient steps, and return what was recorded up to the last checkpoint reached.

        `start` holds the points and their log density under the distribution that they were drawn
        from. The run stops early if time is up. With `give_up`, it also stops as soon as a
        stiffness reaches its limit in `STEP_LIMITS`.
        """
        (points, log_q), density, n_steps = start, self.traced.density, len(step_sizes)
        log_joint = np.full((n_steps + 1, len(points)), np.nan)
        log_volume, stiffness = np.zeros((2, n_steps, len(points)))
        evaluated = np.full(n_steps + 1, self.traced.is_exact)
        z: Any = self.affine.to_z(points).astype(self.traced.dtype)
        probes, positions = rng.standard_normal(points.shape), {0: points}
        size = chunk_size(points)
        every = math.ceil(len(checkpoints) / CURVATURE_CHECKS)

        def evaluate(step: int) -> None:
            log_joint[step] = exact_log_joint(density, positions[step])
            evaluated[step] = True

        step = 0
        for number, stop in enumerate(map(int, checkpoints)):
            first = step
            if not evaluated[step]:
                evaluate(step)
            if self.entropy == "hutchinson" and number % every == 0:
                stiffness[step], probes = self._stiffness(z, probes, step_sizes[step], rng)
            while step < stop and not (step > first and budget.expired):
                span = slice(step, step := min(step + size, stop))
                z, (values, log_volume[span], measured) = self.chunk(z, step_sizes[span], size, rng)
                stiffness[span] = np.maximum(stiffness[span], measured)
                if self.traced.is_exact:
                    log_joint[span] = values - self.traced.log_prior_mass
            with np.errstate(invalid="ignore", over="ignore"):
                positions[step] = self.affine.to_x(np.asarray(z, dtype=float))
            budget.report("Taking gradient steps", step / n_steps)
            failed = not (stiffness[first:step] < STEP_LIMITS[self.entropy]).all()
            if budget.expired or (give_up and failed):
                break
        evaluate(step)
        if self.entropy == "hutchinson":
            last = self._stiffness(z, probes, step_sizes[step - 1], rng)[0]
            stiffness[step - 1] = np.maximum(stiffness[step - 1], last)
        records = log_joint[: step + 1], evaluated[: step + 1], log_volume[:step], stiffness[:step]
        return Run(self, -log_q - self.affine.log_det, step_sizes[:step], *records, positions)

    def chunk(self, z: Any, step_sizes: Array, size: int, rng: np.random.Generator) -> Any:
        """Take up to `size` steps, and return the new points and the records of `_advance`.

        The inputs are padded to `size`, so that the loop compiles only once.
        """
        count, dtype, exact = len(step_sizes), self.traced.dtype, self.entropy == "exact"
        noise, signs = np.zeros((size, *z.shape), dtype), None
        if self.noisy:
            rng.standard_normal(out=noise[:count], dtype=dtype)  # type: ignore[call-overload]
        if not exact:
            signs = np.zeros(noise.shape, dtype=bool)
            signs[:count] = rng.integers(2, size=(count, *z.shape), dtype=bool)
        rows = self.traced.draw_rows(rng, (size, len(z)))
        inputs = (np.resize(step_sizes, size).astype(dtype), noise, signs, rows)
        work = {"points": count * len(z), "products": z.shape[1] if exact else 1}
        z, records = self._loop(_advance, z, inputs, count, **work)
        return z, np.asarray(records)[:count].swapaxes(0, 1)

    def _stiffness(
        self, z: Any, probes: Any, step_size: float, rng: np.random.Generator
    ) -> tuple[Array, Any]:
        """Return the stiffness at each point, and the probes from which to continue."""
        rows, dtype = self.traced.draw_rows(rng, (len(z),)), self.traced.dtype
        arguments = (np.asarray(x, dtype) for x in (z, probes, step_size))
        norms, probes = self._loop(_power, *arguments, rows, points=POWER_STEPS * len(z))
        return np.asarray(norms, dtype=float), probes

    def _loop(self, loop: Any, *arguments: Any, points: int, products: int = 1) -> Any:
        """Run a compiled loop, and count its work. A Hessian product counts as two gradients."""
        self.traced.count(points * (1 + 2 * products))
        return self.traced.run(loop, self.affine, *arguments, differences=self.traced.is_exact)


def chunk_size(points: Array) -> int:
    """How many steps one call of the compiled loop takes."""
    return int(np.clip(CHUNK_ELEMENTS // points.size, 1, CHUNK_STEPS))


def _expand(
    energy: Any, z: jax.Array, directions: jax.Array, step_size: Any, differences: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The energy, its gradient, and αH times each of the `directions`.

    JAX's second derivatives of some graphs, such as a Gaussian process's, are silently wrong.
    Differences of the gradient are safe, but need float64, and cost half as much again.
    """
    both = jax.value_and_grad(energy)
    if not differences:
        (value, gradient), linear = jax.linearize(both, z)
        return value, gradient, step_size * jax.vmap(linear)(directions)[1]
    width = DIFFERENCE * jnp.sqrt(step_size)
    offsets = jnp.concatenate([jnp.zeros_like(z)[None], directions, -directions])
    values, gradients = jax.vmap(both)(z + width * offsets)
    ahead, behind = jnp.split(gradients[1:], 2)
    return values[0], gradients[0], step_size * (ahead - behind) / (2 * width)


def _energy(terms: Terms, data: Any, affine: Affine, rows: Any, z: jax.Array) -> jax.Array:
    return -jnp.add(*terms(affine.to_x(z), data, rows))


def _advance(
    terms: Terms,
    data: Any,
    affine: Affine,
    start: jax.Array,
    inputs: Any,
    count: int,
    differences: bool,
) -> tuple[jax.Array, jax.Array]:
    """Take `count` steps, recording the log joint, change of volume and stiffness before each."""

    def move(z: jax.Array, step_size: Any, noise: Any, signs: Any, rows: Any) -> Any:
        energy = partial(_energy, terms, data, affine, rows)
        directions = jnp.eye(len(z)) if signs is None else jnp.where(signs, 1.0, -1.0)[None]
        value, gradient, products = _expand(energy, z, directions, step_size, differences)
        if signs is None:
            eigenvalues = jnp.linalg.eigvalsh(products)
            log_volume, stiffness = jnp.log(abs(1 - eigenvalues)).sum(), eigenvalues[-1]
        else:
            # log(1 − x) ≥ −x − x² for x ≤ 0.68. Taylor's ½ on the square would lose the bound.
            log_volume = -(directions * products + products**2).sum()
            stiffness = (directions * products).mean()  # the largest is at least the mean
        moved = z - step_size * gradient + jnp.sqrt(2 * step_size) * noise
        return moved, jnp.stack([-value, log_volume, stiffness])

    def step(i: int, carry: Any) -> Any:
        step_inputs = jax.tree.map(lambda x: x[i], inputs)
        z, record = jax.vmap(move, (0, None, 0, 0, 0), (0, 1))(carry[0], *step_inputs)
        return z, carry[1].at[i].set(record)

    return jax.lax.fori_loop(0, count, step, (start, jnp.zeros((len(inputs[0]), 3, len(start)))))


def _power(
    terms: Terms,
    data: Any,
    affine: Affine,
    points: jax.Array,
    probes: jax.Array,
    step_size: Any,
    rows: Any,
    differences: bool,
) -> tuple[jax.Array, jax.Array]:
    """The power method for the largest eigenvalue of αH in absolute value, at each point."""

    def iterate(z: jax.Array, probe: jax.Array, batch: Any) -> Any:
        energy = partial(_energy, terms, data, affine, batch)

        def step(_: int, carry: Any) -> Any:
            product = _expand(energy, z, carry[1][None], step_size, differences)[2][0]
            norm = jnp.linalg.norm(product)
            return norm, jnp.where(norm > 0, product / norm, carry[1])

        start = (jnp.zeros((), z.dtype), probe / jnp.linalg.norm(probe))
        return jax.lax.fori_loop(0, POWER_STEPS, step, start)

    return jax.vmap(iterate)(points, probes, rows)
