"""Seeded models of each latent structure, as users write them, with about `n_parameters` in all."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pymc as pm
from scipy import signal, sparse, special
from scipy.spatial.distance import cdist

ROWS_PER_GROUP = 5


def gaussian_groups(n_parameters: int, seed: int) -> pm.Model:
    """A regression with a centred intercept for each group."""
    rng, n_groups = np.random.default_rng(seed), n_parameters - 4
    group = codes(n_groups, ROWS_PER_GROUP * n_groups, rng)
    x = rng.normal(size=len(group))
    y = rng.normal(rng.normal(1, 0.7, n_groups)[group] + 0.5 * x)
    with pm.Model() as model:
        mean, spread = pm.Normal("mean", 0, 5), pm.HalfNormal("spread", 1)
        intercept = pm.Normal("intercept", mean, spread, shape=n_groups)
        mu = intercept[group] + pm.Normal("slope", 0, 1) * x
        pm.Normal("y", mu, pm.HalfNormal("noise", 2), observed=y)
    return model


def poisson_groups(n_parameters: int, seed: int) -> pm.Model:
    """A Poisson regression with a non-centred effect for each group."""
    rng, n_groups = np.random.default_rng(seed), n_parameters - 3
    group = codes(n_groups, ROWS_PER_GROUP * n_groups, rng)
    x = rng.normal(size=len(group))
    y = rng.poisson(np.exp(rng.normal(-0.5, 0.8, n_groups)[group] + 0.2 * x))
    with pm.Model() as model:
        effect = pm.HalfNormal("spread", 1) * pm.Normal("z", shape=n_groups)
        log_rate = pm.Normal("intercept", 0, 2) + pm.Normal("slope", 0, 1) * x + effect[group]
        pm.Poisson("y", pm.math.exp(log_rate), observed=y)
    return model


def gaussian_crossed(n_parameters: int, seed: int) -> pm.Model:
    """Ratings: nine raters to each item, and ten ratings by each rater on average."""
    rng, n_items = np.random.default_rng(seed), n_parameters // 10
    n_raters = n_parameters - n_items - 4
    rater, item = codes(n_raters, 10 * n_raters, rng), codes(n_items, 10 * n_raters, rng)
    y = rng.normal(3 + rng.normal(0, 0.4, n_raters)[rater] + rng.normal(0, 0.6, n_items)[item])
    with pm.Model() as model:
        leniency = pm.Normal("rater", 0, pm.HalfNormal("rater_sd", 1), shape=n_raters)
        quality = pm.Normal("item", 0, pm.HalfNormal("item_sd", 1), shape=n_items)
        mu = pm.Normal("intercept", 3, 1) + leniency[rater] + quality[item]
        pm.Normal("y", mu, pm.HalfNormal("noise", 2), observed=y)
    return model


def binary_crossed(n_parameters: int, seed: int) -> pm.Model:
    """A Rasch model: every person answers the same 20 items."""
    rng, n_items = np.random.default_rng(seed), 20
    n_people = n_parameters - n_items - 3
    person, item = np.divmod(np.arange(n_people * n_items), n_items)
    logit = rng.normal(0, 1.2, n_people)[person] + rng.normal(0.2, 1, n_items)[item]
    y = rng.binomial(1, special.expit(logit))
    with pm.Model() as model:
        ease = pm.Normal(
            "item", pm.Normal("mean", 0, 2), pm.HalfNormal("item_sd", 2), shape=n_items
        )
        ability = pm.HalfNormal("person_sd", 2) * pm.Normal("z", shape=n_people)
        pm.Bernoulli("y", logit_p=ease[item] + ability[person], observed=y)
    return model


def gaussian_chain(n_parameters: int, seed: int) -> pm.Model:
    """A local level: a random walk seen through noise."""
    rng, n_times = np.random.default_rng(seed), n_parameters - 2
    y = rng.normal(np.cumsum(rng.normal(0, 0.1, n_times)))
    with pm.Model() as model:
        step, start = pm.HalfNormal("step", 1), pm.Normal.dist(0, 5)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, shape=n_times)
        pm.Normal("y", level, pm.HalfNormal("noise", 2), observed=y)
    return model


def poisson_chain(n_parameters: int, seed: int) -> pm.Model:
    """Counts whose log rate is a first-order autoregression."""
    rng, n_times = np.random.default_rng(seed), n_parameters - 3
    y = rng.poisson(np.exp(1 + signal.lfilter([1], [1, -0.95], rng.normal(0, 0.15, n_times))))
    with pm.Model() as model:
        rho, step = pm.Uniform("rho", -1, 1), pm.HalfNormal("step", 1)
        state = pm.AR("state", [rho], step, init_dist=pm.Normal.dist(0, 1), shape=n_times)
        pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 2) + state), observed=y)
    return model


def sparse_field(n_parameters: int, seed: int) -> pm.Model:
    """An ICAR field on a square lattice, with one Normal row at each site."""
    rng, side = np.random.default_rng(seed), round(n_parameters**0.5)
    i, j = np.divmod(np.arange(side**2), side)
    y = rng.normal(np.sin(i / 4) * np.cos(j / 5) + rng.normal(0, 0.3, side**2), 0.5)
    with pm.Model() as model:
        field = pm.HalfNormal("spread", 1) * pm.ICAR("field", W=lattice(side, side))
        pm.Normal("y", pm.Normal("mean", 0, 2) + field, pm.HalfNormal("noise", 1), observed=y)
    return model


def dense_field(n_parameters: int, seed: int) -> pm.Model:
    """A log-Gaussian Cox process on a square grid, with a fixed exponential covariance."""
    rng, side = np.random.default_rng(seed), round(n_parameters**0.5)
    cells = np.column_stack(np.divmod(np.arange(side**2), side)) / side
    covariance = np.exp(-cdist(cells, cells) / 0.1)
    y = rng.poisson(np.exp(np.linalg.cholesky(covariance) @ rng.normal(size=side**2) - 0.5))
    with pm.Model() as model:
        field = pm.MvNormal("field", np.zeros(side**2), covariance)
        pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 2) + field), observed=y)
    return model


def codes(n_levels: int, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's level, in random order. Levels differ in size, and none is empty."""
    return rng.permutation(
        np.r_[np.arange(n_levels), rng.integers(n_levels, size=n_rows - n_levels)]
    )


def lattice(height: int, width: int) -> np.ndarray:
    """The adjacency matrix of a rectangular lattice, dense as `pm.ICAR` needs it."""
    forward = sparse.kronsum(sparse.eye(width, k=1), sparse.eye(height, k=1))
    return (forward + forward.T).astype(np.int8).toarray()


MODELS: dict[str, tuple[Callable[[int, int], pm.Model], tuple[int, ...]]] = {
    "gaussian_groups": (gaussian_groups, (1_000, 10_000, 100_000)),
    "poisson_groups": (poisson_groups, (1_000, 10_000, 100_000)),
    "gaussian_crossed": (gaussian_crossed, (1_000, 10_000)),
    "binary_crossed": (binary_crossed, (1_000, 10_000)),
    "gaussian_chain": (gaussian_chain, (1_000, 10_000, 100_000)),
    "poisson_chain": (poisson_chain, (1_000, 10_000)),
    "sparse_field": (sparse_field, (1_000, 10_000)),
    "dense_field": (dense_field, (1_000,)),
}
"""Each structure's generator, and the sizes at which it is timed."""
