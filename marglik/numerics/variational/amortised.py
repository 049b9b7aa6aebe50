"""Amortised variational inference, in which an encoder gives each row's latent coordinates.

The approximation q is a Gaussian with a diagonal covariance. The coordinates that all rows share
have a mean and an sd of their own. Those of one row, its code, get theirs from a small network of
that row's data, so the number of parameters does not grow with the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.structure import Block
from marglik.numerics.variational.advi import adam, adam_chunk, on_device
from marglik.numerics.variational.elbo import Bound, Fit, affordable_draws, bound_of, climb
from marglik.numerics.variational.starts import LARGEST_DENSE, prior_fit
from marglik.numerics.variational.traced import Terms, Traced

# Adam's learning rates, in units of the log sds and of the encoder's unit-scale weights.
RATES = (0.03, 0.01, 0.003)
# The unit in which the mean of a shared coordinate steps, in prior sds.
MEAN_UNIT = 0.3


class Posterior(NamedTuple):
    """q's parameters: those of the shared coordinates, and the encoder's (weight, bias) pairs."""

    shift: Any
    log_sd: Any
    encoder: list[tuple[Any, Any]]


def encoded(encoder: Sequence[tuple[Any, Any]], features: Any, xp: Any = np) -> tuple[Any, Any]:
    """Return the mean and the log sd of each row's code.

    Each layer divides by the root of its number of inputs. That keeps the weights, and so Adam's
    steps, of one size.
    """
    for i, (weight, bias) in enumerate(encoder):
        features = (xp.tanh(features) if i else features) @ weight / math.sqrt(len(weight)) + bias
    mean, log_sd = xp.split(features, 2, axis=-1)
    return mean, log_sd


def fit(
    traced: Traced,
    latent: Block,
    features: Array,
    hidden: Sequence[int],
    max_steps: int,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Fit[Posterior], Affine]:
    """Fit q; return the fit, and q as a Gaussian over all of the density's coordinates."""
    density, start = traced.density, latent.span.start
    large = density.dim > LARGEST_DENSE
    spread = np.delete(prior_fit(density, rng, 16).scale, latent.span)
    affine = Affine(np.delete(density.initial_point, latent.span), MEAN_UNIT * spread)
    widths = [features.shape[1], *hidden, 2 * math.prod(latent.shape[1:])]
    encoder = [(rng.standard_normal(shape), np.zeros(shape[1])) for shape in pairwise(widths)]
    encoder[-1][0][:, widths[-1] // 2 :] = 0  # every code starts with sd 1
    first = Posterior(rng.standard_normal(len(spread)), np.full(len(spread), -2.0), encoder)
    half = rng.standard_normal((affordable_draws(density, 512, 2), density.dim))
    fixed = np.concatenate([half, -half])
    given = on_device(traced, (affine, features))
    size = len(spread) + (traced.batch_size or len(features)) * widths[-1] // 2

    def stage(q: Posterior, rate: float, n_steps: int) -> tuple[Posterior, int]:
        return adam(traced, _ascend, given, q, size, rate, n_steps, rng, budget, start=start)

    @np.errstate(over="ignore", invalid="ignore")
    def gaussian(q: Posterior) -> Affine:
        return _gaussian(q, affine, features, start, np)

    def score(q: Posterior) -> Bound:
        return bound_of(density, gaussian(q), fixed)

    search = climb(
        first,
        score(first),
        stage,
        score,
        rates=RATES,
        length=max(500, 4 * len(features) // (traced.batch_size or len(features))),
        tolerance=0.01 + (1e-4 * density.n_observations if large else 0),
        max_steps=max_steps,
        budget=budget,
    )
    return search, gaussian(search.q)


def _gaussian(q: Posterior, affine: Affine, features: Any, start: int, xp: Any) -> Affine:
    """Return q over the shared coordinates, with the codes of `features` inserted at `start`."""
    mean, log_sd = encoded(q.encoder, features, xp)
    parts = (affine.to_x(q.shift), mean), (affine.linear(xp.exp(q.log_sd)), xp.exp(log_sd))
    return Affine(
        *(xp.concatenate([shared[:start], code.ravel(), shared[start:]]) for shared, code in parts)
    )


def _ascend(terms: Terms, data: Any, given: Any, chunk: Any, *, start: int) -> Any:
    """Take one chunk of steps on the bound, estimated from a minibatch if there is one."""
    affine, features = given

    def loss(q: Posterior, z: jax.Array, rows: jax.Array | None) -> jax.Array:
        batch = features if rows is None else features[rows]
        points = _gaussian(q, affine, batch, start, jnp).to_x(z)
        log_joint = jax.vmap(lambda x: jnp.add(*terms(x, data, rows)))(points)
        # The weights' entropy counts once, and the codes' once for each row of the data.
        codes = encoded(q.encoder, batch, jnp)[1].sum() * len(features) / len(batch)
        return -(log_joint.mean() + q.log_sd.sum() + codes)

    return adam_chunk(loss, *chunk)
