"""Leaving out a row with its group's effects integrated out (Vehtari and others 2016).

Where a group has few rows, each moves its effects too far for posterior draws to be reweighted.
Given the other parameters, though, the row's predictive density is a ratio of two small integrals.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Wrapper
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.quadrature import Quadrature
from marglik.results import Check

# The numbers of nodes along an axis that are tried, in turn.
NODES = (8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 700, 1000)
# The most nodes times terms for one draw, which limits how far the rule is refined.
MAX_WORK = 2**26
# The change in the summed scores between two rules, in nats, at which refining stops. The sampling
# error of that sum is far larger.
GAP = 0.1
# The most draws times rows in the table, which is then 128 MB.
ELEMENTS = 2**24
# The fewest and the most posterior draws that are scored.
DRAWS = (50, 1000)
# The most draws times nodes times terms in all, which takes about half a minute.
WORK = 2**31


@dataclass(frozen=True, eq=False)
class Tabulated(Wrapper):
    """A density whose pointwise log likelihood is looked up in a `table`.

    The table is shaped (draw, observation), and a point holds only the index of a draw.
    """

    table: Array

    def pointwise(self, points: Array) -> Array:
        return self.table[points[:, 0]]


def integrated(
    layout: Layout, draws: Array, rng: np.random.Generator
) -> tuple[Tabulated, Array, Check] | None:
    """Tabulate each row's predictive density given θ, with its group's effects integrated out.

    Returns the table as a density, the points that stand for the draws in it, and a check that the
    quadrature had enough nodes. Returns None if the model has no independent groups that can be
    integrated in this way.
    """
    if not (grouped := layout.of_groups()) or not grouped.groups:
        return None
    if grouped.terms.restrictions and not grouped.restricts_parameters:
        return None  # the rule would integrate the groups beyond the restriction
    density, n_rows = Collapsed(grouped, rng), layout.density.n_observations
    thetas, rule = draws[:, ~grouped.is_latent], Quadrature(grouped, grouped.groups, NODES[0])
    if not isinstance(first := density.conditional(thetas[0]), Conditional):
        return None

    def work(n_nodes: int) -> int:
        return n_nodes**rule.groups.largest * grouped.n_terms

    before, gap = rule.leave_one_out(first, n_rows, rng), np.inf
    for n_nodes in (n for n in NODES[1:] if n <= NODES[2] or work(n) <= MAX_WORK):
        rule = replace(rule, n_nodes=n_nodes)
        changes = (scores := rule.leave_one_out(first, n_rows, rng)) - before
        before, gap = scores, max(abs(changes.sum()), np.linalg.norm(changes))
        if gap < GAP:
            break
    if rule.n_coupled(first, rng):
        return None

    n = int(np.clip(min(ELEMENTS // n_rows, WORK // work(rule.n_nodes)), *DRAWS))
    distinct, which = np.unique(thetas[:n], axis=0, return_inverse=True)
    table = np.full((len(distinct), n_rows), np.nan)
    for i, at in enumerate(map(density.conditional, distinct)):
        if isinstance(at, Conditional):
            table[i] = rule.leave_one_out(at, n_rows, rng)
    advice = (
        "Leaving out one row makes the posterior of its group's effects far wider, so those "
        "effects could not be integrated out accurately; use method='kfold'."
    )
    check = Check.at_most("change of the scores with the nodes", gap, 5 * GAP, advice)
    return Tabulated(layout.density, table), which.reshape(-1, 1), check
