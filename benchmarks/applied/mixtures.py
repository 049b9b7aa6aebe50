"""Mixtures, whose likelihood is the same under every labelling of their components."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pymc as pm
from scipy import special

import marglik

from .integrals import Answer, log_normal, log_sum, sobol_integral
from .problem import Case, Prior, pick, size_between


def mixture(rng: np.random.Generator) -> Case:
    """Two to six Normal components, far enough apart that each labelling has one mode.

    The reference integrates over increasing means, and adds the prior density of every labelling.
    An ordering of exchangeable means leaves the evidence as it is.
    """
    count, gap = pick(rng, [2, 3, 3, 4, 5, 6]), rng.uniform(4.5, 9)
    labels = pick(rng, ["exchangeable", "exchangeable", "ordered", "restricted", "staggered"])
    written = pick(rng, ["NormalMixture", "NormalMixture", "Categorical"])
    sds = count if count == 2 or rng.random() < 0.4 else 1
    sizes = np.array([size_between(rng, 25, 70) for _ in range(count)])
    centres = gap * (np.arange(count) - (count - 1) / 2)
    y = rng.permutation(rng.normal(np.repeat(centres, sizes)))
    prior_means = centres * (0.5 if labels == "staggered" else 0.0)
    prior_sd, alpha = gap * count / 2, pick(rng, [1.0, 2.0, 5.0])
    sd_prior = pick(rng, [Prior("HalfNormal", (2,)), Prior("LogNormal", (0, 0.5))])

    with pm.Model() as model:
        mu = _means(prior_means, prior_sd, labels == "ordered")
        sd = getattr(pm, sd_prior.law)("sd", *sd_prior.arguments, shape=count if sds > 1 else ())
        w = pm.Dirichlet("w", np.full(count, alpha))
        if written == "NormalMixture":
            pm.NormalMixture("y", w, mu, sd, observed=y)
        else:
            z = pm.Categorical("z", w, shape=len(y))
            pm.Normal("y", mu[z], sd[z] if sds > 1 else sd, observed=y)
    if labels == "restricted":
        model = marglik.restrict(model, model["mu"][1:] > model["mu"][:-1])

    labellings = np.array(list(itertools.permutations(prior_means)))
    log_dirichlet = special.gammaln(count * alpha) - count * special.gammaln(alpha)

    def log_density(point: np.ndarray) -> float:
        mu, scores, logits = np.split(point, [count, count + sds])
        if np.diff(mu).min() < 0:
            return -np.inf
        log_w = np.append(logits, 0.0) - log_sum(np.append(logits, 0.0))
        log_prior = log_sum(log_normal(mu, labellings, prior_sd).sum(axis=1))
        log_prior += log_normal(scores).sum() + log_dirichlet + alpha * log_w.sum()
        return log_prior + log_sum(log_w + log_normal(y[:, None], mu, sd_prior.value(scores))).sum()

    form = f"{count} {labels} components {gap:.1f} sd apart by {written}, {sds} sd"
    start = np.r_[centres, np.zeros(sds), np.log(sizes[:-1] / sizes[-1])]
    return Case(form, model, lambda: sobol_integral(log_density, start))


def overlapping_mixture(rng: np.random.Generator) -> Case:
    """A few rows from overlapping components of known sd, by enumerating every assignment."""
    count = pick(rng, [3, 3, 4, 5])
    rows, gap = {3: 12, 4: 9, 5: 8}[count], pick(rng, [1.0, 3.0, 6.0])
    labels = pick(rng, ["exchangeable", "ordered", "unequal weights", "staggered"])
    y = rng.normal(gap * (np.arange(rows) % pick(rng, [2, count]) - 1))
    alphas = 1.0 + np.arange(count) * (labels == "unequal weights")
    prior_means = np.linspace(-2, 2, count) * (labels == "staggered")

    with pm.Model() as model:
        mu = _means(prior_means, 6, labels == "ordered")
        pm.NormalMixture("y", pm.Dirichlet("w", alphas), mu, 1, observed=y)

    def answer() -> Answer:
        assignments = np.indices((count,) * rows, np.int8).reshape(rows, -1).T
        terms = special.gammaln(alphas.sum()) - special.gammaln(alphas.sum() + rows)
        for label, (alpha, mean) in enumerate(zip(alphas, prior_means, strict=True)):
            members = assignments == label
            size, total = members.sum(axis=1), members @ (y - mean)
            terms += special.gammaln(alpha + size) - special.gammaln(alpha)
            terms += members @ log_normal(y, mean)
            terms += 0.5 * (total**2 / (size + 1 / 36) - np.log1p(36 * size))
        return Answer(float(log_sum(terms)), 0.0)

    return Case(f"{count} {labels} components, {rows} rows {gap} sd apart", model, answer)


def _means(prior_means: np.ndarray, prior_sd: float, ordered: bool) -> Any:
    """Add the components' means to the open model, with PyMC's ordered transform if asked."""
    if not ordered:
        return pm.Normal("mu", prior_means, prior_sd)
    start, transform = np.linspace(-1, 1, len(prior_means)), pm.distributions.transforms.ordered
    return pm.Normal("mu", prior_means, prior_sd, transform=transform, initval=start)
