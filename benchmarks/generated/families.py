"""PyMC's distributions beside SciPy's, with the values that their parameters usually take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Slot(NamedTuple):
    """A distribution's parameter. Its usual range is in the units that its role implies."""

    role: str
    low: float = 0.7
    high: float = 1.4

    def usual(self, rng: np.random.Generator, centre: float, scale: float) -> float:
        """A value that suits a variable of this centre and scale."""
        if self.role == "location":
            return rounded(centre, 7)
        if self.role == "log scale":
            return rounded(np.log(scale), 4)
        if self.role == "trials":
            return int(rng.integers(self.low, self.high + 1))
        if self.role in ("real", "angle", "probability", "fixed"):
            return rounded(rng.uniform(self.low, self.high))
        value = np.exp(rng.uniform(np.log(self.low), np.log(self.high)))
        return rounded(value * {"scale": scale, "rate": 1 / scale}.get(self.role, 1))


@dataclass(frozen=True)
class Family:
    """A PyMC distribution. `scipy` takes PyMC's arguments, and the first slot is the main one."""

    name: str
    support: str
    scipy: Callable[..., Any]
    slots: dict[str, Slot]
    has_cdf: bool = True  # in PyMC, which needs it to truncate or censor
    kink: str = ""  # the slot in which the density has a kink at each datum
    bound: str = ""  # the slot that the data bound

    def usual(self, rng: np.random.Generator, centre: float, scale: float) -> dict[str, float]:
        return {name: slot.usual(rng, centre, scale) for name, slot in self.slots.items()}


def rounded(x: float, digits: int = 3) -> float:
    """Numbers as a person writes them, which also hides the last bits of a library's arithmetic."""
    return float(f"{x:.{digits}g}")


class _HalfStudentT(stats.rv_continuous):
    def _logpdf(self, x: np.ndarray, nu: np.ndarray) -> np.ndarray:
        return np.log(2) + stats.t.logpdf(x, nu)

    def _ppf(self, q: np.ndarray, nu: np.ndarray) -> np.ndarray:
        return stats.t.ppf((1 + q) / 2, nu)


