"""The default route to an integral: the cheap way if its checks pass, and otherwise two others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics import conflict as outposts
from marglik.numerics.diagnostics import floating_point as blind_spots
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.multistart import ModeSearch, find_modes
from marglik.numerics.optimize.survey import survey
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.sampling import importance as adaptive
from marglik.numerics.sampling.chains import bridge_particles
from marglik.numerics.sampling.paths import Path, ReferencePath, choose_path
from marglik.numerics.sampling.smc import Tempered, pooled, temper
from marglik.results import Check

DISAGREE = (
    "Two independent routes disagree, so at least one has missed part of the posterior; "
    "reparametrise the model (non-centre it, or order a mixture's components)."
)


@np.errstate(all="ignore")
def integrate(target: Target, rng: np.random.Generator, budget: Budget) -> Integral:
    """Integrate the joint density, and draw from the posterior on the way."""
    if target.dim == 0:
        return without_parameters(target, rng)
    search = find_modes(target, rng, budget)
    result = by_importance(target, search, rng, budget)
    if result is None or not (result.reliable or budget.expired):
        climbed = by_tempering(target, search, rng, budget)
        if result is None or climbed.reliable or not budget.expired:
            result = climbed
    return finished(target, search, result, rng, budget)


def without_parameters(target: Target, rng: np.random.Generator) -> Integral:
    """With nothing to integrate over, the evidence is the likelihood."""
    return Integral(
        survey(target, rng).log_joint[0], None, "no parameters", np.empty((1, 0)), np.inf
    )


def by_importance(
    target: Target, search: ModeSearch, rng: np.random.Generator, budget: Budget
) -> Integral | None:
    """The first rung, or None if it is plain beforehand that its checks would fail."""
    if not search.check.passed and not (search.modes and budget.expired):
        return None
    proposal, efficiency = adaptive.adapt(target, search, rng, budget)
    if efficiency < adaptive.MIN_EFFICIENCY and not budget.expired:
        return None
    return adaptive.sample(target, search, proposal, rng, budget)


def by_tempering(
    target: Target, search: ModeSearch, rng: np.random.Generator, budget: Budget
) -> Integral:
    """Tempering, then a bridge from its particles. The bridge answers, and tempering checks it."""
    run = explore(target, search, rng, budget)
    smc = pooled([run], rng)
    if run.beta < 1:
        return smc
    bridge, proposal = bridge_particles(target, run, search, rng, budget.share(0.75))
    checks = [*smc.checks, cross_check(smc, bridge)]
    if bridge.reliable and not run.failures and not all(check.passed for check in checks):
        # Tempering over a long way falls short even where its particles end up in the right
        # place. Then it can only show mass that the bridge lacks, and a short way tests the rest.
        short = pooled([temper(ReferencePath(target, proposal), rng, budget)], rng)
        surplus = smc.value - bridge.value
        checks = [
            *short.checks,
            cross_check(short, bridge),
            agreement(
                "surplus of tempering from the prior", surplus, (smc.se, bridge.se), DISAGREE
            ),
        ]
    if run.restarted:  # chains seldom cross so wide a gap, and keep the shares that tempering gave
        bridge = replace(bridge, se=float(np.hypot(bridge.se or 0, smc.se or 0)))
    return replace(bridge, route="smc + bridge", checks=(*checks, *bridge.checks))


def explore(
    target: Target, search: ModeSearch, rng: np.random.Generator, budget: Budget
) -> Tempered:
    """Temper, and again from a start that covers the outposts if the particles missed any."""

    def attempt(path: Path) -> tuple[Tempered, outposts.Outposts]:
        run, far = temper(path, rng, budget), outposts.Outposts()
        if run.beta == 1:
            value = log_mean(run.log_evidences)[0]
            far = outposts.beyond_draws(target, run.particles.points, value, rng, budget)
        return run, far

    run, far = attempt(choose_path(target, search, rng))
    if far.failures() and not budget.expired:
        for share in (0.5, 0.25):  # the first run gives the outposts' shape to the second
            seen = fit_mixture(target, run.particles.points[:, None], rng, budget)
            reference = replace(seen.joined(list(far.frames), share), df=outposts.DF + target.dim)
            run, further = attempt(ReferencePath(target, reference))
        far = further if far.reached_by(target, run.particles.points) else far
        run = replace(run, restarted=True)
    return replace(run, failures=far.failures("widen the prior, or raise max_seconds."))


def cross_check(smc: Integral, bridge: Integral) -> Check:
    """Whether the two routes agree."""
    gap = abs(smc.value - bridge.value)
    return agreement("gap between tempering and bridge", gap, (smc.se, bridge.se), DISAGREE)


def finished(
    target: Target,
    search: ModeSearch,
    result: Integral,
    rng: np.random.Generator,
    budget: Budget,
    limit: str = "the limit on draws or on time was reached",
) -> Integral:
    """With the checks that every route needs. `limit` says why the se may miss its target."""
    return blind_spots.inspect(target, search.survey, result.with_precision(budget, limit), rng)
