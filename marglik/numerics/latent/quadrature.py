"""Integrating independent groups by a randomly shifted trapezoid rule, which has no bias.

Each coordinate, whitened at its mode, is mapped to (0, 1) by a logistic cdf. The integrand then
vanishes smoothly at both ends, so evenly spaced nodes converge fast; and with a shift of its own
for every group, the groups' errors are independent (Cranley and Patterson 1976).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_zero_density
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.monte_carlo import log_sum

WIDTH = 0.7  # of the logistic, over the root of the nodes: more nodes lie closer and reach further
SELDOM = 0.05  # chance of a node beyond the rule's reach
CHUNK = 2**19  # nodes times terms at a time
MAX_NODES, MAX_WORK = 256, 2**25  # along an axis, and times the terms, in the finest rule


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A product rule with `n_nodes` along each coordinate of a group."""

    layout: Layout
    n_nodes: int

    @classmethod
    def finest(cls, layout: Layout) -> Quadrature:
        """The rule that the others are held against."""
        nodes = min(MAX_WORK / len(layout.term_component), MAX_NODES**1.5)
        return cls(layout, int(np.clip(nodes ** (1 / layout.group_size), 12, MAX_NODES)))

    @property
    def description(self) -> str:
        """For a note on the result."""
        return f"by quadrature with {self.n_nodes} nodes an axis"

    @property
    def reach(self) -> float:
        """How many sds from the mode the nodes go, now and then."""
        return self._width * np.log(self.n_nodes / SELDOM)

    def __call__(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array]:
        """The log of an unbiased estimate of the integral, and a draw that it weights."""
        z, logs = self.weighted_nodes(at, rng)
        totals = log_sum(logs)
        chosen = (np.exp(logs - totals).cumsum(axis=0)[:-1] < rng.random(len(totals))).sum(axis=0)
        digits = self._digits[chosen[self.layout.component], self._axis]
        return totals.sum() - at.factor.log_det, at.at(np.take_along_axis(z, digits[None], 0))[0]

    def weighted_nodes(self, at: Conditional, rng: np.random.Generator) -> tuple[Array, Array]:
        """Nodes along each coordinate, and log weighted heights shaped (node, component)."""
        z, log_steps = self._nodes(rng)
        return z, np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])

    def beyond(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array, Array]:
        """The log integral; and of each node and group, its distance and its share of the mass."""
        z, logs = self.weighted_nodes(at, rng)
        distances, totals = np.zeros(logs.shape), log_sum(logs)
        for axis in range(self.layout.group_size):
            own = np.flatnonzero(self._axis == axis)
            far, groups = np.abs(z[:, own][self._digits[:, axis]]), self.layout.component[own]
            distances[:, groups] = np.maximum(distances[:, groups], far)
        return totals.sum() - at.factor.log_det, distances, np.exp(logs - totals)

    def leave_one_out(self, at: Conditional, n_rows: int, rng: np.random.Generator) -> Array:
        """Each row's log density given θ and the other rows of its group."""
        groups, whole, without = self.layout.term_component[:n_rows], -np.inf, -np.inf
        for values, logs in self._chunks(at, *self._nodes(rng)):
            whole = np.logaddexp(whole, log_sum(logs))
            rest = or_zero_density(logs[:, groups] - values[:, :n_rows])
            without = np.logaddexp(without, log_sum(rest))
        return np.take(whole, groups) - without

    def n_coupled(self, at: Conditional, rng: np.random.Generator, trials: int = 12) -> int:
        """How many terms change when other groups than their own move, at the rule's nodes."""
        layout, z = self.layout, self._nodes(rng)[0]
        coupled = np.zeros(len(layout.term_component), dtype=bool)
        for trial in range(trials):
            first, second = at.at(z[[(0, -1, 1)[trial % 3], self.n_nodes // 2]])
            moved = rng.random(layout.component.max() + 2) < 0.5
            mixed = np.where(moved[layout.component], first, second)
            *ends, between = layout.terms.values(at.theta, np.array([first, second, mixed]))
            expected = np.where(moved[layout.term_component], *ends)
            coupled |= ~np.isclose(between, expected, rtol=1e-7, atol=1e-7, equal_nan=True)
        return int(coupled.sum())

    @property
    def _width(self) -> float:
        return WIDTH * np.sqrt(self.n_nodes)

    @cached_property
    def _axis(self) -> Array:
        """Each coordinate's place within its group."""
        order = np.argsort(self.layout.component, kind="stable")
        labels = self.layout.component[order]
        return (np.arange(len(order)) - np.searchsorted(labels, labels))[np.argsort(order)]

    @cached_property
    def _digits(self) -> Array:
        """Each node's index along each axis."""
        size = self.layout.group_size
        return np.indices((self.n_nodes,) * size).reshape(size, -1).T

    def _nodes(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Shaped (node, coordinate): the nodes, and the logs of the lengths that they stand for."""
        shifts = rng.uniform(1e-12, 1 - 1e-12, len(self._axis))
        places = (np.arange(self.n_nodes)[:, None] + shifts) / self.n_nodes
        below, above = np.log(places), np.log(1 - places)
        return self._width * (below - above), np.log(self._width) - below - above

    def _chunks(self, at: Conditional, z: Array, log_steps: Array) -> Iterator[tuple[Array, Array]]:
        """The terms at some nodes, and each component's log weighted height there."""
        layout, n_components = self.layout, self.layout.component.max() + 2
        by_axis = np.zeros((layout.group_size, self.n_nodes, n_components))
        by_axis[self._axis, :, layout.component] = log_steps.T
        size = layout.terms.batch * max(
            1, CHUNK // len(layout.term_component) // layout.terms.batch
        )
        for digits in np.split(self._digits, range(size, len(self._digits), size)):
            nodes = np.take_along_axis(z, digits[:, self._axis], axis=0)
            values = layout.terms.values(at.theta, at.at(nodes))
            volumes = sum(steps[digit] for steps, digit in zip(by_axis, digits.T, strict=True))
            logs = or_zero_density(layout.totals(values)) + volumes
            yield values, logs - np.log(len(self._digits))
