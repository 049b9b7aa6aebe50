"""All that the numerical code sees of a model, and the densities that wrap another.

A `Density` is a log prior and a log likelihood, evaluated on batches of points. A `Wrapper` changes
one aspect of a density, such as its normalisation or its rows, and leaves the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.structure import Block, Structure
from marglik.numerics.terms import Loops, Terms

# The size of a log coordinate beyond which its exponential underflows or overflows.
LIMIT = 690.0

# The amount of work, in points times their cost, that takes about a second.
WORK = 2**25
# The fraction of prior draws that must be accepted for rejection sampling to be worth its cost.
LEAST_ACCEPTED = 0.02
# The most batches that rejection sampling draws.
MAX_ATTEMPTS = 1000

Parts: TypeAlias = tuple[Array, Array]  # log prior, log likelihood


class PriorDraws(NamedTuple):
    """Forward draws, NaN where a variable could not be drawn.

    Those that under- or overflowed are `clipped` to the edge of floating point.
    """

    points: Array
    clipped: Array


class Density(Protocol):
    """A prior and a likelihood over points shaped (n, `dim`). It never changes.

    Attributes
    ----------
    cost
        The size of the largest array that one point needs.
    """

    has_gradient: bool
    cost: int

    @property
    def structure(self) -> Structure: ...

    @property
    def dim(self) -> int: ...

    @property
    def initial_point(self) -> Array: ...

    @property
    def n_observations(self) -> int:
        """The number of pointwise likelihood terms."""

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        """Return the log prior and the log likelihood, each shaped (n,). Either may be NaN.

        If the mask `rows` is given, the likelihood counts only those observations.
        """

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the log prior, the log likelihood, and a gradient shaped like `points`.

        It is the gradient of their sum, with the weights `prior` and `likelihood`.
        """

    def pointwise(self, points: Array) -> Array:
        """Return the log likelihood, shaped (point, observation)."""

    def terms(self, points: Array) -> dict[str, Array]:
        """Each variable's own log density, to tell which one is at fault."""

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> Terms | None:
        """Return the density as a sum of terms in the `latent` variables and the others.

        `log_mass` is subtracted from the log prior. Returns None if the density cannot be split.
        """

    def traced(self, dtype: str, rows: Array | None = None, log_mass: float = 0.0) -> Loops | None:
        """Return the density for loops under ``jax.jit``, or None if JAX cannot differentiate it.

        `log_mass` is to be subtracted from the log prior.
        """

    @property
    def relaxed(self) -> Callable[[Array], Parts] | None:
        """A function that gives the log prior without its constraints, and their margin.

        The margin is positive where the constraints hold. This is None if no margin is known.
        """

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        """Independent draws, which follow the prior unless `Structure.undrawable` says not.

        The variables that are `held` stay at the initial point, and their children are NaN.
        """


class Marginalised:
    """The part of a `Density` that is the same wherever latent variables were integrated out.

    Such a likelihood no longer factorises by row, so it is like a Potential. Its slopes are taken
    by finite differences.
    """

    has_gradient = False
    n_observations = 0
    relaxed = None

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        raise NotImplementedError("Its slopes are taken by differences, as has_gradient is False.")

    def pointwise(self, points: Array) -> Array:
        return np.empty((len(points), 0))

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> None:
        return None

    def traced(self, dtype: str, rows: Array | None = None, log_mass: float = 0.0) -> None:
        return None


def _as_inner(name: str) -> Any:
    """A property of a `Wrapper` whose value is the inner density's."""
    return property(attrgetter(f"inner.{name}"))


@dataclass(frozen=True, eq=False)
class Wrapper:
    """A density that is `inner` in all that it does not override."""

    inner: Density

    has_gradient = _as_inner("has_gradient")
    cost = _as_inner("cost")
    structure = _as_inner("structure")
    dim = _as_inner("dim")
    initial_point = _as_inner("initial_point")
    n_observations = _as_inner("n_observations")
    relaxed = _as_inner("relaxed")

    def pointwise(self, points: Array) -> Array:
        return self.inner.pointwise(points)

    def terms(self, points: Array) -> dict[str, Array]:
        return self.inner.terms(points)

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        return self.inner.draw_prior(n, rng, held)

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        return self.altered(points, *self.inner.log_densities(points, rows))

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        log_prior, log_likelihood, gradient = self.inner.gradients(points, prior, likelihood, rows)
        return *self.altered(points, log_prior, log_likelihood), gradient

    def altered(self, points: Array, log_prior: Array, log_likelihood: Array) -> Parts:
        """Return this density's log prior and log likelihood, given the inner density's."""
        return log_prior, log_likelihood

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> Terms | None:
        """Return None, since the inner density's terms need not add up to this density."""
        return None

    def traced(self, dtype: str, rows: Array | None = None, log_mass: float = 0.0) -> Loops | None:
        return None


@dataclass(frozen=True, eq=False)
class Section(Wrapper):
    """The density as a function of the coordinates `free`, with the others held at `point`."""

    point: Array
    free: Array

    @property
    def dim(self) -> int:
        return len(self.free)

    def completed(self, points: Array) -> Array:
        """Return the points with the held coordinates filled in."""
        whole = np.tile(self.point, (len(points), 1))
        whole[:, self.free] = points
        return whole

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        return self.inner.log_densities(self.completed(points), rows)

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        *parts, gradient = self.inner.gradients(self.completed(points), prior, likelihood, rows)
        return parts[0], parts[1], gradient[:, self.free]


