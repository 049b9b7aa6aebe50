"""Bidirectional annealed importance sampling (Grosse, Ghahramani and Adams 2015).

Forward runs go from the prior to the posterior, and on average underestimate the log evidence.
Reverse runs go back, and on average overestimate it. The runs are lengthened until the two
directions agree, and are then repeated until the error meets its target.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.ais.metric import Metric
from marglik.numerics.ais.moves import Path
from marglik.numerics.ais.schedule import PILOT_MOVES, Run, Schedule, pilot, robust_variance
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.integral import N_DRAWS
from marglik.numerics.monte_carlo import effective_size, log_mean, resample
from marglik.numerics.optimize.survey import survey
from marglik.numerics.terms import Loops

# The fewest points from which the metric is made. A cheap model gets a whole batch.
FEWEST_SURVEYED = 64
# The limit on the number of chains in a thread times the cost of one.
BATCH_ELEMENTS = 2**17
# The most chains in a thread.
MOST_AT_ONCE = 256
# The share of max_evaluations that gives their number, if that makes them fewer.
BATCH_SHARE = 5e-5
# The limit on the number of final states kept times the number of parameters, which is 64 MB.
KEPT_ELEMENTS = 2**23
# The most forward chains in all.
MOST_CHAINS = 2**16
# The fewest effective chains from which a mean weight has an error bar that can be trusted.
FEWEST_EFFECTIVE = 20
# The variance of a log weight that is aimed for. At a variance v, the error for a given time goes
# as the root of (exp(v) - 1) / v, so runs that are longer still gain little.
AIM = 0.5
# The variance of a log weight below which the runs are not lengthened again.
ENOUGH = 1.0
# The usual limit on the factor by which a run lengthens from one round to the next.
GROWTH = 4
# The fraction of the time for annealing. The rest is for naming the draws and checking the model.
TIME_SHARE = 0.93
# The number of forward chains for each reverse one, since the reverse direction is only a check.
REVERSE_EVERY = 5
# Where there are too few chains to predict with, they continue at the posterior to give further
# draws. This is the fraction of the time that is set aside for that.
DRAWS_SHARE = 0.08
# The number of states at which those further draws stop.
MOST_LATER = 64


class Direction(NamedTuple):
    """One direction's estimate of the log evidence, and how many chains it is worth."""

    value: float
    se: float
    n_effective: float

    @classmethod
    def of(cls, log_weights: Array) -> Direction:
        """The log mean weight. Where few chains carry it, the error is that of the mean log."""
        (value, se), n_effective = log_mean(log_weights), effective_size(log_weights)
        finite = log_weights[np.isfinite(log_weights)]
        if n_effective < FEWEST_EFFECTIVE and len(finite) > 1:
            se = max(se, float(np.sqrt(robust_variance(finite) / len(finite))))
        return cls(value, se, n_effective)


