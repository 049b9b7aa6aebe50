"""The Laplace approximation with the Gauss-Newton matrix, whole or factored."""

from __future__ import annotations

import numpy as np

from marglik.estimators._approximation import accuracy_checks, gap_check, labelled
from marglik.frontend import Target
from marglik.frontend.fisher import ModelFisher, refuse_unless_known
from marglik.numerics.density import log_joint
from marglik.numerics.gauss_newton.curvature import factored, full
from marglik.numerics.gauss_newton.mode import climb
from marglik.numerics.integral import Integral
from marglik.numerics.latent.laplace import LOG_ROOT
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.problem import Problem
from marglik.results import Check, Estimate

# Up to this sd of the log weights, a few dozen draws can still measure the approximation's error.
LARGEST_SD = 0.5
ADVICE = "The approximation is poor for this posterior; use method='ais'."


@np.errstate(all="ignore")
def gauss_newton(target: Target, problem: Problem, curvature: str) -> Estimate:
    """At the heaviest mode of a small regular model, and otherwise at the first one found."""
    refuse_unless_known(target)
    density, rng, budget = target.density, problem.rng, problem.budget
    target.traceable()  # which refuses a model that JAX cannot differentiate
    loops, singular = density.traced("float64"), target.structure.singular
    if (searched := target.dim <= MAX_DIM and not singular) or loops is None:
        mode = problem.search.best.center
    else:
        mode = climb(density, loops, rng, budget.share(0.5))
    fisher, blocks = ModelFisher(target, mode), target.structure.blocks
    q = full(fisher, rng, budget) if curvature == "ggn" else factored(fisher, blocks, rng)

    logp, *logps = log_joint(density, np.vstack([mode, mode + q.offsets]))
    value = logp + target.dim * LOG_ROOT - q.log_det / 2
    if searched:
        checks, notes = accuracy_checks(problem, value), []
    else:
        log_weights = np.array(logps) - logp + (q.z**2).sum(axis=1) / 2
        checks = [
            gap_check(0.0, Integral(log_mean(log_weights)[0])),
            Check.at_most("sd of the log weights", np.std(log_weights), LARGEST_SD, ADVICE),
            Check.at_most("symmetries that are not counted", bool(singular), 0, ADVICE),
        ]
        notes = [
            "The approximation covers only one mode, which a single run of the optimiser reached."
        ]
    if q.se is not None:
        advice = (
            "The iterative estimate of the curvature's log determinant did not converge, and is "
            "too large; raise max_seconds."
        )
        checks.append(Check.at_most("quadratures that did not settle", q.unsettled, 0, advice))
        if q.se / 2 > budget.target_se:
            notes.append(
                "The standard error is above target_se, because the log determinant was estimated "
                f"from only {len(q.z)} random vectors."
            )
    label = labelled(target, "laplace", *notes)
    return Estimate(
        value=value,
        se=q.se and q.se / 2,
        kind="approximation",
        method=f"laplace ({curvature}{', heuristic' * bool(singular)})",
        checks=tuple(checks),
        notes=label["notes"],
        idata=target.to_idata((mode + q.offsets)[None], "approximate"),
    )
