"""Fitting a Gaussian to the posterior by maximising the evidence lower bound."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.lib.stride_tricks import sliding_window_view

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.variational.elbo import Bound, Fit, affordable_draws, bound_of, climb
from marglik.numerics.variational.starts import LARGEST_DENSE
from marglik.numerics.variational.traced import Terms, Traced

CHUNK = 25  # steps in one call of the compiled loop
PAIRS = 8  # of opposite draws in one step
RATES = (0.1, 0.03, 0.01, 0.003, 0.001)  # Adam's steps, in sds of the current Gaussian
_ADAM = optax.scale_by_adam()


def fit(
    traced: Traced,
    starts: list[Affine],
    fullrank: bool,
    max_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> Fit[Affine]:
    """Run Adam in stages, lowering its rate whenever a stage gains nothing.

    Each stage works in the coordinates of the Gaussian that the last one ended with, so the
    model's units do not matter, and ends with the average of its second half. Stages are scored
    on one fixed set of draws, which makes their differences precise.
    """
    density, dim = traced.density, traced.density.dim
    large = dim > LARGEST_DENSE
    n_pairs = max(affordable_draws(density, 512, 4) // (8 if large else 1) + 2, 6)
    half = rng.standard_normal((n_pairs, dim))
    fixed = np.concatenate([half, -half])

    def score(gaussian: Affine) -> Bound:
        return bound_of(density, gaussian, fixed)

    candidates = [_in_family(start, fullrank) for start in starts]
    scored = [(score(gaussian), gaussian, shape) for gaussian, shape in candidates]
    bound, gaussian, shape = max(scored, key=lambda entry: entry[0].value)
    epoch = traced.n_rows // traced.batch_size if traced.batch_size else 1
    # A large model gains slowly, and a short stage's gain is lost in the noise of its score.
    shortest = int(np.clip(max_steps // 30, 500, 1500)) if large else 200
    return climb(
        gaussian,
        bound,
        lambda q, rate, n_steps: stage(traced, q, shape, rate, n_steps, rng, budget),
        score,
        rates=RATES[1:] if large else RATES[:-1],  # one draw a step needs lower ones
        length=max(shortest, 4 * epoch),
        tolerance=0.01 + 1e-4 * dim,
        max_steps=max_steps,
        budget=budget,
    )


def _in_family(start: Affine, fullrank: bool) -> tuple[Affine, Array | None]:
    """The member of the family nearest to `start`, and the correlations that it had to drop.

    A mean-field fit still uses those to move its mean along the posterior's ridges.
    """
    center, scale = start.center, start.scale
    if fullrank:
        return Affine(center, np.diag(scale) if scale.ndim == 1 else scale), None
    if scale.ndim == 1:
        return start, None
    sd = 1 / np.linalg.norm(np.linalg.inv(scale), axis=0)
    return Affine(center, sd), scale / sd[:, None]


def stage(
    traced: Traced,
    gaussian: Affine,
    shape: Array | None,
    rate: float,
    n_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Affine, int]:
    """The Gaussian after about `n_steps` at one rate, and the number of steps taken."""
    dim = len(gaussian.center)
    steering = gaussian.scale if shape is None else gaussian.scale[:, None] * shape
    maps = on_device(traced, (gaussian, Affine(gaussian.center, steering)))
    zero = np.zeros(dim), np.zeros(gaussian.scale.shape)
    (shift, spread), taken = adam(traced, _ascend, maps, zero, dim, rate, n_steps, rng, budget)
    with np.errstate(over="ignore", invalid="ignore"):
        factor = _factor(spread, np)
        scale = gaussian.scale * factor if factor.ndim == 1 else gaussian.scale @ factor
        return Affine(Affine(gaussian.center, steering).to_x(shift), scale), taken


def on_device(traced: Traced, arrays: Any) -> Any:
    """A tree of arrays, in the precision of the loops."""
    return jax.tree.map(lambda x: jnp.asarray(x.astype(traced.dtype)), arrays)


def adam(
    traced: Traced,
    loop: Callable[..., Any],
    fixed: Any,
    parameters: Any,
    size: int,
    rate: float,
    n_steps: int,
    rng: np.random.Generator,
    budget: Budget,
    **static: Any,
) -> tuple[Any, int]:
    """Run a `loop` around `adam_chunk`, with `size` normals a draw.

    Returns the mean of the parameters over the second half, and the number of steps taken.
    """
    parameters = jax.tree.map(lambda x: x.astype(traced.dtype), parameters)
    zero, chunks = jax.tree.map(np.zeros_like, parameters), math.ceil(n_steps / CHUNK)
    state = parameters, optax.ScaleByAdamState(np.int32(0), zero, zero), parameters
    for done in range(1, chunks + 1):
        inputs = _step_noise(size, traced.dtype, rng), traced.draw_rows(rng, (CHUNK,))
        weight = 1 / max(done - chunks // 2, 1)
        jax.block_until_ready(state)  # or the clock would not see the work that is queued
        state = traced.run(loop, fixed, (state, inputs, rate, weight), **static)
        traced.count(CHUNK * inputs[0].shape[1])
        if budget.expired:
            break
    return jax.tree.map(lambda x: np.asarray(x, dtype=float), state[2]), done * CHUNK


def adam_chunk(
    loss: Callable[..., Any], state: Any, inputs: Any, rate: float, weight: float
) -> Any:
    """Steps on ``loss(parameters, z, rows)``. Their mean enters the running one with `weight`."""

    def step(carry: Any, now: Any) -> Any:
        parameters, moments, total = carry
        slopes = jax.grad(loss)(parameters, *now)
        slopes = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), slopes)
        updates, moments = _ADAM.update(slopes, moments)
        parameters = jax.tree.map(lambda x, update: x - rate * update, parameters, updates)
        return (parameters, moments, jax.tree.map(jnp.add, total, parameters)), None

    start = *state[:2], jax.tree.map(jnp.zeros_like, state[0])
    (parameters, moments, total), _ = jax.lax.scan(step, start, inputs)
    mean = jax.tree.map(lambda old, x: old + weight * (x / CHUNK - old), state[2], total)
    return parameters, moments, mean


def _step_noise(dim: int, dtype: Any, rng: np.random.Generator) -> Array:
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


def _ascend(terms: Terms, data: Any, maps: tuple[Affine, Affine], chunk: Any) -> Any:
    gaussian, steering = maps

    def loss(parameters: Any, z: jax.Array, batch: jax.Array | None) -> jax.Array:
        shift, factor = parameters[0], _factor(parameters[1])
        offsets = Affine(0, factor).linear(z)
        points = steering.to_x(shift) + gaussian.linear(offsets)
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

    return adam_chunk(loss, *chunk)
