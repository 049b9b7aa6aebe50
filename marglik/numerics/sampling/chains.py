"""Bridge sampling from the particles of a tempering run, which continue as Markov chains.

The particles of the pilot islands (see `smc.py`) fit the proposal, and the other particles give the
estimate. The two groups share no ancestors, so a mode that is over-represented in one cannot bias
the bridge through the other. A sweep applies each kind of Markov move to every particle.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.budget import USUAL_SE, Budget
from marglik.numerics.density import Density
from marglik.numerics.integral import N_DRAWS, Integral, agreement
from marglik.numerics.monte_carlo import KEPT_ELEMENTS
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.fitting import fit_mixture, or_marginals
from marglik.numerics.proposals.mixture import DFS, Mixture, Proposal
from marglik.numerics.sampling import bridge
from marglik.numerics.sampling.smc import N_ISLANDS, N_PILOT_ISLANDS, Run
from marglik.results import Check

# The number of islands that give the estimate.
N_GROUPS = N_ISLANDS - N_PILOT_ISLANDS
# The draws to which the proposal is fitted, unless a covariance calls for more (dim² / 2).
PILOT_DRAWS = 8000
# The share of max_evaluations that gives their number, if that makes them fewer.
PILOT_SHARE = 0.015
# The fewest and the most sweeps in which the pilots make those draws.
PILOT_SWEEPS = (8, 60)
# The fewest sweeps from which an estimate is trusted.
MIN_SWEEPS = 10
# The sweeps after which a run at the default target_se stops, if its checks pass and its error is
# `SMALL`, or if its error is still `HOPELESS`.
USUAL_SWEEPS = 60
# The most sweeps, unless a fine target_se makes the usual number larger still.
MAX_SWEEPS = 600
# An error below this multiple of the smaller of target_se and its default is small beside that of a
# Bayes factor.
SMALL = 3.5
# An error above this multiple of target_se is not worth more sweeps.
HOPELESS = 30.0
# The limit on the R-hat between islands. Each has many chains, so it is less noisy than usual.
R_HAT = 1.03
MIXING = (
    "The chains have not settled on one distribution; reparametrise the model (non-centre it, "
    "or order a mixture's components), or pass NUTS draws as idata."
)


def fit_to_pilots(
    density: Density, run: Run, modes: Sequence[Mode], rng: np.random.Generator, budget: Budget
) -> tuple[Mixture, Proposal]:
    """Run the pilots on; return a mixture fitted to their chains, and the best proposal.

    Tempering can leave too few particles in a mode, and a proposal fitted to them would bring no
    more. So the pilots also jump between the `modes` (Tjelmeland and Hegstad 2001).
    """
    pilots = run.points[: run.moves.n_pilots].copy()
    n_draws = budget.within(max(PILOT_DRAWS, density.dim**2 // 2), PILOT_SHARE)
    wanted = np.clip(n_draws / len(pilots), *PILOT_SWEEPS)
    n_sweeps, draws = int(min(wanted, KEPT_ELEMENTS / pilots.size)), list[Array]()
    for _ in budget.batches("Fitting a proposal", float, n_sweeps, n_sweeps):
        if len(draws) in (1, 3):
            run.moves.tune(density, pilots)
        particles = run.moves.sweep(density, pilots)
        if len(modes) > 1:
            run.moves.jump(density, particles, _on_modes(modes))
        draws.append(pilots.copy())
    # Shuffled, so that every island has chains among those that are held out.
    chains = rng.permutation(np.stack(draws, axis=1))
    mixture = fit_mixture(density, chains, rng, budget)
    return mixture, or_marginals(mixture, chains)


def bridge_particles(
    density: Density,
    run: Run,
    proposal: Proposal,
    rng: np.random.Generator,
    budget: Budget,
    is_futile: Callable[[Integral], bool] = lambda estimate: False,
) -> Integral:
    """Continue the non-pilot particles until the bridge's error meets the target, and return it.

    The chains stop sooner if the estimate so far shows that a smaller error `is_futile`.
    """
    points = run.points[run.moves.n_pilots :].copy()
    logps, ratios, fresh = list[Array](), list[Array](), list[Array]()
    kept = points.copy()
    usual = USUAL_SWEEPS * max(1.0, (USUAL_SE / budget.target_se) ** 2)

    @lru_cache(maxsize=1)
    def estimate(n: int) -> Integral:
        settled = slice(n // 4, None)  # the first sweeps let the jumps even out the modes
        at_posterior, at_proposal = np.array(ratios[settled]), np.concatenate(fresh)
        solved = bridge.solve(at_posterior, at_proposal, _variance_of_mean).checked(
            _drift(at_posterior, at_proposal),
            Check.at_most("R-hat between runs", _nested_rhat(logps[settled]), R_HAT, MIXING),
        )
        solved = solved.widened(stranded_share(np.array(ratios)))
        return replace(solved, draws=rng.permutation(kept), n_effective=len(kept) / 3)

    def error() -> float:
        result = estimate(len(ratios))
        budget.report(se=result.se)
        if is_futile(result):
            return 0.0
        excess = (result.se or 0) / budget.target_se
        is_enough = len(ratios) >= usual and not budget.spends_all
        is_small = (result.se or 0) < SMALL * min(budget.target_se, USUAL_SE)
        if is_enough and (excess > HOPELESS or (is_small and result.reliable)):
            return 0.0
        return max(result.se or 0, 0 if result.reliable else budget.error_for_more)

    most = budget.or_unlimited(int(max(usual, MAX_SWEEPS)))
    cost = len(points) * run.moves.cost(density)
    for _ in budget.batches("Bridge sampling", error, MIN_SWEEPS, most, cost=cost):
        particles = run.moves.sweep(density, points, adapt=False)
        run.moves.jump(density, particles, proposal)
        logps.append(particles.logps)
        ratios.append(particles.logps - proposal.log_density(points))
        fresh.append(bridge.proposal_ratios(density, proposal, 2 * len(points), rng))
        kept = np.concatenate([points, kept])[:N_DRAWS]
    # In too few sweeps the chains stay where tempering left them, and look settled wherever it is.
    enough = Check.at_least("sweeps of the chains", len(ratios), MIN_SWEEPS, "Raise max_seconds.")
    unconfirmed = bridge.unconfirmed_error(np.array(ratios), np.concatenate(fresh))
    result = estimate(len(ratios)).widened(unconfirmed).widened(run.unsettled)
    return result if enough.passed else result.checked(enough)


def stranded_share(at_posterior: Array) -> float:
    """Return the share of the chains that are caught in a part which the proposal covers poorly.

    The bridge takes the mass of such a part from how many chains are in it. While they seldom leave
    or enter, that number is still near tempering's, which can be far too low in every island at
    once. So their whole share counts as error, and it falls as fast as the bias does. Only the last
    half of the sweeps is judged, since a part that tempering left empty fills up later.

    `at_posterior` holds the log ratios of joint to proposal density, shaped (sweep, chain). A
    stranded chain stays above their median. Chains that are merely slow stay below it as often, so
    those are subtracted.
    """
    late = at_posterior[len(at_posterior) // 2 :]
    is_above, is_below = late > np.median(late), late < np.median(late)
    return max(float(is_above.all(axis=0).mean() - is_below.all(axis=0).mean()), 0.0)


def _on_modes(modes: Sequence[Mode]) -> Mixture:
    """Return a mixture with a component on each mode.

    Its tails are heavy, since a mode's curvature says little of its skew.
    """
    weights = softmax([mode.log_mass for mode in modes])
    return Mixture(tuple(mode.affine for mode in modes), (weights + 1 / len(modes)) / 2, DFS[0])


def _variance_of_mean(terms: Array) -> float:
    """Return the variance of the mean of `terms`, which are shaped (sweep, chain).

    It comes from the spread between chains, or from the spread between islands if that is larger,
    as it is while chains with a common ancestor are still alike.
    """
    chains = terms.mean(axis=0)
    islands = chains.reshape(N_GROUPS, -1).mean(axis=1)
    return float(max(chains.var(ddof=1) / len(chains), islands.var(ddof=1) / N_GROUPS))


def _drift(at_posterior: Array, at_proposal: Array) -> Check:
    """Check that the first and second halves of the chains give the same estimate."""
    halves = np.array_split(at_posterior, 2) if len(at_posterior) > 1 else [at_posterior] * 2
    early, late = (bridge.solve(half, at_proposal, _variance_of_mean) for half in halves)
    errors = (early.se or 0) / 2, (late.se or 0) / 2
    return agreement("drift", abs(early.value - late.value), errors, MIXING)


def _nested_rhat(logps: list[Array]) -> float:
    """R-hat of the log density with each island as one chain (Margossian and others 2024)."""
    islands = np.reshape(logps, (len(logps), N_GROUPS, -1))
    between, within = islands.mean(axis=(0, 2)).var(ddof=1), islands.var(axis=(0, 2)).mean()
    return float(np.sqrt(1 + between / (within + 1e-12)))
