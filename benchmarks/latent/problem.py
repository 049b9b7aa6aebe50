"""A model with a known evidence, and the priors of its global parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pymc as pm

from .exact import LOG_2PI, integrate

GAMMA_SHAPE = 6
LOG_NORMAL_SD = 0.4


@dataclass(frozen=True)
class Prior:
    """A global parameter's prior, in PyMC and by hand. Only the Normal can be negative."""

    law: Literal["Normal", "HalfNormal", "Gamma", "LogNormal"]
    scale: float

    def variable(self, name: str) -> Any:
        """The variable, in the model that is being built."""
        if self.law == "Gamma":
            return pm.Gamma(name, GAMMA_SHAPE, GAMMA_SHAPE / self.scale)
        if self.law == "LogNormal":
            return pm.LogNormal(name, math.log(self.scale), LOG_NORMAL_SD)
        return getattr(pm, self.law)(name, sigma=self.scale)

    def value(self, coordinate: float) -> float:
        """The parameter at a coordinate on the real line."""
        return coordinate if self.law == "Normal" else math.exp(coordinate)

    def coordinate(self, value: float) -> float:
        """The inverse of `value`."""
        return value if self.law == "Normal" else math.log(value)

    def log_density(self, coordinate: Any) -> Any:
        """That of the coordinate, and so with the Jacobian."""
        if self.law == "Normal":
            return -0.5 * (LOG_2PI + (coordinate / self.scale) ** 2) - math.log(self.scale)
        u = coordinate - math.log(self.scale)
        if self.law == "HalfNormal":
            return math.log(2) - 0.5 * (LOG_2PI + np.exp(2 * u)) + u
        if self.law == "Gamma":
            return GAMMA_SHAPE * (math.log(GAMMA_SHAPE) + u - np.exp(u)) - math.lgamma(GAMMA_SHAPE)
        return -0.5 * (LOG_2PI + (u / LOG_NORMAL_SD) ** 2) - math.log(LOG_NORMAL_SD)


@dataclass(frozen=True)
class Problem:
    """A model, and the density of its few outer coordinates with the rest integrated out."""

    description: str
    model: pm.Model
    log_density: Callable[[np.ndarray], float]
    start: np.ndarray

    @cached_property
    def log_evidence(self) -> float:
        """That of the normalised prior, to about 0.001 nats."""
        return integrate(self.log_density, self.start)


def assemble(
    description: str,
    truth: Mapping[str, float],
    priors: Mapping[str, Prior],
    write: Callable[..., object],
    log_likelihood: Callable[..., float],
) -> Problem:
    """Join a model to its reference. Parameters with no prior are fixed at their true values.

    `write` adds the latent and observed variables to the open model, and `log_likelihood`
    integrates the latent ones out. Both take every parameter in `truth` by keyword.
    """
    with pm.Model() as model:
        write(**{**truth, **{name: prior.variable(name) for name, prior in priors.items()}})

    def log_density(coordinates: np.ndarray) -> float:
        values, log_prior = dict(truth), 0.0
        for (name, prior), coordinate in zip(priors.items(), coordinates, strict=True):
            values[name] = prior.value(coordinate)
            log_prior += prior.log_density(coordinate)
        return log_prior + log_likelihood(**values)

    start = np.array([prior.coordinate(truth[name]) for name, prior in priors.items()])
    return Problem(f"{description}; unknown {' and '.join(priors)}", model, log_density, start)
