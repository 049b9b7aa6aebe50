"""Bridge sampling from tempered particles, which go on as Markov chains.

The pilots fit the proposal and the other particles score it. They share no ancestors, so a
mode that one group has too much of cannot bias the bridge through the other.
"""

from __future__ import annotations

from copy import copy

import numpy as np

from marglik.compat import Array
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.integral import N_DRAWS, Integral, agreement
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.multistart import ModeSearch
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import bridge
from marglik.numerics.sampling.mcmc import Mover, Particles
from marglik.numerics.sampling.paths import PosteriorPath
from marglik.numerics.sampling.smc import N_ISLANDS, N_PILOT_ISLANDS, Tempered
from marglik.results import Check

N_GROUPS = N_ISLANDS - N_PILOT_ISLANDS
MIN_SWEEPS, USUAL_SWEEPS, MAX_SWEEPS = 10, 60, 600
MIXING = (
    "The chains have not settled on one distribution; reparametrise the model (non-centre it, "
    "or order a mixture's components), or pass NUTS draws as idata."
)


def bridge_particles(
    target: Target, run: Tempered, search: ModeSearch, rng: np.random.Generator, budget: Budget
) -> tuple[Integral, Mixture]:
    """Fit a proposal, run the chains until the error meets the target, and return both."""
    mover = copy(run.mover)
    mover.path = PosteriorPath(target)
    everyone = Particles(run.particles.points, *mover.path.values(run.particles.points))
    pilots, scored = (
        everyone.take(slice(mover.n_pilots)),
        everyone.take(slice(mover.n_pilots, None)),
    )
    proposal = fit_mixture(target, _run_pilots(mover, pilots, budget), rng, budget)
    proposal = _with_modes(proposal, search, log_mean(run.log_evidences)[0])
    if len(proposal.frames) > 1:
        # The pilots' share of each mode is noisy. Once the proposal's is right, the bridge hardly
        # depends on the other particles' shares, and jumps correct those quickly.
        for _ in range(2):
            points = proposal.draw(4096, rng)
            proposal = proposal.reweighted(
                points, log_joint(target, points) - proposal.log_density(points)
            )

    # At the default target_se the usual sweeps are the limit, unless the error is still large.
    usual = USUAL_SWEEPS * max(1.0, (0.01 / budget.target_se) ** 2)
    heights, ratios, fresh = [], [], []
    kept = scored.points.copy()
    wanted = MIN_SWEEPS
    while True:
        mover.sweep(scored, 1.0, adapt=False)
        mover.jump(scored, proposal)
        heights.append(scored.lift.copy())
        ratios.append(scored.lift - proposal.log_density(scored.points))
        fresh.append(bridge.proposal_ratios(target, proposal, 2 * len(scored.lift), rng))
        kept = np.concatenate([scored.points, kept])[:N_DRAWS]
        n = len(ratios)
        budget.report("Bridge sampling", n / wanted)
        if n < wanted and not budget.expired:
            continue
        settled = slice(n // 4, None)  # the first sweeps let the jumps even out the modes
        at_posterior, at_proposal = np.array(ratios[settled]), np.concatenate(fresh)
        result = bridge.solve(at_posterior, at_proposal, _variance_of_mean)
        checks = (
            *bridge.checks(result, at_proposal),
            _drift(at_posterior, at_proposal),
            Check.at_most(
                "R-hat between runs", _nested_rhat(np.array(heights[settled])), 1.03, MIXING
            ),
        )
        excess = (result.se / budget.target_se) ** 2
        good = all(check.passed for check in checks)
        limit = usual if good and excess < 12 else max(usual, MAX_SWEEPS if excess < 1e3 else 0)
        if (good and excess <= 1) or n >= limit or budget.expired:
            draws = rng.permutation(kept)
            return Integral(
                result.value, result.se, "bridge", draws, len(kept) / 3, checks
            ), proposal
        wanted = int(np.ceil(min(limit, n * np.clip(1.1 * excess, 1.2 if good else 2, 2.5))))


def _run_pilots(mover: Mover, pilots: Particles, budget: Budget) -> Array:
    """Chains shaped (chain, draw, dim), long enough to fit a covariance."""
    n, dim = pilots.points.shape
    n_sweeps = int(np.clip(max(8000, dim**2 / 2) / n, 8, min(60, 2**24 / (n * dim))))
    draws: list[Array] = []
    while len(draws) < n_sweeps and not (draws and budget.expired):
        budget.report("Fitting a proposal", len(draws) / n_sweeps)
        if len(draws) in (1, 3):
            mover.tune(pilots, 1.0)
        mover.sweep(pilots, 1.0)
        draws.append(pilots.points.copy())
    # Interleaved, so that every island has chains among those that are held out.
    return np.stack(draws, axis=1)[mover.rng.permutation(n)]


def _with_modes(proposal: Mixture, search: ModeSearch, log_evidence: float) -> Mixture:
    """Add the modes that the search found and the pilots lost."""
    lost = [
        mode.frame
        for mode in search.modes
        if mode.log_mass > log_evidence - 7
        and mode.log_density - proposal.log_density(mode.center[None])[0] > mode.log_mass + 2.5
    ]
    return proposal.joined(lost, min(0.3, 0.05 * len(lost))) if lost else proposal


def _variance_of_mean(terms: Array) -> float:
    """From the spread between chains, or between islands if relatives are still alike."""
    chains = terms.mean(axis=0)
    islands = chains.reshape(N_GROUPS, -1).mean(axis=1)
    return float(max(chains.var(ddof=1) / len(chains), islands.var(ddof=1) / N_GROUPS))


def _drift(at_posterior: Array, at_proposal: Array) -> Check:
    halves = np.array_split(at_posterior, 2) if len(at_posterior) > 1 else [at_posterior] * 2
    early, late = (bridge.solve(half, at_proposal, _variance_of_mean) for half in halves)
    return agreement("drift", abs(early.value - late.value), (early.se / 2, late.se / 2), MIXING)


def _nested_rhat(heights: Array) -> float:
    """R-hat of the log density with each island as one chain (Margossian and others 2024)."""
    islands = heights.reshape(len(heights), N_GROUPS, -1)
    between, within = islands.mean(axis=(0, 2)).var(ddof=1), islands.var(axis=(0, 2)).mean()
    return float(np.sqrt(1 + between / (within + 1e-12)))
