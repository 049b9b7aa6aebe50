"""Sequential Monte Carlo alone."""

from __future__ import annotations

import numpy as np

from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.multistart import find_modes
from marglik.numerics.sampling.chains import bridge_particles
from marglik.numerics.sampling.smc import pooled, temper
from marglik.results import Estimate
from marglik.routes import smc_bridge as ladder


@np.errstate(all="ignore")
def smc(target: Target, *, rng: np.random.Generator, budget: Budget, max_runs: int = 4) -> Estimate:
    """Log evidence by tempering particles from the prior to the posterior.

    Moves are Hamiltonian where there is a gradient, and differential evolution otherwise. The
    run is repeated until the error meets ``target_se``, at most `max_runs` times. It falls short
    when the moves mix badly or a narrow mode is never found, so it is checked against a bridge.

    References
    ----------
    Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers.
    """
    if not (isinstance(max_runs, int) and max_runs > 0):
        raise EvidenceError(f"max_runs must be a positive whole number, but is {max_runs!r}.")
    if target.dim == 0:
        return ladder.without_parameters(target, rng).as_estimate(target, "smc")
    search = find_modes(target, rng, budget)
    first = ladder.explore(target, search, rng, budget)
    runs = [first]
    result = pooled(runs, rng)
    if first.beta == 1:
        rough, _ = bridge_particles(target, first, search, rng, budget.with_target(0.05))
        while len(runs) < max_runs and (result.se or 0) > budget.target_se:
            run = temper(first.mover.path, rng, budget)
            if run.beta < 1:
                break
            runs.append(run)
            result = pooled(runs, rng)
        result = result.checked(ladder.cross_check(result, rough))
    result = ladder.finished(target, search, result, rng, budget, "max_runs was reached")
    return result.as_estimate(target, "smc")
