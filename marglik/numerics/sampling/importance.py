"""Adaptive importance sampling from a mixture placed on the modes (Cappé and others 2008).

This is the engine's one importance sampler. It serves the joint density of all parameters (see
`joint.py`) and the collapsed density of the global ones (see `reduced.py`). `adapt` fits the
proposal in a few rounds, and `sample` then estimates the evidence from fresh draws. A proposal's
efficiency is its effective sample size (ESS) as a fraction of its draws.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.budget import USUAL_WORK, Budget
from marglik.numerics.density import Density, log_joint, or_zero_density
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import (
    PARETO_K,
    Reservoir,
    effective_size,
    log_mean,
    tail_checks,
    weighted_mean,
)
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.adaptation import (
    NEARLY_EXACT,
    Pilot,
    defended,
    fitted,
    refitted,
    variational,
    with_tails,
)
from marglik.numerics.proposals.mixture import Mixture, lightest_df
from marglik.results import Check

# The most draws in one round of adaptation, unless the dimension calls for more.
N_PILOT = 2048
# The share of max_evaluations that one round may take.
PILOT_SHARE = 0.08
# The factor by which a round must raise the efficiency, since a smaller gain is noise.
GAIN = 1.15
# The factor on the best efficiency so far when it is compared with a larger round's. A small round
# misses more of the heavy draws, and so overstates its efficiency.
DISCOUNT = 0.8
# The efficiency above which a proposal needs no further components.
CLOSE = 0.6
# The most coordinates in which weighted draws can fit further components. With more coordinates,
# each mode keeps one component.
FEW = 30
# The most coordinates in which the proposal may gain a copula, which fits each coordinate's skew.
MOST_SKEWED = 128
# The share of the usual work after which adaptation ends, if the proposal is usable by then.
ADAPTING_SHARE = 0.5
# The limit on a sample's draws follows from the target_se, and is kept within this range.
MOST_DRAWS = 2**14, 2**25
# The fraction of the first proposal's weight that is spread evenly, since a mode's mass is only
# Laplace's approximation.
EVEN_SHARE = 0.1


class Sample(NamedTuple):
    """An estimate, with the `proposal` and the `log_weights` that gave it.

    `points` are equally weighted posterior draws of the density that was sampled, and `logps` are
    their log joint densities.
    """

    result: Integral
    proposal: Any
    log_weights: Array
    points: Array
    logps: Array


@dataclass(frozen=True)
class Integrand:
    """A density, with what the sampler must know of it.

    Attributes
    ----------
    pilot_sizes
        The number of draws in each round of adaptation.
    fewest_draws
        The size of the smallest sample.
    least_efficiency, pareto_k, advice
        The limits of the checks on the weights, and the remedy if one fails.
    examined
        Returns a sample with further checks, and whether a better proposal might pass those that
        failed. It may add posterior draws for that proposal to be fitted to.
    completed
        For a reduced density, returns the log joint at some points, and for each a draw of the
        whole model, which has `whole_dim` coordinates.
    """

    density: Density
    pilot_sizes: Sequence[int]
    fewest_draws: int
    least_efficiency: float
    advice: str
    examined: Callable[[Sample], tuple[Sample, bool]]
    pareto_k: float = PARETO_K
    completed: Callable[[Array], tuple[Array, Array]] | None = None
    whole_dim: int = 0

    def efficiency_check(self, efficiency: float) -> Check:
        """Check the effective sample size as a fraction of the draws."""
        name = "effective share of draws"
        return Check.at_least(name, efficiency, self.least_efficiency, self.advice)


class Adapted(NamedTuple):
    """A fitted proposal, the check on its efficiency, and the number of draws that it took."""

    proposal: Mixture
    efficiency: Check
    n_draws: int


def on_modes(modes: Sequence[Mode]) -> Mixture:
    """Return a first proposal, with a component on each mode.

    The weights are in proportion to the modes' masses, except for the `EVEN_SHARE`.
    """
    masses = softmax([mode.log_mass for mode in modes]) if len(modes) > 1 else np.ones(1)
    components = tuple(mode.affine for mode in modes)
    return Mixture(
        components,
        (1 - EVEN_SHARE) * masses + EVEN_SHARE / len(modes),
        lightest_df(len(modes[0].center)),
    )


def adapt(
    integrand: Integrand,
    proposal: Mixture,
    rng: np.random.Generator,
    budget: Budget,
    tails: Sequence[Mode] = (),
) -> Adapted:
    """Refit the proposal to rounds of pilot draws, for as long as that saves draws later.

    Weights are slow to show a long tail, or a skew in many dimensions. So after the first round,
    the proposal gains a component along each of the `tails` that it does not cover, and a poor
    proposal in many dimensions is moved by variational steps.
    """
    density, sizes = integrand.density, integrand.pilot_sizes
    pilots, best, best_efficiency = list[Pilot](), proposal, 0.0
    for done, size in enumerate(sizes):
        budget.report("Fitting a proposal", done / len(sizes))
        pilots.append(Pilot.of(density, proposal, n := budget.within(size, PILOT_SHARE), rng))
        latest, is_larger = pilots[-1].efficiency, done > 0 and n > len(pilots[-2].points)
        has_stalled = done > 2 and not is_larger and latest < GAIN * best_efficiency
        best_efficiency *= DISCOUNT if is_larger else 1
        if latest >= best_efficiency:
            best, best_efficiency = proposal, latest
        if latest == 0 or has_stalled or budget.expired:
            break
        if done == 0 and (repaired := _repaired(density, pilots[0], tails, rng, budget)):
            proposal, best, best_efficiency = repaired, repaired, 0.0
            continue
        if latest > NEARLY_EXACT:
            break
        grow = done > 1 and latest < CLOSE and density.dim <= FEW
        proposal = refitted(pilots, rng, grow, skewed=density.dim <= MOST_SKEWED)
        if done and _is_enough(integrand, latest, n, budget):
            best, best_efficiency = proposal, latest
            break
    n_draws = sum(len(pilot.points) for pilot in pilots)
    return Adapted(best, integrand.efficiency_check(best_efficiency), n_draws)


def _repaired(
    density: Density, pilot: Pilot, tails: Sequence[Mode], rng: np.random.Generator, budget: Budget
) -> Mixture | None:
    """Return the first proposal, mended where its weights cannot guide a refit.

    A poor proposal in many dimensions takes variational steps. Any other gains components along the
    `tails`. Returns None if there is nothing to mend.
    """
    proposal, is_exact = pilot.proposal, pilot.efficiency > NEARLY_EXACT
    if density.dim > FEW and pilot.efficiency < CLOSE and density.has_gradient:
        n = budget.within(len(pilot.points), PILOT_SHARE / len(proposal.components))
        moved = (variational(density, q, n, rng) for q in proposal.components)
        return replace(proposal, components=tuple(moved))
    if not tails:
        return None
    proposal = proposal if is_exact else refitted([pilot], rng, grow=False)
    proposal = with_tails(proposal, tails, log_mean(pilot.log_weights)[0])
    return None if proposal is pilot.proposal else proposal


def _is_enough(integrand: Integrand, efficiency: float, n: int, budget: Budget) -> bool:
    """Whether a round of `n` draws with this efficiency should be the last.

    It should be if a further round would cost more draws than a better proposal could save, or
    would take too much of the usual work. The proposal must be likely to pass its checks.
    """
    # An error needs (1 / efficiency − 1) / se² draws. A round is taken to save half of the draws
    # that a nearly exact proposal would save.
    saving = (1 / efficiency - 1 / NEARLY_EXACT) / budget.target_se**2 / 2
    if saving < 2 * n and efficiency > 2 * integrand.least_efficiency:
        return True
    # The rounds so far had about 2n draws in all, and the next one may have as many again.
    is_costly = budget.enough_se and 4 * n * integrand.density.cost > ADAPTING_SHARE * USUAL_WORK
    return bool(is_costly) and efficiency > integrand.least_efficiency


def sample(
    integrand: Integrand, proposal: Any, rng: np.random.Generator, budget: Budget, retries: int = 0
) -> Integral:
    """Estimate the evidence from fresh draws, so that the adaptation cannot bias the mean.

    If the sample fails a check, up to `retries` further ones take its place. Each uses a proposal
    that is fitted to the posterior draws so far.
    """
    before = budget.meter.spent
    drawn = _draw(integrand, proposal, rng, budget)
    can_afford = not budget.expired and budget.evaluations_left > budget.meter.spent - before
    with budget.checking():
        drawn, is_mendable = integrand.examined(drawn)
    result, dim = drawn.result, integrand.density.dim
    can_retry = retries and is_mendable and np.isfinite(result.value) and can_afford
    if result.reliable or not can_retry:
        return result
    if dim:
        # Resampling has repeated the heavy draws, so the number of copies is a draw's weight.
        points, first, copies = np.unique(drawn.points, True, return_counts=True, axis=0)
        grow, skewed = dim <= FEW, dim <= MOST_SKEWED
        proposal = fitted(proposal, points, drawn.logps[first], np.log(copies), rng, grow, skewed)
        proposal = defended(proposal, points, drawn.logps[first], np.log(copies))
    larger = replace(integrand, fewest_draws=2 * integrand.fewest_draws)
    left = budget.after(len(drawn.log_weights) * integrand.density.cost)
    finer = replace(left, target_se=budget.target_se / 2**0.5)
    return sample(larger, proposal, rng, finer, retries - 1)


def _draw(integrand: Integrand, proposal: Any, rng: np.random.Generator, budget: Budget) -> Sample:
    """Draw until the mean weight is precise enough, and check the weights."""
    density, least = integrand.density, integrand.least_efficiency
    whole = Reservoir(integrand.whole_dim, rng) if integrand.completed else None

    def draw(n: int) -> tuple[Array, Array]:
        points = proposal.draw(n, rng)
        if integrand.completed is None or whole is None:
            return points, log_joint(density, points) - proposal.log_density(points)
        logps, whole_points = integrand.completed(points)
        whole.add(
            whole_points, log_weights := or_zero_density(logps - proposal.log_density(points))
        )
        return points, log_weights

    # A proposal that barely passes needs about 1 / (least · se²) draws; half as many again are
    # allowed.
    most = int(np.clip(1.5 / least / budget.target_se**2, *MOST_DRAWS))
    limits = integrand.fewest_draws, budget.or_unlimited(max(most, integrand.fewest_draws))
    result, log_weights, resampled = weighted_mean(draw, density, limits, rng, budget, least / 2)
    points, logps = result.draws, log_weights[resampled] + proposal.log_density(result.draws)
    if whole is None:
        result = replace(result, logps=logps)
    else:
        result = replace(result, draws=whole.resampled()[0], n_effective=whole.n_effective)
    result = result.checked(
        *tail_checks(log_weights, integrand.advice, integrand.pareto_k),
        integrand.efficiency_check(effective_size(log_weights) / len(log_weights)),
    )
    return Sample(result, proposal, log_weights, points, logps)
