"""Models with discrete latent states, which the references sum out."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from .integrals import log_normal, log_sum
from .problem import Case, Prior, assemble, pick, size_between

LARGEST_POPULATION = 250  # The priors and counts of the N-mixtures leave no mass beyond this.


def discrete_states(rng: np.random.Generator) -> Case:
    """An occupancy model, an N-mixture or a hidden Markov chain."""
    return pick(rng, [_occupancy, _n_mixture, _hidden_markov])(rng)


def _occupancy(rng: np.random.Generator) -> Case:
    sites, visits = size_between(rng, 20, 400), int(rng.integers(3, 7))
    x, family = rng.normal(size=sites), pick(rng, ["Bernoulli", "Binomial"])
    present = rng.random(sites) < special.expit(0.3 + x)
    seen = rng.binomial(1, rng.uniform(0.25, 0.6) * present[:, None], (sites, visits))
    counts = seen.sum(axis=1)
    orderings = np.log(special.comb(visits, counts)).sum() if family == "Binomial" else 0.0

    def write(a: Any, b: Any, p: Any) -> None:
        z = pm.Bernoulli("z", logit_p=a + b * x, initval=np.ones(sites, int))
        if family == "Binomial":
            pm.Binomial("y", visits, z * p, observed=counts)
        else:
            pm.Bernoulli("y", z[:, None] * p, observed=seen)

    def log_likelihood(a: float, b: float, p: float) -> float:
        occupied = special.expit(a + b * x)
        chances = occupied * p**counts * (1 - p) ** (visits - counts)
        return orderings + np.log(chances + (1 - occupied) * (counts == 0)).sum()

    priors = {
        "a": Prior("Normal", (0, 1.5)),
        "b": Prior("Normal", (0, 1)),
        "p": Prior("Beta", (1, 1)),
    }
    return assemble(rng, f"occupancy with {visits} {family} visits", priors, write, log_likelihood)


def _n_mixture(rng: np.random.Generator) -> Case:
    sites, visits = size_between(rng, 10, 150), int(rng.integers(3, 6))
    abundance = pick(rng, [2, 6, 20])
    y = rng.binomial(rng.poisson(abundance, (sites, 1)), rng.uniform(0.4, 0.7), (sites, visits))
    sizes, totals = np.arange(LARGEST_POPULATION), y.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        log_ways = np.log(special.comb(sizes, y[..., None])).sum(axis=1)

    def write(rate: Any, p: Any) -> None:
        size = pm.Poisson("size", rate, shape=sites, initval=y.max(axis=1) + 1)
        pm.Binomial("y", size[:, None], p, observed=y)

    def log_likelihood(rate: float, p: float) -> float:
        detections = totals * np.log(p) + (visits * sizes - totals) * np.log1p(-p)
        return log_sum(stats.poisson.logpmf(sizes, rate) + log_ways + detections).sum()

    priors = {"rate": Prior("Gamma", (2, 2 / abundance)), "p": Prior("Beta", (2, 2))}
    return assemble(rng, f"N-mixture of abundance {abundance}", priors, write, log_likelihood)


def _hidden_markov(rng: np.random.Generator) -> Case:
    form = pick(rng, ["summed switches", "one variable a step"])
    steps = size_between(rng, 30, 200 if form == "summed switches" else 40)
    true_gap = pick(rng, [2.0, 4.0])
    y = rng.normal(true_gap * ((np.cumsum(rng.random(steps) < 0.1) + np.arange(steps) // 20) % 2))

    def write(low: Any, gap: Any, p: Any) -> None:
        if form == "summed switches":
            state = pm.Bernoulli("switch", p, shape=steps).cumsum() % 2
        else:
            states = [pm.Bernoulli("state0", p)]
            for step in range(1, steps):
                states.append(pm.Bernoulli(f"state{step}", pt.switch(states[-1], 1 - p, p)))
            state = pt.stack(states)
        pm.Normal("y", low + gap * state, 1, observed=y)

    def log_likelihood(low: float, gap: float, p: float) -> float:
        transition, state, total = np.array([[1 - p, p], [p, 1 - p]]), np.array([1.0, 0.0]), 0.0
        for likelihood in np.exp(log_normal(y[:, None], low + np.array([0, gap]))):
            state = state @ transition * likelihood
            total += np.log(state.sum())
            state /= state.sum()
        return total

    priors = {
        "low": Prior("Normal", (0, 1)),
        "gap": Prior("Gamma", (3, 1)),
        "p": Prior("Beta", (1, 9)),
    }
    words = f"hidden Markov chain by {form}, {true_gap} sd apart"
    return assemble(rng, words, priors, write, log_likelihood)
