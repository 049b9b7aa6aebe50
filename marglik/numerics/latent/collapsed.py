"""The `Density` of the global parameters θ, with the latent variables u integrated out.

At each θ, Newton's method finds the mode of the latents and the Gaussian at that mode. The Gaussian
gives Laplace's approximation, which is smooth enough for a search. It is also the starting point of
a rule, either quadrature or annealing, whose estimate is unbiased.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Marginalised, Parts, PriorDraws, or_flat, or_zero_density
from marglik.numerics.latent.curvature import Dense
from marglik.numerics.latent.inner import Rule
from marglik.numerics.latent.laplace import CONVERGED, Conditional, by_chords, conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.quadrature import FITTING_NODES, Quadrature
from marglik.numerics.parallel import generators, in_threads
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.structure import Block

# The squared Newton step, in sds, at which the Gaussian is accurate enough to draw from.
ROUGH = 1e-2
# The squared Newton step, for each group, at which the Gaussian can place the quadrature's nodes.
FOR_NODES = 1e-1
# The change in a coordinate of θ beyond which the last mode may be a worse start than the initial
# point. Under a far larger scale, non-centred effects saturate the likelihood.
LONG_STEP = 3.0
# What NumPy's and JAX's calls cost in one Newton step whatever their size, in units of `cost`.
OVERHEAD = 10_000
# How many of LAPACK's operations take the time of one unit of `cost`.
FLOPS_PER_COST = 500
# The cost of one point from which it pays to evaluate points in several threads.
THREADED = 150_000
# The number of points that are handed to the threads together.
AT_ONCE = 8


class Evaluation(NamedTuple):
    """The density at one θ, with a draw of the `latents` whose log weight is `log_joint`."""

    log_prior: float
    log_joint: float
    latents: Array


class Collapsed(Marginalised):
    """The marginal density of θ, in which the latents' prior counts as likelihood.

    Their integral is Laplace's unless a `rule` is given. Then each value is the log of an unbiased
    estimate, which importance sampling can take for the density itself (Tran and others 2013). It
    is NaN where the inner mode was not found, and at any new point once the budget has expired.

    Laplace's version ignores the restrictions on the prior, so that it has a smooth maximum. The
    version with a rule is zero outside them.

    It remembers the latents' mode at the best θ so far and at the latest θ, as starting points for
    Newton's method.
    """

    def __init__(
        self, layout: Layout, rng: np.random.Generator, budget: Budget | None = None
    ) -> None:
        self.layout, self._rng, self._budget = layout, rng, budget or Budget()
        self.rule: Rule | None = None
        self._is_restricted = False
        self._known: list[Conditional] = []
        self._tolerance = CONVERGED
        self._drift: Array | None = None  # the slope of the latents' mode, shaped (θ, u)
        whole = layout.density
        self.structure = whole.structure.without([block.name for block in layout.latent])
        self.dim = self.structure.dim
        self.initial_point = whole.initial_point[~layout.is_latent]
        self._cold = whole.initial_point[layout.is_latent]
        passes = max(layout.n_terms * layout.expand.n_passes, layout.expand.n_products)
        work = OVERHEAD + passes + layout.expand.flops / FLOPS_PER_COST
        self.cost = int(work * (1 if layout.quadratic else 4))
        self._fitting: Quadrature | None = None
        if layout.kinked and layout.groups:
            self._fitting = Quadrature(layout, layout.groups, FITTING_NODES)
            self.cost += 3 * (OVERHEAD + self._fitting.cost)

    def with_rule(self, rule: Rule, at_mode: Conditional, affine: Affine | None) -> Collapsed:
        """Return the density whose inner integral is estimated without bias by `rule`.

        It is meant for use near the mode of θ. `at_mode` is the Gaussian of the latents at that
        mode, and `affine` gives the posterior scale of θ.
        """
        other = Collapsed(rule.layout, self._rng)
        other.rule, other._known, other._tolerance = rule, [at_mode], ROUGH
        other.cost += rule.cost
        other.restrict()
        if isinstance(rule, Quadrature) and not rule.groups.border.any():
            other._tolerance = FOR_NODES * rule.groups.n_parts
        if affine and not (rule.layout.quadratic or rule.layout.kinked):
            # A step of Newton's method along each axis shows how the latents follow θ.
            thetas = at_mode.theta + affine.scale.T
            gradients = [self.layout.expand(x, at_mode.center).gradient for x in thetas]
            moves = at_mode.factor.spread(at_mode.factor.whiten(or_flat(np.array(gradients))))
            other._drift = np.linalg.solve(affine.scale.T, moves)
        return other

    def restrict(self) -> None:
        """Apply the restrictions on the prior from now on. The search for modes ignores them."""
        self._is_restricted = bool(self.layout.terms.restrictions)

    def unrestricted(self) -> Collapsed:
        """The same density without the restrictions on its prior."""
        other = copy(self)
        other._is_restricted = False
        return other

    def allows(self, theta: Array) -> bool:
        """Return False if θ is ruled out by a restriction that reads no latent variable."""
        is_known = self._is_restricted and self.layout.restricts_parameters
        return not is_known or self.layout.terms.allows(theta, self._cold)

    def lift_deadline(self) -> None:
        """Drop the search's deadline, so that the density can still be evaluated afterwards."""
        self._budget = Budget()

    def conditional(self, theta: Array) -> Conditional | float:
        """Return the Gaussian at the latents' mode given θ.

        If no mode is found, a float is returned in its place: -inf where the density is zero, and
        NaN otherwise.
        """
        self._remember([found := self._solve(theta)])
        return found

    def evaluate(self, points: Array, draws: bool = True) -> Iterator[Evaluation]:
        """Yield an `Evaluation` for each point. Costly points are evaluated in several threads.

        If no `draws` are wanted, Gaussian latents are left at their mode, which saves time.
        """
        is_restricted = self._is_restricted and not self.layout.restricts_parameters
        must_draw = draws or is_restricted or not self.layout.quadratic

        def at_one(theta: Array, rng: np.random.Generator) -> tuple[Any, Evaluation]:
            at = self._solve(theta) if self.allows(theta) else -np.inf
            if not isinstance(at, Conditional):
                return at, Evaluation(0.0, at, self._cold)
            if not must_draw:
                return at, Evaluation(at.log_prior, at.log_mass, at.center)
            log_joint, u = self._integrate(at, rng)
            is_forbidden = self._is_restricted and not self.layout.terms.allows(theta, u)
            return at, Evaluation(at.log_prior, -np.inf if is_forbidden else log_joint, u)

        if self.cost < THREADED:
            for theta in points:
                at, result = at_one(theta, self._rng)
                self._remember([at])
                yield result
            return
        # A first point that is solved alone gives Newton's method a start for the others.
        first = 1 if len(points) % 2 or not self._known else AT_ONCE
        for batch in np.split(points, range(first, len(points), AT_ONCE)):
            done = in_threads(at_one, batch, generators(self._rng, len(batch)))
            self._remember([at for at, _ in done])
            yield from (result for _, result in done)

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        log_prior, log_joint = np.reshape([x[:2] for x in self.evaluate(points, False)], (-1, 2)).T
        return log_prior, log_joint - log_prior

    def terms(self, points: Array) -> dict[str, Array]:
        whole = [self.layout.terms.to_point(theta, self._cold) for theta in points[:4]]
        return self.layout.density.terms(np.array(whole))

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        whole, names = self.layout.density, {block.name for block in (*self.layout.latent, *held)}
        points, clipped = whole.draw_prior(
            n, rng, [b for b in whole.structure.blocks if b.name in names]
        )
        return PriorDraws(points[:, ~self.layout.is_latent], clipped)

    def _solve(self, theta: Array) -> Conditional | float:
        """Do the work of `conditional` without remembering the result, as a thread must."""
        near = min(self._known, key=lambda at: np.abs(at.theta - theta).sum(), default=None)
        if near and np.array_equal(near.theta, theta):
            return near
        if near and self._budget.expired:
            return np.nan
        at = self._by_newton(theta, near)
        return self._fitting.fitted(at) if self._fitting and isinstance(at, Conditional) else at

    def _by_newton(self, theta: Array, near: Conditional | None) -> Conditional | float:
        """Run Newton's method from the mode at a nearby θ, or failing that the initial point."""
        if near is None:
            return conditional(self.layout, theta, self._cold, self._tolerance)
        start = near.center
        if self._drift is not None:
            start = start + (theta - near.theta) @ self._drift
        if not self.layout.quadratic and np.abs(theta - near.theta).max() > LONG_STEP:
            starts = start, self._cold
            logps = [self.layout.terms.values(theta, u[None]).sum() for u in starts]
            start = starts[np.argmax(or_zero_density(np.array(logps)))]
        if isinstance(self.layout.expand, Dense) and not self.layout.quadratic:
            start = by_chords(self.layout, theta, near._replace(center=start), self._tolerance)
        found = conditional(self.layout, theta, start, self._tolerance)
        if isinstance(found, Conditional):
            return found
        return conditional(self.layout, theta, self._cold, self._tolerance)

    def _integrate(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array]:
        return self.rule(at, rng) if self.rule else (at.log_mass, at.center)

    def _remember(self, found: Sequence[Conditional | float]) -> None:
        """Keep the Gaussian with the most mass and the latest Gaussian, unless there is a rule."""
        new = [at for at in found if isinstance(at, Conditional)]
        if new and self.rule is None:
            self._known = [max([*self._known, *new], key=lambda at: at.log_mass), new[-1]]


class Differentiable(Collapsed):
    """A collapsed density by quadrature, which is smooth and has a cheap gradient.

    It is smooth because the nodes have the same random shifts at every θ.
    """

    has_gradient = True

    def __init__(self, rule: Quadrature, rng: np.random.Generator, budget: Budget) -> None:
        super().__init__(rule.layout, rng, budget)
        self._quadrature, self._seed = rule, rng.integers(2**63)
        self.cost += rule.cost

    def _integrate(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array]:
        return self._quadrature(at, np.random.default_rng(self._seed))

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        powers = np.full(self.layout.n_terms, float(likelihood))
        powers[self.layout.in_prior] = prior
        # The slopes start as zeros shaped like the points, and stay so where no mode is found.
        log_prior, log_joint, slopes = np.zeros(len(points)), np.empty(len(points)), 0 * points
        for i, at in enumerate(map(self.conditional, points)):
            if isinstance(at, Conditional):
                rng, log_prior[i] = np.random.default_rng(self._seed), at.log_prior
                log_joint[i], slopes[i] = self._quadrature.with_gradient(at, powers, rng)
            else:
                log_joint[i] = at
        return log_prior, log_joint - log_prior, slopes
