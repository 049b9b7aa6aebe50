"""Fitting a Gaussian whose per-row coordinates come from an encoder of that row's data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from marglik.compat import Array
from marglik.frontend.backends.minibatch import Density, Terms
from marglik.frontend.graph.terms import Block
from marglik.numerics.budget import Budget
from marglik.numerics.variational.advi import CHUNK, log_densities, step_noise
from marglik.numerics.variational.elbo import Bound, Fit, affordable_draws, climb
from marglik.numerics.variational.starts import LARGEST_DENSE, Gaussian, prior_fit

RATES = (0.03, 0.01, 0.003)  # Adam's steps: in log sds, and in the encoder's unit-scale weights
MEAN_UNIT = 0.3  # of a weight's steps, in prior sds
_ADAM = optax.scale_by_adam()


class Posterior(NamedTuple):
    """q's parameters: those of the shared coordinates, and the encoder's (weight, bias) pairs."""

    shift: Any
    log_sd: Any
    encoder: list[tuple[Any, Any]]


def encoded(encoder: Sequence[tuple[Any, Any]], features: Any, xp: Any = np) -> tuple[Any, Any]:
    """The mean and log sd of each row's code.

    Dividing by the root of a layer's inputs keeps weights, and so Adam's steps, of one size.
    """
    for i, (weight, bias) in enumerate(encoder):
        features = (xp.tanh(features) if i else features) @ weight / math.sqrt(len(weight)) + bias
    mean, log_sd = xp.split(features, 2, axis=-1)
    return mean, log_sd


def fit(
    density: Density,
    latent: Block,
    features: Array,
    hidden: Sequence[int],
    max_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Fit[Posterior], Gaussian]:
    """The search, and the Gaussian that it ends with over all the target's coordinates."""
    target, start = density.target, latent.span.start
    large = target.dim > LARGEST_DENSE
    spread = np.delete(prior_fit(target, rng, 16).scale, latent.span)
    frame = Gaussian(np.delete(target.compiled.initial_point, latent.span), MEAN_UNIT * spread)
    widths = [features.shape[1], *hidden, 2 * math.prod(latent.shape[1:])]
    encoder = [(rng.standard_normal(shape), np.zeros(shape[1])) for shape in pairwise(widths)]
    encoder[-1][0][:, widths[-1] // 2 :] = 0  # every code starts with sd 1
    first = Posterior(rng.standard_normal(len(spread)), np.full(len(spread), -2.0), encoder)
    half = rng.standard_normal((affordable_draws(target, 512, 2), target.dim))
    fixed = np.concatenate([half, -half])
    on_device = jax.tree.map(lambda x: jnp.asarray(x.astype(density.dtype)), (frame, features))
    size = len(spread) + (density.batch_size or len(features)) * widths[-1] // 2

    def stage(q: Posterior, rate: float, n_steps: int) -> tuple[Posterior, int]:
        q = jax.tree.map(lambda x: x.astype(density.dtype), q)
        zero = jax.tree.map(np.zeros_like, q)
        state, chunks = (
            (q, optax.ScaleByAdamState(np.int32(0), zero, zero), q),
            -(-n_steps // CHUNK),
        )
        for done in range(1, chunks + 1):
            inputs = step_noise(size, density.dtype, rng), density.draw_rows(rng, (CHUNK,))
            weight = 1 / max(done - chunks // 2, 1)
            jax.block_until_ready(state)  # or the clock would not see the work that is queued
            state = density.run(_ascend, *on_device, state, inputs, rate, weight, start=start)
            density.count(CHUNK * inputs[0].shape[1])
            if budget.expired:
                break
        return jax.tree.map(lambda x: np.asarray(x, dtype=float), state[2]), done * CHUNK

    @np.errstate(over="ignore", invalid="ignore")
    def gaussian(q: Posterior) -> Gaussian:
        return _gaussian(q, frame, features, start, np)

    def score(q: Posterior) -> Bound:
        return Bound.of(*log_densities(target, gaussian(q), fixed))

    search = climb(
        first,
        score(first),
        stage,
        score,
        rates=RATES,
        length=max(500, 4 * len(features) // (density.batch_size or len(features))),
        tolerance=0.01 + (1e-4 * target.n_observations if large else 0),
        max_steps=max_steps,
        budget=budget,
    )
    return search, gaussian(search.q)


def _gaussian(q: Posterior, frame: Gaussian, features: Any, start: int, xp: Any) -> Gaussian:
    """q over the shared coordinates and, from `start` on among them, the codes of `features`."""
    mean, log_sd = encoded(q.encoder, features, xp)
    parts = (frame.place(q.shift), mean), (frame.stretch(xp.exp(q.log_sd)), xp.exp(log_sd))
    return Gaussian(*(xp.concatenate([x[:start], own.ravel(), x[start:]]) for x, own in parts))


def _ascend(
    terms: Terms,
    data: Any,
    frame: Gaussian,
    features: jax.Array,
    state: Any,
    inputs: Any,
    rate: float,
    weight: float,
    *,
    start: int,
) -> Any:
    """A chunk of Adam steps. Where it ends enters the running average with `weight`."""

    def loss(q: Posterior, z: jax.Array, rows: jax.Array | None) -> jax.Array:
        batch = features if rows is None else features[rows]
        points = _gaussian(q, frame, batch, start, jnp).place(z)
        log_joint = jax.vmap(lambda x: jnp.add(*terms(x, data, rows)))(points)
        # The weights' entropy counts once, and the codes' once for each row of the data.
        codes = encoded(q.encoder, batch, jnp)[1].sum() * len(features) / len(batch)
        return -(log_joint.mean() + q.log_sd.sum() + codes)

    def step(carry: Any, now: Any) -> Any:
        q, adam = carry
        slopes = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), jax.grad(loss)(q, *now))
        updates, adam = _ADAM.update(slopes, adam)
        return (jax.tree.map(lambda x, update: x - rate * update, q, updates), adam), None

    (q, adam), _ = jax.lax.scan(step, state[:2], inputs)
    return q, adam, jax.tree.map(lambda old, x: old + weight * (x - old), state[2], q)
