"""The proposal distribution: a mixture of heavy-tailed ellipsoids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import gammaln

from marglik.compat import Array
from marglik.numerics.monte_carlo import log_sum
from marglik.numerics.proposals.affine import Affine

# The fraction of each component that has very heavy tails. This is a defensive mixture (Hesterberg
# 1995), which costs 5% at most.
TAIL_SHARE = 0.05
# The degrees of freedom of that heavy-tailed part.
TAIL_DF = 3.0
# The degrees of freedom among which adaptation chooses, for the rest of each component.
DFS = (4.0, 7.0, 12.0, 25.0, 60.0, 200.0, 1e6)
# The fraction of the weight that is spread evenly, so that no component is lost in adapting.
EVEN_SHARE = 0.03
# The fewest draws, counted by its responsibility for them, to which a component is fitted.
LEAST_SEEN = 0.5


def lightest_df(dim: int) -> float:
    """Return the most degrees of freedom that an adapted proposal may have.

    This many cost 2% on a Gaussian posterior. With a lighter tail, large weights would be too rare
    for the draws to show.
    """
    return 6.0 + 6 * dim


class Proposal(Protocol):
    """A distribution that can be drawn from and evaluated."""

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws."""

    def log_density(self, points: Array) -> Array:
        """The log density at each point."""


@dataclass(frozen=True)
class Mixture:
    """Student-t components with unit covariance under their maps.

    A small share of each has 3 degrees of freedom whatever `df` is, which keeps importance
    weights bounded wherever the posterior's tails are lighter than that.
    """

    components: tuple[Affine, ...]
    weights: Array
    df: float = DFS[-1]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws."""
        z = rng.standard_normal((n, len(self.components[0].center)))
        in_tail = rng.random(n) < TAIL_SHARE
        chi_square = rng.chisquare(np.where(in_tail, TAIL_DF, self.df))
        z *= np.sqrt(np.where(in_tail, TAIL_DF, self.df - 2) / chi_square)[:, None]
        if len(self.components) == 1:
            return self.components[0].to_x(z)
        labels = rng.choice(len(self.components), n, p=self.weights)
        for label, affine in enumerate(self.components):
            z[labels == label] = affine.to_x(z[labels == label])
        return z

    def log_density(self, points: Array) -> Array:
        """The log density at each point."""
        return log_sum(self.by_component(self.radii(points)))

    def radii(self, points: Array) -> Array:
        """Squared distances from each component's centre, shaped (component, point)."""
        return np.array([np.einsum("ij,ij->i", z := f.to_z(points), z) for f in self.components])

    def by_component(self, radii: Array) -> Array:
        """Each component's weighted log density, from `radii`."""
        return log_sum(self._by_part(radii))

    def gradient(self, points: Array) -> Array:
        """The gradient of the log density."""
        radii = self.radii(points)
        parts = self._by_part(radii)
        responsibilities = np.exp(parts - log_sum(log_sum(parts)))
        dim = points.shape[1]
        precisions = sum(
            responsibility * (df + dim) / (spread + radii)
            for responsibility, (_, df, spread) in zip(responsibilities, self._parts, strict=True)
        )
        gradient = np.zeros_like(points)
        for affine, precision in zip(self.components, np.asarray(precisions), strict=True):
            gradient -= (precision[:, None] * affine.to_z(points)) @ affine.inverse
        return gradient

    @property
    def _parts(self) -> list[tuple[float, float, float]]:
        """For the body and the tail: the weight, the df, and the df times the squared scale."""
        return [(1 - TAIL_SHARE, self.df, self.df - 2), (TAIL_SHARE, TAIL_DF, TAIL_DF)]

    def _by_part(self, radii: Array) -> Array:
        """Return weighted log densities, shaped (body or tail, component, point)."""
        dim = len(self.components[0].center)
        offsets = np.log(self.weights) - [affine.log_det for affine in self.components]
        logs = []
        for share, df, spread in self._parts:
            constant = gammaln((df + dim) / 2) - gammaln(df / 2) - dim / 2 * np.log(spread * np.pi)
            kernel = -(df + dim) / 2 * np.log1p(radii / spread)
            logs.append(kernel + (np.log(share) + constant + offsets[:, None]))
        return np.array(logs)

    def adapted(
        self, points: Array, log_joint: Array, log_weights: Array, n_steps: int = 1
    ) -> Mixture:
        """Return the mixture after expectation-maximisation steps on weighted draws.

        Its degrees of freedom are those that minimise the second moment of the weights.
        """
        weights, moved = truncated_weights(log_weights), self
        for _ in range(n_steps):
            parts = moved.by_component(moved.radii(points))
            responsibilities = np.nan_to_num(np.exp(parts - log_sum(parts)))
            assigned = responsibilities * weights
            # A component that no draw came near stays. It would move to the draws of the others.
            is_seen = responsibilities[:, weights > 0].sum(axis=1) >= LEAST_SEEN
            components = tuple(
                affine.matched(points, assigned[k]) if is_seen[k] and assigned[k].any() else affine
                for k, affine in enumerate(moved.components)
            )
            shares = assigned.sum(axis=1) / assigned.sum()
            mixing = (1 - EVEN_SHARE) * shares + EVEN_SHARE / len(shares)
            moved = Mixture(components, mixing, self.df)

        radii = moved.radii(points)
        lightest = lightest_df(points.shape[1])
        candidates = [replace(moved, df=df) for df in (*(x for x in DFS if x < lightest), lightest)]
        log_products = np.log(weights) + log_joint
        second_moments = [
            log_sum(log_products - log_sum(candidate.by_component(radii)))
            for candidate in candidates
        ]
        return candidates[int(np.argmin(second_moments))]

    def joined(self, components: list[Affine], share: float) -> Mixture:
        """Return the mixture with more components, which take `share` of the weight in all."""
        weights = np.append(self.weights * (1 - share), [share / len(components)] * len(components))
        return Mixture((*self.components, *components), weights, self.df)


def truncated_weights(log_weights: Array) -> Array:
    """Weights with the largest few cut down, lest a proposal collapse (Ionides 2008)."""
    finite = np.sort(log_weights[np.isfinite(log_weights)])
    cap = finite[-int(np.sqrt(len(log_weights)) / 4) :][0] if len(finite) else 0.0
    return np.exp(np.minimum(log_weights - cap, 0))
