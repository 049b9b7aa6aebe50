"""The evidence of a 784-50-10 network on 4,000 MNIST images, and what a step of `ais` costs.

python benchmarks/annealing.py [--prior-sd 0.3] [--seconds 120] [--methods step ais ggn kfac]

The hand-written loop is the same integrator on the same two chains, with the images turned to
their principal axes beforehand. Every round times both loops in turn, without compilation.
"""

from __future__ import annotations

import argparse
import resource
import time
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import marglik
from marglik import datasets
from marglik.models import mlp
from marglik.numerics.ais.metric import Metric
from marglik.numerics.ais.moves import Path

SHAPES = [(784, 50), (50,), (50, 10), (10,)]
N_CHAINS, N_STEPS, ANGLE, ROUNDS = 2, 32, 1e-3, 21
METHODS: dict[str, dict[str, Any]] = {
    "ais": {"method": "ais"},
    "ggn": {"method": "laplace", "curvature": "ggn"},
    "kfac": {"method": "laplace", "curvature": "kfac"},
}


@jax.jit
def by_hand(z: Any, velocity: Any, x: jax.Array, y: jax.Array, sd: float) -> Any:
    """Kicks from the likelihood, and exact turns under the prior."""

    def misfit(z: Any) -> jax.Array:
        w0, b0, w1, b1 = (sd * part for part in z)
        logits = jnp.tanh(x @ w0 + b0) @ w1 + b1
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).sum()

    def step(_: int, state: Any) -> Any:
        z, v = state
        v = jax.tree.map(lambda v, slope: v - ANGLE * slope, v, jax.vmap(jax.grad(misfit))(z))
        cos, sin = jnp.cos(jnp.float32(ANGLE)), jnp.sin(jnp.float32(ANGLE))
        return (
            jax.tree.map(lambda z, v: cos * z + sin * v, z, v),
            jax.tree.map(lambda z, v: cos * v - sin * z, z, v),
        )

    return jax.lax.fori_loop(0, N_STEPS, step, (z, velocity))


def time_steps(target: marglik.Target, images: datasets.Images, sd: float) -> None:
    """Print the milliseconds that a step of two chains takes in each loop, and their ratio."""
    rng, density = np.random.default_rng(0), target.density
    metric = Metric.of(density, target.draw_prior(64, rng), from_prior=True)
    path = Path(density, density.traced("float32"), metric, from_prior=True)
    chains, angles = path.start(N_CHAINS, rng), np.full(target.dim, ANGLE)
    z = [rng.standard_normal((N_CHAINS, *shape), dtype="float32") for shape in SHAPES]
    axes = np.linalg.eigh(images.x.T @ images.x)[1]
    data = jnp.asarray(images.x @ axes, "float32"), jnp.asarray(images.y)
    loops = (
        lambda: path.move(chains, 1.0, angles, N_STEPS, rng),
        lambda: jax.block_until_ready(by_hand(z, z, *data, sd)),
    )
    spent = np.empty((ROUNDS + 1, 2))
    for place in np.ndindex(spent.shape):
        start = time.perf_counter()
        loops[place[1]]()
        spent[place] = 1e3 * (time.perf_counter() - start) / N_STEPS
    ours, theirs = spent[1:].T  # round 0 compiles
    print(f"ms a step: ais {np.median(ours):.1f}, by hand {np.median(theirs):.1f}")
    print("ratio {:.2f} ({:.2f}–{:.2f})".format(*np.quantile(ours / theirs, [0.5, 0.25, 0.75])))


def main() -> None:
    """Print each method's result, with its time and the process's peak memory so far."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior-sd", type=float, default=0.3)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    choices = [*METHODS, "step"]
    parser.add_argument("--methods", nargs="+", choices=choices, default=choices)
    args = parser.parse_args()
    warnings.simplefilter("ignore", marglik.UnreliableWarning)
    images = datasets.mnist()
    target = marglik.Target(mlp(images.x, images.y, 50, n_classes=10, prior_sd=args.prior_sd))
    common = {"max_seconds": args.seconds, "random_seed": args.seed, "progressbar": False}
    for name in args.methods:
        if name == "step":
            time_steps(target, images, args.prior_sd)
            continue
        start = time.perf_counter()
        print(marglik.estimate(target, **METHODS[name], **common))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{time.perf_counter() - start:.0f} s, {peak:.0f} MB\n", flush=True)


if __name__ == "__main__":
    main()
