"""The widely applicable information criterion, on the scale of a log predictive density."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from marglik import routes
from marglik.compat import Array, InferenceData
from marglik.estimators._shared import (
    refuse_dependent_rows,
    refuse_without_observations,
    unscored_notes,
)
from marglik.frontend import Target
from marglik.frontend.trace import read_trace
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.monte_carlo import log_sum
from marglik.results import Check, Estimate

NEEDS_PRIOR_MASS = False
# The posterior draws come from a run for the evidence. This is that run's target_se, which is loose
# because its value is not used.
FIT_SE = 0.02
# The posterior variance of one row's log likelihood above which WAIC is no longer near
# leave-one-out cross-validation (Vehtari, Gelman and Gabry 2017).
LARGEST_VARIANCE = 0.4
# The share of max_evaluations for scoring the rows at the draws.
SCORING_SHARE = 0.3


@np.errstate(all="ignore")
def waic(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """The sum over rows of the log mean likelihood, less the variance of the log likelihood.

    Means and variances are over the posterior. The sum approaches leave-one-out cross-validation as
    the data grow, and does not estimate the evidence. It is too high where one row moves the
    posterior much; ``loo`` copes with such rows. ``se`` is the Monte Carlo error. ``details`` holds
    ``pointwise``, ``elpd_se``, which is the error over possible data sets, and ``p_waic``, the
    summed variances.

    References
    ----------
    Watanabe (2010), Asymptotic equivalence of Bayes cross validation and widely applicable
    information criterion in singular learning theory.
    """
    refuse_without_observations(target, "waic")
    refuse_dependent_rows(target, "waic")
    if idata is not None and target.dim:
        with budget.checking():
            trace = read_trace(target, idata, rng, by_predictions=bool(target.structure.singular))
        posterior = Integral(math.nan, n_effective=trace.n_effective, checks=trace.checks)
        points, sampling = trace.points, "chains"
    else:
        fitting = budget.share(1 - SCORING_SHARE).with_target(max(budget.target_se, FIT_SE))
        posterior = routes.integrate(target.density, rng, replace(fitting, n_draws=N_DRAWS))
        points, sampling = posterior.draws[None], "resampled"
    draws = predictive.thinned(target.density, np.concatenate(points))
    draws = draws[:: -(-len(draws) // budget.within(len(draws), SCORING_SHARE / 2))]

    log_means, variances, influences = _moments(target.density, draws)
    se = influences.std() / math.sqrt(min(posterior.n_effective, len(draws)))
    advice = (
        "Some observations influence the posterior too strongly for WAIC to be accurate; use "
        "method='loo'."
    )
    check = Check.at_most("largest variance of a row", variances.max(), LARGEST_VARIANCE, advice)
    return Estimate(
        value=(log_means - variances).sum(),
        se=se if target.dim else None,
        kind="predictive score",
        method="waic",
        checks=(check, *posterior.checks),
        notes=tuple(unscored_notes(target, "WAIC")),
        idata=target.to_idata(points, sampling),
        details=predictive.details(log_means - variances).assign(p_waic=variances.sum()),
    )


def _moments(density: Density, draws: Array) -> tuple[Array, Array, Array]:
    """Return each row's log mean likelihood and variance, and each draw's influence on the score.

    The draws are read twice, a few at a time, so that the memory does not grow with their number.
    """
    log_sums, sums = np.full(density.n_observations, -np.inf), np.zeros(density.n_observations)
    for chunk in predictive.by_chunks(density, draws):
        log_sums, sums = np.logaddexp(log_sums, log_sum(chunk)), sums + chunk.sum(axis=0)
    log_means, squares, influences = log_sums - np.log(len(draws)), np.zeros(len(sums)), []
    for chunk in predictive.by_chunks(density, draws):
        deviations = (chunk - sums / len(draws)) ** 2
        squares += deviations.sum(axis=0)
        influences.append((np.exp(chunk - log_means) - deviations).sum(axis=1))
    return log_means, squares / max(len(draws) - 1, 1), np.concatenate(influences)
