"""A stepwise search over the states of discrete variables, such as a regression's indicators.

An indicator can change the width of other coordinates a thousandfold, as it does when it moves a
coefficient from a vague prior into the likelihood. No step along one coordinate then finds the
other state. So this search fits the continuous coordinates anew in each state that it tries, and
compares the states by their Laplace approximations.

Hyperparameters are not fitted with the other coordinates, since the joint maximum would lie in the
neck of their funnel. They are moved in steps, as the discrete coordinates are.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Section, affordable, log_joint
from marglik.numerics.optimize.hyperparameters import hyperparameters
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.maxima import NEGLIGIBLE, STEPS_WITHOUT_MODE
from marglik.numerics.optimize.newton import Accuracy, Mode, newton
from marglik.numerics.proposals.affine import Affine

# The most values of a coordinate in a large array that is searched.
MOST_VALUES = 32
# The number of values that are tried for all the small discrete variables together. If a
# coordinate's prior draws take more than its part of these, they are thinned evenly.
SHARED_VALUES = 150
# The further changes of a count or a position, which also reach values that the prior seldom draws.
HOPS = np.outer([1, -1], 2.0 ** np.arange(5)).ravel()
# The most single changes from one state. A model with more is not searched.
MOST_CHANGES = 300
# The most entries of a variable whose values are changed in steps.
MOST_MOVED = 4
# The steps of a hyperparameter, in its posterior sds.
STEPS = np.array([-2.0, -0.5, 0.5, 2.0])
# The most fits of states.
MOST_FITS = 3000
# The heaviest states whose predictors are barred in turn, besides those at which a climb ended.
MOST_BARRED = 4
# The most states that are returned, besides those at which a climb ended.
MOST_KEPT = 32
# The number of draws from which the continuous coordinates are fitted where a climb starts.
N_STARTS = 64
# If there are at most this many single changes, as for a model index, a climb starts from each.
FEW_CHANGES = 8
# The fraction of the known sds at which a fit starts its finite differences. Newton's method
# lengthens short ones in a single step, but is slow to shorten those that overflow.
NARROWED = 1e-3
# Differences of half an sd also give a sensible width to a kink, such as a Laplace prior's.
ROUGH = Accuracy(
    step=0.5,
    one_sided=False,
    last_step=0.1,
    distortion=1.0,
    least_curvature=1e-8,
    lengths=(1.0, 0.3, 0.1, 0.01),
    most_steps=12,
)

LOG_MASS = attrgetter("log_mass")

# A change is a held coordinate and its new value.
Change: TypeAlias = tuple[int, float]


class State(NamedTuple):
    """The highest point with given discrete values, and the `mode` of its `free` coordinates."""

    point: Array
    free: Array
    mode: Mode

    @property
    def log_mass(self) -> float:
        """The Laplace approximation of the state's log mass."""
        return float(np.nan_to_num(self.mode.log_mass, nan=-np.inf, neginf=-np.inf))


@np.errstate(all="ignore")
def heavy_states(density: Density, draws: Array, scattered: Array, budget: Budget) -> list[State]:
    """Return the commonest state of the `draws` and the heaviest that are found, heaviest first.

    The `scattered` points, which are usually prior draws, show which values a coordinate can take.
    """
    if not (values := _values(density, scattered)):
        return []
    point, is_discrete = np.median(draws, axis=0), density.structure.discrete
    rounded, counts = np.unique(draws[:, is_discrete].round(), axis=0, return_counts=True)
    point[is_discrete] = rounded[counts.argmax()]
    is_held = is_discrete | hyperparameters(density, _with(point, _extreme(values, -1)), draws)
    if is_held.all():
        return []
    search = _Search(density, values, is_held, draws, budget)
    home = search.explored(point)
    others = [*search.tops(home), *search.heaviest(MOST_KEPT)]
    return search.distinct(map(search.tuned, search.distinct([home, *_with_mass(others)])))


