"""Fitting a Gaussian to the posterior by maximising the evidence lower bound."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.lib.stride_tricks import sliding_window_view

from marglik.compat import Array
from marglik.frontend import Target
from marglik.frontend.backends.minibatch import Density, Terms
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.variational.elbo import Bound, Fit, affordable_draws, climb
from marglik.numerics.variational.starts import LARGEST_DENSE, Gaussian, prior_fit

CHUNK = 25  # steps in one call of the compiled loop
PAIRS = 8  # of opposite draws in one step
RATES = (0.1, 0.03, 0.01, 0.003, 0.001)  # Adam's steps, in sds of the current Gaussian
_ADAM = optax.scale_by_adam()


def log_densities(target: Target, gaussian: Gaussian, z: Array) -> tuple[Array, Array]:
    """The log joint on all the data, in float64, and the Gaussian's own log density."""
    return log_joint(target, gaussian.place(z)), gaussian.log_density(z)


def fit(
    density: Density,
    starts: list[Gaussian],
    fullrank: bool,
    max_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> Fit[Gaussian]:
    """Run Adam in stages, lowering its rate whenever a stage gains nothing.

    Each stage works in the coordinates of the Gaussian that the last one ended with, so the
    model's units do not matter, and ends with the average of its second half. Stages are scored
    on one fixed set of draws, which makes their differences precise.
    """
    target, dim = density.target, density.target.dim
    large = dim > LARGEST_DENSE
    n_pairs = max(affordable_draws(target, 512, 4) // (8 if large else 1) + 2, 6)
    half = rng.standard_normal((n_pairs, dim))
    fixed = np.concatenate([half, -half])

    def score(gaussian: Gaussian) -> Bound:
        return Bound.of(*log_densities(target, gaussian, fixed))

    candidates = [_in_family(start, fullrank) for start in starts]
    scored = [(score(gaussian), gaussian, shape) for gaussian, shape in candidates]
    bound, gaussian, shape = max(scored, key=lambda entry: entry[0].value)
    epoch = density.n_rows // density.batch_size if density.batch_size else 1
    # A large model gains slowly, and a short stage's gain is lost in the noise of its score.
    shortest = int(np.clip(max_steps // 30, 500, 1500)) if large else 200
    return climb(
        gaussian,
        bound,
        lambda q, rate, n_steps: stage(density, q, shape, rate, n_steps, rng, budget),
        score,
        rates=RATES[1:] if large else RATES[:-1],  # one draw a step needs lower ones
        length=max(shortest, 4 * epoch),
        tolerance=0.01 + 1e-4 * dim,
        max_steps=max_steps,
        budget=budget,
    )


def starts_from(
    target: Target, laplace: list[Gaussian], rng: np.random.Generator
) -> list[Gaussian]:
    """Gaussians to start from. Narrowed copies serve where a mode is flat or has a steep side."""
    if laplace:
        return [
            Gaussian(f.center, f.scale * shrink) for f in laplace[:8] for shrink in (1, 0.3, 0.03)
        ]
    center, spread = prior_fit(target, rng, 16)
    initial = target.compiled.initial_point
    if target.dim > LARGEST_DENSE:
        # A network ends higher if its weights start near zero; the jitter tells its units apart.
        jittered = initial + 0.03 * spread * rng.standard_normal(target.dim)
        return [Gaussian(c, 0.1 * spread) for c in (jittered, center)]
    return [Gaussian(c, s * spread) for c in (center, initial) for s in (1, 0.1, 0.01, 0.001)]


def _in_family(start: Gaussian, fullrank: bool) -> tuple[Gaussian, Array | None]:
    """The member of the family nearest to `start`, and the correlations that it had to drop.

    A mean-field fit still uses those to move its mean along the posterior's ridges.
    """
    center, scale = start
    if fullrank:
        return Gaussian(center, np.diag(scale) if scale.ndim == 1 else scale), None
    if scale.ndim == 1:
        return start, None
    sd = 1 / np.linalg.norm(np.linalg.inv(scale), axis=0)
    return Gaussian(center, sd), scale / sd[:, None]


def stage(
    density: Density,
    gaussian: Gaussian,
    shape: Array | None,
    rate: float,
    n_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Gaussian, int]:
    """The Gaussian after about `n_steps` at one rate, and the number of steps taken."""
    dim = len(gaussian.center)
    steering = gaussian.scale if shape is None else gaussian.scale[:, None] * shape
    frames = jax.tree.map(
        lambda x: jnp.asarray(x.astype(density.dtype)),
        (gaussian, Gaussian(gaussian.center, steering)),
    )
    zero = (np.zeros(dim, density.dtype), np.zeros(gaussian.scale.shape, density.dtype))
    state = (zero, optax.ScaleByAdamState(np.int32(0), zero, zero), zero)
    chunks = math.ceil(n_steps / CHUNK)
    for done in range(1, chunks + 1):
        noise = step_noise(dim, density.dtype, rng)
        weight = 1 / max(done - chunks // 2, 1)
        rows = density.draw_rows(rng, (CHUNK,))
        jax.block_until_ready(state)  # or the clock would not see the work that is queued
        state = density.run(_ascend, frames, state, noise, rows, rate, weight)
        density.count(CHUNK * noise.shape[1])
        if budget.expired:
            break
    shift, spread = (np.asarray(x, dtype=float) for x in state[2])
    with np.errstate(over="ignore", invalid="ignore"):
        factor = _factor(spread, np)
        scale = gaussian.scale * factor if factor.ndim == 1 else gaussian.scale @ factor
        return Gaussian(Gaussian(gaussian.center, steering).place(shift), scale), done * CHUNK


def step_noise(dim: int, dtype: Any, rng: np.random.Generator) -> Array:
    """Standard normals shaped (step, draw, dim): opposite pairs, or one draw for a large model.

    There, drawing would cost as much as the gradient, so the steps of a chunk take different
    windows on one sequence. Each gradient is still as good, and no reported bound uses them.
    """
    if dim > LARGEST_DENSE:
        windows = sliding_window_view(rng.standard_normal(2 * dim, dtype=dtype), dim)
        return windows[rng.choice(dim, (CHUNK, 1), replace=False)]
    half = rng.standard_normal((CHUNK, PAIRS, dim), dtype=dtype)
    return np.concatenate([half, -half], axis=1)


def _factor(spread: Any, xp: Any = jnp) -> Any:
    """A positive diagonal, or a triangular matrix with one, from free parameters."""
    if spread.ndim == 1:
        return xp.exp(spread)
    # Dividing keeps Adam's jitter in the d²/2 entries from adding up to more than the diagonal's.
    return xp.diag(xp.exp(xp.diag(spread))) + xp.tril(spread, -1) / math.sqrt(len(spread))


def _ascend(
    terms: Terms,
    data: Any,
    frames: tuple[Gaussian, Gaussian],
    state: Any,
    noise: jax.Array,
    rows: jax.Array | None,
    rate: float,
    weight: float,
) -> Any:
    """A chunk of Adam steps. Its mean parameters enter the running average with `weight`."""
    gaussian, steering = frames

    def loss(parameters: Any, z: jax.Array, batch: jax.Array | None) -> jax.Array:
        shift, factor = parameters[0], _factor(parameters[1])
        offsets = Gaussian(0, factor).stretch(z)
        points = steering.place(shift) + gaussian.stretch(offsets)
        slope = jax.vmap(jax.grad(lambda x: jnp.add(*terms(x, data, batch))))
        slopes = slope(jax.lax.stop_gradient(points))
        # The path derivative of −log q: with it the gradient has no noise at a perfect fit.
        if factor.ndim == 1:
            push = z / factor
        else:
            push = jax.scipy.linalg.solve_triangular(factor, z.T, trans="T", lower=True).T
        usable = jnp.isfinite(slopes).all(axis=1, keepdims=True)
        slopes, push = (jax.lax.stop_gradient(jnp.where(usable, x, 0)) for x in (slopes, push))
        return -(slopes * points + push * offsets).sum() / len(z)

    def step(carry: Any, inputs: Any) -> Any:
        parameters, adam, total = carry
        updates, adam = _ADAM.update(jax.grad(loss)(parameters, *inputs), adam)
        parameters = jax.tree.map(lambda x, update: x - rate * update, parameters, updates)
        return (parameters, adam, jax.tree.map(jnp.add, total, parameters)), None

    parameters, adam, average = state
    start = (parameters, adam, jax.tree.map(jnp.zeros_like, parameters))
    (parameters, adam, total), _ = jax.lax.scan(step, start, (noise, rows))
    average = jax.tree.map(lambda old, x: old + weight * (x / len(noise) - old), average, total)
    return parameters, adam, average
