"""A gradient step through the PyMC graph against a hand-written JAX loop.

python benchmarks/steps.py [--rounds N] [--dtype float64]

The network is 784-50-10, on minibatches of 128 random images. Every round times each loop once,
in turn, so that a ratio is of runs that shared the machine's load. Compilation is left out, and
so is scoring the bound on all the data, which happens once in hundreds of steps.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import marglik
from marglik.frontend.minibatch import traced
from marglik.models import mlp
from marglik.numerics.budget import Budget
from marglik.numerics.variational import advi as variational
from marglik.numerics.variational.descent import Descent, chunk_size
from marglik.numerics.variational.starts import isotropic

SHAPES = [(784, 50), (50,), (50, 10), (10,)]
SIZES, BATCH, CHAINS, STEPS = (6_000, 60_000), 128, 2, 250
PRIOR_SD, STEP_SIZE = 0.3, 1e-5
ADAM = optax.adam(1e-3)
Loop = Callable[[], Any]


def energy(weights: list[jax.Array], x: jax.Array, y: jax.Array, rows: jax.Array) -> jax.Array:
    """The negative log joint, up to a constant, from one minibatch."""
    w0, b0, w1, b1 = weights
    logits = jnp.tanh(x[rows] @ w0 + b0) @ w1 + b1
    misfit = optax.softmax_cross_entropy_with_integer_labels(logits, y[rows]).mean()
    return len(y) * misfit + sum((w**2).sum() for w in weights) / (2 * PRIOR_SD**2)


def like(draw: Callable[..., jax.Array], key: jax.Array, weights: Any) -> list[jax.Array]:
    """Random arrays shaped as the weights."""
    keys = jax.random.split(key, len(weights))
    return [draw(k, w.shape, w.dtype) for k, w in zip(keys, weights, strict=True)]


@jax.jit
def advi_by_hand(mean: Any, x: jax.Array, y: jax.Array, key: jax.Array) -> Any:
    """Adam on a mean-field Gaussian, with one draw a step."""

    def loss(q: Any, key: jax.Array) -> jax.Array:
        for_noise, for_rows = jax.random.split(key)
        noise = like(jax.random.normal, for_noise, mean)
        weights = jax.tree.map(lambda m, s, z: m + jnp.exp(s) * z, *q, noise)
        rows = jax.random.randint(for_rows, (BATCH,), 0, len(y))
        return energy(weights, x, y, rows) - sum(s.sum() for s in q[1])

    def step(carry: Any, key: jax.Array) -> Any:
        updates, state = ADAM.update(jax.grad(loss)(carry[0], key), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    q = mean, [jnp.full_like(w, -3) for w in mean]
    return jax.lax.scan(step, (q, ADAM.init(q)), jax.random.split(key, STEPS))[0]


@partial(jax.jit, static_argnames="entropy")
def sgld_by_hand(start: Any, x: jax.Array, y: jax.Array, key: jax.Array, entropy: bool) -> Any:
    """Langevin chains; with `entropy`, also the Hessian-vector product that the bound needs."""

    def step(weights: Any, key: jax.Array) -> Any:
        for_noise, for_rows, for_signs = jax.random.split(key, 3)
        rows = jax.random.randint(for_rows, (BATCH,), 0, len(y))
        signs = like(jax.random.rademacher, for_signs, weights)
        slopes, products = jax.jvp(lambda w: jax.grad(energy)(w, x, y, rows), [weights], [signs])
        lost = jax.tree.map(
            lambda v, p: STEP_SIZE * (p * (v + STEP_SIZE * p)).sum(), signs, products
        )
        moved = jax.tree.map(
            lambda w, slope, z: w - STEP_SIZE * slope + (2 * STEP_SIZE) ** 0.5 * z,
            weights,
            slopes,
            like(jax.random.normal, for_noise, weights),
        )
        return moved, sum(lost) if entropy else None

    def chain(key: jax.Array) -> Any:
        return jax.lax.scan(step, start, jax.random.split(key, STEPS))

    return jax.vmap(chain)(jax.random.split(key, CHAINS))


def loops(n_rows: int, dtype: str) -> dict[str, Loop]:
    """Each loop of `STEPS` steps on the same data."""
    rng = np.random.default_rng(0)
    x, y = rng.random((n_rows, 784)) ** 6, rng.integers(10, size=n_rows)
    target = marglik.Target(mlp(x, y, 50, n_classes=10, prior_sd=PRIOR_SD))
    density = traced(target, BATCH, dtype)
    start = isotropic(target.dim, 0.05).moved(rng.normal(0, 0.05, target.dim))
    descent = Descent(density, isotropic(target.dim), "hutchinson", noisy=True)

    def sgld() -> Any:
        z = np.tile(start.center, (CHAINS, 1)).astype(dtype)
        size = chunk_size(z)
        for done in range(0, STEPS, size):
            z, _ = descent.chunk(z, np.full(min(size, STEPS - done), STEP_SIZE), size, rng)
        return z

    weights = [jnp.asarray(rng.normal(0, 0.05, shape), dtype) for shape in SHAPES]
    given = weights, jnp.asarray(x.astype(dtype)), jnp.asarray(y), jax.random.key(0)
    return {
        "advi": lambda: variational.stage(density, start, None, 0.01, STEPS, rng, Budget()),
        "advi by hand": lambda: advi_by_hand(*given),
        "sgld": sgld,
        "sgld by hand": lambda: sgld_by_hand(*given, entropy=True),
        "sgld by hand, no bound": lambda: sgld_by_hand(*given, entropy=False),
    }


def timed(loop: Loop) -> tuple[float, float]:
    """Wall and CPU milliseconds a step."""
    wall, cpu = time.perf_counter(), time.process_time()
    jax.block_until_ready(loop())
    return 1e3 * (time.perf_counter() - wall) / STEPS, 1e3 * (time.process_time() - cpu) / STEPS


def main(rounds: int, dtype: str) -> None:
    """Print the median time of each loop, and the quartiles of the ratios within a round."""
    contenders = {(name, n): loop for n in SIZES for name, loop in loops(n, dtype).items()}
    every = np.array([[timed(loop) for loop in contenders.values()] for _ in range(rounds + 1)])
    times = dict(zip(contenders, every[1:].swapaxes(0, 1), strict=True))  # round 0 compiles
    print(f"{f'ms a step, {dtype}':44}{'wall':>18}{'CPU':>18}")
    for (name, n), spent in times.items():
        print(f"{f'{name}, {n:,} rows':44}" + "".join(f"{t:18.2f}" for t in np.median(spent, 0)))

    small, large = SIZES
    ratios = {
        f"{name.split()[0]} ÷ {name}, {n:,} rows": times[name.split()[0], n] / spent
        for (name, n), spent in times.items()
        if "by hand" in name
    }
    for name in ("advi", "sgld"):
        ratios[f"{name}, {large:,} ÷ {small:,} rows"] = times[name, large] / times[name, small]
    print("\nratio: median (quartiles)")
    for label, ratio in ratios.items():
        quartiles = np.quantile(ratio, [0.5, 0.25, 0.75], axis=0).T
        print(f"{label:44}" + "".join("  {:.2f} ({:.2f}–{:.2f})".format(*q) for q in quartiles))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    options = parser.parse_args()
    main(max(options.rounds, 1), options.dtype)
