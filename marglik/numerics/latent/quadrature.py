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

# The scale of the logistic, divided by the square root of the number of nodes. So more nodes both
# lie closer together and reach further.
WIDTH = 0.7
# The probability that a node falls beyond the distance that is called the rule's reach.
SELDOM = 0.05
# The most nodes times terms that are evaluated at a time.
CHUNK = 2**19
# The most nodes along an axis in the finest rule.
MAX_NODES = 256
# The most nodes times terms in the finest rule.
MAX_WORK = 2**24
# The nodes along an axis with which a Gaussian is fitted to a group.
FITTING_NODES = 8
# The most rounds of that fitting.
FITTING_ROUNDS = 10
# The most by which one such round narrows a Gaussian, which is a third of the nodes' spacing.
NARROWING = 0.3
# A round that finds at least this fraction of the width that it expected has resolved the group.
SETTLED = 0.6
# The draws in a round of `centred`, which finds the border's mean to about 0.2 sd.
N_CENTRING = 12
# The rounds in which `centred` moves the border towards its posterior mean.
CENTRING_ROUNDS = 2


def random_shifts(shape: int | tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return uniform shifts for `logistic_nodes`, none of which puts a node at infinity."""
    return rng.uniform(1e-12, 1 - 1e-12, shape)


def logistic_nodes(n_nodes: int, shifts: Array, widths: Array | float) -> tuple[Array, Array]:
    """Return evenly spaced quantiles of logistic distributions, and the log Jacobian at each.

    Both are shaped (node, coordinate). The `shifts` are fractions of the spacing.
    """
    places = (np.arange(n_nodes)[:, None] + shifts) / n_nodes
    below, above = np.log(places), np.log(1 - places)
    return widths * (below - above), np.log(widths) - below - above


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
        """The finest affordable rule, against which coarser rules are compared."""
        nodes = min(MAX_WORK / self.layout.n_terms, MAX_NODES**1.5) ** (1 / self.groups.largest)
        return replace(self, n_nodes=int(np.clip(nodes, 12, MAX_NODES)))

    @property
    def description(self) -> str:
        """The words that name this rule in a note on the result."""
        crossed = (
            ", with the effects of the smaller crossed factors sampled"
            if self.groups.border.any()
            else ""
        )
        return f"by quadrature with {self.n_nodes} nodes per axis{crossed}"

    @property
    def cost(self) -> int:
        """The work of one estimate, in units of `Density.cost`."""
        return len(self._digits) * self.layout.n_terms

    @property
    def reach(self) -> float:
        """The distance from the mode, in sds, beyond which a node seldom falls."""
        return self._width * np.log(self.n_nodes / SELDOM)

    def __call__(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array]:
        """Return the log of an unbiased estimate of the integral, and one draw of the latents.

        In the draw, each group lies at one of its nodes, chosen in proportion to its weight.
        """
        offsets = rng.standard_normal(self.groups.border.sum())
        value, u = self.given(offsets, at, rng)
        return value + offsets @ offsets / 2 + len(offsets) * LOG_ROOT, u

    def given(
        self, offsets: Array | float, at: Conditional, rng: np.random.Generator
    ) -> tuple[float, Array]:
        """Return the log integral over the groups alone, and one draw of the latents.

        The border is held at `offsets` from its mean, in whitened coordinates.
        """
        z, log_steps = self._nodes(offsets, rng)
        logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
        totals = log_sum(logs)
        chosen = (np.exp(logs - totals).cumsum(axis=0)[:-1] < rng.random(len(totals))).sum(axis=0)
        digits = self._digits[chosen[self.groups.of_coordinate], self.groups.rank]
        return totals.sum() - at.factor.log_det, at.at(np.take_along_axis(z, digits[None], 0))[0]

    def centred(self, at: Conditional, rng: np.random.Generator) -> Quadrature:
        """Return the rule with the border shifted to where its mean gradient vanishes.

        The border's posterior mass lies to one side of the joint mode.
        """
        rule, border = self, self.groups.border
        for _ in range(CENTRING_ROUNDS if border.any() else 0):
            half = rng.standard_normal((N_CENTRING // 2, border.sum()))
            draws = np.array([rule.given(offsets, at, rng)[1] for offsets in (*half, *-half)])
            gradients = or_flat(at.factor.whiten(self.layout.terms.gradients(at.theta, draws)))
            rule = replace(rule, shift=rule.shift + gradients[:, border].mean(axis=0))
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
            weights = np.nan_to_num(np.exp(logs - log_sum(logs)))[:, groups.of_coordinate]
            nodes = np.take_along_axis(z, axis, axis=0)
            means = np.sum(weights * nodes, axis=0)
            sds = np.sqrt(np.sum(weights * (nodes - means) ** 2, axis=0))
            # Mass that lies on one node may be anywhere between that node's neighbours.
            least_sds = NARROWING * np.maximum(1, np.abs(means))
            at = at.moved(means, np.where(groups.border, 1.0, np.maximum(sds, least_sds)))
            if (sds > SETTLED)[~groups.border].all():
                break
        return at

    def masses(self, at: Conditional, rng: np.random.Generator) -> tuple[float, Array, Array]:
        """Return the log integral with the border at its mean, and where the mass lies.

        The two arrays are shaped (node, group). They hold each node's largest distance from the
        mode along any axis, in sds, and the fraction of its group's mass that it carries.
        """
        z, log_steps = self._nodes(0.0, rng)
        logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
        by_axis, totals = self._by_axis(np.abs(z)), log_sum(logs)
        distances = np.max([x[d] for x, d in zip(by_axis, self._digits.T, strict=True)], axis=0)
        return totals.sum() - at.factor.log_det, distances, np.exp(logs - totals)

    def with_gradient(
        self, at: Conditional, powers: Array, rng: np.random.Generator
    ) -> tuple[float, Array]:
        """Return the log integral, and its gradient in θ.

        By Fisher's identity, that is the posterior mean of the log joint's gradient over the nodes.
        In the gradient, each term is multiplied by its entry of `powers`.
        """
        z, log_steps = self._nodes(0.0, rng)
        logs = np.concatenate([logs for _, logs in self._chunks(at, z, log_steps)])
        totals, gradient = log_sum(logs), np.zeros(len(at.theta))
        # The nodes are clipped so that a weight of zero never multiplies an infinite gradient.
        z, node_weights = np.clip(z, -self.reach, self.reach), np.exp(logs - totals)
        for nodes in self._batches:
            latents = at.at(np.take_along_axis(z, self._digits[nodes][:, self.groups.rank], axis=0))
            weights = node_weights[nodes][:, self.groups.of_term] * powers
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
        """Count the terms that change when groups other than their own move among the nodes.

        The rule is valid only if there are none.
        """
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
        """Each node's index along each axis, shaped (node, axis)."""
        size = self.groups.largest
        return np.indices((self.n_nodes,) * size).reshape(size, -1).T

    @cached_property
    def _batches(self) -> list[slice]:
        batch = self.layout.terms.batch
        size = batch * max(1, CHUNK // self.layout.n_terms // batch)
        return [slice(start, start + size) for start in range(0, len(self._digits), size)]

    def _by_axis(self, values: Array) -> Array:
        """Rearrange (node, coordinate) as (axis, node, group), padding small groups with 0."""
        groups = self.groups
        found = np.zeros((groups.largest, self.n_nodes, groups.n_parts + 1))
        found[groups.rank, :, groups.of_coordinate] = values.T
        found[..., -1] = 0
        return found

    def _nodes(self, offsets: Array | float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return randomly shifted nodes in whitened coordinates, and the log Jacobian at each.

        Both are shaped (node, coordinate).
        """
        return self._nodes_at(random_shifts(len(self.groups.rank), rng), offsets)

    def _nodes_at(self, shifts: Array, offsets: Array | float) -> tuple[Array, Array]:
        """Return what `_nodes` does, for given `shifts` between 0 and 1."""
        z, log_slopes = logistic_nodes(self.n_nodes, shifts, self._width)
        z[:, self.groups.border] = self.shift + offsets
        return z, log_slopes

    def _chunks(self, at: Conditional, z: Array, log_steps: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the terms at a batch of nodes, and each group's log weighted integrand.

        They are shaped (node, term) and (node, group). The last group holds the terms that belong
        to no group.
        """
        terms, by_axis = self.layout.terms, self._by_axis(log_steps)
        for digits in (self._digits[nodes] for nodes in self._batches):
            nodes = np.take_along_axis(z, digits[:, self.groups.rank], axis=0)
            values = terms.values(at.theta, at.at(nodes))
            volumes = sum(steps[digit] for steps, digit in zip(by_axis, digits.T, strict=True))
            logs = or_zero_density(self.groups.totals(values)) + volumes
            yield values, logs - np.log(len(self._digits))
