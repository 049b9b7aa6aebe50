"""Sequential Monte Carlo by tempering, followed by bridge sampling from its particles.

The bridge gives the estimate, and tempering's own estimate checks it. This is the route of last
resort, since it needs no smooth mode.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import DISAGREE, SMALL_LOSS, TOLERATED, Integral, agreement
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.fitting import whitening
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.bridge import GAP_TO_IMPORTANCE
from marglik.numerics.sampling.chains import bridge_particles, fit_to_pilots
from marglik.numerics.sampling.smc import Rebased, Run, pooled, starting_density, temper
from marglik.results import Check
from marglik.routes.route import Route

# The ratio of a missed mass to a run's evidence, above which the run's own mass hardly counts.
DWARFS = 100.0


def integrate(problem: Problem) -> Integral:
    """Return the bridge's estimate, with tempering's checks and a check that the two agree.

    If tempering was cut short, there is no bridge, and tempering's own estimate is returned.
    """
    run, bridge, checks = temper_and_bridge(problem)
    smc = pooled([run], problem.rng).checked(*checks)
    return smc if bridge is None else bridge.checked(*smc.checks, cross_check(smc, bridge))


def temper_and_bridge(problem: Problem) -> tuple[Run, Integral | None, tuple[Check, ...]]:
    """Return a tempering run, its bridge, and the checks on what both may have missed.

    The bridge is None if the run was cut short. Tempering from the prior can miss a mode. Over a
    long path it can also underestimate the evidence, although its particles end in the right place.
    In either case it starts again, from a mixture that covers all the mass that is known by then.
    The first run then serves only to show mass that the second lacks.
    """
    density, rng, budget = problem.density, problem.rng, problem.budget
    start, first, sought = starting_density(problem), None, conflict.Missed()
    modes, run = problem.search.modes, None
    while True:
        run = temper(start, rng, budget, run, problem.survey.scan)
        if run.beta < 1:
            return run, None, ()
        smc = pooled([run], rng)
        with budget.checking():
            known = problem.thorough.search.modes
            missed = conflict.beyond_draws(problem, run.points, smc.value, known)
            # What the first run missed is weighed against this run's evidence, since the first
            # run's may have been far too low.
            still = replace(sought, log_evidence=smc.value)
            if still.failures(0) and not still.reached_by(density, run.points, smc.value):
                missed = still
        if missed.failures(0) and first is None and not budget.expired:
            if missed.share > DWARFS:  # A rough fit will do for what holds so little of the mass.
                mixture = Mixture((whitening(run.points),), np.ones(1))
            else:
                mixture, _ = fit_to_pilots(density, run, modes, rng, budget.share(0.75))
            mixture, sought = missed.covered(mixture), missed
        else:
            mixture, proposal = fit_to_pilots(density, run, modes, rng, budget.share(0.75))
            is_futile = partial(_calls_for_restart, smc) if first is None else lambda _: False
            bridge = bridge_particles(density, run, proposal, rng, budget.share(0.75), is_futile)
            bridge = allowing_for(bridge, missed)
            failures = missed.failures(bridge.se, "widen the prior, or raise max_seconds.")
            if first is not None:
                name, errors = "surplus of tempering from the prior", (first.se, bridge.se)
                surplus = agreement(name, first.value - bridge.value, errors, DISAGREE)
                return run, bridge, (*dict.fromkeys((*failures, *sought.checks)), surplus)
            if not _calls_for_restart(smc, bridge) or budget.expired:
                return run, bridge, failures
        start, first = Rebased(density, mixture), smc


def _calls_for_restart(smc: Integral, bridge: Integral) -> bool:
    """Whether tempering should start again from the mixture, in view of the bridge so far.

    It should if the bridge passes its checks and tempering's own estimate does not confirm it. It
    should also if the proposal's draws find mass that the chains lack, since they may need hundreds
    of sweeps to move there.
    """
    lacks_mass = any(check.name == GAP_TO_IMPORTANCE for check in bridge.failures)
    return lacks_mass or (
        bridge.reliable and not (smc.reliable and cross_check(smc, bridge).passed)
    )


def allowing_for(bridge: Integral, missed: conflict.Missed) -> Integral:
    """Return the bridge, with an error bar that covers a small missed mass.

    The bridge often overshoots its target. Its small error would then flag a loss that is harmless
    at the error which was asked for, such as that of a few low aliases of an unknown period.
    """
    if not TOLERATED < missed.share <= SMALL_LOSS:
        return bridge
    return replace(bridge, se=max(bridge.se or 0, 2 * missed.share))


def cross_check(smc: Integral, bridge: Integral) -> Check:
    """Check that the estimates of tempering and of the bridge agree."""
    gap = abs(smc.value - bridge.value)
    return agreement("gap between tempering and bridge", gap, (smc.se, bridge.se), DISAGREE)


ROUTE = Route("smc + bridge", integrate, is_last_resort=True)
