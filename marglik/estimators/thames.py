"""The truncated harmonic mean estimator, THAMES."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import gammaln

from marglik.compat import Array, InferenceData
from marglik.estimators._from_draws import (
    MOST_UNVISITED,
    N_REFERENCE,
    Posterior,
    by_draws,
    reciprocal,
    unvisited_share,
    with_reciprocal_checks,
)
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.fitting import whitening
from marglik.numerics.sampling.posterior import Draws
from marglik.results import Estimate

SUMS_STATES = True
# The share of max_evaluations for measuring how much of the ellipsoid has any density.
SUPPORT_SHARE = 0.03
# The share of the budget for the chains, which leaves enough for that measurement.
SAMPLING_SHARE = 0.95
# The unvisited share of the ellipsoid that shows a valley, which more draws would not fill.
HOPELESS_SHARE = 0.2


def thames(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence by reciprocal importance sampling from the uniform density on an ellipsoid.

    With A an ellipsoid of volume V, and p the prior times the likelihood, ``1/Z = E[1{w ∈ A} /
    (V p(w))]`` over the posterior. Half of the chains give A its centre and its covariance, and its
    radius is √(d + 1) sds. The other half give the mean. It needs little more than draws, and
    suits a posterior with one roughly elliptical mode. It is too high if the ellipsoid covers a
    valley, as between two modes or inside a curved ridge; a check measures that.

    References
    ----------
    Metodiev, Perrot-Dockès, Ouadah, Irons, Latouche and Raftery (2025), Easily computed marginal
    likelihoods from posterior simulation using the THAMES estimator. Gelfand and Dey (1994),
    Bayesian model choice: asymptotics and exact calculations.
    """

    def at_uniform(density: Density, ellipsoid: Affine) -> Array:
        """Return log 1 / (V p) at uniform points of the ellipsoid, for the checks."""
        with budget.checking():
            logps = log_joint(density, _uniform(ellipsoid, N_REFERENCE, rng))
        return -_log_volume(ellipsoid) - logps[np.isfinite(logps)]

    def integrate(posterior: Posterior) -> Integral:
        density = posterior.problem.density

        def error(draws: Draws) -> float:
            ellipsoid, log_ratios = _ratios(draws)
            unvisited = unvisited_share(log_ratios, at_uniform(density, ellipsoid))
            needs_more = 0.8 * MOST_UNVISITED < unvisited < HOPELESS_SHARE
            return max(reciprocal(log_ratios)[1], budget.error_for_more if needs_more else 0.0)

        draws = posterior.draws(error, share=SAMPLING_SHARE)
        ellipsoid, log_ratios = _ratios(draws)
        value, se = reciprocal(log_ratios)

        # Any part of the ellipsoid that lies outside the posterior's support is subtracted from V.
        # The supported fraction has a binomial error.
        n = budget.within(N_REFERENCE, SUPPORT_SHARE, fewest=16)
        logps = log_joint(density, _uniform(ellipsoid, n, rng))
        supported = np.isfinite(logps).mean()
        result = draws.integral(value + np.log(supported), se, rng)
        result = result.widened(np.sqrt(((n + 1) / (n * supported) - 1) / n))
        return with_reciprocal_checks(
            result, log_ratios, at_uniform(density, ellipsoid), "the ellipsoid"
        )

    return by_draws(target, "thames", rng, budget, idata, integrate)


def _ratios(draws: Draws) -> tuple[Affine, Array]:
    """Return the map from the unit ball to A, and log 1{w ∈ A} / (V p(w)) at the scored draws."""
    fitting, scored = draws.halves()
    ellipsoid = whitening(fitting.flat).stretched(math.sqrt(draws.points.shape[2] + 1))
    is_inside = np.sum(ellipsoid.to_z(scored.points) ** 2, axis=2) < 1
    return ellipsoid, np.where(is_inside, -_log_volume(ellipsoid) - scored.log_joint, -np.inf)


def _log_volume(ellipsoid: Affine) -> float:
    """Return the log volume of the image of the unit ball."""
    dim = len(ellipsoid.center)
    return ellipsoid.log_det + dim / 2 * math.log(math.pi) - float(gammaln(dim / 2 + 1))


def _uniform(ellipsoid: Affine, n: int, rng: np.random.Generator) -> Array:
    """Return `n` points that are uniform on the image of the unit ball."""
    directions = rng.standard_normal((n, dim := len(ellipsoid.center)))
    radii = rng.random((n, 1)) ** (1 / dim)
    return ellipsoid.to_x(radii * directions / np.linalg.norm(directions, axis=1, keepdims=True))
