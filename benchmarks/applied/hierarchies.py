"""Hierarchies whose groups are independent given a few global parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from .integrals import log_normal, log_sum
from .problem import Case, Prior, assemble, pick, scale_prior, size_between


def conjugate_hierarchy(rng: np.random.Generator) -> Case:
    """Gamma-Poisson or beta-binomial groups, which are integrated out by conjugacy."""
    return pick(rng, [_gamma_poisson, _beta_binomial])(rng, size_between(rng, 5, 400))


def _gamma_poisson(rng: np.random.Generator, groups: int) -> Case:
    shape, exposure = pick(rng, [0.3, 1.0, 4.0]), rng.uniform(0.5, 8, groups)
    y = rng.poisson(rng.gamma(shape, 2 / shape, groups) * exposure)
    form = pick(rng, ["centred", "frailty"])

    def write(a: Any, mean: Any) -> None:
        if form == "centred":
            rate = pm.Gamma("rate", a, a / mean, shape=groups)
        else:
            rate = mean * pm.Gamma("frailty", a, a, shape=groups)
        pm.Poisson("y", rate * exposure, observed=y)

    def log_likelihood(a: float, mean: float) -> float:
        return stats.nbinom.logpmf(y, a, a / (a + mean * exposure)).sum()

    priors = {"a": Prior("Exponential", (0.5,)), "mean": Prior("LogNormal", (0, 1.5))}
    return assemble(rng, f"Gamma({shape})-Poisson, {form}", priors, write, log_likelihood)


def _beta_binomial(rng: np.random.Generator, groups: int) -> Case:
    share, weight = rng.uniform(0.08, 0.6), pick(rng, [4, 15, 60])
    trials = rng.integers(5, 60, groups)
    y = rng.binomial(trials, rng.beta(share * weight, (1 - share) * weight, groups))

    def write(phi: Any, kappa: Any) -> None:
        chance = pm.Beta("chance", phi * kappa, (1 - phi) * kappa, shape=groups)
        pm.Binomial("y", trials, chance, observed=y)

    def log_likelihood(phi: float, kappa: float) -> float:
        return stats.betabinom.logpmf(y, trials, phi * kappa, (1 - phi) * kappa).sum()

    kappa = pick(rng, [Prior("Gamma", (2, 0.1)), Prior("LogNormal", (2.5, 1.2))])
    priors = {"phi": Prior("Uniform", (0, 1)), "kappa": kappa}
    return assemble(rng, f"beta-binomial of weight {weight}", priors, write, log_likelihood)


def long_tailed_effects(rng: np.random.Generator) -> Case:
    """A meta-analysis with t or Laplace effects, which are Normal given a variance of their own."""
    groups, spread = size_between(rng, 6, 250), pick(rng, [0.3, 1.0, 3.0])
    nu, form = pick(rng, [None, 3, 5]), pick(rng, ["centred", "non-centred"])
    se = rng.uniform(0.4, 1.5, groups)
    y = rng.normal(1 + spread * rng.standard_t(nu or 6, groups), se)
    log_variances = np.arange(-14, 12, 0.4)
    variances = np.exp(log_variances)
    mixing = stats.invgamma(nu / 2, scale=nu / 2) if nu else stats.expon(scale=2)
    log_weights = mixing.logpdf(variances) + log_variances + np.log(0.4)

    def effects(location: Any, scale: Any) -> Any:
        if nu:
            return pm.StudentT("effect", nu=nu, mu=location, sigma=scale, shape=groups)
        return pm.Laplace("effect", location, scale, shape=groups)

    def write(mu: Any, tau: Any) -> None:
        theta = effects(mu, tau) if form == "centred" else mu + tau * effects(0, 1)
        pm.Normal("y", theta, se, observed=y)

    def log_likelihood(mu: float, tau: float) -> float:
        sd = np.sqrt(se[:, None] ** 2 + tau**2 * variances)
        return log_sum(log_normal(y[:, None], mu, sd) + log_weights).sum()

    priors = {"mu": Prior("Normal", (0, 5)), "tau": scale_prior(rng)}
    law = f"t({nu})" if nu else "Laplace"
    return assemble(rng, f"{law} of scale {spread}, {form}", priors, write, log_likelihood)
