"""Answers and seconds on the device that JAX chooses. Run it twice to compare a GPU with the CPU.

python -m benchmarks.speed 'devices/*'
JAX_PLATFORMS=cpu python -m benchmarks.speed 'devices/*'
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pymc as pm

import marglik
from marglik import datasets, problems
from marglik.models import mlp
from marglik.studies import _wave

from ..latent import designs, exact, forms
from ..latent.problem import Prior, assemble
from .posterior import facts_of
from .task import OURS, Call, Contender, Facts, Suite

# A model, and its log evidence where that is known.
Case = tuple[pm.Model, float | None]
# With this error a bound on MNIST ends after few draws, so its time is that of its steps.
MINIBATCHES = {"batch_size": 128, "dtype": "float32", "target_se": 30}
# Annealing takes all of its time, so what varies is the gap between its two directions.
ANNEALING = {"max_seconds": 15}


def cubic() -> Case:
    """Five parameters and 50 rows."""
    problem = problems.load("cubic")
    return problem.model, problem.log_evidence


def normal_groups(n_groups: int = 100_000, n_rows: int = 5) -> Case:
    """Groups of equal size, whose intercepts integrate in closed form."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(n_groups), n_rows)
    y = rng.normal(rng.normal(0, 0.7, n_groups)[group])
    means = y.reshape(n_groups, n_rows).mean(axis=1)
    within, between = np.sum((y - means[group]) ** 2), n_rows * np.sum(means**2)

    def write(spread: Any, noise: Any) -> None:
        effect = forms.effects("effect", 0, spread, n_groups, "centred")
        pm.Normal("y", effect[group], noise, observed=y)

    def log_likelihood(spread: float, noise: float) -> float:
        variance = noise**2 + n_rows * spread**2  # of a group's mean, times its rows
        log_determinant = n_groups * (np.log(variance) + (n_rows - 1) * np.log(noise**2))
        misfit = within / noise**2 + between / variance
        return -(len(y) * exact.LOG_2PI + log_determinant + misfit) / 2

    priors = {"spread": Prior("HalfNormal", 1), "noise": Prior("HalfNormal", 2)}
    problem = assemble("Groups", {"spread": 0.7, "noise": 1}, priors, write, log_likelihood)
    return problem.model, problem.log_evidence


def poisson_groups() -> Case:
    """Counts in 10,000 groups, whose evidence is known by quadrature."""
    problem = designs.generate("other_groups", 3, 10_000)
    return problem.model, problem.log_evidence


def wave(width: int) -> Case:
    """The `network-size` study's regression on 24 points, whose evidence is known by sampling."""
    rng = np.random.default_rng(0)
    x, y = _wave.simulate(rng)
    return _wave.network(x, y, width), _wave.log_evidence(x, y, width, rng)[0]


def mnist() -> Case:
    """A 784-50-10 network on 4,000 images."""
    images = datasets.mnist()
    return mlp(images.x, images.y, 50, n_classes=10, prior_sd=0.3), None


CASES: dict[str, tuple[Callable[[], Case], str, dict[str, Any]]] = {
    "cubic": (cubic, "auto", {}),
    "poisson-groups": (poisson_groups, "auto", {"target_se": 0.05}),
    "normal-groups": (normal_groups, "auto", {"target_se": 0.05}),
    "wave-ais": (partial(wave, 8), "ais", ANNEALING),
    "mnist-ais": (mnist, "ais", ANNEALING),
    "mnist-advi": (mnist, "advi", {"max_steps": 10_000, **MINIBATCHES}),
    "mnist-sgld": (mnist, "sgld", {"n_steps": 1000, "n_chains": 2, **MINIBATCHES}),
}


def _prepare(name: str) -> Call:
    """Start the device and build the model, neither of which is timed."""
    build, method, options = CASES[name]
    (model, truth), device = build(), jax.devices()[0].device_kind

    def call(seed: int) -> Facts:
        result = marglik.estimate(model, method, random_seed=seed, progressbar=False, **options)
        facts = {**facts_of(result), "device": device}
        if truth is not None:
            facts["error"] = float(result.value - truth)
        if "reverse" in result.details:
            facts["gap"] = float(result.details["reverse"] - result.details["forward"])
        return facts

    return call


def devices(seed: int) -> Suite:
    """Each case is called twice, since the first call compiles. Its data ignore the seed."""
    return {name: {OURS: Contender(partial(_prepare, name), None, 2)} for name in CASES}
