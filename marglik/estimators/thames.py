"""The truncated harmonic mean estimator, THAMES."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import gammaln

from marglik.compat import Array, InferenceData
from marglik.estimators._from_draws import (
    N_REFERENCE,
    Posterior,
    by_draws,
    reciprocal,
    with_reciprocal_checks,
)
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.fitting import whitening
from marglik.numerics.sampling.posterior import Draws
from marglik.results import Estimate

SUMS_STATES = True
# The share of max_evaluations for measuring how much of the ellipsoid has any density.
SUPPORT_SHARE = 0.03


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
    Metodiev, Perrot-Dockès, Ouadah, Irons, Latouche and Raftery (2024), Easily computed marginal
    likelihoods from posterior simulation using the THAMES estimator. Gelfand and Dey (1994),
    Bayesian model choice: asymptotics and exact calculations.
    """

    def integrate(posterior: Posterior) -> Integral:
        draws = posterior.draws(lambda draws: reciprocal(_ratios(draws)[1])[1], share=0.95)
        ellipsoid, log_ratios = _ratios(draws)
        value, se = reciprocal(log_ratios)

        # Any part of the ellipsoid that lies outside the posterior's support is taken from V.
        n = budget.within(N_REFERENCE, SUPPORT_SHARE, fewest=16)
        logps = log_joint(posterior.problem.density, _uniform(ellipsoid, n, rng))
        supported = np.isfinite(logps).mean()
        result = draws.integral(value + np.log(supported), se, rng)
        result = result.widened(np.sqrt((1 / supported - 1) / n))
        with budget.checking():
            logps = log_joint(posterior.problem.density, _uniform(ellipsoid, N_REFERENCE, rng))
        at_uniform = -_log_volume(ellipsoid) - logps[np.isfinite(logps)]
        return with_reciprocal_checks(result, log_ratios, at_uniform, "the ellipsoid")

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
