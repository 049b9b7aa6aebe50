"""Tempering, then a bridge from its particles. The bridge answers, and tempering checks it."""

from __future__ import annotations

import numpy as np

from marglik.numerics.density import Density
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import DISAGREE, Integral, agreement
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.chains import bridge_particles, fit_to_pilots
from marglik.numerics.sampling.smc import Rebased, Run, pooled, temper
from marglik.results import Check
from marglik.routes.route import Route

LEAST_SUPPORT = 0.05  # share of the prior with any density; with less, whole islands would die


def integrate(problem: Problem) -> Integral:
    """The bridge, with tempering's checks and the gap between the two."""
    run, bridge, checks = temper_and_bridge(problem)
    smc = pooled([run], problem.rng).checked(*checks)
    return smc if bridge is None else bridge.checked(*smc.checks, cross_check(smc, bridge))


def temper_and_bridge(problem: Problem) -> tuple[Run, Integral | None, tuple[Check, ...]]:
    """A run, its bridge unless it was cut short, and the checks on what both may have missed.

    Tempering from the prior can miss a mode, or fall short over a long way although its
    particles end in the right place. Then it sets out again, from a mixture that covers all that
    is known by then, and the first run can only show mass that the second lacks.
    """
    density, rng, budget = problem.density, problem.rng, problem.budget
    start, first, sought = _start(problem), None, conflict.Missed()
    modes = problem.search.modes
    while True:
        run = temper(start, rng, budget)
        if run.beta < 1:
            return run, None, ()
        smc = pooled([run], rng)
        mixture, proposal = fit_to_pilots(density, run, modes, rng, budget.share(0.75))
        missed = conflict.beyond_draws(problem, run.points, smc.value)
        missed = missed if sought.reached_by(density, run.points, smc.value) else sought
        if missed.failures(0) and first is None and not budget.expired:
            mixture, sought = missed.covered(mixture), missed
        else:
            bridge = bridge_particles(density, run, proposal, rng, budget.share(0.75))
            failures = missed.failures(bridge.se, "widen the prior, or raise max_seconds.")
            if first is not None:
                name, errors = "surplus of tempering from the prior", (first.se, bridge.se)
                surplus = agreement(name, first.value - bridge.value, errors, DISAGREE)
                return run, bridge, (*failures, surplus)
            agreed = smc.reliable and cross_check(smc, bridge).passed
            if agreed or not bridge.reliable or budget.expired:
                return run, bridge, failures
        start, first = Rebased(density, mixture), smc


def cross_check(smc: Integral, bridge: Integral) -> Check:
    """Whether the two estimates agree."""
    gap = abs(smc.value - bridge.value)
    return agreement("gap between tempering and bridge", gap, (smc.se, bridge.se), DISAGREE)


def _start(problem: Problem) -> Density:
    """The prior where possible, as its draws reach every mode; or else a wide Student-t."""
    look, dim = problem.survey, problem.density.dim
    supported = np.isfinite(look.log_joint).mean() > LEAST_SUPPORT
    if look.from_prior and supported and not look.clipped.any():
        return problem.density
    wide = problem.search.spread.stretched(1 + 2 / dim)
    return Rebased(problem.density, Mixture((wide,), np.ones(1), 4 + dim / 4))


ROUTE = Route("smc + bridge", integrate, is_last_resort=True)
