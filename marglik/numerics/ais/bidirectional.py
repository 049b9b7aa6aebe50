"""Annealing there and back until the two directions agree (Grosse, Ghahramani and Adams 2015)."""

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

FEWEST_SURVEYED = 64  # points from which the metric is made; a cheap model gets a whole batch
BATCH_ELEMENTS, MOST_AT_ONCE = 2**17, 256  # chains in a thread times their cost; and chains
KEPT_ELEMENTS, MOST_CHAINS = 2**23, 2**16  # final states times parameters, which is 64 MB
FEWEST_EFFECTIVE = 20  # chains, with fewer of which a mean weight has no error bar to trust
# The variance of a log weight that is aimed for, and one that will do. The error for a given time
# goes as the root of (exp(v) - 1) / v, so runs that are longer still gain little.
AIM, ENOUGH = 0.5, 1.0
GROWTH = 4  # of a run's length from one round to the next
TIME_SHARE = 0.93  # the rest is for naming the draws, and the checks on the model
REVERSE_EVERY = 5  # forward chains, since the reverse direction only checks
# Where there are too few chains to predict with, they move on at the posterior for further draws.
DRAWS_SHARE, MOST_LATER = 0.08, 64  # of the time; and the states that are kept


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
        """Unbiased for the evidence, and so a lower bound on its log in the mean.

        The share of reverse runs with more weight than any forward one is the share of the
        evidence that rests on runs not yet seen. Once the directions overlap, it joins the error.
        """
        value, se, n_effective = Direction.of(self.forward_weights)
        unseen = np.mean(self.reverse_weights > self.forward_weights.max())
        return Direction(value, math.hypot(se, unseen * (unseen < 0.5)), n_effective)

    @property
    def reverse(self) -> Direction:
        """An upper bound in the mean, if the chains started from the posterior.

        They never retrace a forward run that died or got stuck, and so measure the evidence over
        the share of the others. Once the directions overlap, that share is put back.
        """
        value, se, n_effective = Direction.of(-self.reverse_weights)
        alive = np.isfinite(self.forward_weights).mean()
        share = np.mean(self.forward_weights >= self.reverse_weights.min())
        share = share if share > alive / 2 else alive
        se = math.hypot(se, np.sqrt((1 / share - 1) / len(self.forward_weights)))
        return Direction(np.log(share) - value, se, n_effective)

    @property
    def variance(self) -> float:
        """Of a log weight, which near equilibrium is the gap too; stuck chains do not count."""
        both = [x[np.isfinite(x)] for x in (self.forward_weights, self.reverse_weights)]
        spread = np.mean([robust_variance(x) for x in both])
        return float(np.nan_to_num(max(np.median(both[1]) - np.median(both[0]), spread)))

    def joined(self, other: Bracket) -> Bracket:
        """With another's chains."""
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
        """A forward run, and a reverse one if they are to go `back`."""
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
        """The best of ever longer rounds; and the last one's schedule and moves a segment."""
        n_moves, rounds, last = PILOT_MOVES, list[Bracket](), False
        while not rounds or (variance > ENOUGH and not last):
            n_moves, last = _longer(n_moves, variance, schedule, self.budget)
            found, runs = self.there_and_back(schedule, n_moves)
            schedule, variance = schedule.refined(runs), found.variance
            rounds.append(found)
            self.budget.report(se=found.forward.se)
        return min(rounds, key=lambda found: (found.cut_short, found.variance)), schedule, n_moves

    def repeated(self, found: Bracket, schedule: Schedule, n_moves: int) -> Bracket:
        """With further chains, while they fit in the time and the error is above its target."""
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
    batch = int(np.clip(BATCH_ELEMENTS // cost, 1, MOST_AT_ONCE))
    look = survey(density, rng, most=max(batch, FEWEST_SURVEYED))
    from_prior = look.from_prior and not look.clipped.any()
    path = Path(density, loops, Metric.of(density, look.points, from_prior), from_prior)
    n_chains = 2 * batch
    logps = look.log_likelihood if from_prior else look.log_joint
    onset = 1 / (1 + np.ptp(np.quantile(logps[np.isfinite(logps)], [0.1, 0.9])))
    schedule, first = pilot(path, path.start(n_chains, rng), onset, rng, budget.share(0.3))

    starts = None if exact is None else path.metric.to_z(exact)
    share = 1 - DRAWS_SHARE * (n_chains < FEWEST_EFFECTIVE)
    annealer = _Annealer(path, n_chains, rng, budget.share(share), starts)
    variance = float(robust_variance(first.increments).sum())
    found, schedule, n_moves = annealer.lengthened(schedule, variance)
    found = annealer.repeated(found, schedule, n_moves)
    if len(found.forward_weights) >= FEWEST_EFFECTIVE:
        return found
    return replace(found, states=replace(annealer, budget=budget).continued(found.states, schedule))


def _longer(n_moves: int, variance: float, schedule: Schedule, budget: Budget) -> tuple[int, bool]:
    """The next round's moves a segment, and whether no longer round could follow it.

    The variance falls as one over the length, but a short run overstates it, so they grow by
    degrees. A round that would leave too little time for the next takes all that there is.
    """
    wanted = math.ceil(n_moves * np.clip(variance / AIM, 1, 1e6))
    modest = min(wanted, GROWTH * n_moves)
    possible = budget.affordable((GROWTH + 1) * modest, 2 * schedule.seconds)
    if possible == (GROWTH + 1) * modest:
        return modest, False
    return wanted, 2 * wanted > possible