class _Kumaraswamy(stats.rv_continuous):
    """X to the power a is Beta(1, b)."""

    def _logpdf(self, x: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return stats.beta.logpdf(x**a, 1, b) + np.log(a) + (a - 1) * np.log(x)

    def _ppf(self, q: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return stats.beta.ppf(q, 1, b) ** (1 / a)


class _DiscreteWeibull(stats.rv_discrete):
    """The whole part of a Weibull variable."""

    def _logpmf(self, k: np.ndarray, q: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return k**beta * np.log(q) + np.log(-np.expm1(((k + 1) ** beta - k**beta) * np.log(q)))

    def _ppf(self, level: np.ndarray, q: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return np.floor((np.log1p(-level) / np.log(q)) ** (1 / beta))


_half_t, _kumaraswamy = _HalfStudentT(a=0, shapes="nu"), _Kumaraswamy(a=0, b=1, shapes="a, b")
_discrete_weibull = _DiscreteWeibull(shapes="q, beta")

LOCATION, SCALE, RATE = Slot("location"), Slot("scale"), Slot("rate")
SHAPE, NU, SPREAD = Slot("shape", 0.7, 6), Slot("shape", 2, 10), Slot("shape", 0.3, 1.3)
MEAN, TRIALS = Slot("mean", 0.7, 60), Slot("trials", 4, 40)
PROBABILITY = Slot("probability", 0.1, 0.9)

# fmt: off
_TABLE = [
    Family("Normal", "real", lambda mu, sigma: stats.norm(mu, sigma),
           {"mu": LOCATION, "sigma": SCALE}),
    Family("StudentT", "real", lambda mu, sigma, nu: stats.t(nu, mu, sigma),
           {"mu": LOCATION, "sigma": SCALE, "nu": NU}),
    Family("Cauchy", "real", lambda alpha, beta: stats.cauchy(alpha, beta),
           {"alpha": LOCATION, "beta": SCALE}),
    Family("Laplace", "real", lambda mu, b: stats.laplace(mu, b),
           {"mu": LOCATION, "b": SCALE}, kink="mu"),
    Family("Logistic", "real", lambda mu, s: stats.logistic(mu, s),
           {"mu": LOCATION, "s": SCALE}),
    Family("Gumbel", "real", lambda mu, beta: stats.gumbel_r(mu, beta),
           {"mu": LOCATION, "beta": SCALE}),
    Family("Moyal", "real", lambda mu, sigma: stats.moyal(mu, sigma),
           {"mu": LOCATION, "sigma": SCALE}),
    Family("SkewNormal", "real", lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma),
           {"mu": LOCATION, "sigma": SCALE, "alpha": Slot("real", -3, 3)}, has_cdf=False),
    Family("ExGaussian", "real", lambda mu, sigma, nu: stats.exponnorm(nu / sigma, mu, sigma),
           {"mu": LOCATION, "sigma": SCALE, "nu": SCALE}),
    Family("AsymmetricLaplace", "real",
           lambda mu, b, kappa: stats.laplace_asymmetric(kappa, mu, 1 / b),
           {"mu": LOCATION, "b": RATE, "kappa": Slot("shape", 0.5, 2)}, has_cdf=False, kink="mu"),
    Family("SkewStudentT", "real", lambda mu, sigma, a, b: stats.jf_skew_t(a, b, mu, sigma),
           {"mu": LOCATION, "sigma": SCALE, "a": Slot("fixed", 2, 5), "b": Slot("fixed", 2, 5)},
           has_cdf=False),
    Family("HalfNormal", "positive", lambda sigma: stats.halfnorm(0, sigma), {"sigma": SCALE}),
    Family("HalfCauchy", "positive", lambda beta: stats.halfcauchy(0, beta), {"beta": SCALE}),
    Family("HalfStudentT", "positive", lambda sigma, nu: _half_t(nu, 0, sigma),
           {"sigma": SCALE, "nu": NU}, has_cdf=False),
    Family("Exponential", "positive", lambda lam: stats.expon(0, 1 / lam), {"lam": RATE}),
    Family("Gamma", "positive", lambda beta, alpha: stats.gamma(alpha, 0, 1 / beta),
           {"beta": Slot("rate", 1, 3), "alpha": Slot("shape", 0.5, 6)}),
    Family("InverseGamma", "positive", lambda beta, alpha: stats.invgamma(alpha, 0, beta),
           {"beta": Slot("scale", 1, 3), "alpha": Slot("shape", 1.5, 6)}),
    Family("LogNormal", "positive", lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
           {"mu": Slot("log scale"), "sigma": SPREAD}),
    Family("Weibull", "positive", lambda beta, alpha: stats.weibull_min(alpha, 0, beta),
           {"beta": SCALE, "alpha": Slot("shape", 0.7, 4)}),
    Family("Wald", "positive", lambda mu, lam: stats.invgauss(mu / lam, 0, lam),
           {"mu": SCALE, "lam": Slot("scale", 1, 8)}),
    Family("Rice", "positive", lambda nu, sigma: stats.rice(nu / sigma, 0, sigma),
           {"nu": SCALE, "sigma": Slot("scale", 0.4, 1)}, has_cdf=False),
    Family("Pareto", "positive", lambda m, alpha: stats.pareto(alpha, 0, m),
           {"m": Slot("scale", 0.3, 0.7), "alpha": Slot("shape", 1.5, 4)}, bound="m"),
    Family("Uniform", "positive", lambda upper, lower: stats.uniform(lower, upper - lower),
           {"upper": Slot("scale", 2, 8), "lower": Slot("fixed", 0, 0)}, bound="upper"),
    Family("ChiSquared", "unscaled", lambda nu: stats.chi2(nu), {"nu": NU}),
    Family("Beta", "unit", lambda alpha, beta: stats.beta(alpha, beta),
           {"alpha": Slot("shape", 0.5, 8), "beta": Slot("shape", 0.5, 8)}),
    Family("Kumaraswamy", "unit", lambda a, b: _kumaraswamy(a, b),
           {"a": SHAPE, "b": SHAPE}, has_cdf=False),
    Family("LogitNormal", "unit", lambda mu, sigma: stats.johnsonsb(-mu / sigma, 1 / sigma),
           {"mu": Slot("real", -1.5, 1.5), "sigma": SPREAD}, has_cdf=False),
    Family("VonMises", "circle", lambda mu, kappa: stats.vonmises(kappa, mu),
           {"mu": Slot("angle", -3.1, 3.1), "kappa": Slot("shape", 0.5, 50)}, has_cdf=False),
    Family("Poisson", "count", lambda mu: stats.poisson(mu), {"mu": MEAN}),
    Family("NegativeBinomial", "count", lambda mu, alpha: stats.nbinom(alpha, alpha / (mu + alpha)),
           {"mu": MEAN, "alpha": SHAPE}),
    Family("Geometric", "count", lambda p: stats.geom(p), {"p": Slot("probability", 0.15, 0.6)}),
    Family("Binomial", "count", lambda p, n: stats.binom(n, p), {"p": PROBABILITY, "n": TRIALS}),
    # PyMC has a cdf for this, but only of a scalar.
    Family("BetaBinomial", "count", lambda alpha, beta, n: stats.betabinom(n, alpha, beta),
           {"alpha": SHAPE, "beta": SHAPE, "n": TRIALS}, has_cdf=False),
    Family("DiscreteWeibull", "count", lambda q, beta: _discrete_weibull(q, beta),
           {"q": Slot("probability", 0.6, 0.95), "beta": Slot("shape", 0.9, 2)}, has_cdf=False),
    Family("Bernoulli", "binary", lambda p: stats.bernoulli(p), {"p": PROBABILITY}, has_cdf=False),
    # These serve as priors alone, with arguments that the caller chooses.
    Family("Triangular", "interval",
           lambda lower, c, upper:
               stats.triang((c - lower) / (upper - lower), lower, upper - lower),
           {}, kink="c"),
    Family("DiscreteUniform", "index", lambda lower, upper: stats.randint(lower, upper + 1), {}),
    Family("Categorical", "index", lambda p: stats.rv_discrete(values=(range(len(p)), p))(), {}),
    Family("HyperGeometric", "index", lambda N, k, n: stats.hypergeom(N, k, n), {}),
]
# fmt: on
FAMILIES = {family.name: family for family in _TABLE}


def with_support(*supports: str) -> list[Family]:
    return [family for family in _TABLE if family.support in supports]
