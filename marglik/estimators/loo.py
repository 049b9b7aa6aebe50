"""Leave-one-out cross-validation."""

from __future__ import annotations

import numpy as np
from scipy.special import logsumexp

from marglik import compat, routes
from marglik.compat import Array, InferenceData
from marglik.estimators._shared import refuse_without_observations
from marglik.frontend import Target
from marglik.frontend.closed_form import HasLoo
from marglik.frontend.trace import read_trace
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.results import Check, Estimate

NEEDS_PRIOR_MASS = False
PARETO_K = 0.7


def loo(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    idata: InferenceData | None = None,
    exact: bool = True,
) -> Estimate:
    """The sum of each observation's log predictive density given all the others.

    It is exact for a conjugate family, unless ``exact=False`` or `idata` is given, and otherwise
    comes from ArviZ's Pareto-smoothed importance sampling. Several observed variables count as
    one data set. ``se`` is the Monte Carlo error; ``details`` holds ``elpd_se``, the error over
    possible data sets, with ``pointwise`` and ``pareto_k``.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC.
    """
    refuse_without_observations(target, "loo")
    form = target.closed_form
    if exact and idata is None and isinstance(form, HasLoo):
        return _exact(form.loo(target.data))
    if target.dim == 0:
        return _exact(predictive.pointwise(target.density, np.empty((1, 0)))[0])

    if idata is None:
        posterior = routes.integrate(
            target.density, rng, budget.with_target(max(budget.target_se, 0.02))
        )
        points, n_effective, checks = posterior.draws[None], posterior.n_effective, posterior.checks
    else:
        trace = read_trace(target, idata, rng, by_predictions=bool(target.structure.singular))
        points, n_effective, checks = trace.points, trace.n_effective, trace.checks
    log_likelihood = predictive.pointwise(target.density, points.reshape(-1, target.dim))
    log_weights, pareto_k = compat.psis(-log_likelihood.T)
    scores = logsumexp(log_weights + log_likelihood.T, axis=1)
    advice = (
        f"{np.sum(~(pareto_k <= PARETO_K))} of {len(scores)} observations move the posterior too "
        "much to be left out by reweighting; use method='kfold'."
    )
    return Estimate(
        value=scores.sum(),
        se=predictive.error_of_sum(log_weights.T + np.log(len(log_likelihood)), n_effective),
        kind="predictive score",
        method="loo (psis)",
        checks=(Check.at_most("largest Pareto k", pareto_k.max(), PARETO_K, advice), *checks),
        idata=target.to_idata(points, "resampled" if idata is None else "chains"),
        details=predictive.details(scores, [("pareto_k", pareto_k)]),
    )


def _exact(scores: Array) -> Estimate:
    details = predictive.details(scores.ravel())
    return Estimate(
        value=scores.sum(), kind="predictive score", method="loo (exact)", details=details
    )
