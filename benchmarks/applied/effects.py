"""Correlated, crossed and signed effects, which are Gaussian given their scales."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import marglik

from ..latent import exact
from .integrals import integral, log_normal, log_normal_vectors, sobol_integral
from .problem import Case, Prior, assemble, normal_effects, pick, scale_prior, size_between

FORMS = ("centred", "non-centred")


def correlated_effects(rng: np.random.Generator) -> Case:
    """Two to four effects for each group, under an LKJ prior, in a design that all groups share.

    The groups' deviations from their mean response are independent of that mean. A restriction on
    a slope multiplies the integrand by the slope's Gaussian probability of being positive.
    """
    dim, form, eta = pick(rng, [2, 2, 3, 4]), pick(rng, FORMS), pick(rng, [1.0, 2.0, 4.0])
    groups, visits = size_between(rng, 8, 100), int(rng.integers(dim + 2, 12))
    spread, one_sided = pick(rng, [0.15, 0.6, 1.2]), rng.random() < 0.3
    design = np.c_[np.ones(visits), rng.normal(size=(visits, dim - 1))]
    effects = rng.multivariate_normal(np.zeros(dim), spread**2 * (0.6 * np.eye(dim) + 0.4), groups)
    y = rng.normal(1 + effects @ design.T, 0.6)
    group, rows = np.repeat(np.arange(groups), visits), np.tile(design, (groups, 1))
    sd_prior, noise_prior = Prior("Exponential", (1.0,)), scale_prior(rng)

    with pm.Model() as model:
        sd_dist = pm.Exponential.dist(1.0, shape=dim)
        root, _, _ = pm.LKJCholeskyCov("root", n=dim, eta=eta, sd_dist=sd_dist)
        beta = pm.Normal("beta", 0, 2, shape=dim)
        if form == "centred":
            b = pm.MvNormal("b", beta, chol=root, shape=(groups, dim))
        else:
            b = beta + pt.dot(root, pm.Normal("z", shape=(dim, groups))).T
        mean = (b[group] * rows).sum(axis=1)
        pm.Normal("y", mean, noise_prior.variable("noise"), observed=y.ravel())
    if one_sided:
        model = marglik.restrict(model, model["beta"][1] > 0)

    average = y.mean(axis=0)
    scatter = (y - average).T @ (y - average)

    def log_density(scores: np.ndarray) -> float:
        sds = sd_prior.value(scores[1 : dim + 1])
        loadings = design @ (sds[:, None] * _lkj_root(scores[dim + 1 :], eta, dim))
        within = loadings @ loadings.T + noise_prior.value(scores[0]) ** 2 * np.eye(visits)
        between = within + 4 * groups * design @ design.T
        total = log_normal(scores).sum() + log_normal_vectors(scatter, within, groups - 1)
        total += log_normal_vectors(groups * np.outer(average, average), between, 1)
        if one_sided:
            gain = 4 * groups * np.linalg.solve(between, design[:, 1])
            variance = 4 - 4 * gain @ design[:, 1]
            total += special.log_ndtr(gain @ average / np.sqrt(variance)) + np.log(2)
        return total

    words = f"{dim} of sd {spread} in {groups} groups, {form}, LKJ({eta})"
    words += ", restricted to a positive slope" * one_sided
    start = np.zeros(1 + dim * (dim + 1) // 2)
    return Case(words, model, lambda: sobol_integral(log_density, start))


def _lkj_root(scores: np.ndarray, eta: float, dim: int) -> np.ndarray:
    """Map standard Normal scores to an LKJ Cholesky factor, through Beta partial correlations."""
    rows, columns = np.tril_indices(dim, -1)
    shapes, partial = eta + (dim - 2 - columns) / 2, np.eye(dim)
    partial[rows, columns] = 2 * special.betaincinv(shapes, shapes, special.ndtr(scores)) - 1
    unexplained = np.cumprod(np.c_[np.ones(dim), 1 - partial[:, :-1] ** 2], axis=1)
    return partial * np.sqrt(unexplained)


def crossed_effects(rng: np.random.Generator) -> Case:
    """Two or three crossed factors in an unbalanced design, with Normal or log-Normal rows."""
    levels = [size_between(rng, 4, 60) for _ in range(pick(rng, [2, 3]))]
    rows, form = size_between(rng, 100, 1200), pick(rng, FORMS)
    family = pick(rng, ["Normal", "LogNormal"])
    indices = [rng.integers(count, size=rows) for count in levels]
    dummies = np.hstack([np.eye(n)[index] for n, index in zip(levels, indices, strict=True)])
    spreads, x = rng.choice([0.05, 0.4, 1.0], len(levels)), rng.normal(size=rows)
    y = rng.normal(1 + 0.3 * x + dummies @ rng.normal(0, np.repeat(spreads, levels)), 0.7)
    names = [f"sd{i}" for i in range(len(levels))]
    gaussian = exact.gaussian(np.c_[np.ones(rows), x, dummies])

    def write(noise: Any, **sds: Any) -> None:
        mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 1) * x
        for name, count, index in zip(names, levels, indices, strict=True):
            mean += normal_effects(f"effect_{name}", 0, sds[name], count, form)[index]
        getattr(pm, family)("y", mean, noise, observed=y if family == "Normal" else np.exp(y))

    def log_likelihood(noise: float, **sds: float) -> float:
        jacobian = 0.0 if family == "Normal" else -y.sum()
        return jacobian + gaussian(y, np.r_[5, 1, np.repeat(list(sds.values()), levels)], noise)

    priors = {name: scale_prior(rng) for name in ["noise", *names]}
    words = f"{levels} levels of sd {spreads.tolist()}, {rows} {family} rows, {form}"
    return assemble(rng, words, priors, write, log_likelihood)


def signed_scales(rng: np.random.Generator) -> Case:
    """Varying slopes whose scales have Normal priors, so that each scale has two signs.

    The reference integrates over the scales' sizes, and adds the prior density of both signs.
    """
    count, over = pick(rng, [1, 2, 3]), pick(rng, ["groups", "time"])
    prior_mean, levels = pick(rng, [0.0, 0.0, 0.2]), size_between(rng, 10, 120 // count)
    index = np.repeat(np.arange(levels), 5 if over == "groups" else 2)
    x = np.c_[np.ones(len(index)), rng.normal(size=(len(index), count - 1))]
    paths = (np.eye(levels) if over == "groups" else np.tri(levels))[index]
    loadings = np.hstack([column[:, None] * paths for column in x.T])
    truth = rng.choice([0.02, 0.3, 0.7], count)
    y = rng.normal(x.sum(axis=1) + loadings @ rng.normal(0, np.repeat(truth, levels)), 0.5)
    noise_prior, size_prior = scale_prior(rng), Prior("HalfNormal", (0.5,))

    with pm.Model() as model:
        z = pm.Normal("z", shape=(levels, count))
        z = z if over == "groups" else z.cumsum(axis=0)
        b = pm.Normal("b", shape=count) + pm.Normal("scale", prior_mean, 0.5, shape=count) * z
        pm.Normal("y", (x * b[index]).sum(axis=1), noise_prior.variable("noise"), observed=y)

    gaussian = exact.gaussian(np.c_[x, loadings])

    def log_density(scores: np.ndarray) -> float:
        sizes = size_prior.value(scores[1:])
        folded = np.logaddexp(*log_normal(np.array([sizes, -sizes]), prior_mean, 0.5))
        reweighting = (folded - log_normal(sizes, 0, 0.5) - np.log(2)).sum()
        scales = np.r_[np.ones(count), np.repeat(sizes, levels)]
        log_likelihood = gaussian(y, scales, noise_prior.value(scores[0]))
        return log_normal(scores).sum() + reweighting + log_likelihood

    form = f"{truth.tolist()} over {over}, prior mean {prior_mean}"
    return Case(form, model, lambda: integral(log_density, np.zeros(count + 1)))
