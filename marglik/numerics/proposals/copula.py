"""A proposal for skewed parameters: a Student-t copula on sinh-arcsinh marginals.

The log of a standard deviation that may be near zero has a long tail on the left and a steep wall
on the right. An ellipsoid that covers the tail wastes its draws beyond the wall, and ten such
parameters would need 2**10 ellipsoids. Here each coordinate is first transformed until it looks
Gaussian (Jones and Pewsey 2009), and one ellipsoid is fitted to the transformed coordinates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from marglik.compat import Array
from marglik.numerics.monte_carlo import effective_size, log_sum
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.mixture import Mixture, truncated_weights

# The normal scores at which a marginal is matched to the draws' quantiles.
SCORES = np.linspace(-2.6, 2.6, 27)
# The shapes to choose among: every skewness with every tail weight. A tail weight below 1 is heavy.
SKEWS, TAILS = np.meshgrid(np.linspace(-1.4, 1.4, 29), np.geomspace(0.6, 1.5, 11))
# The penalty on a shape's distance from the Gaussian, as a multiple of the misfit that the noise of
# the draws would cause.
SHRINKAGE = 4.0
# The shares of the draws that the copula may take from a mixture. The mixture always keeps some,
# since it covers the tails that the search found.
SHARES = (0.3, 0.6, 0.85)
# The least fall in the log of the weights' second moment for which the copula is used.
WORTHWHILE = 0.05
# The limit, in nats, on the correction for scoring a fit on its own draws (see `with_copula`). A
# fit to few draws is shrunk towards the last one, and so overfits less than its size suggests.
MOST_FLATTERY = 1.5
# The range of the copula's degrees of freedom. They are kept low, since a few draws cannot show
# that light tails would be safe.
DF_RANGE = 12.0, 25.0
# The factor on the fitted tail weights, which makes the tails heavier, since the draws so far have
# reached too little of each. The widths take the same factor, which keeps the centre's spread.
HEAVIER = 0.93
# The number of effective draws that an earlier fit is taken to be worth, when a new one is made.
EARLIER_DRAWS = 100


@dataclass(frozen=True)
class SinhArcsinh:
    """Each coordinate is ``center + width * sinh((arcsinh(z) + skew) / tail)``, for a score z."""

    center: Array
    width: Array
    skew: Array
    tail: Array

    @classmethod
    def matched(
        cls, points: Array, weights: Array, earlier: SinhArcsinh | None = None
    ) -> SinhArcsinh:
        """The shapes that fit weighted draws, and stay near any `earlier` ones if those are few."""
        quantiles = np.quantile(points, ndtr(SCORES), 0, weights=weights, method="inverted_cdf")
        n_effective = weights.sum() ** 2 / (weights @ weights)
        if earlier is None:
            return cls.of_quantiles(quantiles, 1 / n_effective)
        n_both = n_effective + EARLIER_DRAWS
        pooled = (n_effective * quantiles + EARLIER_DRAWS * earlier.to_x(SCORES[:, None])) / n_both
        return cls.of_quantiles(pooled, 1 / n_both)

    @classmethod
    def of_quantiles(cls, quantiles: Array, noise: float) -> SinhArcsinh:
        """The shapes whose quantiles at `SCORES` are nearest to these, measured in scores.

        `noise` is one over the number of draws behind the quantiles.
        """
        skews, tails = SKEWS.reshape(-1, 1), TAILS.reshape(-1, 1)
        angles = (np.arcsinh(SCORES) + skews) / tails
        shapes, slopes = np.sinh(angles), np.cosh(angles) / (tails * np.hypot(1, SCORES))

        # A weighted regression of the quantiles on each shape gives its centre and its width.
        # Dividing by the slope measures a misfit in scores, and the noisy outer scores count less.
        precisions = np.exp(-(SCORES**2) / 4) / slopes**2
        totals = precisions.sum(axis=1, keepdims=True)
        shape_means = (precisions * shapes).sum(axis=1, keepdims=True) / totals
        offsets, origin = shapes - shape_means, quantiles[len(SCORES) // 2]
        quantiles = quantiles - origin
        means, spreads = precisions @ quantiles / totals, (precisions * offsets**2).sum(axis=1)
        widths = (precisions * offsets) @ quantiles / spreads[:, None]
        squares = precisions @ quantiles**2 - totals * means**2
        misfits = (squares / widths**2 - spreads[:, None]) / np.exp(-(SCORES**2) / 4).sum()
        best = np.argmin(misfits + SHRINKAGE * noise * (skews**2 + 4 * np.log(tails) ** 2), axis=0)
        chosen = best, np.arange(quantiles.shape[1])
        centers = origin + (means - widths * shape_means)[chosen]
        return cls(centers, widths[chosen], skews[best, 0], tails[best, 0])

    def heavier(self) -> SinhArcsinh:
        """The same shapes with somewhat heavier tails, as a proposal needs."""
        return replace(self, width=HEAVIER * self.width, tail=HEAVIER * self.tail)

    def to_x(self, scores: Array) -> Array:
        """The points that have these scores."""
        return self.center + self.width * np.sinh((np.arcsinh(scores) + self.skew) / self.tail)

    def to_scores(self, points: Array) -> tuple[Array, Array]:
        """The points' scores, and the log Jacobian of the map to them."""
        standard = (points - self.center) / self.width
        scores = np.sinh(self.tail * np.arcsinh(standard) - self.skew)
        slopes = self.tail / self.width * np.hypot(1, scores) / np.hypot(1, standard)
        return scores, np.log(slopes).sum(axis=1)


