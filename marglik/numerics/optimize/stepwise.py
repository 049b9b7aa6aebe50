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
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Parts, Wrapper, log_joint
from marglik.numerics.optimize.hyperparameters import hyperparameters
from marglik.numerics.optimize.maxima import NEGLIGIBLE
from marglik.numerics.optimize.newton import Accuracy, Mode, newton
from marglik.numerics.proposals.affine import Affine

# The most values of a coordinate that is searched. One with more is a count or a position, whose
# neighbouring values have similar posteriors.
MOST_VALUES = 32
# The most single changes from one state. A model with more is not searched.
MOST_CHANGES = 300
# The most hyperparameters that are moved. Those of larger variables stay at their posterior median.
MOST_MOVED = 4
# The steps of a hyperparameter, in its posterior sds.
STEPS = np.array([-2.0, -0.5, 0.5, 2.0])
# The most states that are fitted.
MOST_FITS = 3000
# The most states that are returned.
MOST_KEPT = 32
# The fraction of a neighbouring state's sds from which a fit starts. Newton's method widens its
# differences at once, but is slow to narrow those that overflow.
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


@dataclass(frozen=True, eq=False)
class _Section(Wrapper):
    """The density as a function of the coordinates `free`, with the others held at `point`."""

    point: Array
    free: Array

    @property
    def dim(self) -> int:
        return len(self.free)

    def completed(self, points: Array) -> Array:
        """Return the points with the held coordinates filled in."""
        whole = np.tile(self.point, (len(points), 1))
        whole[:, self.free] = points
        return whole

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        return self.inner.log_densities(self.completed(points), rows)

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0, rows: Array | None = None
    ) -> tuple[Array, Array, Array]:
        *parts, gradient = self.inner.gradients(self.completed(points), prior, likelihood, rows)
        return parts[0], parts[1], gradient[:, self.free]


@np.errstate(all="ignore")
def heavy_states(density: Density, draws: Array, scattered: Array, budget: Budget) -> list[State]:
    """Return the commonest state of the `draws` and the heaviest that are found, heaviest first.

    The `scattered` points, which are usually prior draws, show which values a coordinate can take.
    """
    if not (values := _values(density, scattered)):
        return []
    spread, is_discrete = Affine.around(draws), density.structure.discrete
    highest = spread.center.copy()
    highest[list(values)] = [x[-1] for x in values.values()]
    if not (is_free := ~(is_discrete | hyperparameters(density, highest, draws))).any():
        return []
    search = _Search(density, values, is_free, spread.sd, budget)
    rounded, counts = np.unique(draws[:, is_discrete].round(), axis=0, return_counts=True)
    point = spread.center.copy()
    point[is_discrete] = rounded[counts.argmax()]
    home = search.fitted(point, spread.sd[is_free])
    tops = search.tops(home)
    others = [*tops, *search.distinct(search.states.values())[:MOST_KEPT]]
    floor = max(map(LOG_MASS, others)) + np.log(NEGLIGIBLE)
    kept = [home, *(state for state in others if state.log_mass > floor)]
    return search.distinct(map(search.tuned, search.distinct(kept)))


def _values(density: Density, scattered: Array) -> dict[int, Array]:
    """Return the values of each coordinate that is searched, or none if they are too many."""
    structure = density.structure
    is_searched = structure.mask(lambda block: block.discrete and not block.missing)
    if not (coordinates := np.flatnonzero(is_searched).tolist()):
        return {}
    is_binary = structure.mask(lambda block: block.binary)
    valid = scattered[np.isfinite(log_joint(density, scattered))].round()
    values = {i: np.arange(2.0) if is_binary[i] else np.unique(valid[:, i]) for i in coordinates}
    values = {i: x for i, x in values.items() if 1 < len(x) <= MOST_VALUES}
    return values if sum(len(x) - 1 for x in values.values()) <= MOST_CHANGES else {}


class _Search:
    """The `states` that have been fitted so far, keyed by the values of their held coordinates."""

    def __init__(
        self, density: Density, values: dict[int, Array], is_free: Array, sds: Array, budget: Budget
    ) -> None:
        self.density, self.values, self.budget = density, values, budget
        is_small = density.structure.mask(
            lambda block: block.size <= MOST_MOVED and not block.discrete
        )
        self.free, self.held = np.flatnonzero(is_free), np.flatnonzero(~is_free)
        moved = np.flatnonzero(is_small & ~is_free)[:MOST_MOVED].tolist()
        self.steps = {i: STEPS * sds[i] for i in moved}
        self.states: dict[tuple[float, ...], State] = {}

    def fitted(self, point: Array, widths: Array) -> State:
        """Return the state of the point, which Newton's method fits if it is new."""
        if (key := tuple(point[self.held])) not in self.states:
            section = _Section(self.density, point, self.free)
            start = Affine.diagonal(point[self.free], NARROWED * widths)
            mode = newton(section, start, self.budget, ROUGH)
            self.states[key] = State(section.completed(mode.center[None])[0], self.free, mode)
        return self.states[key]

    def changed(self, state: State, changes: Iterable[Change]) -> State:
        """Return the state after the changes, or the same state if the search must end."""
        if len(self.states) >= MOST_FITS or self.budget.expired:
            return state
        point = state.point.copy()
        for coordinate, value in changes:
            point[coordinate] = value
        return self.fitted(point, state.mode.affine.sd)

    def distinct(self, states: Iterable[State]) -> list[State]:
        """Return the heaviest of the states with each set of discrete values, heaviest first."""
        best = {tuple(x.point[list(self.values)]): x for x in sorted(states, key=LOG_MASS)}
        return sorted(best.values(), key=LOG_MASS, reverse=True)

    def tops(self, home: State) -> list[State]:
        """Return the ends of climbs from `home`, from the extreme states, and from near the best.

        With indicators, the extreme states give forward selection and backward elimination. The
        latter finds predictors that matter only together. Then each predictor of the best state is
        barred in turn, which finds those that can stand in for it.
        """
        lowest, highest = ([(i, x[end]) for i, x in self.values.items()] for end in (0, -1))
        starts = home, self.changed(home, highest), self.changed(home, lowest)
        tops = [self.climbed(start) for start in starts]
        best = max(tops, key=LOG_MASS)
        removals = ((i, value) for i, value in lowest if best.point[i] != value)
        return tops + [self.climbed(self.changed(best, [x]), barred=x[0]) for x in removals]

    def climbed(self, state: State, barred: int | None = None) -> State:
        """Make the changes that raise the mass, to any coordinate that is not `barred`."""
        changes = [(i, value) for i, x in self.values.items() if i != barred for value in x]
        while (better := self._step(state := self.tuned(state), changes)) is not state:
            state = better
        return state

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
