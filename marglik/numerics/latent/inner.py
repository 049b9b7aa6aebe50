"""Choosing how to integrate the latent variables, and checking that all of their mass is seen.

The inner integral is over the latents at a fixed θ, and a rule is an unbiased estimator of it.
Gaussian latents are integrated exactly, small independent groups by quadrature, and any others by
annealing. The rule is tuned at the mode of θ, and is checked again at posterior draws.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import USUAL_WORK, Budget
from marglik.numerics.integral import TOLERATED, agreement
from marglik.numerics.latent.annealing import Annealing
from marglik.numerics.latent.laplace import CONVERGED, Conditional, conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.quadrature import Quadrature
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.parallel import generators, in_threads
from marglik.results import Check

Rule: TypeAlias = Quadrature | Annealing

# The repeats of an estimate from which its sd is measured, to within about a fifth.
N_REPLICATES = 16
# The sd of a quadrature's log estimate at which more nodes gain less than more values of θ would.
QUADRATURE_SD = 0.15
# The sd of annealing's log estimate at which more steps gain less than more values of θ would.
ANNEALING_SD = 0.5
# The most sd that drawing the smaller crossed factors may add. Beyond it, annealing does better.
BORDER_SD = 1.0
# The sd to which a rule is held while it is cheap. Its noise is larger away from the mode, and has
# rare large values, whose absence from a short run would leave the evidence too low.
CHEAP_SD = 0.12
# The values of θ for which the usual work must pay, for a rule to count as cheap.
CHEAP_DRAWS = 1500
# The numbers of nodes along an axis that a quadrature tries, in turn.
NODES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# The numbers of steps that annealing tries, in turn.
STEPS = (0, 4, 8, 16, 32, 64, 128, 256, 512)
# The angles of an annealing step, tried in turn. At 0.9, rare weights are sixty times the mean.
ANGLES = (0.6, 0.3, 0.15)
# The largest sd of a log estimate at which the mean of a few hundred has an error bar to trust.
LARGEST_SD = 1.5
# The distances from the mode, in sds along every coordinate, at which a Gaussian is tested.
PROBES = (1, 4, -4, 16, -16, 64, -64)
# The distances from the mode, in sds, at which Newton's method is restarted to look for other
# modes. Only the first is used if the terms are concave.
WIDE = 10 * 3.0 ** np.arange(6)
# The nats by which another mode must fall short of the known mode in order to be ignored.
LOWER = 10.0
ADVICE = (
    "The latent variables (such as random effects) are far from Gaussian given the other "
    "parameters, or have several modes; raise max_seconds, or give them and the data distributions "
    "with lighter tails."
)


def choose(layout: Layout, at: Conditional, rng: np.random.Generator, budget: Budget) -> Rule:
    """Return the cheapest rule that is precise enough for the latents' Gaussian `at` one θ."""
    budget.report("Choosing the inner integral", 0)
    if layout.quadratic and _is_gaussian(layout, at, rng):
        return Annealing(layout)
    if layout.quadratic:
        grouped = layout.of_groups()
        same = grouped and grouped.latent == layout.latent
        layout = grouped if grouped and same else replace(layout, quadratic=False)
    if layout.groups:
        rough = Quadrature(layout, layout.groups, NODES[2]).centred(at, rng)
        rule = with_enough_nodes(rough, [at], rng, budget)
        # Where steps of annealing are cheap, they are better than all but a very even border.
        largest_sd = CHEAP_SD if _is_cheap(Annealing(layout, STEPS[1])) else BORDER_SD
        precise = not rule.groups.border.any() or np.std(_replicates(rule, at, rng)) < largest_sd
        if precise and not rule.n_coupled(at, rng):
            return rule
    return _annealing(Annealing(layout).centred(at, rng), at, rng, budget)


def checks_at_mode(rule: Rule, at: Conditional, rng: np.random.Generator) -> list[Check]:
    """Check that the rule varies little, sees every mode, and agrees with longer annealing."""
    if rule.layout.quadratic:
        return []
    estimates = _replicates(rule, at, rng)
    found = [
        Check.at_most("sd of the inner log integral", np.std(estimates), LARGEST_SD, ADVICE),
        Check.at_most("other modes of the latents", _n_other_modes(rule, at, rng), 0, ADVICE),
    ]
    if isinstance(rule, Annealing):
        longer = _replicates(replace(rule, n_steps=max(8, 2 * rule.n_steps)), at, rng)
        (first, se_first), (second, se_second) = log_mean(estimates), log_mean(longer)
        errors = 1.5 * se_first, 1.5 * se_second  # for Student's t, as the replicates are few
        found.append(agreement("gap to longer annealing", abs(first - second), errors, ADVICE))
    return found


def checks_at_draws(
    rule: Rule, conditionals: Sequence[Conditional], se: float, rng: np.random.Generator
) -> list[Check]:
    """Check that the rule's assumptions still hold at values of θ from the posterior."""
    if rule.layout.quadratic:
        wrong = sum(not _is_gaussian(rule.layout, at, rng) for at in conditionals)
        return [Check.at_most("latents that only looked Gaussian", wrong, 0, ADVICE)]
    if isinstance(rule, Annealing):
        return []

    def mass_beyond_reach(at: Conditional, rng: np.random.Generator) -> float:
        _, distances, mass_fractions = rule.finest.masses(at, rng)
        return mass_fractions[distances > rule.reach].sum()

    missed = np.mean(
        in_threads(mass_beyond_reach, conditionals, generators(rng, len(conditionals)))
    )
    return [
        Check.at_most("mass beyond the nodes", missed, max(TOLERATED, se / 2), ADVICE),
        Check.at_most("terms that couple groups", rule.n_coupled(conditionals[-1], rng), 0, ADVICE),
    ]


