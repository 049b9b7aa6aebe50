"""Moving many points by gradient steps, while keeping account of the volume that they fill."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.frontend.backends.minibatch import Density, Terms
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint as exact_log_joint
from marglik.numerics.variational.starts import Gaussian

CHUNK_STEPS, CHUNK_ELEMENTS = 50, 2**21  # bounds on one call of the compiled loop
POWER_STEPS = 8  # of the power method at each checkpoint; it carries on from the last one
CURVATURE_CHECKS = 20  # checkpoints at which a run with Hutchinson's estimate measures curvature
DIFFERENCE = 1e-3  # of finite differences, in units of √(step size)

# The largest step size times curvature under which each account of the entropy is a bound.
STEP_LIMITS = {"exact": 1.0, "hutchinson": 0.683802}


@dataclass(frozen=True)
class Path:
    """What a run recorded. Arrays by step include step 0, the start.

    Attributes
    ----------
    log_joint
        (step, chain), on all the data. NaN where it was not `evaluated`.
    log_volume
        (step − 1, chain): log det(I − αH) of each step, or its stochastic lower bound.
    stiffness
        (step − 1, chain): α times the largest curvature; 0 where it was not measured.
    positions
        The points at each checkpoint that was reached.
    """

    step_sizes: Array
    log_joint: Array
    evaluated: Array
    log_volume: Array
    stiffness: Array
    positions: dict[int, Array]


@dataclass(frozen=True)
class Mover:
    """The steps ``z ← z − α∇U + √(2α)·noise`` in the coordinates of `frame`."""

    density: Density
    frame: Gaussian
    entropy: str
    noisy: bool

    def curvature(self, points: Array, rng: np.random.Generator) -> Array:
        """The largest curvature at each point, in absolute value."""
        z, probes = self.frame.locate(points), rng.standard_normal(points.shape)
        step_size = 1e-6  # sets only the width of the finite differences
        for _ in range(3):
            stiffness, probes = self._stiffness(z, probes, step_size, rng)
            curvature = stiffness / step_size
            usable = curvature[np.isfinite(curvature) & (curvature > 0)]
            step_size = 1 / np.median(usable) if len(usable) else step_size
        return curvature

    def run(
        self,
        points: Array,
        step_sizes: Array,
        checkpoints: Array,
        rng: np.random.Generator,
        budget: Budget,
        give_up: bool = False,
    ) -> Path:
        """Take the steps, or stop at a checkpoint if time is up.

        With `give_up`, also stop as soon as the step condition has failed.
        """
        target, n_steps = self.density.target, len(step_sizes)
        log_joint = np.full((n_steps + 1, len(points)), np.nan)
        log_volume, stiffness = np.zeros((2, n_steps, len(points)))
        evaluated = np.full(n_steps + 1, self.density.is_exact)
        z: Any = self.frame.locate(points).astype(self.density.dtype)
        probes, positions = rng.standard_normal(points.shape), {0: points}
        size = chunk_size(points)
        every = math.ceil(len(checkpoints) / CURVATURE_CHECKS)

        def evaluate(step: int) -> None:
            log_joint[step] = exact_log_joint(target, positions[step])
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
                if self.density.is_exact:
                    log_joint[span] = values - target.log_prior_mass
            with np.errstate(invalid="ignore", over="ignore"):
                positions[step] = self.frame.place(np.asarray(z, dtype=float))
            budget.report("Taking gradient steps", step / n_steps)
            failed = not (stiffness[first:step] < STEP_LIMITS[self.entropy]).all()
            if budget.expired or (give_up and failed):
                break
        evaluate(step)
        if self.entropy == "hutchinson":
            last = self._stiffness(z, probes, step_sizes[step - 1], rng)[0]
            stiffness[step - 1] = np.maximum(stiffness[step - 1], last)
        return Path(
            step_sizes[:step],
            log_joint[: step + 1],
            evaluated[: step + 1],
            log_volume[:step],
            stiffness[:step],
            positions,
        )

    def chunk(self, z: Any, step_sizes: Array, size: int, rng: np.random.Generator) -> Any:
        """Up to `size` steps. Inputs are padded to that, so that the loop compiles once."""
        count, dtype, exact = len(step_sizes), self.density.dtype, self.entropy == "exact"
        noise, signs = np.zeros((size, *z.shape), dtype), None
        if self.noisy:
            rng.standard_normal(out=noise[:count], dtype=dtype)  # type: ignore[call-overload]
        if not exact:
            signs = np.zeros(noise.shape, dtype=bool)
            signs[:count] = rng.integers(2, size=(count, *z.shape), dtype=bool)
        rows = self.density.draw_rows(rng, (size, len(z)))
        inputs = (np.resize(step_sizes, size).astype(dtype), noise, signs, rows)
        z, records = self.density.run(_advance, self.frame, z, inputs, count, **self._options)
        self._count(count * len(z), z.shape[1] if exact else 1)
        return z, np.asarray(records)[:count].swapaxes(0, 1)

    def _stiffness(
        self, z: Any, probes: Any, step_size: float, rng: np.random.Generator
    ) -> tuple[Array, Any]:
        rows, dtype = self.density.draw_rows(rng, (len(z),)), self.density.dtype
        arguments = (np.asarray(x, dtype) for x in (z, probes, step_size))
        norms, probes = self.density.run(_power, self.frame, *arguments, rows, **self._options)
        self._count(POWER_STEPS * len(z), 1)
        return np.asarray(norms, dtype=float), probes

    @property
    def _options(self) -> dict[str, bool]:
        return {"differences": self.density.is_exact}

    def _count(self, points: int, products: int) -> None:
        """A product with the Hessian counts as two gradients."""
        self.density.count(points * (1 + 2 * products))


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


def _energy(terms: Terms, data: Any, frame: Gaussian, rows: Any, z: jax.Array) -> jax.Array:
    return -jnp.add(*terms(frame.place(z), data, rows))


def _advance(
    terms: Terms,
    data: Any,
    frame: Gaussian,
    start: jax.Array,
    inputs: Any,
    count: int,
    *,
    differences: bool,
) -> tuple[jax.Array, jax.Array]:
    """Take `count` steps, recording the log joint, change of volume and stiffness before each."""

    def move(z: jax.Array, step_size: Any, noise: Any, signs: Any, rows: Any) -> Any:
        energy = partial(_energy, terms, data, frame, rows)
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
        now = jax.tree.map(lambda x: x[i], inputs)
        z, record = jax.vmap(move, (0, None, 0, 0, 0), (0, 1))(carry[0], *now)
        return z, carry[1].at[i].set(record)

    return jax.lax.fori_loop(0, count, step, (start, jnp.zeros((len(inputs[0]), 3, len(start)))))


def _power(
    terms: Terms,
    data: Any,
    frame: Gaussian,
    points: jax.Array,
    probes: jax.Array,
    step_size: Any,
    rows: Any,
    *,
    differences: bool,
) -> tuple[jax.Array, jax.Array]:
    """The power method for the largest eigenvalue of αH in absolute value, at each point."""

    def iterate(z: jax.Array, probe: jax.Array, batch: Any) -> Any:
        energy = partial(_energy, terms, data, frame, batch)

        def step(_: int, carry: Any) -> Any:
            product = _expand(energy, z, carry[1][None], step_size, differences)[2][0]
            norm = jnp.linalg.norm(product)
            return norm, jnp.where(norm > 0, product / norm, carry[1])

        start = (jnp.zeros((), z.dtype), probe / jnp.linalg.norm(probe))
        return jax.lax.fori_loop(0, POWER_STEPS, step, start)

    return jax.vmap(iterate)(points, probes, rows)