@dataclass(frozen=True, eq=False)
class Normalised(Wrapper):
    """A density whose prior is divided by its mass."""

    log_mass: float

    @cached_property
    def structure(self) -> Structure:
        """The inner structure, with no missing value marked as one that can be drawn.

        Rejecting the draws that the prior forbids would also reject those that only a missing value
        forbids.
        """
        return replace(self.inner.structure, predicted=())

    def altered(self, points: Array, log_prior: Array, log_likelihood: Array) -> Parts:
        return log_prior - self.log_mass, log_likelihood

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> Terms | None:
        return self.inner.split(latent, rows, log_mass + self.log_mass)

    def traced(self, dtype: str, rows: Array | None = None, log_mass: float = 0.0) -> Loops | None:
        return self.inner.traced(dtype, rows, log_mass + self.log_mass)

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        if held or self.structure.undrawable:
            return self.inner.draw_prior(n, rng, held)
        worthwhile = self.log_mass > np.log(LEAST_ACCEPTED)
        return by_rejection(self.inner, n, rng, MAX_ATTEMPTS if worthwhile else 1)


@dataclass(frozen=True, eq=False)
class Restricted(Wrapper):
    """A density whose prior is zero wherever any coordinate is above `upper`."""

    upper: Array

    def altered(self, points: Array, log_prior: Array, log_likelihood: Array) -> Parts:
        return np.where((points > self.upper).any(axis=1), -np.inf, log_prior), log_likelihood


@dataclass(frozen=True, eq=False)
class Tempered(Wrapper):
    """A density with its likelihood raised to the power `beta`, and its prior to `prior_power`."""

    beta: float = 1.0
    prior_power: float = 1.0

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        return super().gradients(points, prior * self.prior_power, likelihood * self.beta, rows)

    def altered(self, points: Array, log_prior: Array, log_likelihood: Array) -> Parts:
        return self.prior_power * log_prior, self.beta * log_likelihood

    def pointwise(self, points: Array) -> Array:
        return self.beta * self.inner.pointwise(points)


@dataclass(frozen=True, eq=False)
class Masked(Wrapper):
    """A density whose likelihood counts only the observations in the mask `kept`."""

    kept: Array

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        return self.inner.log_densities(points, self.kept if rows is None else self.kept & rows)

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        kept = self.kept if rows is None else self.kept & rows
        return self.inner.gradients(points, prior, likelihood, kept)

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> Terms | None:
        return self.inner.split(latent, self.kept if rows is None else self.kept & rows, log_mass)

    def traced(self, dtype: str, rows: Array | None = None, log_mass: float = 0.0) -> Loops | None:
        return self.inner.traced(dtype, self.kept if rows is None else self.kept & rows, log_mass)


@np.errstate(invalid="ignore")
def by_rejection(
    density: Density, n: int, rng: np.random.Generator, attempts: int = MAX_ATTEMPTS
) -> PriorDraws:
    """Return `n` forward draws that the prior allows, padded with NaN if the attempts run out."""
    points, clipped = np.full((n, density.dim), np.nan), np.zeros(n, dtype=bool)
    found = 0
    for _ in range(attempts):
        draws = density.draw_prior(max(n, 128), rng)
        drawn = np.flatnonzero(~np.isnan(draws.points).any(axis=1))
        if not len(drawn):  # some special functions take very long on NaN
            continue
        allowed = np.isfinite(density.log_densities(draws.points[drawn])[0]) | draws.clipped[drawn]
        taken = drawn[allowed][: n - found]
        new = slice(found, found := found + len(taken))
        points[new], clipped[new] = draws.points[taken], draws.clipped[taken]
        if found == n:
            break
    return PriorDraws(points, clipped)


def prior_points(density: Density, n: int, rng: np.random.Generator) -> Array:
    """Return `n` draws of the prior, for a method whose estimate rests on every one of them."""
    points = density.draw_prior(n, rng).points
    if np.isnan(points).any() and density.structure.constraints:
        points = by_rejection(density, n, rng).points  # a tight constraint leaves gaps at first
    if np.isnan(points).any():
        raise EvidenceError(
            "Some draws of the prior failed, as they do under a very vague prior or a tight "
            "constraint, and this method needs them all; use method='auto'."
        )
    return points


def affordable(density: Density, wanted: int, fewest: int) -> int:
    """Return how many points take about a second, kept between `fewest` and `wanted`.

    Work in batches of that size lets the clock be read every second or so.
    """
    return int(np.clip(WORK // max(density.cost, 1), min(fewest, wanted), wanted))


def or_zero_density(log_density: Array) -> Array:
    """Count NaN and +inf as zero density. `diagnostics.floating_point` looks at what this hides."""
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def or_flat(gradient: Array) -> Array:
    """Count a gradient that is not finite as zero."""
    return np.where(np.isfinite(gradient), gradient, 0.0)


@np.errstate(invalid="ignore", over="ignore")
def log_joint(density: Density, points: Array) -> Array:
    """Log prior plus log likelihood, as samplers and optimisers need it: never NaN."""
    return or_zero_density(np.add(*density.log_densities(points)))


@np.errstate(invalid="ignore", over="ignore")
def log_joint_and_gradient(density: Density, points: Array) -> tuple[Array, Array]:
    """Return `log_joint` and its gradient, in which entries that are not finite are zero."""
    log_prior, log_likelihood, gradient = density.gradients(points)
    return or_zero_density(log_prior + log_likelihood), or_flat(gradient)