def _values(density: Density, scattered: Array) -> dict[int, Array]:
    """Return some values of each coordinate that is searched, or none if they are too many.

    A large array of counts is not searched, since it would leave no room for any indicators.
    """
    structure = density.structure
    if not (blocks := [x for x in structure.blocks if x.discrete and not x.missing]):
        return {}
    valid, values = scattered[np.isfinite(log_joint(density, scattered))].round(), {}
    n_small = sum(x.size for x in blocks if x.size <= MOST_MOVED and not x.binary)
    most = max(MOST_VALUES, SHARED_VALUES // max(n_small, 1))
    for block in blocks:
        for i in range(block.span.start, block.span.stop):
            drawn = np.arange(2.0) if block.binary else np.unique(valid[:, i])
            if len(drawn) and (len(drawn) <= MOST_VALUES or block.size <= MOST_MOVED):
                values[i] = drawn[:: -(-len(drawn) // most)]
    return values if sum(len(x) - 1 for x in values.values()) <= MOST_CHANGES else {}


def _extreme(values: dict[int, Array], end: int) -> list[Change]:
    """Return the changes that take every coordinate to its first or its last value."""
    return [(i, x[end]) for i, x in values.items()]


def _with(point: Array, changes: Iterable[Change]) -> Array:
    """Return the point after the changes. The last change to a coordinate is the one that holds."""
    point = point.copy()
    for coordinate, value in changes:
        point[coordinate] = value
    return point


def _with_mass(states: Sequence[State]) -> list[State]:
    """Return the states that are not negligible beside the heaviest."""
    floor = max(map(LOG_MASS, states)) + np.log(NEGLIGIBLE)
    return [state for state in states if state.log_mass > floor]


class _Search:
    """The `states` that have been fitted so far, keyed by the values of their held coordinates."""

    def __init__(
        self,
        density: Density,
        values: dict[int, Array],
        is_held: Array,
        draws: Array,
        budget: Budget,
    ) -> None:
        self.density, self.values, self.budget = density, values, budget
        self.free, self.held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        self.starts = draws[:: -(-len(draws) // affordable(density, N_STARTS, 8)), self.free]
        self.states: dict[tuple[float, ...], State] = {}
        self.n_fits = 0
        structure, sds = density.structure, Affine.around(draws).sd
        is_moved = is_held & structure.mask(lambda x: x.size <= MOST_MOVED and not x.binary)
        self.counts = [i for i in values if is_moved[i]]
        moved = np.flatnonzero(is_moved & ~structure.discrete)[:MOST_MOVED].tolist()
        self.steps, self.sds = {i: STEPS * sds[i] for i in moved}, sds[self.free]

    def fitted(self, point: Array, sds: Array) -> State:
        """Fit the state of the point by Newton's method, and keep the heaviest of its fits."""
        section, key = Section(self.density, point, self.free), tuple(point[self.held])
        start = Affine.diagonal(point[self.free], NARROWED * np.minimum(sds, self.sds))
        mode, self.n_fits = newton(section, start, self.budget, ROUGH), self.n_fits + 1
        state = State(section.completed(mode.center[None])[0], self.free, mode)
        self.states[key] = max(state, self.states.get(key, state), key=LOG_MASS)
        return self.states[key]

    def explored(self, point: Array) -> State:
        """Fit a state from many starts, since what it switches on may have several maxima.

        An example is the position of a peak, whose draws follow its prior while the peak is off.
        """
        section = Section(self.density, point, self.free)
        starts = np.vstack([point[self.free], self.density.initial_point[self.free], self.starts])
        spread = Affine.diagonal(starts[0], self.sds)
        ends, logps = ascend(section, starts, spread, STEPS_WITHOUT_MODE, self.budget)
        return self.fitted(section.completed(ends)[logps.argmax()], self.sds)

    def changed(self, state: State, changes: Iterable[Change]) -> State:
        """Return the state after the changes, or the same state if they cannot be tried."""
        point = _with(state.point, changes)
        known = self.states.get(tuple(point[self.held]))
        # A fit that failed from a poor start gets another from a good one.
        if known and (known.mode.regular or not state.mode.regular):
            return known
        if self.n_fits >= MOST_FITS or self.budget.expired:
            return known or state
        is_allowed = self.density.log_densities(point[None])[0][0] > -np.inf
        return self.fitted(point, state.mode.affine.sd) if is_allowed else state

    def distinct(self, states: Iterable[State]) -> list[State]:
        """Return the heaviest of the states with each set of discrete values, heaviest first."""
        best = {tuple(x.point[list(self.values)]): x for x in sorted(states, key=LOG_MASS)}
        return sorted(best.values(), key=LOG_MASS, reverse=True)

    def tops(self, home: State) -> list[State]:
        """Return the ends of climbs from `home`, from the extreme states, and from near those ends.

        With indicators, the extreme states give backward elimination and forward selection. The
        former finds predictors that matter only together. Then each chosen predictor is barred in
        turn, which finds those that can stand in for it, and those that are useless without it.
        """
        singles = [[(i, v)] for i, x in self.values.items() for v in x if v != home.point[i]]
        moves = [_extreme(self.values, -1), _extreme(self.values, 0)]
        moves += singles if len(singles) <= FEW_CHANGES else []
        starts = [home, *(self.explored(_with(home.point, changes)) for changes in moves)]
        tops = self.distinct(map(self.climbed, starts))
        tops += self._without_each(_with_mass(tops))
        return tops + self._without_each(_with_mass(self.heaviest(MOST_BARRED)))

    def heaviest(self, n: int) -> list[State]:
        """Return the `n` heaviest of the distinct states that have been fitted."""
        return self.distinct(self.states.values())[:n]

    def _without_each(self, states: Sequence[State]) -> list[State]:
        """Return the ends of climbs from the states, with each chosen predictor barred in turn."""
        lowest = _extreme(self.values, 0)
        removals = [(state, x) for state in states for x in lowest if state.point[x[0]] != x[1]]
        return [self.climbed(self.changed(state, [x]), barred=x[0]) for state, x in removals]

    def climbed(self, state: State, barred: int | None = None) -> State:
        """Make the changes that raise the mass, to any coordinate that is not `barred`."""
        while True:
            state = self.tuned(state)
            changes = [(i, value) for i, x in self.values.items() for value in x]
            changes += [(i, state.point[i] + hop) for i in self.counts for hop in HOPS]
            if (better := self._step(state, [x for x in changes if x[0] != barred])) is state:
                return state
            state = better

    def tuned(self, state: State) -> State:
        """Move the hyperparameters for as long as that raises the mass."""
        while True:
            changes = [(i, state.point[i] + step) for i, x in self.steps.items() for step in x]
            if (better := self._step(state, changes)) is state:
                return state
            state = better

    def _step(self, state: State, changes: Sequence[Change]) -> State:
        """Return the heaviest state after the best 1, 2, 4, … of the changes, if any is a gain."""
        masses = {change: self.changed(state, [change]).log_mass for change in changes}
        gains = sorted((x for x in changes if masses[x] > state.log_mass), key=lambda x: masses[x])
        sizes = 2 ** np.arange(len(gains).bit_length() + 1)
        return max(state, *(self.changed(state, gains[-size:]) for size in sizes), key=LOG_MASS)
