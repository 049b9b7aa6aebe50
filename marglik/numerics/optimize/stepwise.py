"""A stepwise search over the states of discrete variables, such as a regression's indicators.

An indicator can change the width of other coordinates a thousandfold, as it does when it moves a
coefficient from a vague prior into the likelihood. No step along one coordinate then finds the
other state. So this search fits the continuous coordinates anew in each state that it tries, and
compares the states by their Laplace approximations.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Parts, Wrapper, log_joint
from marglik.numerics.optimize.maxima import NEGLIGIBLE
from marglik.numerics.optimize.newton import Accuracy, Mode, newton
from marglik.numerics.proposals.affine import Affine

# The most values of a coordinate that is searched. One with more is a count or a position, whose
# neighbouring values have similar posteriors.
MOST_VALUES = 32
# The most single changes from one state. A model with more is not searched.
MOST_CHANGES = 300
# The most states that are fitted.
MOST_FITS = 3000
# The most states that are returned.
MOST_KEPT = 32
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

# A change gives a discrete coordinate, which is its first entry, a value.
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
    """Return the state nearest to the `draws` and the heaviest that are found, heaviest first.

    The `scattered` points, which are usually prior draws, show which values a coordinate can take.
    Hyperparameters are held at the median of the draws, since a joint maximum would lie in the neck
    of their funnel.
    """
    structure = density.structure
    is_free = structure.mask(lambda block: block.in_likelihood and not block.discrete)
    if not (is_free.any() and (values := _values(density, scattered))):
        return []
    search = _Search(density, np.flatnonzero(is_free), values, budget)
    spread = Affine.around(draws)
    rounded, counts = np.unique(draws[:, structure.discrete].round(), axis=0, return_counts=True)
    point = spread.center.copy()
    point[structure.discrete] = rounded[counts.argmax()]
    home = search.fitted(point, spread.sd[is_free])
    tops = search.tops(home)
    states = sorted(search.states.values(), key=lambda state: -state.log_mass)
    floor = states[0].log_mass + np.log(NEGLIGIBLE)
    wanted = {id(state) for state in (*tops, *states[:MOST_KEPT]) if state.log_mass > floor}
    return [state for state in states if id(state) in wanted or state is home]


def _values(density: Density, scattered: Array) -> dict[int, Array]:
    """Return the values of each coordinate that is searched, or none if they are too many."""
    structure = density.structure
    coordinates = np.flatnonzero(structure.mask(lambda block: block.discrete and not block.missing))
    if not len(coordinates):
        return {}
    is_binary = structure.mask(lambda block: block.binary)
    valid = scattered[np.isfinite(log_joint(density, scattered))].round()
    values = {i: np.arange(2.0) if is_binary[i] else np.unique(valid[:, i]) for i in coordinates}
    values = {i: x for i, x in values.items() if 1 < len(x) <= MOST_VALUES}
    return values if sum(len(x) - 1 for x in values.values()) <= MOST_CHANGES else {}


class _Search:
    """The `states` that have been fitted so far, keyed by their discrete values."""

    def __init__(
        self, density: Density, free: Array, values: dict[int, Array], budget: Budget
    ) -> None:
        self.density, self.free, self.values, self.budget = density, free, values, budget
        self.states: dict[tuple[float, ...], State] = {}

    def fitted(self, point: Array, widths: Array) -> State:
        """Return the state of the point, which Newton's method fits if it is new."""
        if (key := tuple(point[list(self.values)])) not in self.states:
            section = _Section(self.density, point, self.free)
            mode = newton(section, Affine.diagonal(point[self.free], widths), self.budget, ROUGH)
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

    def tops(self, home: State) -> list[State]:
        """Return the ends of climbs from `home`, from the extreme states, and from near the best.

        With indicators, the extreme states give forward selection and backward elimination. The
        latter finds predictors that matter only together. Then each predictor of the best state is
        barred in turn, which finds those that can stand in for it.
        """
        lowest, highest = ([(i, x[end]) for i, x in self.values.items()] for end in (0, -1))
        starts = home, self.changed(home, highest), self.changed(home, lowest)
        tops = [self.climbed(start) for start in starts]
        best = max(tops, key=lambda state: state.log_mass)
        removals = ((i, value) for i, value in lowest if best.point[i] != value)
        return tops + [self.climbed(self.changed(best, [x]), barred=x[0]) for x in removals]

    def climbed(self, state: State, barred: int | None = None) -> State:
        """Make the changes that raise the mass, to any coordinate that is not `barred`."""
        changes = [(i, value) for i, x in self.values.items() if i != barred for value in x]
        while (better := self._step(state, changes)) is not state:
            state = better
        return state

    def _step(self, state: State, changes: Sequence[Change]) -> State:
        """Return the heaviest state after the best 1, 2, 4, … of the changes, if any is a gain."""
        masses = {change: self.changed(state, [change]).log_mass for change in changes}
        gains = sorted((x for x in changes if masses[x] > state.log_mass), key=lambda x: masses[x])
        sizes = 2 ** np.arange(len(gains).bit_length() + 1)
        reached = (self.changed(state, gains[-size:]) for size in sizes)
        return max(state, *reached, key=lambda state: state.log_mass)
