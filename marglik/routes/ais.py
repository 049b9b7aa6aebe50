"""Annealed importance sampling, for networks and for large models with no structure.

Chains are annealed from the prior to the posterior, which tends to give too low a log evidence, and
then back, which tends to give too high a one. The result is trusted only if the two agree.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.numerics.ais.bidirectional import FEWEST_EFFECTIVE, Bracket, anneal
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.monte_carlo import resample
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.problem import Problem
from marglik.numerics.structure import Structure
from marglik.results import Check
from marglik.routes.route import Route

REMEDY = "standardise the data, or widen the prior."
ADVICE = (
    "Annealing has not converged, so it gives only a lower and an upper estimate of the evidence; "
    "raise max_seconds to narrow the gap between them."
)
# The checks that make the estimate more than a lower bound.
CONVERGENCE = ("gap between the directions", "effective chains")
CUT_SHORT = "Time ran out before the chains reached the posterior, so there is no reverse estimate."


def integrate(problem: Problem, dtype: str | None = None) -> Integral | Check:
    """Return the annealed estimate, or a failed check if JAX cannot differentiate the density.

    Unless a `dtype` is given, a network is computed in float32 and any other model in float64.
    """
    density = problem.given
    dtype = dtype or ("float32" if density.structure.singular == "network" else "float64")
    if (loops := density.traced(dtype)) is None:
        return Check.at_least(
            "gradients under JAX",
            0,
            1,
            "Annealing needs gradients, and JAX cannot differentiate this model.",
        )
    result = judged(anneal(density, loops, problem.rng, problem.budget), problem.rng)
    if density.dim > MAX_DIM or not result.reliable:
        return result
    # The search for what both directions missed is short beside runs that pass, so it always ends.
    unhurried = problem.with_budget(replace(problem.budget, deadline=np.inf))
    missed = conflict.beyond_draws(unhurried, result.draws, result.value)
    return result.checked(*missed.failures(result.se, REMEDY))


def judged(found: Bracket, rng: np.random.Generator) -> Integral:
    """Return the forward estimate with its checks. It is only a bound unless they pass."""
    forward, reverse, draws = found.forward, found.reverse, found.states
    reverse = reverse._replace(value=np.nan) if found.cut_short else reverse
    gap, errors = abs(reverse.value - forward.value), (forward.se, reverse.se)
    advice = (
        "Annealing ended before its chains reached the posterior; raise max_seconds."
        if found.cut_short
        else ADVICE
    )
    checks = (
        agreement("gap between the directions", gap, errors, advice),
        Check.at_least("effective chains", forward.n_effective, FEWEST_EFFECTIVE, advice),
    )
    result = Integral(forward.value, forward.se, draws, 1, checks, reverse=reverse[:2])
    if found.n_undefined:
        advice = (
            "The density is NaN on part of the prior; restrict the prior to where the model is "
            "defined."
        )
        nan_fraction = found.n_undefined / len(found.forward_weights)
        result = result.checked(Check.at_most("share of NaN density", nan_fraction, 0, advice))
    if all(check.passed for check in checks):
        draws = draws[resample(found.forward_weights[: len(draws)], len(draws), rng)]
        return replace(result, draws=draws, n_effective=min(forward.n_effective, len(draws)) / 2)
    note = (
        f"Annealing from the prior to the posterior gives {forward.value:,.1f} nats, and annealing "
        f"in reverse gives {reverse.value:,.1f}, a gap of {gap:,.1f}. The reverse runs start where "
        "the forward ones ended, so their estimate is no guaranteed upper bound."
    )
    return replace(result, only_bound=True, notes=(CUT_SHORT if found.cut_short else note,))


def applies(structure: Structure) -> bool:
    """Whether the model is continuous, and is a network or too large for a fitted proposal."""
    wanted = structure.singular == "network" or structure.dim > MAX_DIM
    return wanted and not structure.discrete.any()


ROUTE = Route("ais", integrate, applies, joint=False, brackets=True)
