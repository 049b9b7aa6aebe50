"""Looking for states of the discrete variables that hold mass, and have too few of the draws.

Among true posterior draws, a switch between two states carries as many one way as the other. If it
carries far more one way, the state to which they go lacks at least that share of the draws.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, log_joint
from marglik.numerics.diagnostics.conflict import STARVED
from marglik.numerics.integral import TOLERATED, USE_AUTO, Integral
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.switches import Switch, find_switches
from marglik.results import Check

ADVICE = (
    "Some values of the discrete variables hold posterior mass and were seldom drawn, as happens "
    f"when indicators switch on coefficients with vague priors; {USE_AUTO}"
)


def failures(problem: Problem, result: Integral) -> tuple[Check, ...]:
    """Return a failed check if the result's draws lack a state that matters beside its error."""
    density, draws, budget = problem.density, result.draws, problem.budget
    if not (switches := find_switches(density, draws, problem.survey.points, budget)):
        return ()
    with budget.checking():
        logps = log_joint(density, draws)
        share = max(_excess_flow(density, draws, logps, x, problem.rng) for x in switches)
    limit = max(TOLERATED, (result.se or 0) / 2)
    return beyond_limit(share, limit)


def beyond_limit(share: float, limit: float) -> tuple[Check, ...]:
    """Return a failed check if more than the `limit` of the draws belongs in other states."""
    check = Check.at_most("mass in unvisited states", share, limit, ADVICE)
    return () if check.passed else (check,)


def _excess_flow(
    density: Density, draws: Array, logps: Array, switch: Switch, rng: np.random.Generator
) -> float:
    """Return the share of draws that would move one way, less a multiple of those moving back."""
    trial, log_jacobian = switch.propose(draws, rng)
    accepted = np.exp(np.minimum(log_joint(density, trial) + log_jacobian - logps, 0))
    back, forth = sorted(np.mean(accepted * switch.holds(side, draws)) for side in (0, 1))
    return float(forth - back / STARVED)
