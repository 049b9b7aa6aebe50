"""One walk over the nodes, in which the chains at each node start from those at its neighbour."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.monte_carlo import RESULT_ELEMENTS
from marglik.numerics.path.slopes import Series, controls_at
from marglik.numerics.path.walkers import Walker

# The fewest moves that tune the chains at each visit to a node.
FEWEST_WARM_UP = 12
# A long visit tunes for longer: it makes one tuning move for every so many draws.
DRAWS_PER_WARM_UP = 8
# The fewest draws of a chain from which an error can be computed at all.
FEWEST_DRAWS = 12
# The draws that a walk keeps at a node, over all its chains, to predict with.
N_KEPT = 48


class Family(Protocol):
    """The densities of one model along a setting, whose position is a number t."""

    def at(self, t: float) -> Density:
        """Return the density at t. It is valid only until this family is next used."""

    def slopes(self, t: float, points: Array) -> Array:
        """Return the derivative in t of the log joint density at each point."""

    def has_step(self, t: float, other: float, points: Array) -> bool:
        """Whether the density at any of the points may jump between the two positions."""


class Visit(NamedTuple):
    """A walk's chains at one node, and what they have measured there.

    `draws` are a few of the latest, spaced apart, and are shaped (chain, draw, dim).
    """

    walker: Walker
    series: Series
    draws: Array


@dataclass(frozen=True, eq=False)
class Walk:
    """The visits of one walk, by the position of their node.

    Attributes
    ----------
    direction
        1 for the walk upwards, and -1 for the one downwards.
    start
        The chains from which the first node begins.
    n_steps
        The number of nodes at which the density may have jumped on the way from the neighbour.
    work
        The work done so far, in the units of a density's cost.
    """

    direction: int
    start: Walker
    visits: Mapping[float, Visit] = field(default_factory=dict)
    n_steps: int = 0
    work: float = 0.0

    def continued(
        self, family: Family, plan: Mapping[float, int], rng: np.random.Generator, budget: Budget
    ) -> Walk:
        """Give each chain the further draws that the `plan` lists by node, while there is time."""
        walk = self
        for done, t in enumerate(sorted(plan)[:: self.direction]):
            budget.report("Walking up" if self.direction > 0 else "Walking down", done / len(plan))
            if not budget.expired:
                walk = walk._visiting(family, t, plan[t], rng, budget)
        return walk

    def _visiting(
        self, family: Family, t: float, n_draws: int, rng: np.random.Generator, budget: Budget
    ) -> Walk:
        passed = [node for node in self.visits if self.direction * (t - node) >= 0]
        origin = min(passed, key=lambda node: abs(node - t), default=t)
        walker = self.visits[origin].walker if passed else self.start
        has_step = origin != t and family.has_step(origin, t, walker.points)

        n_warm_up = max(FEWEST_WARM_UP, n_draws // DRAWS_PER_WARM_UP)
        walker = walker.warmed(density := family.at(t), n_warm_up, rng, budget)
        work = (n_warm_up + n_draws) * walker.cost(density)
        series = self.visits[t].series if t in self.visits else None
        kept = [self.visits[t].draws] if t in self.visits else []
        n_kept = max(N_KEPT // len(walker.points), 1)
        spacing = math.ceil(n_draws / n_kept)
        while n_draws and not budget.expired:  # The draws are measured in parts, to save memory.
            n = min(n_draws, max(RESULT_ELEMENTS // walker.points.size, 1))
            walker, draws = walker.advanced(family.at(t), n, rng, budget)
            kept.append(draws[:, (n_draws - 1) % spacing :: spacing].copy())
            measured = _measured(family, t, draws)
            series, n_draws = series.joined(measured) if series else measured, n_draws - n
        if series is None or series.plain.shape[1] < FEWEST_DRAWS:
            return self
        visits = {**self.visits, t: Visit(walker, series, np.hstack(kept)[:, -n_kept:])}
        return replace(self, visits=visits, n_steps=self.n_steps + has_step, work=self.work + work)


def _measured(family: Family, t: float, draws: Array) -> Series:
    """Return the slopes and the controls at draws that are shaped (chain, draw, dim)."""
    points, shape = np.concatenate(draws), draws.shape[:2]
    controls, slopes = controls_at(family.at(t), points), family.slopes(t, points)
    if not np.isfinite(slopes).all():
        raise EvidenceError(
            "The model's density has no finite derivative in this setting at some posterior draws, "
            "as when the setting bounds a variable; use sweep."
        )
    return Series(slopes.reshape(shape), controls.reshape(*shape, controls.shape[1]))
