"""The `Density` of the global parameters, with the latent variables integrated out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.density import Parts, PriorDraws
from marglik.numerics.latent.inner import Rule
from marglik.numerics.latent.laplace import CONVERGED, Conditional, conditional
from marglik.numerics.latent.layout import Layout

ROUGH = 1e-2  # squared Newton step at which the Gaussian will do for a proposal
OVERHEAD, FLOPS_PER_COST = 20_000, 500  # NumPy's calls, and LAPACK's speed, in units of `cost`


class Collapsed:
    """The latents' prior counts as likelihood, and their integral is Laplace's unless a `rule` is
    given. Then each value is the log of an unbiased estimate, which importance sampling can take
    for the density itself (Tran and others 2013). It is NaN where the inner mode was not found.

    It remembers the highest mode so far, for Newton's method to start from.
    """

    has_gradient = False

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self.layout, self._rng = layout, rng
        self.rule: Rule | None = None
        self._best: Conditional | None = None
        whole, blocks, start = layout.density, [], 0
        for block in (block for block in whole.structure.blocks if block not in layout.latent):
            blocks.append(replace(block, span=slice(start, start := start + block.size)))
        self.structure, self.dim = replace(whole.structure, blocks=tuple(blocks)), start
        self.initial_point = whole.initial_point[~layout.is_latent]
        self._cold = whole.initial_point[layout.is_latent]
        passes = len(layout.term_component) * layout.expand.n_passes
        work = OVERHEAD + passes + layout.expand.flops / FLOPS_PER_COST
        self.cost = int(work * (1 if layout.quadratic else 4))

    @property
    def n_observations(self) -> int:
        return self.layout.density.n_observations

    def with_rule(self, rule: Rule) -> Collapsed:
        """The density whose inner integral has no bias."""
        other = Collapsed(rule.layout, self._rng)
        other.rule, other._best = rule, self._best
        return other

    def conditional(self, theta: Array) -> Conditional | float:
        """The Gaussian at the latents' mode; or else the density, which is -inf or NaN."""
        best, tolerance = self._best, CONVERGED if self.rule is None else ROUGH
        if best and np.array_equal(theta, best.theta):
            return best
        found = conditional(self.layout, theta, best.center if best else self._cold, tolerance)
        if best and not isinstance(found, Conditional):
            found = conditional(self.layout, theta, self._cold, tolerance)
        if isinstance(found, Conditional) and not (best and best.log_mass >= found.log_mass):
            self._best = found if self.rule is None else best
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
        if rows is not None:
            raise EvidenceError("Rows are left out of the whole density, before it is collapsed.")
        log_prior, log_joint = np.reshape([self.evaluate(x)[:2] for x in points], (-1, 2)).T
        return log_prior, log_joint - log_prior

    def terms(self, points: Array) -> dict[str, Array]:
        whole = [self.layout.terms.to_point(theta, self._cold) for theta in points[:4]]
        return self.layout.density.terms(np.array(whole))

    def draw_prior(self, n: int, rng: np.random.Generator) -> PriorDraws:
        points, clipped = self.layout.density.draw_prior(n, rng, self.layout.latent)
        return PriorDraws(points[:, ~self.layout.is_latent], clipped)
