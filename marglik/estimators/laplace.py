"""The Laplace approximation."""

from __future__ import annotations

import numpy as np

from marglik.errors import EvidenceError
from marglik.estimators._approximation import accuracy_checks, labelled
from marglik.estimators._shared import by_route, refuse_unless_continuous
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS
from marglik.numerics.problem import Problem
from marglik.results import Estimate

NEEDS_DENSE_MATRICES = True


def laplace(target: Target, *, rng: np.random.Generator, budget: Budget) -> Estimate:
    """Log evidence of the Gaussian that matches the posterior at its heaviest mode.

    ``log Z ≈ log p(D, w) + (d/2) log 2π − ½ log det H``, with the true Hessian H in
    unconstrained coordinates, Jacobians included. It is exact for a Gaussian posterior, and
    misses skew, heavy tails and every other mode; a check measures by how much. On a network,
    factor model or mixture it is labelled a heuristic.

    References
    ----------
    MacKay (1992), Bayesian interpolation.
    """
    if target.dim == 0:
        return by_route(target, "laplace", rng, budget)
    refuse_unless_continuous(target, "laplace")
    problem = Problem(target.density, rng, budget)
    search = problem.search
    mode = search.best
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
