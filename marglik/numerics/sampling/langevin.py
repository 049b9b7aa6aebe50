"""Annealing from prior to posterior with unadjusted Langevin steps.

No step is accepted or rejected. Instead, each path is weighted by the density of its reverse over
its own, which corrects for the error of the steps. The stiffness of a coordinate is the curvature
of the log density along it, and the step size is inversely proportional to that.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.stats import median_abs_deviation

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.density import log_joint, or_flat, or_zero_density
from marglik.numerics.monte_carlo import effective_size, resample
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.variational.starts import isotropic, prior_fit
from marglik.numerics.variational.traced import Terms, Traced

# The number of particles in one sweep from prior to posterior.
PARTICLES = 256
# The number of temperatures in one call of the compiled loop.
CHUNK = 50
# The number of temperatures in the pilot run.
PILOT_STEPS = 400
# The number of temperatures at which the pilot measures the curvature.
PILOT_KNOTS = 20
# The curvature that is assumed where there is none, in units of the particles' spread.
FLATTEST = 0.5
# The longest drift in one step, in units of the noise's typical length.
LONGEST_DRIFT = 4.0


@dataclass(frozen=True)
class Sweep:
    """Particles at the end of their paths.

    `by_step` has the means over particles of the log weight, the log joint and the tempered log
    joint at each temperature. `strayed` marks paths that left the prior's support.
    """

    points: Array
    log_weights: Array
    strayed: Array
    by_step: Array


def temperatures(n_steps: int) -> Array:
    """β₁ … β_K, crowded near 0, where the tempered density changes fastest."""
    return (np.arange(1, n_steps + 1) / n_steps) ** 4


class Annealer:
    """Langevin kernels for every temperature, fixed by a pilot before any path is scored.

    Given a Laplace approximation, there are axes along which both it and the prior are
    uncorrelated, and so, roughly, is every density between them. The pilot measures the
    precision along each axis and the curvature that remains, at a few temperatures. Both are
    interpolated linearly in β, which is exact for a Gaussian.
    """

    def __init__(self, traced: Traced, laplace: Affine | None, rng: np.random.Generator) -> None:
        self._traced, self._rng, density = traced, rng, traced.density
        self._affine, self._whiten = isotropic(density.dim), laplace is not None
        if laplace is not None:
            relative = laplace.scale / prior_fit(density, rng, 2000).scale[:, None]
            self._affine = Affine(laplace.center, laplace.scale @ np.linalg.svd(relative)[2].T)
        self._stiffness: dict[float, Array] = {}  # by β: the inverse step of each coordinate
        self._pilot()

    def sweep(self, n_steps: int, step_scale: float) -> Sweep:
        """Anneal fresh prior draws through `n_steps` temperatures."""
        points, usable = self._draw_prior()
        betas = temperatures(n_steps)
        z, log_weights, strayed, by_step = self._move(self._affine.to_z(points), betas, step_scale)
        log_weights = np.where(usable, log_weights, -np.inf)
        return Sweep(self._affine.to_x(z), log_weights, strayed, by_step)

    def unstable_share(self, draws: Array, step_scale: float) -> float:
        """Return the fraction of posterior draws at which the last Langevin step overshoots.

        Paths cannot enter a region that is much stiffer than the step allows, such as the neck of a
        funnel, and their weights do not show it. Draws at the region's edge do.
        """
        sd = self._stiffness[1.0] ** -0.5
        return float(np.mean(~(step_scale * self._curvature(draws, sd, 1.0) <= 1)))

    def _draw_prior(self) -> tuple[Array, Array]:
        """Return prior draws, and a mask of those that neither underflow nor overflow."""
        points, clipped = self._traced.density.draw_prior(PARTICLES, self._rng)
        usable = np.isfinite(points).all(axis=1) & ~clipped
        if usable.mean() < 0.99:
            raise EvidenceError(
                f"{1 - usable.mean():.0%} of the prior's draws under- or overflow, so annealing "
                "cannot start from them; use method='auto'."
            )
        return np.where(usable[:, None], points, 0.0), usable

    def _pilot(self) -> None:
        """Anneal once with resampling, and record the stiffness at each knot."""
        rng, density, previous = self._rng, self._traced.density, 0.0
        points = self._draw_prior()[0]
        self._measure(points, 0.0)
        for betas in np.split(temperatures(PILOT_STEPS), PILOT_KNOTS):
            self._measure(points, betas[-1])  # too stiff, since the particles are still hot
            z, log_weights, *_ = self._move(self._affine.to_z(points), betas, 0.3, previous)
            points, previous = self._affine.to_x(z), betas[-1]
            log_weights = np.where(np.isfinite(log_joint(density, points)), log_weights, -np.inf)
            if not np.isfinite(log_weights).any():
                raise EvidenceError(
                    "The log density is NaN or infinite at every particle; check the data and "
                    "the priors, or use method='auto'."
                )
            # Flattened weights keep the particles varied where a pilot this short lags behind.
            while effective_size(log_weights) < np.isfinite(log_weights).sum() / 4:
                log_weights = log_weights / 2
            points = points[resample(log_weights, len(points), rng)]
            self._measure(points, previous)

    @np.errstate(all="ignore")
    def _measure(self, points: Array, beta: float) -> None:
        """Record the stiffness that nine in ten particles stay below."""
        z = self._affine.to_z(points)
        spread = np.maximum(median_abs_deviation(z, scale="normal"), 1e-100)
        precision = np.full(len(spread), np.median(spread) ** -2)
        if self._whiten:
            gradients = self._traced.density.gradients(points, 1.0, beta)[2]
            whitened_gradients = self._affine.pull_back(or_flat(gradients))
            precision = median_abs_deviation(whitened_gradients, scale="normal") / spread
            precision = np.where(precision > 0, precision, spread**-2)
        curvature = self._curvature(points[:32], precision**-0.5, beta)
        curvature = curvature[np.isfinite(curvature)]
        typical = np.quantile(curvature, 0.9) if len(curvature) else 0.0
        self._stiffness[beta] = precision * max(typical, FLATTEST)

    @np.errstate(all="ignore")
    def _curvature(self, points: Array, sd: Array, beta: float) -> Array:
        """The largest curvature at each point, in units of `sd`, by the power method."""
        probes, width = self._rng.standard_normal(points.shape), 1e-4
        for _ in range(8):
            probes /= np.linalg.norm(probes, axis=1, keepdims=True) + 1e-300
            offsets = width * self._affine.linear(sd * probes)
            around = np.concatenate([points - offsets, points + offsets])
            behind, ahead = np.split(self._traced.density.gradients(around, 1.0, beta)[2], 2)
            probes = sd * self._affine.pull_back(behind - ahead) / (2 * width)
        return np.linalg.norm(probes, axis=1)

    def _move(
        self, z: Array, betas: Array, step_scale: float, start: float = 0.0
    ) -> tuple[Array, Array, Array, Array]:
        """Take one step at each of `betas`, and return the four fields of a `Sweep`, in z."""
        knots, stiffness = list(self._stiffness), np.array(list(self._stiffness.values()))
        noise_sd = np.sqrt(2 * step_scale / make_interp_spline(knots, stiffness, k=1)(betas))
        state, records = (z, np.zeros(len(z)), np.zeros(len(z), dtype=bool)), []
        for first in range(0, len(betas), CHUNK):
            span = slice(first, first + CHUNK)
            count = len(betas[span])
            noise = np.zeros((CHUNK, *z.shape))
            self._rng.standard_normal(out=noise[:count])
            padded = np.resize(betas[span], CHUNK), np.resize(noise_sd[span], noise[:, 0].shape)
            before = betas[first - 1] if first else start
            state, record = self._traced.run(
                _anneal, self._affine, state, np.float64(before), (*padded, noise), count
            )
            records.append(np.asarray(record)[:count])
            self._traced.count((count + 1) * len(z))
        z, log_weights, strayed = map(np.asarray, state)
        return z, or_zero_density(log_weights), strayed, np.concatenate(records)


def _anneal(
    terms: Terms, data: Any, affine: Affine, state: Any, before: Any, inputs: Any, count: int
) -> Any:
    """Take `count` steps, the first from the temperature `before`."""
    start, log_weights, strayed = state

    def values_and_gradients(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Log prior and log likelihood, and their gradients."""
        point = affine.to_x(z)
        pairs = [jax.value_and_grad(lambda x, i=i: terms(x, data, None)[i])(point) for i in (0, 1)]
        values, gradients = (jnp.stack(column) for column in zip(*pairs, strict=True))
        gradients = affine.pull_back(gradients)
        return values, jnp.where(jnp.isfinite(gradients), gradients, 0)

    def tempered(values: jax.Array, beta: Any) -> jax.Array:
        """Return the tempered log joint, with 0 for a value that is not finite before β = 1.

        Only the last value stays in the weight, so any finite value will do on the way.
        """
        total = values[:, 0] + jnp.where(beta > 0, beta * values[:, 1], 0)
        return jnp.where(jnp.isfinite(total) | (beta == 1), total, 0)

    def drift(gradients: jax.Array, beta: Any, sd: jax.Array) -> jax.Array:
        """Return the Langevin drift, in units of the noise.

        The weights are right for any drift, so a very long one is shortened.
        """
        uncut = sd / 2 * (gradients[:, 0] + beta * gradients[:, 1])
        longest = LONGEST_DRIFT * math.sqrt(len(sd))
        return uncut / jnp.maximum(jnp.linalg.norm(uncut, axis=1, keepdims=True) / longest, 1)

    def step(i: int, carry: Any) -> Any:
        z, gradients, _, log_ratio, strayed, records = carry
        beta, sd, noise = (x[i] for x in inputs)
        move = drift(gradients, beta, sd) + noise
        z = z + sd * move
        values, gradients = jax.vmap(values_and_gradients)(z)
        reverse_noise = move + drift(gradients, beta, sd)
        log_ratio += (noise**2 - reverse_noise**2).sum(axis=1) / 2
        logp = tempered(values, beta)
        record = jnp.stack([log_ratio + logp, values.sum(axis=1), logp]).mean(axis=1)
        strayed |= ~jnp.isfinite(values[:, 0])
        return z, gradients, logp, log_ratio, strayed, records.at[i].set(record)

    values, gradients = jax.vmap(values_and_gradients)(start)
    logp = tempered(values, before)
    carry = (start, gradients, logp, log_weights - logp, strayed, jnp.zeros((CHUNK, 3)))
    z, _, logp, log_ratio, strayed, records = jax.lax.fori_loop(0, count, step, carry)
    return (z, log_ratio + logp, strayed), records