def _replicates(rule: Rule, at: Conditional, rng: np.random.Generator) -> Array:
    """Return independent log estimates at one θ; half as many if each has many particles."""
    has_many_particles = isinstance(rule, Annealing) and rule.n_particles >= N_REPLICATES
    rngs = generators(rng, N_REPLICATES // (1 + has_many_particles))
    return np.array(in_threads(lambda generator: rule(at, generator)[0], rngs))


def _is_gaussian(layout: Layout, at: Conditional, rng: np.random.Generator) -> bool:
    """Whether the log joint falls as the Gaussian's does, near the mode and far from it."""
    z = np.outer(PROBES, rng.choice([-1, 1], len(at.center)) * rng.uniform(1, 1.5, len(at.center)))
    falls = [at.logp - layout.terms.values(at.theta, u[None]).sum() for u in at.at(z)]
    return bool(np.allclose(falls, (z**2).sum(axis=1) / 2, rtol=1e-7, atol=1e-3))


def with_enough_nodes(
    rule: Quadrature, conditionals: Sequence[Conditional], rng: np.random.Generator, budget: Budget
) -> Quadrature:
    """Return the rule with the fewest nodes that does as well as the finest rule.

    Its nodes must reach the mass that the finest rule sees under all the `conditionals`, and its
    estimates must agree with the finest rule's under the first of them.
    """
    finest = rule.finest
    masses = [finest.masses(at, rng) for at in conditionals]
    for coarse in (replace(rule, n_nodes=n) for n in NODES if n < finest.n_nodes):
        if all(
            fractions[distances > coarse.reach].sum() < TOLERATED / 5
            for _, distances, fractions in masses
        ):
            errors = (
                coarse.given(0.0, conditionals[0], rng)[0] - masses[0][0]
                for _ in range(N_REPLICATES)
            )
            if all(abs(error) < 2 * QUADRATURE_SD for error in errors) or budget.expired:
                return coarse
    return finest


def _is_cheap(rule: Annealing) -> bool:
    """Whether the usual work would still pay for thousands of values of θ."""
    return rule.cost * CHEAP_DRAWS < USUAL_WORK


def _annealing(
    rule: Annealing, at: Conditional, rng: np.random.Generator, budget: Budget
) -> Annealing:
    """Lengthen the annealing until it is precise enough, with smaller angles where they help."""

    def spread(rule: Annealing) -> float:
        return float(np.nan_to_num(np.std(_replicates(rule, at, rng)), nan=np.inf))

    # Among many particles a few could carry the mean, so the goal tightens with their number.
    angles, previous_sd, goal = list(ANGLES), np.inf, ANNEALING_SD * (2 / rule.n_particles) ** 0.2
    for n_steps in STEPS:
        rule = replace(rule, n_steps=n_steps, angle=angles[0])
        sd = spread(rule)
        if sd > max(0.8 * previous_sd, goal) and len(angles) > 1:
            gentler = replace(rule, angle=angles[1])
            if (gentler_sd := spread(gentler)) <= sd:
                rule, sd, angles = gentler, gentler_sd, angles[1:]
        can_afford_more = _is_cheap(replace(rule, n_steps=max(STEPS[1], 2 * n_steps)))
        if (previous_sd := sd) < (
            min(goal, CHEAP_SD) if can_afford_more else goal
        ) or budget.expired:
            break
    return rule


def _is_concave(layout: Layout, at: Conditional, z: Array) -> bool:
    """Whether every term curves down along a line through the mode, as no heavy tail does."""
    (line,) = at.factor.spread(z[None])
    curvatures = (
        layout.terms.derivatives(at.theta, at.center + x * line, line, line)[2] for x in PROBES
    )
    return not any((curvature > 1e-6).any() for curvature in curvatures)


def _n_other_modes(rule: Rule, at: Conditional, rng: np.random.Generator) -> int:
    """Count the independent components of the latents that have another mode.

    Newton's method is restarted far from the known mode. A component counts if it ends beyond the
    rule's reach, at a log density that is less than `LOWER` below the known mode's.
    """
    layout, z = rule.layout, rng.standard_normal(len(at.center))
    parts = layout.components
    at_mode = parts.totals(layout.terms.values(at.theta, at.center[None])[0])
    has_other_mode = np.zeros(len(at_mode), dtype=bool)
    sd = np.abs(at.factor.spread(rng.standard_normal((16, len(z))))).mean(axis=0) * 1.25
    signs, reaches = np.sign(z), WIDE[:1] if _is_concave(layout, at, z) else WIDE
    offsets = [reach * sd * side for reach in reaches for side in (signs, -signs)]
    starts = [layout.density.initial_point[layout.is_latent], *(at.center + offsets)]
    for start in starts:
        end = conditional(layout, at.theta, start, CONVERGED)
        if isinstance(end, Conditional):
            far = np.abs(end.center - at.center) > rule.reach * sd
            logps = parts.totals(layout.terms.values(at.theta, end.center[None])[0])
            has_other_mode |= (np.bincount(parts.of_coordinate, far, len(at_mode)) > 0) & (
                logps > at_mode - LOWER
            )
    return int(has_other_mode.sum())
