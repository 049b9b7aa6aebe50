"""Markov chains at the posterior, for the estimators that are computed from its draws.

Many short chains run side by side, with the moves of `mcmc.py`. They start around the modes if the
search for those was conclusive, and otherwise from the particles of a tempering run. The error of a
mean comes from the spread between the chains, so it needs no estimate of their autocorrelation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Tempered, affordable, log_joint
from marglik.numerics.diagnostics.mixing import Trace
from marglik.numerics.integral import N_DRAWS, SMALL_LOSS, Integral
from marglik.numerics.monte_carlo import KEPT_ELEMENTS, resample
from marglik.numerics.optimize.multistart import refuse_large
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.mixture import truncated_weights
from marglik.numerics.sampling import smc, unvisited
from marglik.numerics.sampling.importance import on_modes
from marglik.numerics.sampling.mcmc import Moves
from marglik.results import Check

# The usual number of chains, which is one batch.
N_CHAINS = 128
# The fewest chains. An estimator that fits to half of them still has eight for its error.
FEWEST_CHAINS = 16
# The share of max_evaluations that gives the number of chains, so that each makes some 80 sweeps.
CHAINS_SHARE = 0.0014
# The draws around the modes from which each chain's start is resampled.
N_CANDIDATES = 4
# The sweeps in which the moves are tuned.
N_WARM_UP = 6
# The fewest sweeps after the warm-up. The first quarter of all such sweeps is discarded too.
FEWEST_SWEEPS = 16
# The most sweeps, unless the run is to spend all of max_evaluations.
MOST_SWEEPS = 2000
# The fewest independent draws that a chain must be worth. With fewer it may remember its start.
LEAST_PER_CHAIN = 5.0
# Sampling stops if even the most sweeps would leave a larger error than this, in nats.
HOPELESS_SE = 0.2
# The number of groups into which the chains are divided for a second estimate of the error.
# Neighbouring chains may share ancestors in a tempering run, and only whole groups are independent.
N_GROUPS = 8
# The stretches into which a user's chains are cut, to stand in for many short ones.
N_STRETCHES = 32
# The share of the budget for the tempering run that gives the starts, if the modes cannot.
TEMPERING_SHARE = 0.6
# The share of the budget that `some_draws` may take, which leaves the rest to its caller.
DRAWS_SHARE = 0.8
MIXING = (
    "The chains mix too slowly to give enough independent draws; raise max_seconds, reparametrise "
    "the model (non-centre it), or use method='auto'."
)


@dataclass(frozen=True)
class Draws:
    """Draws shaped (chain, draw, dim), with the checks on the chains that made them.

    The `log_joint` and the `log_likelihood` are shaped (chain, draw), and are not tempered.
    """

    points: Array
    log_joint: Array
    log_likelihood: Array
    checks: tuple[Check, ...] = ()

    @property
    def flat(self) -> Array:
        """The points of all the chains, one chain after another, shaped (draw, dim)."""
        return np.concatenate(self.points)

    def halves(self) -> tuple[Draws, Draws]:
        """Split the chains in two, so that one half can score what the other has fitted."""
        parts = (np.array_split(x, 2) for x in (self.points, self.log_joint, self.log_likelihood))
        first, second = (Draws(*arrays) for arrays in zip(*parts, strict=True))
        return first, second

    def integral(self, value: float, se: float, rng: np.random.Generator) -> Integral:
        """Return an estimate that carries some of these draws, and the chains' checks."""
        kept = rng.permutation(self.flat)[:N_DRAWS]
        n_effective = min(len(kept), len(self.points) * draws_per_chain(self.log_joint[..., None]))
        return Integral(value, se, kept, n_effective, self.checks)


def error_of_mean(terms: Array) -> float:
    """Return the standard error of the mean of `terms`, which are shaped (chain, draw).

    It comes from the spread between chains, or between groups of chains if that is larger.
    """
    chains = terms.mean(axis=1)
    groups = np.array([group.mean() for group in np.array_split(chains, N_GROUPS)])
    variance = max(chains.var(ddof=1) / len(chains), groups.var(ddof=1) / N_GROUPS)
    # The variance is itself estimated, so it is inflated to that of Student's t.
    return math.sqrt(variance * (len(chains) - 1) / (len(chains) - 3))


def log_mean_of_chains(log_terms: Array) -> tuple[float, float]:
    """Return the log of the mean of terms shaped (chain, draw), and its standard error."""
    if not np.isfinite(top := log_terms.max()):
        return float(top), math.inf
    terms = np.exp(log_terms - top)
    return float(top + np.log(terms.mean())), error_of_mean(terms) / terms.mean()


