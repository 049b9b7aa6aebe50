"""A model in the making: its parameters, their priors, and the values that generate its data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from .families import FAMILIES, Family, Slot, rounded, with_support
from .laws import ExtraZeros, Law, Mixture, Plain, Truncated
from .quadrature import Axis
from .recipe import Parameter
from .terms import Argument, Term, Values, combine, named

T = TypeVar("T")

SUPPORTS = {
    **dict.fromkeys(("location", "log scale", "real"), "real"),
    **dict.fromkeys(("scale", "rate", "shape", "mean"), "positive"),
    "probability": "unit",
    "angle": "circle",
}
HEAVY_TAILED = ("Cauchy", "HalfCauchy", "Pareto", "InverseGamma", "StudentT", "HalfStudentT")


def plain(name: str, **arguments: Argument) -> Plain:
    return Plain(FAMILIES[name], arguments)


@dataclass
class Draft:
    """`room` is how many more parameters the model is to have."""

    rng: np.random.Generator
    n_rows: int
    room: int
    centre: float
    scale: float
    # A truncated likelihood is flat far out, where SciPy's tails underflow: keep priors nearer.
    light_tails: bool = False
    parameters: dict[str, Parameter] = field(default_factory=dict)
    true: Values = field(default_factory=dict)
    traits: list[str] = field(default_factory=list)

    def chance(self, probability: float, trait: str = "") -> bool:
        """Toss a coin, and record the trait if it comes up."""
        happens = self.rng.uniform() < probability
        if happens and trait:
            self.traits.append(trait)
        return happens

    def pick(self, options: Sequence[T]) -> T:
        return options[self.rng.integers(len(options))]

    def add(self, parameter: Parameter, true: Any) -> Term:
        self.parameters[parameter.name] = parameter
        self.true[parameter.name] = np.atleast_1d(true).astype(float)
        self.room -= len(parameter.axes)
        return named(parameter.name)

    def add_breaks(self, name: str, breaks: np.ndarray) -> None:
        parameter = self.parameters[name]
        axes = tuple(replace(axis, breaks=[*axis.breaks, *breaks]) for axis in parameter.axes)
        self.parameters[name] = replace(parameter, axes=axes)

    def maybe_free(self, name: str, slot: Slot, value: float) -> Argument:
        """A parameter if there is room for one, and otherwise the constant."""
        if self.room <= 0 or slot.role not in SUPPORTS:
            return value
        return self.free(name, SUPPORTS[slot.role], value, self.unit(slot))

    def unit(self, slot: Slot) -> float:
        return self.scale if slot.role == "location" else 1.0

    def free(self, name: str, support: str, true: Any, unit: float = 1.0) -> Term:
        """A continuous parameter, or a vector of them, with a prior that suits its true value."""
        true = np.atleast_1d(true)
        middle = float(true.mean())
        unit = middle if support == "positive" else unit
        if self.room > len(true) and support != "circle" and self.chance(0.2, "hierarchy"):
            return self._with_parent(name, support, true, unit)
        prior = self._prior(support, middle, unit)
        lower, upper = (-np.pi, np.pi) if support == "circle" else limits(prior)
        axes = tuple(Axis(lower, upper, x, unit, landmarks(prior)) for x in true)
        return self.add(Parameter(name, prior, axes), true)

    def ordered(self, name: str, true: np.ndarray, unit: float) -> Term:
        self.traits.append("ordered")
        centre, width = rounded(true.mean(), 7), rounded(unit * self.rng.uniform(1.5, 4))
        start = centre + width * np.linspace(-0.5, 0.5, len(true))
        if len(true) == 2 and self.chance(0.4):
            means = [rounded(x, 7) for x in start]
            prior = plain("Normal", mu=means, sigma=width)
            log_mass = stats.norm.logsf(0, means[1] - means[0], width * np.sqrt(2))
        else:
            family = FAMILIES[self.pick(["Normal", "Normal", "Logistic", "StudentT"])]
            prior = Plain(family, family.usual(self.rng, centre, width))
            log_mass = -math.lgamma(len(true) + 1)
        gaps = [Axis(0, np.inf, gap, unit) for gap in np.diff(true)]
        axes = (Axis(-np.inf, np.inf, true[0], unit), *gaps)
        return self.add(Parameter(name, prior, axes, start, log_mass), true)

    def discrete(self, name: str, prior: Law, true: int, largest: int) -> Term:
        self.traits.append("discrete parent")
        return self.add(Parameter(name, prior, (np.arange(largest + 1),)), true)

    def count(self, name: str) -> Term:
        """A latent count, under any prior for counts or with an unknown rate."""
        if self.room > 1 and self.chance(0.4, "hierarchy"):
            # No Poisson rate may be negative, so part of the Normal prior is lost.
            mean, lost = float(self.rng.integers(1, 5)), self.chance(0.5, "invalid parent")
            parent = (
                plain("Normal", mu=mean, sigma=2.0) if lost else plain("HalfNormal", sigma=mean)
            )
            log_mass = parent.scipy({}).logsf(0)
            rate = self.add(
                Parameter("rate", parent, (Axis(0, np.inf, mean),), None, log_mass), mean
            )
            return self.discrete(name, plain("Poisson", mu=rate), int(mean) + 1, 70)
        family = self.pick(with_support("count"))
        usual = family.usual(self.rng, 0, 1)
        if "mu" in usual:
            usual["mu"] = min(usual["mu"], 10.0)  # every value is enumerated
        base = Plain(family, usual)
        if self.chance(0.15):
            base = plain("HyperGeometric", N=40, k=int(self.rng.integers(8, 30)), n=12)
        prior: Law = base
        if base.family.has_cdf and self.chance(0.35, "truncated prior"):
            prior = Truncated(base, max(int(base.scipy({}).ppf(0.3)), 1), None)
        elif base.family.name in ("Poisson", "Binomial") and self.chance(0.3, "inflated prior"):
            prior = ExtraZeros("ZeroInflated", 0.7, base)
        true = int(prior.draw({}, 1, self.rng)[0])
        largest = min(base.scipy({}).ppf(1 - 1e-9) + 40, base.scipy({}).support()[1])
        return self.discrete(name, prior, true, int(largest))

    def _with_parent(self, name: str, support: str, true: np.ndarray, unit: float) -> Term:
        middle, breaks = rounded(true.mean(), 7), []
        self.room -= len(true)  # held back from any grandparent
        if support == "unit":
            lower, upper = 0.0, 1.0
            odds = (1 - middle) / middle
            excess = self.free(f"{name}_b", "positive", 2 * odds)
            prior = plain("Beta", alpha=2.0, beta=combine("1 + {}", lambda b: 1 + b, excess))
        elif support == "positive":
            lower, upper = 0.0, np.inf
            rate = self.free(f"{name}_rate", "positive", 2 / middle)
            prior = self.pick(
                [plain("Gamma", alpha=2.0, beta=rate), plain("Exponential", lam=rate)]
            )
        elif self.chance(0.4):
            lower, upper = -np.inf, np.inf
            mean = self.free(f"{name}_mean", "real", middle, unit)
            prior = plain("Normal", mu=mean, sigma=rounded(2 * unit))
        else:
            lower, upper = -np.inf, np.inf
            middle = rounded(middle + unit * self.rng.normal(), 7)
            sd = self.free(f"{name}_sd", "positive", unit)
            if self.chance(0.4, "non-centred"):
                self.room += len(true)
                z = (true - middle) / unit
                axes = tuple(Axis(lower, upper, x) for x in z)
                raw = self.add(Parameter(f"{name}_z", plain("Normal", mu=0, sigma=1), axes), z)
                return combine("({} + {} * {})", lambda m, s, z: m + s * z, middle, sd, raw)
            self.traits.append("funnel")
            prior = plain("Normal", mu=middle, sigma=sd)
            breaks = list(middle + unit * np.outer([-1, 1], 6.0 ** -np.arange(1, 5)).ravel())
        self.room += len(true)
        axes = tuple(Axis(lower, upper, x, unit, breaks) for x in true)
        return self.add(Parameter(name, prior, axes), true)

    def _prior(self, support: str, value: float, unit: float) -> Plain | Truncated | Mixture:
        if support == "circle":
            if self.chance(0.5):
                return plain("Uniform", lower=-np.pi, upper=np.pi)
            return plain("VonMises", mu=rounded(self.rng.uniform(-3, 3)), kappa=1.5)
        centre, width = self._placed(support, value, unit)
        if support != "positive" and self.chance(0.15):
            low, high = rounded(centre - 3 * width, 7), rounded(centre + 4 * width, 7)
            low, high = (0.0, 1.0) if support == "unit" else (low, high)
            if self.chance(0.5):
                return plain("Uniform", lower=low, upper=high)
            return plain("Triangular", lower=low, c=rounded(0.6 * low + 0.4 * high, 7), upper=high)
        family = self._family(support)
        base = Plain(family, family.usual(self.rng, centre, width))
        if family.has_cdf and self.chance(0.15, "truncated prior"):
            levels = [self.rng.uniform(0.02, 0.5), self.rng.uniform(0.7, 0.99)]
            low, high = (rounded(x, 7) for x in base.scipy({}).ppf(levels))
            return Truncated(base, *self.pick([(low, None), (None, high), (low, high)]))
        if support == "positive" and self.chance(0.08, "truncated prior"):
            return Truncated(plain("Normal", mu=rounded(width), sigma=rounded(width)), 0.0, None)
        if not family.bound and self.chance(0.1, "mixture prior"):
            spike_or_mode = self.pick([(centre, width / 50), (centre + 5 * width, width)])
            other = (0, 6 * width) if support == "positive" else spike_or_mode
            weight = rounded(self.rng.uniform(0.2, 0.8), 1)
            return Mixture(weight, base, Plain(family, family.usual(self.rng, *other)))
        return base

    def _family(self, support: str) -> Family:
        if self.chance(0.2):
            return FAMILIES[{"real": "Normal", "positive": "HalfNormal", "unit": "Beta"}[support]]
        left_out = HEAVY_TAILED if self.light_tails else ()
        return self.pick([f for f in with_support(support) if f.name not in left_out])

    def _placed(self, support: str, value: float, unit: float) -> tuple[float, float]:
        """The centre and width of a prior: fitting, vague, or in conflict with the true value."""
        if support == "unit":
            return value, 1.0
        if self.chance(0.13, "conflict"):
            side = self.pick([-1, 1])
            if support == "positive":
                return 0.0, value * self.rng.uniform(5, 20) ** side
            return value + side * unit * self.rng.uniform(3, 8), unit * self.rng.uniform(0.3, 1)
        width = unit * self.rng.uniform(0.7, 3)
        if not self.light_tails and self.chance(0.13, "vague"):
            width *= self.pick([10, 100] if support == "real" else [5, 20])
        return value + unit * self.rng.normal(), width


def limits(prior: Plain | Truncated | Mixture) -> tuple[float, float]:
    """The support of a prior that has no parents."""
    if isinstance(prior, Mixture):
        return limits(prior.first)
    if isinstance(prior, Truncated):
        lower, upper = limits(prior.base)
        return max(lower, prior.limits[0]), min(upper, prior.limits[1])
    return prior.scipy({}).support()


def landmarks(prior: Plain | Truncated | Mixture) -> list[float]:
    """Where the prior's mass and kinks are, so that the quadrature cannot step over them."""
    if isinstance(prior, Mixture):
        tails = prior.second.scipy({}).ppf([1e-5, 1 - 1e-5])
        return [*landmarks(prior.first), *landmarks(prior.second), *tails]
    if isinstance(prior, Truncated):
        return landmarks(prior.base)
    kinks = [prior.arguments[prior.family.kink]] if prior.family.kink else []
    return [*prior.scipy({}).ppf([0.05, 0.95]), *kinks]
