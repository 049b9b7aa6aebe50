"""The harmonic mean of the likelihood over posterior draws."""

from __future__ import annotations

import numpy as np

from marglik.compat import InferenceData
from marglik.estimators._from_draws import (
    N_REFERENCE,
    Posterior,
    by_draws,
    reciprocal,
    with_reciprocal_checks,
)
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import prior_points
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import pareto_k
from marglik.numerics.sampling.posterior import Draws
from marglik.numerics.sampling.smc import log_likelihood_of
from marglik.results import Estimate

SUMS_STATES = True
# The Pareto k from which further draws would not shrink the error, so that sampling stops.
HOPELESS_K = 0.7


def harmonic_mean(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence as the harmonic mean of the likelihood, ``1/Z = E[1 / p(D | w)]``.

    The mean is over posterior draws, but its value is decided by the parts of the prior that fit
    the data worst, which those draws never visit. So the estimate is far too high unless the data
    are nearly uninformative, and it hardly notices the prior. Its checks nearly always say so. It
    is here for comparison; ``thames`` rests on the same identity, and is usable.

    References
    ----------
    Newton and Raftery (1994), Approximate Bayesian inference with the weighted likelihood
    bootstrap. Lenk (2009), Simulation pseudo-bias correction to the harmonic mean estimator.
    """
    target.draw_prior(1, rng)  # refuses a prior that PyMC cannot draw from

    def error(draws: Draws) -> float:
        is_hopeless = pareto_k(-draws.log_likelihood.ravel()) > HOPELESS_K
        return (
            0.0 if is_hopeless and not budget.spends_all else reciprocal(-draws.log_likelihood)[1]
        )

    def integrate(posterior: Posterior) -> Integral:
        draws, density = posterior.draws(error), posterior.problem.density
        result = draws.integral(*reciprocal(-draws.log_likelihood), rng)
        with budget.checking():
            at_prior = log_likelihood_of(density, prior_points(density, N_REFERENCE, rng))
        return with_reciprocal_checks(result, -draws.log_likelihood, -at_prior, "the prior")

    return by_draws(target, "harmonic_mean", rng, budget, idata, integrate)
