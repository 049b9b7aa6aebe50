"""The Laplace approximation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marglik import inputs
from marglik.compat import InferenceData
from marglik.errors import EvidenceError
from marglik.estimators._approximation import (
    TOLERANCE,
    accuracy_checks,
    gap_check,
    labelled,
    with_plain_search,
)
from marglik.estimators._from_draws import Posterior
from marglik.estimators._gauss_newton import gauss_newton
from marglik.estimators._laplace_metropolis import laplace_metropolis
from marglik.estimators._shared import by_route, refuse_unless_continuous
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS
from marglik.numerics.latent.candidates import may_have_latents
from marglik.numerics.latent.nesting import Nesting
from marglik.numerics.optimize.multistart import MAX_DIM, refuse_large
from marglik.numerics.problem import Problem
from marglik.results import Estimate
from marglik.routes import collapsed

CURVATURES = ("hessian", "draws", "ggn", "kfac")


def refuse_at_once(target: Target, options: Mapping[str, Any]) -> None:
    """Refuse a model whose Hessian is too large and cannot be sparse."""
    inputs.choice("curvature", curvature := options.get("curvature", "hessian"), CURVATURES)
    if options.get("idata") is not None and curvature != "draws":
        raise EvidenceError(
            "'laplace' uses idata only with curvature='draws'; pass that, or leave idata out."
        )
    if curvature == "hessian" and not may_have_latents(target.structure):
        _refuse_large(target)


def laplace(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    curvature: str = "hessian",
    idata: InferenceData | None = None,
) -> Estimate:
    """Log evidence of the Gaussian that matches the posterior at its heaviest mode.

    ``log Z ≈ log p(D, w) + (d/2) log 2π − ½ log det H``, with the true Hessian H in
    unconstrained coordinates, Jacobians included. It is exact for a Gaussian posterior, and
    misses skew, heavy tails and every other mode; a check measures by how much. On a network,
    factor model or mixture it is labelled a heuristic.

    On a large mixed, temporal or spatial model it is nested, as in lme4, TMB and INLA: the latent
    variables are integrated at their mode given the other parameters, and then those at theirs.

    With ``curvature="draws"`` it is the Laplace-Metropolis estimator: the mode is the median of
    posterior draws, which may come from `idata`, and H is the inverse of their covariance.

    With ``curvature="ggn"``, H is the generalised Gauss-Newton matrix plus the prior's precision.
    Above 2,000 parameters it is never formed, and ``se`` is the error of its stochastic log
    determinant. ``"kfac"`` factors it layer by layer, which is quicker and lower still.

    References
    ----------
    MacKay (1992), Bayesian interpolation. Rue, Martino and Chopin (2009), Approximate Bayesian
    inference for latent Gaussian models by using integrated nested Laplace approximations. Lewis
    and Raftery (1997), Estimating Bayes factors via posterior simulation with the
    Laplace-Metropolis estimator.
    """
    if target.dim == 0:
        return by_route(target, "laplace", rng, budget)
    refuse_unless_continuous(target, "laplace")
    if curvature == "draws":
        return laplace_metropolis(target, Posterior.of(target, rng, budget, idata))
    problem = with_plain_search(target, rng, budget)
    if curvature != "hessian":
        return gauss_newton(target, problem, curvature)
    if collapsed.ROUTE.applies(target.structure) and (result := _nested(target, problem)):
        return result
    _refuse_large(target)
    search = problem.search
    mode = search.best
    if not mode.regular and not search.in_time.passed:
        limit = "max_seconds" if budget.ran_out.is_set() else "max_evaluations"
        raise EvidenceError(
            f"The search was cut short before it reached a smooth maximum; raise {limit}, or use "
            "method='auto' if the posterior may have none."
        )
    if not mode.regular:
        raise EvidenceError(
            "The Hessian at the highest point found is not positive definite or does not settle "
            "(a saddle, ridge, edge or funnel), so there is no Laplace approximation; "
            "use method='auto'."
        )
    draws = mode.affine.to_x(rng.standard_normal((1, N_DRAWS, target.dim)))
    others = len(search.modes) - 1
    notes = [f"Only the heaviest of {others + 1} modes is counted."] if others else []
    return Estimate(
        value=mode.log_mass,
        kind="approximation",
        checks=tuple(accuracy_checks(problem, mode.log_mass)),
        idata=target.to_idata(draws, "approximate"),
        **labelled(target, "laplace", *notes),
    )


def _refuse_large(target: Target) -> None:
    refuse_large(target.dim, unstructured=True, instead="curvature='ggn' or 'kfac', ")


@np.errstate(all="ignore")
def _nested(target: Target, problem: Problem) -> Estimate | None:
    """None if the model has no structure, or no global parameters and so nothing to nest."""
    rng, layout = problem.rng, problem.layout
    nesting = layout and Nesting.of(layout, rng, problem.budget.share(0.3), by_laplace=True)
    if not nesting or not (nesting.outline.modes or target.dim > MAX_DIM):
        return None
    with problem.budget.checking():
        budget = problem.budget.share(0.6).with_target(TOLERANCE / 5)
        sampled = collapsed.sample(nesting, rng, budget)
        draws = nesting.draws(len(sampled.draws), rng)
    return Estimate(
        value=nesting.log_mass,
        kind="approximation",
        method="laplace (nested)",
        checks=(gap_check(nesting.log_mass, sampled), *sampled.checks),
        idata=target.to_idata(draws[None], "approximate"),
    )
