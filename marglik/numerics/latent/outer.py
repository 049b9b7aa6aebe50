"""Importance sampling of the global parameters, with a draw of the latents beside each.

This is the outer integral. Its proposal is a Student-t mixture that starts on the modes and tails
from the search, and is refitted to pilot draws. Each weight contains an unbiased estimate of the
inner integral, so the mean weight is unbiased for the evidence.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.budget import USUAL_WORK, Budget
from marglik.numerics.density import Density, affordable, log_joint, or_zero_density
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.search import Outline, differences
from marglik.numerics.monte_carlo import (
    PARETO_K,
    effective_size,
    error_so_far,
    log_mean,
    tail_check,
)
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.adaptation import MAX_TAILS, NEARLY_EXACT, Pilot, refitted
from marglik.numerics.proposals.mixture import Mixture, Proposal, lightest_df
from marglik.numerics.symmetry.folding import Fold, Folded, log_factor
from marglik.results import Check

# The draws times parameters that a result may hold, which is 64 MB.
KEPT_ELEMENTS = 2**23
# The draws that a result holds however large the model is.
FEWEST_KEPT = 50
# The draws in the first round of adaptation. Each later round has twice as many as the last.
N_PILOT = 100
# The most rounds of adaptation, and of each adjustment that comes before it.
ROUNDS = 8
# The share of the usual work after which adaptation ends, if the proposal is usable by then.
ADAPTING_SHARE = 0.5
# The fewest draws of a costly density, which suffice to fit the tail of the weights.
FEWEST_COSTLY = 128
# The fewest draws of a cheap density, which are taken for the same purpose.
FEWEST_CHEAP = 1000
# The most draws in one sample, whatever its error.
MOST_DRAWS = 2**17
# The effective sample size as a fraction of the draws, inner noise included, below which no error
# bar holds.
MIN_EFFICIENCY = 0.1
# The effective fraction of the draws above which a proposal needs no further components.
CLOSE = 0.7
# How often a sample that fails a check is replaced by a larger one from a better proposal.
RETRIES = 2
# The draws with which the first proposal is moved into a restriction. None needs an inner integral.
N_RESTRICTING = 2000
ADVICE = "The proposal fits the posterior of the global parameters badly; narrow their priors."


class _NoParameters:
    """The proposal where every variable is latent."""

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return np.empty((n, 0))

    def log_density(self, points: Array) -> Array:
        return np.zeros(len(points))


def integrate(
    density: Collapsed, found: Outline, rng: np.random.Generator, budget: Budget
) -> Integral:
    """Adapt a proposal, and return the importance sampling estimate from it.

    If a check fails, the proposal is refitted to all the draws so far, and a sample twice as large
    replaces the first.
    """
    cheap = affordable(density, 4 * FEWEST_CHEAP, 4 * FEWEST_COSTLY) // 4
    fewest = max(cheap, 16 * density.dim, budget.n_draws)
    proposal: Proposal = _NoParameters()
    pilots: list[Pilot] = []
    if density.dim:
        folded = Folded(density, found.fold) if found.fold else density
        first = _within_restriction(density, _on_outline(density, found), found.fold, rng)
        proposal, pilots = _adapt(folded, first, len(found.modes), rng, budget.share(0.4))
    for attempt in range(1 + RETRIES):
        spent = sum(len(pilot.points) for pilot in pilots) * density.cost
        left = budget.after(spent)
        result, pilot = _sample(density, found.fold, proposal, fewest * 2**attempt, rng, left)
        if result.reliable or budget.expired or not np.isfinite(result.value):
            break
        pilots.append(pilot)
        proposal = refitted(pilots, rng, grow=True, skewed=True) if density.dim else proposal
    return result


def _on_outline(density: Collapsed, found: Outline) -> Mixture:
    """Return the first proposal, with a component on each mode and along each long tail.

    The weights are mostly in proportion to the components' masses, and a tenth is spread evenly.
    """
    tails = sorted(found.tails, key=lambda tail: -tail.log_mass)[:MAX_TAILS]
    parts = [*(_recentred(density, mode) for mode in found.modes), *tails]
    weights = 0.9 * softmax([part.log_mass for part in parts]) + 0.1 / len(parts)
    return Mixture(tuple(part.affine for part in parts), weights, lightest_df(density.dim))


def _recentred(density: Collapsed, mode: Mode) -> Mode:
    """Move a mode of Laplace's approximation towards the mode of the unbiased density.

    The error of Laplace's approximation varies with θ, and on much data it displaces the mode by
    several sds.
    """
    affine, unrestricted = mode.affine, density.unrestricted()
    if density.layout.quadratic or not mode.regular:
        return mode
    for _ in range(ROUNDS):
        slope = np.nan_to_num(differences(unrestricted, affine, 2.0)[1], posinf=0, neginf=0)
        if slope @ slope < max(1, density.dim / 10):  # which skew, or the inner noise, explains
            break
        affine = affine.moved(affine.to_x(0.8 * slope))
    after, before = log_joint(unrestricted, np.array([affine.center, mode.center]))
    return mode if after < before else replace(mode, affine=affine)


def _within_restriction(
    density: Collapsed, whole: Mixture, fold: Fold | None, rng: np.random.Generator
) -> Mixture:
    """Return the proposal, refitted to those of its draws that satisfy a restriction on θ.

    The search ignores a restriction, and one that the data speak against may hold few of its draws.
    """
    proposal = whole
    for _ in range(ROUNDS if density.layout.restricts_parameters else 0):
        points = proposal.draw(N_RESTRICTING, rng)
        images = fold.unfolded(points, rng) if fold else points
        allowed = np.array(list(map(density.allows, images)))
        if allowed.mean() > CLOSE:
            break
        logps = np.where(allowed, whole.log_density(points), -np.inf)
        if allowed.sum() < FEWEST_KEPT:
            wider = tuple(affine.stretched(1.5) for affine in proposal.components)
            proposal = replace(proposal, components=wider)
        else:
            proposal = proposal.adapted(points, logps, logps - proposal.log_density(points))
    return proposal


def _adapt(
    density: Density, proposal: Mixture, n_modes: int, rng: np.random.Generator, budget: Budget
) -> tuple[Mixture, list[Pilot]]:
    """Refit the proposal to ever larger pilot samples, and return it with those pilots.

    The rounds go on while the draws that a better proposal may save outnumber the draws that
    another round costs.
    """
    n = max(affordable(density, N_PILOT, N_PILOT // 3), 8 * density.dim * n_modes)
    pilots, best, best_efficiency = list[Pilot](), proposal, 0.0
    for done in range(ROUNDS):
        budget.report("Fitting a proposal", done / ROUNDS)
        pilots.append(Pilot.of(density, proposal, n, rng))
        # A smaller round misses more of the heavy draws, so a later one wins a near tie.
        if (efficiency := pilots[-1].efficiency) >= (best_efficiency := 0.8 * best_efficiency):
            best, best_efficiency = proposal, efficiency
        saving = (1 / max(efficiency, 1 / n) - 1 / NEARLY_EXACT) / budget.target_se**2 / 2
        if efficiency == 0 or efficiency > NEARLY_EXACT or (efficiency > CLOSE and saving < 2 * n):
            break
        if budget.expired or (done and saving < 2 * n):
            break
        proposal = refitted(pilots, rng, grow=done > 0 and efficiency < CLOSE, skewed=True)
        # The rounds so far had about 2n draws in all, and the next one would have as many again.
        is_costly = budget.enough_se and 4 * n * density.cost > ADAPTING_SHARE * USUAL_WORK
        if is_costly and done and efficiency > MIN_EFFICIENCY:
            return proposal, pilots
        n *= 2
    return best, pilots


def _sample(
    density: Collapsed,
    fold: Fold | None,
    proposal: Proposal,
    fewest: int,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Integral, Pilot]:
    """Return the estimate with draws of the whole model, and every θ drawn as a `Pilot`.

    The latents of all draws would not fit in memory, so they are resampled as they arrive. Each new
    draw takes each place in the result with probability equal to its fraction of the total weight
    so far.

    Under a `fold`, the density is evaluated at a random mirror image of each θ. So the draws cover
    all the images, and the estimate is unbiased even if the images differ.
    """
    whole, points, logps, all_log_weights = density.layout.density, [], [], list[float]()
    kept = np.empty(int(np.clip(KEPT_ELEMENTS // whole.dim, FEWEST_KEPT, N_DRAWS)), dtype=int)
    pool: dict[int, tuple[Array, Array]] = {}
    total, size = -np.inf, affordable(density, 128, 2) * 2

    def error() -> float:
        return error_so_far(np.array(all_log_weights), MIN_EFFICIENCY / 2, budget)

    for n in budget.batches("Sampling", error, fewest, MOST_DRAWS, size, density.cost):
        thetas = proposal.draw(n, rng)
        images = fold.unfolded(thetas, rng) if fold else thetas
        evaluations = list(density.evaluate(images))
        batch = np.array([evaluation.log_joint for evaluation in evaluations])
        batch += log_factor(fold, thetas) if fold else 0.0
        for image, evaluation, log_weight in zip(
            images, evaluations, or_zero_density(batch - proposal.log_density(thetas)), strict=True
        ):
            total = np.logaddexp(total, log_weight)
            chance = np.exp(log_weight - total) if total > -np.inf else 1.0
            if n_taken := rng.binomial(len(kept), chance):
                kept[rng.choice(len(kept), n_taken, replace=False)] = len(all_log_weights)
                pool[len(all_log_weights)] = image, evaluation.latents
            all_log_weights.append(log_weight)
        points.append(thetas)
        logps.append(batch)
        pool = {i: pool[i] for i in np.unique(kept)}

    thetas, log_joints, log_weights = (
        np.concatenate(points),
        np.concatenate(logps),
        np.array(all_log_weights),
    )
    whole_points = {i: density.layout.terms.to_point(*pair) for i, pair in pool.items()}
    low, high = thetas[kept].min(axis=0), thetas[kept].max(axis=0)
    inside = (np.abs(thetas - (low + high) / 2) <= 0.65 * (high - low)).all(axis=1)
    n_effective, n_failed = effective_size(log_weights), np.sum(inside & np.isnan(log_joints))
    advice = "The density is NaN near the posterior; restrict the prior to where it is defined."
    checks = (
        tail_check(log_weights, ADVICE, PARETO_K),
        Check.at_least(
            "effective share of draws", n_effective / len(all_log_weights), MIN_EFFICIENCY, ADVICE
        ),
        Check.at_least(
            "draws", len(all_log_weights), FEWEST_COSTLY // 2, "Time ran out; raise max_seconds."
        ),
        Check.at_most("inner integrals that failed", n_failed, 0, advice),
    )
    draws, n_independent = (
        np.array([whole_points[i] for i in kept]),
        1 / (1 / len(kept) + 1 / max(n_effective, 1)),
    )
    result = Integral(*log_mean(log_weights), draws, n_independent, checks)
    return result, Pilot(proposal, thetas, or_zero_density(log_joints))