@dataclass(frozen=True)
class Bracket:
    """Each chain's log weight in both directions, and the first forward chains' final states.

    `n_undefined` forward chains started where the prior has a density and the likelihood is NaN.
    Runs that were `cut_short` never reached the posterior, so their reverse estimate means nothing.
    """

    forward_weights: Array
    reverse_weights: Array
    states: Array
    n_undefined: int = 0
    cut_short: bool = False

    @property
    def forward(self) -> Direction:
        """The forward estimate, which is unbiased for the evidence and so low for its log.

        The fraction of reverse runs with more weight than any forward run is the fraction of the
        evidence that rests on runs not yet seen. Once the directions overlap, that fraction is
        added to the error.
        """
        value, se, n_effective = Direction.of(self.forward_weights)
        unseen = np.mean(self.reverse_weights > self.forward_weights.max())
        return Direction(value, math.hypot(se, 0.0 if unseen >= 0.5 else unseen), n_effective)

    @property
    def reverse(self) -> Direction:
        """The reverse estimate, which is high on average if the chains began at the posterior.

        Reverse chains never retrace a forward run that died or got stuck. So they measure the
        evidence divided by the fraction of forward runs that did neither. Once the directions
        overlap, the estimate is corrected by that fraction.
        """
        value, se, n_effective = Direction.of(-self.reverse_weights)
        alive = np.isfinite(self.forward_weights).mean()
        retraced = np.mean(self.forward_weights >= self.reverse_weights.min())
        retraced = retraced if retraced > alive / 2 else alive
        se = math.hypot(se, np.sqrt((1 / retraced - 1) / len(self.forward_weights)))
        return Direction(np.log(retraced) - value, se, n_effective)

    @property
    def variance(self) -> float:
        """The variance of a log weight, leaving out chains that are stuck.

        Near equilibrium it equals the gap between the directions, so the larger of the two is used.
        """
        both = [x[np.isfinite(x)] for x in (self.forward_weights, self.reverse_weights)]
        spread = np.mean([robust_variance(x) for x in both])
        return float(np.nan_to_num(max(np.median(both[1]) - np.median(both[0]), spread)))

    def joined(self, other: Bracket) -> Bracket:
        """Return a bracket that holds the chains of both."""
        room = min(N_DRAWS, KEPT_ELEMENTS // self.states.shape[1])
        return Bracket(
            np.append(self.forward_weights, other.forward_weights),
            np.append(self.reverse_weights, other.reverse_weights),
            np.vstack([self.states, other.states]) if len(self.states) < room else self.states,
            self.n_undefined + other.n_undefined,
            self.cut_short,
        )


@dataclass(frozen=True, eq=False)
class _Annealer:
    """Runs `n_chains` at a time along a path."""

    path: Path
    n_chains: int
    rng: np.random.Generator
    budget: Budget
    exact: Array | None

    def there_and_back(
        self, schedule: Schedule, n_moves: int, back: bool = True
    ) -> tuple[Bracket, list[Run]]:
        """Make a forward run, and a reverse one if `back`; return their bracket and the runs."""
        path, rng, budget = self.path, self.rng, self.budget
        start = path.start(self.n_chains, rng)
        n_undefined = int(np.sum(np.isnan(start.log_ratio) & np.isfinite(start.base)))
        runs = [schedule.run(path, start, n_moves, rng, budget.share(0.5 if back else 1))]
        end = runs[0].chains
        forward, reverse = runs[0].log_weights + path.rounding(end), np.empty(0)
        if back:
            z = end.z[resample(forward, self.n_chains, rng)]
            top = path.at(z if self.exact is None else np.resize(self.exact, z.shape))
            runs.append(schedule.run(path, top, n_moves, rng, budget, reverse=True))
            reverse = runs[1].log_weights + path.rounding(top)
        return Bracket(
            forward, reverse, path.metric.to_x(end.z), n_undefined, runs[0].unmoved > 1
        ), runs

    def lengthened(self, schedule: Schedule, variance: float) -> tuple[Bracket, Schedule, int]:
        """Run ever longer rounds, until the log weights vary little or the time is used.

        Return the best round's bracket, and the last round's schedule and moves per segment.
        """
        n_moves, rounds, last = PILOT_MOVES, list[Bracket](), False
        while not rounds or (variance > ENOUGH and not last):
            n_moves, last = _longer(n_moves, variance, schedule, self.budget)
            # Under max_evaluations, a round that leaves too few for the next takes all of them.
            possible = self.budget.evaluations_left / (2 * self.n_chains * schedule.n_gradients)
            if possible < 2 * n_moves:
                n_moves, last = max(1, int(possible)), True
            found, runs = self.there_and_back(schedule, n_moves)
            schedule, variance = schedule.refined(runs), found.variance
            rounds.append(found)
            self.budget.report(se=found.forward.se)
        return min(rounds, key=lambda found: (found.cut_short, found.variance)), schedule, n_moves

    def repeated(self, found: Bracket, schedule: Schedule, n_moves: int) -> Bracket:
        """Add chains to the bracket while there is time and the error is above its target."""
        budget = self.budget

        def error() -> float:
            n = min(found.forward.n_effective, REVERSE_EVERY * found.reverse.n_effective)
            unproven = budget.target_se * np.sqrt(2 * FEWEST_EFFECTIVE / max(n, 1))
            budget.report(se=found.forward.se)
            return max(found.forward.se, unproven)

        for _ in budget.batches("Annealing", error, 1, MOST_CHAINS // self.n_chains):
            back = REVERSE_EVERY * len(found.reverse_weights) <= len(found.forward_weights)
            if budget.affordable(1, (1 + back) * n_moves * schedule.seconds / 2) < 1:
                break  # as a run of less than half the length would add only noise
            found = found.joined(self.there_and_back(schedule, n_moves, back)[0])
        return found

    def continued(self, states: Array, schedule: Schedule) -> Array:
        """The states, and those that further moves at the posterior lead to in the time left."""
        chains, kept = self.path.at(self.path.metric.to_z(states)), [states]
        while len(kept) * len(states) < MOST_LATER and not self.budget.expired:
            chains = schedule.move(self.path, chains, -1, 1.0, self.rng)[0]
            kept.append(self.path.metric.to_x(chains.z))
        return np.vstack(kept)


def anneal(
    density: Density,
    loops: Loops,
    rng: np.random.Generator,
    budget: Budget,
    exact: Array | None = None,
) -> Bracket:
    """Lengthen the runs until the weights vary little, and then repeat them to the target error.

    The reverse runs start where the forward ones ended, or else at the `exact` posterior draws.
    """
    budget = budget.share(TIME_SHARE)
    cost = max(density.cost, 2 * density.dim)  # a chain has a position and a velocity
    batch = budget.within(int(np.clip(BATCH_ELEMENTS // cost, 1, MOST_AT_ONCE)), BATCH_SHARE)
    path, schedule, first = path_and_pilot(density, loops, batch, rng, budget)
    n_chains = 2 * batch

    starts = None if exact is None else path.metric.to_z(exact)
    time_fraction = 1 - DRAWS_SHARE if n_chains < FEWEST_EFFECTIVE else 1.0
    annealer = _Annealer(path, n_chains, rng, budget.share(time_fraction), starts)
    variance = float(robust_variance(first.increments).sum())
    found, schedule, n_moves = annealer.lengthened(schedule, variance)
    found = annealer.repeated(found, schedule, n_moves)
    if len(found.forward_weights) >= FEWEST_EFFECTIVE:
        return found
    return replace(found, states=replace(annealer, budget=budget).continued(found.states, schedule))


def path_and_pilot(
    density: Density, loops: Loops, n_pairs: int, rng: np.random.Generator, budget: Budget
) -> tuple[Path, Schedule, Run]:
    """Survey the density, and return its path with the schedule and the run of a pilot."""
    survey_draws = survey(density, rng, most=max(n_pairs, FEWEST_SURVEYED))
    from_prior = survey_draws.from_prior and not survey_draws.clipped.any()
    path = Path(density, loops, Metric.of(density, survey_draws.points, from_prior), from_prior)
    logps = survey_draws.log_likelihood if from_prior else survey_draws.log_joint
    onset = 1 / (1 + np.ptp(np.quantile(logps[np.isfinite(logps)], [0.1, 0.9])))
    return path, *pilot(path, path.start(2 * n_pairs, rng), onset, rng, budget.share(0.3))


def _longer(n_moves: int, variance: float, schedule: Schedule, budget: Budget) -> tuple[int, bool]:
    """Return the next round's moves per segment, and whether it must be the last round.

    The variance falls as one over the length, but a short run overstates it, so the runs grow by
    degrees. A round that would leave too little time for the next takes all the time that is left.
    """
    wanted = math.ceil(n_moves * np.clip(variance / AIM, 1, 1e6))
    modest = min(wanted, GROWTH * n_moves)
    possible = budget.affordable((GROWTH + 1) * modest, 2 * schedule.seconds)
    if possible == (GROWTH + 1) * modest:
        return modest, False
    return wanted, 2 * wanted > possible