@dataclass(frozen=True)
class Copula:
    """The distribution of points whose scores under the `marginals` follow one ellipsoid."""

    marginals: SinhArcsinh
    ellipsoid: Mixture

    @classmethod
    def of(cls, marginals: SinhArcsinh, guess: Affine) -> Copula:
        """The copula with these marginals and the correlations of `guess`."""
        correlated = Affine(np.zeros(len(guess.center)), guess.scale / guess.sd[:, None])
        return cls(marginals, Mixture((correlated,), np.ones(1), DF_RANGE[0]))

    @classmethod
    def fitted(
        cls,
        points: Array,
        logps: Array,
        log_weights: Array,
        guess: Affine,
        earlier: Copula | None = None,
    ) -> Copula:
        """Fit a copula to weighted draws.

        Its correlations start from those of `guess`. If there are fewer effective draws than
        entries in the correlation matrix, an `earlier` copula keeps its own.
        """
        weights = truncated_weights(log_weights)
        marginals = SinhArcsinh.matched(points, weights, earlier.marginals if earlier else None)
        if earlier and effective_size(np.log(weights)) < points.shape[1] ** 2:
            return cls(marginals.heavier(), earlier.ellipsoid)
        scores, log_jacobian = marginals.to_scores(points)
        ellipsoid = cls.of(marginals, guess).ellipsoid
        ellipsoid = ellipsoid.adapted(scores, logps - log_jacobian, log_weights)
        df = float(np.clip(ellipsoid.df, *DF_RANGE))
        return cls(marginals.heavier(), replace(ellipsoid, df=df))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws."""
        return self.marginals.to_x(self.ellipsoid.draw(n, rng))

    def log_density(self, points: Array) -> Array:
        """The log density at each point."""
        scores, log_jacobian = self.marginals.to_scores(points)
        return self.ellipsoid.log_density(scores) + log_jacobian


@dataclass(frozen=True, kw_only=True)
class Blend(Mixture):
    """A mixture that leaves a `share` of its draws to a `copula`. Refitting it drops the copula."""

    copula: Copula
    share: float

    @classmethod
    def of(cls, mixture: Mixture, copula: Copula, share: float) -> Blend:
        """The blend of a plain mixture with a copula."""
        return cls(mixture.components, mixture.weights, mixture.df, copula=copula, share=share)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent draws."""
        from_copula = rng.random(n) < self.share
        points = super().draw(n, rng)
        points[from_copula] = self.copula.draw(int(from_copula.sum()), rng)
        return points

    def log_density(self, points: Array) -> Array:
        """The log density at each point."""
        return _mixed(super().log_density(points), self.copula.log_density(points), self.share)


def with_copula(
    mixture: Mixture, points: Array, logps: Array, log_weights: Array, earlier: Blend | None = None
) -> Mixture:
    """The mixture, blended with a copula if weighted draws show that to even out the weights."""
    usable = np.isfinite(log_weights)
    points, logps, log_weights = points[usable], logps[usable], log_weights[usable]
    if not usable.any() or effective_size(log_weights) < 2:
        return mixture
    main = mixture.components[int(np.argmax(mixture.weights))]
    copula = Copula.fitted(points, logps, log_weights, main, earlier.copula if earlier else None)
    log_truncated = np.log(truncated_weights(log_weights))
    # Both were fitted to these draws. By Akaike's argument, each scores too well by its number of
    # parameters over the number of draws. The mixture has more unless it is one ellipsoid.
    dim = points.shape[1]
    n_extra = (len(mixture.components) - 1) * dim * (dim + 3) / 2 - 2 * dim
    optimism = n_extra / effective_size(log_truncated)
    if earlier and optimism > MOST_FLATTERY:  # the draws are too few to overturn the earlier share
        return Blend.of(mixture, copula, earlier.share)
    optimism = np.clip(optimism, -MOST_FLATTERY, MOST_FLATTERY)
    log_densities = mixture.log_density(points) - optimism, copula.log_density(points)
    # A proposal q gives the weights a second moment of ∫ p²/q, which is the weighted sum of p/q.
    log_products = log_truncated + logps
    alone, *blended = (
        log_sum(log_products - _mixed(*log_densities, share)) for share in (0.0, *SHARES)
    )
    if not np.min(blended) < alone - WORTHWHILE:  # This also rejects a fit that gave NaN.
        return mixture
    share = SHARES[int(np.argmin(blended))]
    return Blend.of(mixture, copula, share)


def _mixed(first: Array, second: Array, share: float) -> Array:
    """Return the log density of a mixture of two, in which the second has the weight `share`."""
    return np.logaddexp(first + np.log1p(-share), second + np.log(share)) if share else first
