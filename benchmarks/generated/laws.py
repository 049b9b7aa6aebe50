"""Distributions and their wrappers. Each has a density from SciPy, and builds its PyMC twin."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pymc as pm
from scipy import special, stats

from .families import Family
from .terms import Argument, Term, Values, evaluate

# SciPy's logcdf and logsf of these search for the median at every point, and then give the log of
# a small tail as we do, from cdf or sf.
SLOW_LOG_TAILS = ("ExGaussian", "StudentT", "Gamma", "InverseGamma", "Beta", "ChiSquared")


class Law(Protocol):
    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        """SciPy's log density or log mass at x, given the parameters."""

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        """One draw for each of n rows."""

    def build(self, name: str, values: Values, **options: Any) -> Any:
        """Add the variable to the current PyMC model."""


def log_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return larger + np.log(-np.expm1(smaller - larger))


@dataclass(frozen=True)
class Plain:
    family: Family
    arguments: dict[str, Argument]

    def __str__(self) -> str:
        return f"{self.family.name}({', '.join(f'{k}={v}' for k, v in self.arguments.items())})"

    @property
    def discrete(self) -> bool:
        return self.family.support in ("count", "binary", "index")

    def given(self, values: Values) -> dict[str, Any]:
        return {name: evaluate(argument, values) for name, argument in self.arguments.items()}

    def scipy(self, values: Values) -> Any:
        return self.family.scipy(**self.given(values))

    def dist(self, values: Values) -> Any:
        return getattr(pm, self.family.name).dist(**self.given(values))

    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        return self.scipy(values).logpmf(x) if self.discrete else self.scipy(values).logpdf(x)

    def log_up_to(self, x: float, values: Values) -> np.ndarray:
        """log P(X <= x)."""
        law = self.scipy(values)
        return np.log(law.cdf(x)) if self.family.name in SLOW_LOG_TAILS else law.logcdf(x)

    def log_above(self, x: float, values: Values) -> np.ndarray:
        """log P(X > x)."""
        law = self.scipy(values)
        return np.log(law.sf(x)) if self.family.name in SLOW_LOG_TAILS else law.logsf(x)

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        # SciPy's samplers change between releases, and its quantiles do not.
        x = self.scipy(values).ppf(rng.uniform(size=n))
        return (x + np.pi) % (2 * np.pi) - np.pi if self.family.support == "circle" else x

    def build(self, name: str, values: Values, **options: Any) -> Any:
        return getattr(pm, self.family.name)(name, **self.given(values), **options)


@dataclass(frozen=True)
class _Limited:
    """A law with limits, which belong to its support. None is no limit."""

    base: Plain
    lower: float | None
    upper: float | None

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.base}, {self.lower}, {self.upper})"

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -np.inf if self.lower is None else self.lower,
            np.inf if self.upper is None else self.upper,
        )

    def inside(self, x: np.ndarray) -> np.ndarray:
        return (self.limits[0] <= x) & (x <= self.limits[1])

    def build(self, name: str, values: Values, **options: Any) -> Any:
        wrapper = getattr(pm, type(self).__name__)
        return wrapper(name, self.base.dist(values), lower=self.lower, upper=self.upper, **options)


class Truncated(_Limited):
    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        log_density = self.base.log_density(x, values) - self._log_mass(values)
        return np.where(self.inside(x), log_density, -np.inf)

    def _log_mass(self, values: Values) -> np.ndarray:
        base = self.base
        if self.lower is None:
            return base.log_up_to(self.upper, values)
        below = self.lower - base.discrete
        if self.upper is None:
            return base.log_above(below, values)
        log_left, log_right = base.log_up_to(self.upper, values), base.log_above(below, values)
        return np.where(  # subtract within the smaller tail
            log_left < log_right,
            log_difference(log_left, base.log_up_to(below, values)),
            log_difference(log_right, base.log_above(self.upper, values)),
        )

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        base = self.base.scipy(values)
        low, high = base.cdf(self.limits[0] - self.base.discrete), base.cdf(self.limits[1])
        return np.clip(base.ppf(low + (high - low) * rng.uniform(size=n)), *self.limits)


class Censored(_Limited):
    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        log_density = self.base.log_density(x, values)
        if self.lower is not None:
            log_tail = self.base.log_up_to(self.lower, values)
            log_density = np.where(x == self.lower, log_tail, log_density)
        if self.upper is not None:
            log_tail = self.base.log_above(self.upper - self.base.discrete, values)
            log_density = np.where(x == self.upper, log_tail, log_density)
        return np.where(self.inside(x), log_density, -np.inf)

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.clip(self.base.draw(values, n, rng), *self.limits)


