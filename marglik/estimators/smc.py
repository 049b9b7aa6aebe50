"""Sequential Monte Carlo alone."""

from __future__ import annotations

import numpy as np

from marglik import inputs
from marglik.estimators._shared import by_route
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.smc import Run, pooled, temper
from marglik.results import Estimate
from marglik.routes.route import Route
from marglik.routes.smc_bridge import cross_check, temper_and_bridge

# Bridge sampling only checks the result here, so this rough standard error is enough for it.
ROUGH_SE = 0.05
SUMS_STATES = True


def smc(target: Target, *, rng: np.random.Generator, budget: Budget, max_runs: int = 4) -> Estimate:
    """Log evidence by tempering particles from the prior to the posterior.

    Moves are Hamiltonian where there is a gradient, and differential evolution otherwise. The
    run is repeated until the error meets ``target_se``, at most `max_runs` times. It falls short
    when the moves mix badly or a narrow mode is never found, so it is checked against a bridge.

    References
    ----------
    Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers.
    """
    max_runs = inputs.whole("max_runs", max_runs, 1)

    def integrate(problem: Problem) -> Integral:
        first, bridge, checks = temper_and_bridge(problem.with_target(ROUGH_SE))
        runs: list[Run] = []
        for _ in budget.batches("Tempering", lambda: pooled(runs, rng).se or 0, 1, max_runs):
            run = temper(first.density, rng, budget, first) if runs else first
            if run.beta == 1 or not runs:
                runs.append(run)
        result = pooled(runs, rng).checked(*checks)
        return result if bridge is None else result.checked(cross_check(result, bridge))

    return by_route(target, "smc", rng, budget, Route("smc", integrate))