def of_trace(problem: Problem, trace: Trace) -> Draws:
    """Return a user's chains, cut into stretches."""
    n_chains, length, dim = trace.points.shape
    n_each = -(-N_STRETCHES // n_chains)
    points = trace.points[:, length % n_each :].reshape(n_chains * n_each, -1, dim)
    with problem.budget.checking():  # the user has paid for these evaluations already
        log_prior, log_likelihood = problem.density.log_densities(np.concatenate(points))
    logps, logls = np.reshape([log_prior + log_likelihood, log_likelihood], (2, *points.shape[:2]))
    return Draws(points, logps, logls, trace.checks)


class Sampler:
    """Warmed-up chains at the power posterior, whose likelihood is raised to the power `beta`."""

    def __init__(self, problem: Problem, beta: float = 1.0) -> None:
        refuse_large(problem.given.dim)
        self._untempered, rng, budget = problem.density, problem.rng, problem.budget
        if beta != 1:
            problem = Problem(Tempered(problem.density, beta), rng, budget)
        self._problem, density, search = problem, problem.density, problem.search
        # A sweep takes about eight evaluations for each chain.
        n_chains = affordable(density, 8 * N_CHAINS, 8 * FEWEST_CHAINS) // 8
        n_chains = budget.within(n_chains, CHAINS_SHARE, FEWEST_CHAINS)
        self._jumps = on_modes(search.modes) if search.modes else None
        self._is_from_modes, self._start_checks = search.check.passed, tuple[Check, ...]()
        if self._jumps and self._is_from_modes:
            candidates = self._jumps.draw(N_CANDIDATES * n_chains, rng)
            log_weights = log_joint(density, candidates) - self._jumps.log_density(candidates)
            self._points = candidates[
                resample(np.log(truncated_weights(log_weights)), n_chains, rng)
            ]
            self._moves = Moves(density, self._points, rng, budget, search.modes[0].affine)
        else:
            start, scan = smc.starting_density(problem), problem.survey.scan
            run = smc.temper(start, rng, budget.share(TEMPERING_SHARE), scan=scan)
            self._points = run.points[np.linspace(0, len(run.points) - 1, n_chains).astype(int)]
            # Draws have no error bar that could allow for states which are still filling.
            unsettled = unvisited.beyond_limit(run.unsettled, SMALL_LOSS)
            self._moves, self._start_checks = run.moves, smc.pooled([run], rng).checks + unsettled
        for done in range(N_WARM_UP):
            budget.report("Warming up the chains", done / N_WARM_UP)
            if budget.expired:
                break
            if done == N_WARM_UP // 2 and self._is_from_modes:
                self._moves.tune(density, self._points)
            self._sweep(adapt=True)

    @property
    def n_chains(self) -> int:
        """The number of chains, which is the number of draws that one sweep gives."""
        return len(self._points)

    def draws(
        self, error: Callable[[Draws], float], share: float = 1.0, n_sweeps: int | None = None
    ) -> Draws:
        """Run the chains until they have mixed and ``error(draws)`` meets the budget's target.

        They may use that `share` of what is left of the budget. With `n_sweeps`, the error is
        ignored, and they stop once each chain has that many draws to keep.
        """
        density, budget = self._problem.density, self._problem.budget.share(share)
        states: list[tuple[Array, Array, Array]] = []

        def error_so_far() -> float:
            found = self._collected(states)
            budget.report(se=(se := error(found)))
            mixing = found.checks[-1]
            if len(states) > MOST_SWEEPS / 8 and mixing.value < LEAST_PER_CHAIN / 2:
                return 0.0  # longer chains would not mix either
            if se * math.sqrt(len(states) / MOST_SWEEPS) > HOPELESS_SE and not budget.spends_all:
                return 0.0
            return se if mixing.passed else max(se, budget.error_for_more)

        most = min(budget.or_unlimited(MOST_SWEEPS), 4 * KEPT_ELEMENTS // self._points.size)
        fewest, most = (FEWEST_SWEEPS, most) if n_sweeps is None else (4 * n_sweeps // 3 + 1,) * 2
        cost = self.n_chains * self._moves.cost(density)
        for _ in budget.batches("Sampling", error_so_far, fewest, most, cost=cost):
            self._sweep(adapt=False)
            states.append((self._points.copy(), *self._untempered.log_densities(self._points)))
        return self._collected(states)

    def _sweep(self, adapt: bool) -> None:
        """Move every chain, and offer it a jump to any of the modes."""
        particles = self._moves.sweep(self._problem.density, self._points, adapt)
        if self._jumps:
            self._moves.jump(self._problem.density, particles, self._jumps)

    def _collected(self, states: list[tuple[Array, Array, Array]]) -> Draws:
        """Return the later `states` as draws, with the checks on their mixing.

        Chains that start from tempering need not cross between modes, since they start with the
        right share in each. So only their log density is watched.
        """
        later = zip(*states[len(states) // 4 :], strict=True)
        points, log_prior, log_likelihood = (np.stack(x, axis=1) for x in later)
        draws = Draws(points, log_prior + log_likelihood, log_likelihood)
        watched = np.dstack([draws.log_joint, points] if self._is_from_modes else [draws.log_joint])
        name = "effective draws in a chain"
        check = Check.at_least(name, draws_per_chain(watched), LEAST_PER_CHAIN, MIXING)
        return replace(draws, checks=(*self._start_checks, check))


def some_draws(problem: Problem, n_draws: int, beta: float) -> tuple[Array, tuple[Check, ...]]:
    """Return up to `n_draws` draws of a power posterior, chain after chain, with their checks."""
    sampler = Sampler(problem, beta)
    n_sweeps = max(FEWEST_SWEEPS, -(-n_draws // sampler.n_chains))
    draws = sampler.draws(lambda _: 0.0, share=DRAWS_SHARE, n_sweeps=n_sweeps)
    points = draws.flat
    evenly = np.linspace(0, len(points) - 1, min(n_draws, len(points))).astype(int)
    return points[evenly], draws.checks


def draws_per_chain(watched: Array) -> float:
    """Return how many independent draws a chain is worth, for the worst of the watched quantities.

    `watched` is shaped (chain, draw, quantity). The mean of n independent draws has 1/n of the
    variance of one draw. So n is the variance of the draws over that of the chains' means.
    """
    between = watched.mean(axis=1).var(axis=0, ddof=1)
    varies = between > 0
    ratios = watched.var(axis=(0, 1))[varies] / between[varies]
    return float(ratios.min(initial=watched.shape[1]))
