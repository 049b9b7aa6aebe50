"""Fitting a Gaussian to the posterior by maximising the evidence lower bound.

This is automatic differentiation variational inference (ADVI). The Gaussian has a diagonal
covariance (mean-field) or a full one. Adam follows gradients that are estimated from a few draws,
in compiled chunks of steps, between which the clock is read.
"""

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

# The number of steps in one call of the compiled loop.
CHUNK = 25
# The number of antithetic pairs of draws, z and −z, in one step.
PAIRS = 8
# Adam's learning rates, from first to last, in sds of the current Gaussian.
RATES = (0.1, 0.03, 0.01, 0.003, 0.001)
# The share of max_evaluations that gives the number of pairs on which every stage is scored.
SCORING_SHARE = 0.005
_ADAM = optax.scale_by_adam()


def fit(
    traced: Traced,
    starts: list[Affine],
    fullrank: bool,
    max_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> Fit[Affine]:
    """Run Adam in stages from the best of the `starts`, and return the fit.

    The learning rate falls whenever a stage gains nothing. Each stage works in the coordinates of
    the Gaussian that the previous stage ended with, so the model's units do not matter. It ends
    with the average of its second half. All stages are scored on one fixed set of draws, which
    makes their differences precise.
    """
    density, dim = traced.density, traced.density.dim
    large = dim > LARGEST_DENSE
    n_pairs = max(affordable_draws(density, 512, 4) // (8 if large else 1) + 2, 6)
    half = rng.standard_normal((budget.within(n_pairs, SCORING_SHARE, 6), dim))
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
        rates=RATES[1:] if large else RATES[:-1],  # A single draw per step needs lower rates.
        length=max(shortest, 4 * epoch),
        tolerance=0.01 + 1e-4 * dim,
        max_steps=max_steps,
        budget=budget,
    )


def _in_family(start: Affine, fullrank: bool) -> tuple[Affine, Array | None]:
    """Return the family's member nearest to `start`, and any correlations that it had to drop.

    A mean-field fit still uses those correlations to move its mean along the posterior's ridges.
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
    """Return the Gaussian after about `n_steps` at one rate, and the number of steps taken.

    `shape` holds the correlations that `_in_family` dropped, which steer the steps of the mean.
    """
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
    """Return a tree of arrays as JAX arrays, in the precision of the loops."""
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
    """Run Adam by repeated calls of `loop`, a function that calls `adam_chunk`.

    One draw takes `size` standard normals. Return the mean of the parameters over the second half
    of the steps, and the number of steps taken.
    """
    parameters = jax.tree.map(lambda x: x.astype(traced.dtype), parameters)
    zero, chunks = jax.tree.map(np.zeros_like, parameters), math.ceil(n_steps / CHUNK)
    state = parameters, optax.ScaleByAdamState(np.int32(0), zero, zero), parameters
    for done in range(1, chunks + 1):
        inputs = _step_noise(size, traced.dtype, rng), traced.draw_rows(rng, (CHUNK,))
        weight = 1 / max(done - chunks // 2, 1)
        jax.block_until_ready(state)  # Otherwise the clock would not see the queued work.
        state = traced.run(loop, fixed, (state, inputs, rate, weight), **static)
        traced.count(CHUNK * inputs[0].shape[1])
        if budget.expired:
            break
    return jax.tree.map(lambda x: np.asarray(x, dtype=float), state[2]), done * CHUNK


def adam_chunk(
    loss: Callable[..., Any], state: Any, inputs: Any, rate: float, weight: float
) -> Any:
    """Take `CHUNK` steps on ``loss(parameters, z, rows)``, and return the new state.

    The state holds the parameters, Adam's moments, and a running mean of the parameters. This
    chunk's mean enters the running mean with `weight`.
    """

    def step(carry: Any, step_inputs: Any) -> Any:
        parameters, moments, total = carry
        gradients = jax.grad(loss)(parameters, *step_inputs)
        gradients = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), gradients)
        updates, moments = _ADAM.update(gradients, moments)
        parameters = jax.tree.map(lambda x, update: x - rate * update, parameters, updates)
        return (parameters, moments, jax.tree.map(jnp.add, total, parameters)), None

    start = *state[:2], jax.tree.map(jnp.zeros_like, state[0])
    (parameters, moments, total), _ = jax.lax.scan(step, start, inputs)
    mean = jax.tree.map(lambda old, x: old + weight * (x / CHUNK - old), state[2], total)
    return parameters, moments, mean


def _step_noise(dim: int, dtype: Any, rng: np.random.Generator) -> Array:
    """Return standard normals shaped (step, draw, dim): antithetic pairs, or one draw per step.

    A large model gets the single draw. Drawing would cost as much as its gradient, so the steps of
    a chunk take different windows on one sequence. Each gradient is still as good, and no reported
    bound uses these draws.
    """
    if dim > LARGEST_DENSE:
        windows = sliding_window_view(rng.standard_normal(2 * dim, dtype=dtype), dim)
        return windows[rng.choice(dim, (CHUNK, 1), replace=False)]
    half = rng.standard_normal((CHUNK, PAIRS, dim), dtype=dtype)
    return np.concatenate([half, -half], axis=1)


def _factor(spread: Any, xp: Any = jnp) -> Any:
    """Map free parameters to a positive diagonal, or to a triangular matrix that has one."""
    if spread.ndim == 1:
        return xp.exp(spread)
    # Dividing keeps Adam's jitter in the d²/2 entries from adding up to more than the diagonal's.
    return xp.diag(xp.exp(xp.diag(spread))) + xp.tril(spread, -1) / math.sqrt(len(spread))


def _ascend(terms: Terms, data: Any, maps: tuple[Affine, Affine], chunk: Any) -> Any:
    """Take one chunk of steps on the mean and the scale, relative to the stage's Gaussian."""
    gaussian, steering = maps

    def loss(parameters: Any, z: jax.Array, batch: jax.Array | None) -> jax.Array:
        shift, factor = parameters[0], _factor(parameters[1])
        offsets = Affine(0, factor).linear(z)
        points = steering.to_x(shift) + gaussian.linear(offsets)
        gradient_at = jax.vmap(jax.grad(lambda x: jnp.add(*terms(x, data, batch))))
        gradients = gradient_at(jax.lax.stop_gradient(points))
        # The path derivative of −log q: with it the gradient has no noise at a perfect fit.
        if factor.ndim == 1:
            entropy_gradient = z / factor
        else:
            entropy_gradient = jax.scipy.linalg.solve_triangular(
                factor, z.T, trans="T", lower=True
            ).T
        usable = jnp.isfinite(gradients).all(axis=1, keepdims=True)
        gradients, entropy_gradient = (
            jax.lax.stop_gradient(jnp.where(usable, x, 0)) for x in (gradients, entropy_gradient)
        )
        return -(gradients * points + entropy_gradient * offsets).sum() / len(z)

    return adam_chunk(loss, *chunk)
