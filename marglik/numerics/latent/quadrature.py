"""Integrating independent groups by a randomly shifted trapezoid rule, which has no bias.

Each coordinate, whitened at its mode, is mapped to (0, 1) by a logistic cdf. The integrand then
vanishes smoothly at both ends, so evenly spaced nodes converge fast; and with a shift of its own
for every group, the groups' errors are independent (Cranley and Patterson 1976). The levels of
smaller crossed factors, which make up the border, are drawn from their Gaussian.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import or_flat, or_zero_density
from marglik.numerics.latent.laplace import LOG_ROOT, Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.partition import Partition
from marglik.numerics.monte_carlo import log_sum

WIDTH = 0.7  # of the logistic, over the root of the nodes: more nodes lie closer and reach further
SELDOM = 0.05  # chance of a node beyond the rule's reach
CHUNK = 2**19  # nodes times terms at a time
MAX_NODES, MAX_WORK = 256, 2**24  # along an axis, and times the terms, in the finest rule
# The nodes along an axis with which a Gaussian is fitted to a group, and the most rounds of that.
FITTING_NODES = 8
FITTING_ROUNDS = 10
# The most by which one such round narrows a Gaussian, which is a third of the nodes' spacing.
NARROWING = 0.3
# A round that finds at least this share of the width that it expected has resolved the group.
SETTLED = 0.6
N_CENTRING, CENTRING_ROUNDS = 12, 2  # draws, each of which finds the border's mean to 0.2 sd or so


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A product rule with `n_nodes` along each coordinate of a group.

    The border is drawn around `shift`, in whitened coordinates.
    """

    layout: Layout
    groups: Partition
    n_nodes: int
    shift: Array | float = 0.0

    @property
    def finest(self) -> Quadrature:
        """The rule that the others are held against."""
        nodes = min(MAX_WORK / self.layout.n_terms, MAX_NODES**1.5) ** (1 / self.groups.largest)
        return replace(self, n_nodes=int(np.clip(nodes, 12, MAX_NODES)))

    @property
    def description(self) -> str:
        """For a note on the result."""
        crossed = ", with the smaller factors sampled" * bool(self.groups.border.any())
        return f"by quadrature with {self.n_nodes} nodes an axis{crossed}"

    @property
    def cost(self) -> int:
        """The work of one estimate, in units of `Density.cost`."""
        return len(self._digits) * self.layout.n_terms

    @property
    def reach(self) -> float:
        """How many sds from the mode the nodes go, now and then."""
        return self._width * np.log(self.n_nodes / SELDOM)

    def __call__(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array]:
        """The log of an unbiased estimate of the integral, and a draw that it weights."""
        offsets = rng.standard_normal(self.groups.border.sum())
        value, u = self.given(offsets, at, rng)
        return value + offsets @ offsets / 2 + len(offsets) * LOG_ROOT, u

    def given(
        self, offsets: Array | float, at: Conditional, rng: np.random.Generator
    ) -> tuple[float, Array]:
        """The same over the groups alone, with the border at `offsets` from its mean."""
        z, log_steps = self._nodes(offsets, rng)
        logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
        totals = log_sum(logs)
        chosen = (np.exp(logs - totals).cumsum(axis=0)[:-1] < rng.random(len(totals))).sum(axis=0)
        digits = self._digits[chosen[self.groups.of_coordinate], self.groups.rank]
        return totals.sum() - at.factor.log_det, at.at(np.take_along_axis(z, digits[None], 0))[0]

    def centred(self, at: Conditional, rng: np.random.Generator) -> Quadrature:
        """With the border where its mean gradient vanishes, which is beside the joint mode."""
        rule, border = self, self.groups.border
        for _ in range(CENTRING_ROUNDS * border.any()):
            half = rng.standard_normal((N_CENTRING // 2, border.sum()))
            draws = np.array([rule.given(offsets, at, rng)[1] for offsets in (*half, *-half)])
            pulls = or_flat(at.factor.whiten(self.layout.terms.gradients(at.theta, draws)))
            rule = replace(rule, shift=rule.shift + pulls[:, border].mean(axis=0))
        return rule

    def fitted(self, at: Conditional) -> Conditional:
        """A Gaussian with the mean and the spread that the nodes find in each group.

        At a kink the curvature says nothing of a group's width, which can be a thousand times
        smaller than the curvature suggests. So the nodes close in on the mass by degrees.
        """
        groups, axis = self.groups, self._digits[:, self.groups.rank]
        for _ in range(FITTING_ROUNDS):
            z, log_steps = self._nodes_at(np.full(len(groups.rank), 0.5), 0.0)
            logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
            shares = np.nan_to_num(np.exp(logs - log_sum(logs)))[:, groups.of_coordinate]
            nodes = np.take_along_axis(z, axis, axis=0)
            means = np.sum(shares * nodes, axis=0)
            sds = np.sqrt(np.sum(shares * (nodes - means) ** 2, axis=0))
            # Mass that lies on one node may be anywhere between that node's neighbours.
            least = NARROWING * np.maximum(1, np.abs(means))
            at = at.moved(means, np.where(groups.border, 1.0, np.maximum(sds, least)))
            if (sds > SETTLED)[~groups.border].all():
                break
        return at

    def masses(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array, Array]:
        """`given` the border's mean; and of each node and group, its distance and its share."""
        z, log_steps = self._nodes(0.0, rng)
        logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
        by_axis, totals = self._by_axis(np.abs(z)), log_sum(logs)
        distances = np.max([x[d] for x, d in zip(by_axis, self._digits.T, strict=True)], axis=0)
        return totals.sum() - at.factor.log_det, distances, np.exp(logs - totals)

    def with_gradient(
        self, at: Conditional, powers: Array, rng: np.random.Generator
    ) -> tuple[float, Array]:
        """The log integral, and its gradient in θ with each term's times its one of the `powers`.

        By Fisher's identity, that is the mean of the log joint's gradient over the nodes.
        """
        z, log_steps = self._nodes(0.0, rng)
        logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
        totals, gradient = log_sum(logs), np.zeros(len(at.theta))
        z, shares = np.clip(z, -self.reach, self.reach), np.exp(logs - totals)  # lest 0 meet inf
        for nodes in self._batches:
            latents = at.at(np.take_along_axis(z, self._digits[nodes][:, self.groups.rank], axis=0))
            weights = shares[nodes][:, self.groups.of_term] * powers
            gradient += self.layout.terms.global_gradient(at.theta, latents, weights)
        return totals.sum() - at.factor.log_det, gradient

    def leave_one_out(self, at: Conditional, n_rows: int, rng: np.random.Generator) -> Array:
        """Each row's log density given θ and the other rows of its group."""
        groups, whole, without = self.groups.of_term[:n_rows], np.array(-np.inf), np.array(-np.inf)
        for values, logs in self._chunks(at, *self._nodes(0.0, rng)):
            whole = np.logaddexp(whole, log_sum(logs))
            rest = or_zero_density(logs[:, groups] - values[:, :n_rows])
            without = np.logaddexp(without, log_sum(rest))
        return np.take(whole, groups) - without

    def n_coupled(self, at: Conditional, rng: np.random.Generator, trials: int = 12) -> int:
        """How many terms change when other groups than their own move, at the rule's nodes."""
        groups, z = self.groups, self._nodes(0.0, rng)[0]
        coupled = np.zeros(self.layout.n_terms, dtype=bool)
        for trial in range(trials):
            first, second = at.at(z[[(0, -1, 1)[trial % 3], self.n_nodes // 2]])
            moved = rng.random(groups.n_parts + 1) < 0.5
            mixed = np.where(moved[groups.of_coordinate], first, second)
            *ends, between = self.layout.terms.values(at.theta, np.array([first, second, mixed]))
            expected = np.where(moved[groups.of_term], *ends)
            coupled |= ~np.isclose(between, expected, rtol=1e-7, atol=1e-7, equal_nan=True)
        return int(coupled.sum())

    @property
    def _width(self) -> float:
        return WIDTH * np.sqrt(self.n_nodes)

    @cached_property
    def _digits(self) -> Array:
        """Each node's index along each axis."""
        size = self.groups.largest
        return np.indices((self.n_nodes,) * size).reshape(size, -1).T

    @cached_property
    def _batches(self) -> list[slice]:
        batch = self.layout.terms.batch
        size = batch * max(1, CHUNK // self.layout.n_terms // batch)
        return [slice(start, start + size) for start in range(0, len(self._digits), size)]

    def _by_axis(self, values: Array) -> Array:
        """From (node, coordinate) to (axis, node, group), with zeros where there is none."""
        groups = self.groups
        found = np.zeros((groups.largest, self.n_nodes, groups.n_parts + 1))
        found[groups.rank, :, groups.of_coordinate] = values.T
        found[..., -1] = 0
        return found

    def _nodes(self, offsets: Array | float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Shaped (node, coordinate): the nodes, and the log slopes of the map there."""
        return self._nodes_at(rng.uniform(1e-12, 1 - 1e-12, len(self.groups.rank)), offsets)

    def _nodes_at(self, shifts: Array, offsets: Array | float) -> tuple[Array, Array]:
        places = (np.arange(self.n_nodes)[:, None] + shifts) / self.n_nodes
        below, above = np.log(places), np.log(1 - places)
        z = self._width * (below - above)
        z[:, self.groups.border] = self.shift + offsets
        return z, np.log(self._width) - below - above

    def _chunks(self, at: Conditional, z: Array, log_steps: Array) -> Iterator[tuple[Array, Array]]:
        """The terms at some nodes, and each group's log weighted height there."""
        terms, by_axis = self.layout.terms, self._by_axis(log_steps)
        for digits in (self._digits[nodes] for nodes in self._batches):
            nodes = np.take_along_axis(z, digits[:, self.groups.rank], axis=0)
            values = terms.values(at.theta, at.at(nodes))
            volumes = sum(steps[digit] for steps, digit in zip(by_axis, digits.T, strict=True))
            logs = or_zero_density(self.groups.totals(values)) + volumes
            yield values, logs - np.log(len(self._digits))
