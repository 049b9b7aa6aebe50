"""Choosing how to integrate the latent variables, and checking that it sees all of their mass."""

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

N_REPLICATES = 16  # which fix an sd to a fifth
# The sd of a log estimate at which more work on it gains less than more values of θ would.
QUADRATURE_SD, ANNEALING_SD = 0.15, 0.5
BORDER_SD = 1.0  # from drawing the smaller factors, past which it is better to anneal them
# The sd to which a rule is held while it is cheap. Its noise is larger away from the mode, and has
# rare large values, whose absence from a short run would leave the evidence too low.
CHEAP_SD = 0.12
# The values of θ for which the usual work must pay, for a rule to count as cheap.
CHEAP_DRAWS = 1500
NODES, STEPS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128), (0, 4, 8, 16, 32, 64, 128, 256, 512)
ANGLES = (0.6, 0.3, 0.15)  # of a step, tried in turn; at 0.9 rare weights are sixty times the mean
LARGEST_SD = 1.5  # past which the mean of a few hundred estimates has no error bar to trust
PROBES = (1, 4, -4, 16, -16, 64, -64)  # sds along every coordinate, at which to test a Gaussian
WIDE = 10 * 3.0 ** np.arange(6)  # sds at which to start Newton's method afresh; one, if concave
LOWER = 10.0  # nats by which another mode must fall short to be of no account
ADVICE = (
    "The latent variables are far from Gaussian given the other parameters, or have several "
    "modes; raise max_seconds, or give them and the data lighter tails."
)


def choose(layout: Layout, at: Conditional, rng: np.random.Generator, budget: Budget) -> Rule:
    """The cheapest rule that is precise enough at one value of θ."""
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
    """Whether the rule varies little, sees every mode, and agrees with longer annealing."""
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
    rule: Rule, ats: Sequence[Conditional], se: float, rng: np.random.Generator
) -> list[Check]:
    """Whether what the rule assumes still holds at values of θ from the posterior."""
    if rule.layout.quadratic:
        wrong = sum(not _is_gaussian(rule.layout, at, rng) for at in ats)
        return [Check.at_most("latents that only looked Gaussian", wrong, 0, ADVICE)]
    if isinstance(rule, Annealing):
        return []

    def beyond(at: Conditional, rng: np.random.Generator) -> float:
        _, distances, shares = rule.finest.masses(at, rng)
        return shares[distances > rule.reach].sum()

    missed = np.mean(in_threads(beyond, ats, generators(rng, len(ats))))
    return [
        Check.at_most("mass beyond the nodes", missed, max(TOLERATED, se / 2), ADVICE),
        Check.at_most("terms that couple groups", rule.n_coupled(ats[-1], rng), 0, ADVICE),
    ]


def _replicates(rule: Rule, at: Conditional, rng: np.random.Generator) -> Array:
    many = isinstance(rule, Annealing) and rule.n_particles >= N_REPLICATES
    each = generators(rng, N_REPLICATES // (1 + many))
    return np.array(in_threads(lambda own: rule(at, own)[0], each))


def _is_gaussian(layout: Layout, at: Conditional, rng: np.random.Generator) -> bool:
    """Whether the log joint falls as the Gaussian's does, near the mode and far from it."""
    z = np.outer(PROBES, rng.choice([-1, 1], len(at.center)) * rng.uniform(1, 1.5, len(at.center)))
    falls = at.logp - layout.terms.values(at.theta, at.at(z)).sum(axis=1)
    return bool(np.allclose(falls, (z**2).sum(axis=1) / 2, rtol=1e-7, atol=1e-3))


def with_enough_nodes(
    rule: Quadrature, ats: Sequence[Conditional], rng: np.random.Generator, budget: Budget
) -> Quadrature:
    """With the fewest nodes that reach the mass that the finest rule sees, and agree with it."""
    finest = rule.finest
    found = [finest.masses(at, rng) for at in ats]
    for coarse in (replace(rule, n_nodes=n) for n in NODES if n < finest.n_nodes):
        if all(shares[far > coarse.reach].sum() < TOLERATED / 5 for _, far, shares in found):
            errors = (coarse.given(0.0, ats[0], rng)[0] - found[0][0] for _ in range(N_REPLICATES))
            if all(abs(error) < 2 * QUADRATURE_SD for error in errors) or budget.expired:
                return coarse
    return finest


def _is_cheap(rule: Annealing) -> bool:
    """Whether the usual work would still pay for thousands of values of θ."""
    return rule.cost * CHEAP_DRAWS < USUAL_WORK


def _annealing(
    rule: Annealing, at: Conditional, rng: np.random.Generator, budget: Budget
) -> Annealing:
    """Lengthen it until it is precise enough, with smaller turns wherever that does better."""

    def spread(rule: Annealing) -> float:
        return float(np.nan_to_num(np.std(_replicates(rule, at, rng)), nan=np.inf))

    # Among many particles a few would carry the mean, so each of them is held to more.
    angles, before, goal = list(ANGLES), np.inf, ANNEALING_SD * (2 / rule.n_particles) ** 0.2
    for n_steps in STEPS:
        rule = replace(rule, n_steps=n_steps, angle=angles[0])
        sd = spread(rule)
        if sd > max(0.8 * before, goal) and len(angles) > 1:
            gentler = replace(rule, angle=angles[1])
            if (other := spread(gentler)) <= sd:
                rule, sd, angles = gentler, other, angles[1:]
        can_afford_more = _is_cheap(replace(rule, n_steps=max(STEPS[1], 2 * n_steps)))
        if (before := sd) < (min(goal, CHEAP_SD) if can_afford_more else goal) or budget.expired:
            break
    return rule


def _is_concave(layout: Layout, at: Conditional, z: Array) -> bool:
    """Whether every term curves down along a line through the mode, as no heavy tail does."""
    (line,) = at.factor.spread(z[None])
    bends = (
        layout.terms.derivatives(at.theta, at.center + x * line, line, line)[2] for x in PROBES
    )
    return not any((bend > 1e-6).any() for bend in bends)


def _n_other_modes(rule: Rule, at: Conditional, rng: np.random.Generator) -> int:
    """The components in which Newton's method, started elsewhere, ends high and out of reach."""
    layout, z = rule.layout, rng.standard_normal(len(at.center))
    parts = layout.components
    own = parts.totals(layout.terms.values(at.theta, at.center[None])[0])
    other = np.zeros(len(own), dtype=bool)
    sd = np.abs(at.factor.spread(rng.standard_normal((16, len(z))))).mean(axis=0) * 1.25
    signs, reaches = np.sign(z), WIDE[:1] if _is_concave(layout, at, z) else WIDE
    offsets = [reach * sd * side for reach in reaches for side in (signs, -signs)]
    starts = [layout.density.initial_point[layout.is_latent], *(at.center + offsets)]
    for start in starts:
        end = conditional(layout, at.theta, start, CONVERGED)
        if isinstance(end, Conditional):
            far = np.abs(end.center - at.center) > rule.reach * sd
            logps = parts.totals(layout.terms.values(at.theta, end.center[None])[0])
            other |= (np.bincount(parts.of_coordinate, far, len(own)) > 0) & (logps > own - LOWER)
    return int(other.sum())