@dataclass(frozen=True)
class Mixture:
    weight: Argument  # of the first component
    first: Plain
    second: Plain

    def __str__(self) -> str:
        return f"Mixture({self.weight}, {self.first}, {self.second})"

    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        weight = evaluate(self.weight, values)
        return np.logaddexp(
            np.log(weight) + self.first.log_density(x, values),
            np.log1p(-weight) + self.second.log_density(x, values),
        )

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        first = rng.uniform(size=n) < evaluate(self.weight, values)
        return np.where(first, self.first.draw(values, n, rng), self.second.draw(values, n, rng))

    def build(self, name: str, values: Values, **options: Any) -> Any:
        weight = evaluate(self.weight, values)
        components = [self.first.dist(values), self.second.dist(values)]
        return pm.Mixture(name, [weight, 1 - weight], components, **options)


@dataclass(frozen=True)
class ExtraZeros:
    """PyMC's `ZeroInflated...` or `Hurdle...`; `psi` is the weight of `base`."""

    prefix: str
    psi: Argument
    base: Plain

    def __str__(self) -> str:
        return f"{self.prefix}{str(self.base)[:-1]}, psi={self.psi})"

    @property
    def _rest(self) -> Law:
        hurdle = self.prefix == "Hurdle" and self.base.discrete
        return Truncated(self.base, 1, None) if hurdle else self.base

    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        psi = evaluate(self.psi, values)
        rest = np.log(psi) + self._rest.log_density(x, values)
        zero = np.log1p(-psi) if self.prefix == "Hurdle" else np.logaddexp(np.log1p(-psi), rest)
        return np.where(x == 0, zero, rest)

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._rest.draw(values, n, rng) * (rng.uniform(size=n) < evaluate(self.psi, values))

    def build(self, name: str, values: Values, **options: Any) -> Any:
        wrapper = getattr(pm, self.prefix + self.base.family.name)
        return wrapper(name, psi=evaluate(self.psi, values), **self.base.given(values), **options)


LOG_CDFS = {"logit": special.log_expit, "probit": special.log_ndtr}


@dataclass(frozen=True)
class Successes:
    """Bernoulli or Binomial through a link, without ever rounding the probability to 0 or 1."""

    link: str
    eta: Term
    trials: int

    def __str__(self) -> str:
        start = "Bernoulli(" if self.trials == 1 else f"Binomial(n={self.trials}, "
        return f"{start}p=inv{self.link}({self.eta}))"

    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        eta, log_cdf = evaluate(self.eta, values), LOG_CDFS[self.link]
        log_ways = np.log(special.comb(self.trials, x))
        return log_ways + x * log_cdf(eta) + (self.trials - x) * log_cdf(-eta)

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        p = np.exp(LOG_CDFS[self.link](evaluate(self.eta, values)))
        return stats.binom.ppf(rng.uniform(size=n), self.trials, p)

    def build(self, name: str, values: Values, **options: Any) -> Any:
        p = getattr(pm.math, f"inv{self.link}")(evaluate(self.eta, values))
        if self.trials == 1:
            return pm.Bernoulli(name, p, **options)
        return pm.Binomial(name, self.trials, p, **options)


@dataclass(frozen=True)
class Ordinal:
    link: str
    eta: Argument
    cutpoints: Term

    @property
    def _name(self) -> str:
        return {"logit": "OrderedLogistic", "probit": "OrderedProbit"}[self.link]

    def __str__(self) -> str:
        return f"{self._name}({self.eta}, {self.cutpoints})"

    def log_density(self, x: np.ndarray, values: Values) -> np.ndarray:
        cuts = evaluate(self.cutpoints, values)
        end = np.full_like(cuts[..., :1], np.inf)
        cuts, level = np.concatenate([-end, cuts, end], axis=-1), x.astype(int)
        eta, log_cdf = evaluate(self.eta, values), LOG_CDFS[self.link]
        low, high = cuts[..., level] - eta, cuts[..., level + 1] - eta
        # Both links are symmetric, so the interval can be mirrored into the left tail.
        low, high = np.minimum(low, -high), np.minimum(high, -low)
        return log_difference(log_cdf(high), log_cdf(low))

    def draw(self, values: Values, n: int, rng: np.random.Generator) -> np.ndarray:
        noise = {"logit": special.logit, "probit": special.ndtri}[self.link](rng.uniform(size=n))
        return np.searchsorted(evaluate(self.cutpoints, values), evaluate(self.eta, values) + noise)

    def build(self, name: str, values: Values, **options: Any) -> Any:
        eta, cutpoints = evaluate(self.eta, values), evaluate(self.cutpoints, values)
        return getattr(pm, self._name)(name, eta=eta, cutpoints=cutpoints, **options)
