"""The widely applicable Bayesian information criterion, on the scale of a log evidence."""

from __future__ import annotations

import math

import numpy as np

from marglik.errors import EvidenceError
from marglik.estimators._approximation import accuracy_checks
from marglik.estimators._shared import by_route, refuse_without_observations
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.posterior import Sampler, error_of_mean
from marglik.results import Estimate

# The fewest observations for which β = 1 / log n is below 1.
FEWEST_ROWS = 3


@np.errstate(all="ignore")
def wbic(target: Target, *, rng: np.random.Generator, budget: Budget) -> Estimate:
    """The mean log likelihood under the power posterior at β = 1 / log n, which is −WBIC.

    By the mean value theorem, the integrand of thermodynamic integration equals the log evidence at
    some β, and with n observations that β tends to 1 / log n. Unlike the BIC, this holds for
    singular models too, such as mixtures and networks. The difference from the log evidence is of
    order √(log n), and is large if the prior is wide; a check measures it.

    References
    ----------
    Watanabe (2013), A widely applicable Bayesian information criterion.
    """
    refuse_without_observations(target, "wbic")
    if target.dim == 0:
        return by_route(target, "wbic", rng, budget)
    if target.n_observations < FEWEST_ROWS:
        raise EvidenceError(
            f"'wbic' needs at least {FEWEST_ROWS} separate observations, and this model has "
            f"{target.n_observations}; use method='auto'."
        )
    problem, beta = Problem(target.density, rng, budget), 1 / math.log(target.n_observations)
    draws = Sampler(problem, beta).draws(lambda draws: error_of_mean(draws.log_likelihood))
    value = float(draws.log_likelihood.mean())
    return Estimate(
        value=value,
        se=error_of_mean(draws.log_likelihood),
        kind="approximation",
        method="wbic",
        checks=(*draws.checks, *accuracy_checks(problem, value)),
    )
