"""A model with a known evidence, and the priors of its global parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pymc as pm
from scipy import special

import marglik

from .integrals import Answer, integral, log_normal

Option = TypeVar("Option")

RESTRICTED_SHARE = 0.25  # This share of the assembled models gets a bound on one parameter.

# Each function gives the value that a variable of the law exceeds with probability p.
UPPER_QUANTILES: dict[str, Callable[..., float]] = {
    "Normal": lambda p, mu, sigma: mu - sigma * special.ndtri(p),
    "LogNormal": lambda p, mu, sigma: np.exp(mu - sigma * special.ndtri(p)),
    "HalfNormal": lambda p, sigma: -sigma * special.ndtri(p / 2),
    "HalfCauchy": lambda p, beta: beta / np.tan(np.pi * p / 2),
    "Exponential": lambda p, lam: -np.log(p) / lam,
    "Gamma": lambda p, alpha, beta: special.gammainccinv(alpha, p) / beta,
    "Beta": lambda p, alpha, beta: 1 - special.betaincinv(beta, alpha, p),
    "Uniform": lambda p, lower, upper: upper - p * (upper - lower),
}


@dataclass(frozen=True)
class Case:
    """A model, the words for its form, and a function that computes its evidence."""

    form: str
    model: pm.Model
    answer: Callable[[], Answer]


@dataclass(frozen=True)
class Prior:
    """A global parameter's prior, of which a restriction keeps the upper share `kept`."""

    law: str
    arguments: tuple[float, ...]
    kept: float = 1.0

    def variable(self, name: str) -> Any:
        """Add the unrestricted variable to the model that is being built."""
        return getattr(pm, self.law)(name, *self.arguments)

    def value(self, score: Any) -> Any:
        """Map a standard Normal score to the parameter, which then has the restricted prior."""
        return UPPER_QUANTILES[self.law](self.kept * special.ndtr(-score), *self.arguments)


def pick(rng: np.random.Generator, options: Sequence[Option]) -> Option:
    """Choose one of the options, each with the same probability."""
    return options[rng.integers(len(options))]


def size_between(rng: np.random.Generator, least: int, most: int) -> int:
    """Draw a whole number whose logarithm is uniform."""
    return round(np.exp(rng.uniform(np.log(least), np.log(most))))


def scale_prior(rng: np.random.Generator, scale: float = 1.0) -> Prior:
    """Choose one of the usual priors for a standard deviation of about this size."""
    priors = [
        Prior("HalfNormal", (2 * scale,)),
        Prior("HalfCauchy", (scale,)),
        Prior("Exponential", (1 / scale,)),
    ]
    return pick(rng, priors)


def normal_effects(name: str, mean: Any, sd: Any, shape: Any, form: str) -> Any:
    """Add Normal effects to the open model, in the "centred" form or else as scaled scores."""
    if form == "centred":
        return pm.Normal(name, mean, sd, shape=shape)
    return mean + sd * pm.Normal(name, shape=shape)


def assemble(
    rng: np.random.Generator,
    form: str,
    priors: Mapping[str, Prior],
    write: Callable[..., object],
    log_likelihood: Callable[..., float],
) -> Case:
    """Join a model to its reference, and sometimes restrict one of its global parameters.

    `write` adds the latent and observed variables to the open model, and `log_likelihood`
    integrates the latent ones out. Both take the global parameters by keyword.
    """
    priors = dict(priors)
    with pm.Model() as model:
        write(**{name: prior.variable(name) for name, prior in priors.items()})
    if rng.random() < RESTRICTED_SHARE:
        name = pick(rng, list(priors))
        priors[name] = replace(priors[name], kept=rng.uniform(0.6, 0.9))
        bound = priors[name].value(-np.inf)
        model = marglik.restrict(model, model[name] > bound)
        form += f", restricted to {name} > {bound:.2f}"

    def log_density(scores: np.ndarray) -> float:
        values = {name: priors[name].value(z) for name, z in zip(priors, scores, strict=True)}
        return log_normal(scores).sum() + log_likelihood(**values)

    return Case(form, model, lambda: integral(log_density, np.zeros(len(priors))))
