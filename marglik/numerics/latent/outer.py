"""Importance sampling of the global parameters, with a draw of the latent ones beside each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import affordable, log_joint, or_zero_density
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.search import Outline, differences
from marglik.numerics.monte_carlo import (
    effective_size,
    error_so_far,
    log_mean,
    tail_check,
)
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.adaptation import Pilot, refitted
from marglik.numerics.proposals.mixture import Mixture, Proposal, lightest_df
from marglik.results import Check

KEPT_ELEMENTS, FEWEST_KEPT = 2**23, 50  # draws times parameters in the result, which is 64 MB
N_PILOT, ROUNDS = 100, 6  # of adaptation: the first round's draws, and the most rounds
DRAWS = (128, 1000, 2**17)  # the fewest of a costly density and of a cheap one, and the most
# Effective shares of the draws, with the inner noise in them: the least that has an error bar,
# one that needs no more components, and one with nothing to gain.
MIN_EFFICIENCY, CLOSE, NEARLY_EXACT = 0.1, 0.7, 0.85
PARETO_K = 0.6  # stricter than the usual 0.7, near which the standard error comes out too small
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
    """Adapt a proposal and sample from it; and longer from a better one, if a check fails."""
    cheap = affordable(density, 4 * DRAWS[1], 4 * DRAWS[0]) // 4
    fewest = max(cheap, 16 * density.dim, budget.n_draws)
    proposal: Proposal = _NoParameters()
    if density.dim:
        parts = [*(_recentred(density, mode) for mode in found.modes), *found.tails]
        shares = 0.9 * softmax([part.log_mass for part in parts]) + 0.1 / len(parts)
        first = Mixture(tuple(part.affine for part in parts), shares, lightest_df(density.dim))
        proposal = _adapt(density, first, rng, budget.share(0.4))
    result, pilot = _sample(density, proposal, fewest, rng, budget)
    if result.reliable or budget.expired or not np.isfinite(result.value):
        return result
    proposal = refitted([pilot], rng, grow=True) if density.dim else proposal
    return _sample(density, proposal, 4 * fewest, rng, budget)[0]


def _recentred(density: Collapsed, mode: Mode) -> Mode:
    """Laplace's error varies with θ, and on much data it moves the mode by several sds."""
    affine = mode.affine
    for _ in range(0 if density.layout.quadratic or not mode.regular else ROUNDS):
        slope = np.nan_to_num(differences(density, affine, 2.0)[1], posinf=0, neginf=0)
        if slope @ slope < max(1, density.dim / 10):  # which skew, or the inner noise, explains
            break
        affine = affine.moved(affine.to_x(0.8 * slope))
    worse = log_joint(density, affine.center[None]) < log_joint(density, mode.center[None])
    return mode if worse else replace(mode, affine=affine)


def _adapt(
    density: Collapsed, proposal: Mixture, rng: np.random.Generator, budget: Budget
) -> Mixture:
    """In ever larger rounds, while the draws that they may save outnumber those that they cost."""
    n = max(affordable(density, N_PILOT, N_PILOT // 3), 8 * density.dim)
    pilots, best = list[Pilot](), (0.0, proposal)
    for done in range(ROUNDS):
        budget.report("Fitting a proposal", done / ROUNDS)
        pilots.append(Pilot.of(density, proposal, n, rng))
        share = pilots[-1].share
        # A smaller round misses more of the heavy draws, so a later one wins a near tie.
        best = max((0.8 * best[0], best[1]), (share, proposal), key=lambda pair: pair[0])
        saving = (1 / max(share, 1 / n) - 1 / NEARLY_EXACT) / budget.target_se**2 / 2
        if share == 0 or share > NEARLY_EXACT or (share > CLOSE and saving < 2 * n):
            break
        if budget.expired or (done and saving < 2 * n):
            break
        proposal, n = refitted(pilots, rng, grow=done > 0 and share < CLOSE), 2 * n
    return best[1]


def _sample(
    density: Collapsed, proposal: Proposal, fewest: int, rng: np.random.Generator, budget: Budget
) -> tuple[Integral, Pilot]:
    """The result, with draws of the whole model; and every θ that was drawn, with its height.

    Each place in the result is taken by a new draw with the chance that its weight gives it.
    """
    whole, points, heights, logs = density.layout.density, [], [], list[float]()
    kept = np.empty(int(np.clip(KEPT_ELEMENTS // whole.dim, FEWEST_KEPT, N_DRAWS)), dtype=int)
    pool: dict[int, tuple[Array, Array]] = {}
    total, size = -np.inf, affordable(density, 128, 2) * 2

    def error() -> float:
        return error_so_far(np.array(logs), MIN_EFFICIENCY / 2, budget)

    for n in budget.batches("Sampling", error, fewest, DRAWS[2], size):
        thetas = proposal.draw(n, rng)
        drawn = zip(thetas, proposal.log_density(thetas), density.evaluate(thetas), strict=True)
        for theta, log_chance, (_, height, u) in drawn:
            log_weight = float(or_zero_density(np.array(height))) - log_chance
            total = np.logaddexp(total, log_weight)
            n_taken = rng.binomial(len(kept), np.nan_to_num(np.exp(log_weight - total), nan=1))
            kept[rng.choice(len(kept), n_taken, replace=False)] = len(logs)
            pool[len(logs)] = theta, u
            points.append(theta)
            heights.append(height)
            logs.append(log_weight)
        pool = {i: pool[i] for i in np.unique(kept)}

    thetas, log_weights = np.array(points), np.array(logs)
    made = {i: density.layout.terms.to_point(*pair) for i, pair in pool.items()}
    low, high = thetas[kept].min(axis=0), thetas[kept].max(axis=0)
    inside = (np.abs(thetas - (low + high) / 2) <= 0.65 * (high - low)).all(axis=1)
    n_effective, n_failed = effective_size(log_weights), np.sum(inside & np.isnan(heights))
    advice = "The density is NaN near the posterior; restrict the prior to where it is defined."
    checks = (
        tail_check(log_weights, ADVICE, PARETO_K),
        Check.at_least("effective share of draws", n_effective / len(logs), MIN_EFFICIENCY, ADVICE),
        Check.at_least("draws", len(logs), DRAWS[0] // 2, "Time ran out; raise max_seconds."),
        Check.at_most("inner integrals that failed", n_failed, 0, advice),
    )
    draws, worth = np.array([made[i] for i in kept]), 1 / (1 / len(kept) + 1 / max(n_effective, 1))
    result = Integral(*log_mean(log_weights), draws, worth, checks)
    return result, Pilot(proposal, thetas, or_zero_density(np.array(heights)))
