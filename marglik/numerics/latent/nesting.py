"""The nested Laplace approximation, which is made before any of the model is sampled.

The latents are integrated approximately at each θ, and the resulting smooth density is searched for
the modes of θ. "Nested" is meant as in INLA, and has nothing to do with nested sampling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.latent.collapsed import Collapsed, Differentiable
from marglik.numerics.latent.inner import Rule
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.outline import Outline, outline
from marglik.numerics.latent.quadrature import Quadrature
from marglik.numerics.optimize.scales import WIDE, with_wide_scales

# The number of global parameters from which finite differences of Laplace's approximation cost more
# than the gradient of a quadrature.
MANY_GLOBAL = 10
# The most values of θ among the approximation's draws, since each needs a factorisation.
N_GLOBAL = 400
# The nodes of a group whose terms have kinks, along all of its axes together.
KINKED_NODES = 256
# The nodes along an axis for groups of one, two and three coordinates. They are enough to place a
# proposal.
NODES = (8, 6, 5)


@dataclass(frozen=True)
class Nesting:
    """A smooth approximation of the collapsed density, its outline, and the latents at its mode."""

    layout: Layout
    density: Collapsed
    outline: Outline
    at_mode: Conditional

    @classmethod
    def of(
        cls,
        layout: Layout,
        rng: np.random.Generator,
        budget: Budget,
        by_laplace: bool = False,
        levels: Sequence[float] = (WIDE,),
        starts: Sequence[Array] = (),
    ) -> Nesting | None:
        """Search for the modes of θ, and return the approximation, or None if no mode is found.

        The `levels` say how far the search widens the scales of the latents. If `starts` are given,
        which are points of the whole model, the search begins there.
        """
        widened = partial(with_wide_scales, levels=levels, n_latent=layout.is_latent.sum())
        thetas = [start[~layout.is_latent] for start in starts]
        densities = [Collapsed(layout, rng, budget)] if by_laplace else _smooth(layout, rng, budget)
        for density in densities:
            if not isinstance(density.conditional(density.initial_point), Conditional):
                return None
            exact = Collapsed(layout, rng, budget) if density.has_gradient else None
            found = (
                outline(density, rng, budget, exact, widened, thetas)
                if density.dim
                else Outline(())
            )
            if found:
                density.lift_deadline()
                theta = found.modes[0].center if found.modes else density.initial_point
                at = density.conditional(theta)
                return cls(layout, density, found, at) if isinstance(at, Conditional) else None
        return None

    @property
    def log_mass(self) -> float:
        """The nested Laplace approximation of the log evidence, at the heaviest mode."""
        return self.outline.modes[0].log_mass if self.outline.modes else self.at_mode.log_mass

    def with_rule(self, rule: Rule) -> Collapsed:
        """Return the collapsed density whose inner integral is estimated without bias by `rule`."""
        modes = self.outline.modes
        return self.density.with_rule(rule, self.at_mode, modes[0].affine if modes else None)

    def draws(self, n: int, rng: np.random.Generator) -> Array:
        """Draw `n` points of the whole model: θ from its Gaussian, then the latents given θ."""
        z, points = rng.standard_normal((min(n, N_GLOBAL), self.density.dim)), list[Array]()
        thetas = self.outline.modes[0].affine.to_x(z) if self.outline.modes else z
        for at, places in zip(
            map(self.density.conditional, thetas), np.array_split(range(n), len(z)), strict=True
        ):
            at = at if isinstance(at, Conditional) else self.at_mode
            latents = at.at(rng.standard_normal((len(places), len(at.center))))
            points.extend(self.layout.terms.to_point(at.theta, u) for u in latents)
        return rng.permutation(points)


def _smooth(layout: Layout, rng: np.random.Generator, budget: Budget) -> Iterator[Collapsed]:
    """Yield the densities to search, in turn. Laplace's is the cheapest, but is wrong at a kink."""
    laplace = Collapsed(layout, rng, budget)
    few = laplace.dim < MANY_GLOBAL
    if few and not layout.kinked:
        yield laplace
    grouped = layout.of_groups()
    if grouped and grouped.groups and grouped.latent == layout.latent:
        rule = Quadrature(grouped, grouped.groups, NODES[grouped.groups.largest - 1] * (1 + few))
        yield Differentiable(_for_kinks(rule) if layout.kinked else rule, rng, budget)
    elif layout.kinked or not few:
        yield laplace


def _for_kinks(rule: Quadrature) -> Quadrature:
    """Return a rule with many more nodes, as at a kink the error falls only as 1 / nodes."""
    n_nodes = int(KINKED_NODES ** (1 / rule.groups.largest))
    return replace(rule, n_nodes=max(rule.n_nodes, min(n_nodes, rule.finest.n_nodes)))
