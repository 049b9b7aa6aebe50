"""The `Density` of the global parameters, with the latent variables integrated out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Parts, PriorDraws
from marglik.numerics.latent.curvature import Dense
from marglik.numerics.latent.inner import Rule
from marglik.numerics.latent.laplace import CONVERGED, Conditional, by_chords, conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.quadrature import Quadrature
from marglik.numerics.structure import Block

ROUGH = 1e-2  # squared Newton step at which the Gaussian will do, in all or for each group
OVERHEAD, FLOPS_PER_COST = 20_000, 500  # NumPy's calls, and LAPACK's speed, in units of `cost`


class Collapsed:
    """The latents' prior counts as likelihood, and their integral is Laplace's unless a `rule` is
    given. Then each value is the log of an unbiased estimate, which importance sampling can take
    for the density itself (Tran and others 2013). It is NaN where the inner mode was not found,
    and at any new point once the budget has expired.

    It remembers the highest mode and the last, for Newton's method to start from.
    """

    has_gradient = False
    n_observations = 0  # the rows no longer come apart, and count as a Potential does

    def __init__(
        self, layout: Layout, rng: np.random.Generator, budget: Budget | None = None
    ) -> None:
        self.layout, self._rng, self._budget = layout, rng, budget or Budget()
        self.rule: Rule | None = None
        self._known: list[Conditional] = []
        self._tolerance = CONVERGED
        whole, blocks, start = layout.density, [], 0
        for block in (block for block in whole.structure.blocks if block not in layout.latent):
            blocks.append(replace(block, span=slice(start, start := start + block.size)))
        self.structure, self.dim = replace(whole.structure, blocks=tuple(blocks)), start
        self.initial_point = whole.initial_point[~layout.is_latent]
        self._cold = whole.initial_point[layout.is_latent]
        passes = layout.n_terms * layout.expand.n_passes
        work = OVERHEAD + passes + layout.expand.flops / FLOPS_PER_COST
        self.cost = int(work * (1 if layout.quadratic else 4))

    def with_rule(self, rule: Rule) -> Collapsed:
        """The density whose inner integral has no bias."""
        other = Collapsed(rule.layout, self._rng)
        other.rule, other._known = rule, self._known[:1]
        other._tolerance = ROUGH * (
            rule.groups.n_parts
            if isinstance(rule, Quadrature) and not rule.groups.border.any()
            else 1
        )
        return other

    def lift_deadline(self) -> None:
        """For use after the search, whose budget it was."""
        self._budget = Budget()

    def conditional(self, theta: Array) -> Conditional | float:
        """The Gaussian at the latents' mode; or else the density, which is -inf or NaN."""
        known = sorted(self._known, key=lambda at: np.abs(at.theta - theta).sum())
        if known and np.array_equal(known[0].theta, theta):
            return known[0]
        if known and self._budget.expired:
            return np.nan
        warm = [at.center for at in known[:1]]
        if known and isinstance(self.layout.expand, Dense) and not self.layout.quadratic:
            warm = [by_chords(self.layout, theta, known[0], self._tolerance)]
        for start in (*warm, self._cold):
            found = conditional(self.layout, theta, start, self._tolerance)
            if isinstance(found, Conditional):
                if self.rule is None:
                    self._known = [max([*known, found], key=lambda at: at.log_mass), found]
                break
        return found

    def evaluate(self, theta: Array) -> tuple[float, float, Array]:
        """The log prior, the log joint, and a draw of the latents that has it as its weight."""
        at = self.conditional(theta)
        if not isinstance(at, Conditional):
            return 0.0, at, self._cold
        if self.rule is None:
            return at.log_prior, at.log_mass, at.center
        return at.log_prior, *self.rule(at, self._rng)

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        log_prior, log_joint = np.reshape([self.evaluate(x)[:2] for x in points], (-1, 2)).T
        return log_prior, log_joint - log_prior

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        raise NotImplementedError("Its slopes are taken by differences, as has_gradient is False.")

    def terms(self, points: Array) -> dict[str, Array]:
        whole = [self.layout.terms.to_point(theta, self._cold) for theta in points[:4]]
        return self.layout.density.terms(np.array(whole))

    def pointwise(self, points: Array) -> Array:
        return np.empty((len(points), 0))

    def split(
        self, latent: tuple[Block, ...], rows: Array | None = None, log_mass: float = 0.0
    ) -> None:
        return None

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        whole, names = self.layout.density, {block.name for block in (*self.layout.latent, *held)}
        points, clipped = whole.draw_prior(
            n, rng, [b for b in whole.structure.blocks if b.name in names]
        )
        return PriorDraws(points[:, ~self.layout.is_latent], clipped)


class Differentiable(Collapsed):
    """By quadrature with the same shifts at every θ, which is smooth and has a cheap gradient."""

    has_gradient = True

    def __init__(self, rule: Quadrature, rng: np.random.Generator, budget: Budget) -> None:
        super().__init__(rule.layout, rng, budget)
        self._quadrature, self._seed = rule, rng.integers(2**63)

    def evaluate(self, theta: Array) -> tuple[float, float, Array]:
        if not isinstance(at := self.conditional(theta), Conditional):
            return 0.0, at, self._cold
        return at.log_prior, *self._quadrature(at, np.random.default_rng(self._seed))

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        powers = np.full(self.layout.n_terms, float(likelihood))
        powers[self.layout.in_prior] = prior
        log_prior, log_joint, slopes = np.zeros(len(points)), np.empty(len(points)), 0 * points
        for i, at in enumerate(map(self.conditional, points)):
            if isinstance(at, Conditional):
                rng, log_prior[i] = np.random.default_rng(self._seed), at.log_prior
                log_joint[i], slopes[i] = self._quadrature.with_gradient(at, powers, rng)
            else:
                log_joint[i] = at
        return log_prior, log_joint - log_prior, slopes
