"""Leaving out each observation by reweighting posterior draws, and telling where that fails.

The method is Pareto-smoothed importance sampling (PSIS), in which a draw's weight is the inverse of
the observation's likelihood. Pareto k shows when those weights have too heavy a tail, and
`confining` looks for the failures that no weights can show.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marglik import compat
from marglik.compat import Array
from marglik.numerics import monte_carlo
from marglik.numerics.density import Density, Parts, Wrapper
from marglik.numerics.monte_carlo import log_sum
from marglik.numerics.predictive import MAX_ELEMENTS, by_chunks, pointwise

# The usual limit on Pareto k, above which an observation's score is not trusted.
PARETO_K = 0.7
# Among many observations, weights that all lie below this multiple of their mean are not smoothed.
EVEN = 2.0
# The nats below the typical draw down to which a point counts as part of a posterior.
SLACK = 3.0


@dataclass(frozen=True, eq=False)
class ByEntry(Wrapper):
    """A density in which each entry of a multivariate observation counts as an observation.

    The rows in the mask `joint` are replaced by their entries, which come after the other rows.

    ``conditionals(points)`` gives each entry's log density given the rest. Dividing by one of
    those leaves its entry out, so a mask may leave out one entry only.
    """

    joint: Array
    n_scored: int
    conditionals: Callable[[Array], Array]
    has_gradient = False

    @property
    def n_observations(self) -> int:
        """The number of entries and other rows together."""
        return self.n_scored

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        if rows is None:
            return self.inner.log_densities(points)
        kept = self.joint.copy()
        kept[~self.joint], entries = np.split(rows, [(~self.joint).sum()])
        log_prior, log_likelihood = self.inner.log_densities(points, None if kept.all() else kept)
        return log_prior, log_likelihood - self.conditionals(points)[:, ~entries].sum(axis=1)

    def pointwise(self, points: Array) -> Array:
        return np.hstack([self.inner.pointwise(points)[:, ~self.joint], self.conditionals(points)])


@dataclass(frozen=True)
class Reweighted:
    """Each observation's score, Pareto k, and `lowest` log likelihood over the draws.

    `influence` is each draw's weight, summed over the observations.
    """

    scores: Array
    pareto_k: Array
    lowest: Array
    influence: Array


@np.errstate(all="ignore")
def reweight(density: Density, draws: Array, skipped: Array | None = None) -> Reweighted:
    """Return each observation's leave-one-out score by PSIS, computed a block at a time.

    Observations in the mask `skipped` are scored, but add nothing to the `influence`.
    """
    n, n_rows = len(draws), density.n_observations
    counted = np.ones(n_rows, dtype=bool) if skipped is None else ~skipped
    scores, lowest, influence = np.zeros(n_rows), np.full(n_rows, np.inf), np.zeros(n)
    pareto_k, uneven = np.full(n_rows, -np.inf), np.ones(n_rows, dtype=bool)
    if n * n_rows > MAX_ELEMENTS:
        log_total = np.full(n_rows, -np.inf)
        for chunk in by_chunks(density, draws):
            log_total = np.logaddexp(log_total, log_sum(-chunk))
            lowest = np.minimum(lowest, chunk.min(axis=0))
        scores = np.log(n) - log_total
        uneven = ~(scores - lowest < np.log(EVEN))
        even = counted & ~uneven
        influence = np.concatenate(
            [np.exp(scores[even] - x[:, even]).sum(axis=1) for x in by_chunks(density, draws)]
        )
    rows, size = np.flatnonzero(uneven), max(1, MAX_ELEMENTS // n)
    for block in (rows[start : start + size] for start in range(0, len(rows), size)):
        log_likelihood = pointwise(density, draws, block)
        log_weights, pareto_k[block] = _smoothed(-log_likelihood.T)
        scores[block] = log_sum(log_weights.T + log_likelihood)
        lowest[block] = log_likelihood.min(axis=0)
        influence += n * np.exp(log_weights[counted[block]]).sum(axis=0)
    return Reweighted(scores, pareto_k, lowest, influence)


def _smoothed(log_weights: Array) -> tuple[Array, Array]:
    """Return the smoothed log weights, shaped (observation, draw), and each Pareto k.

    The k is -inf where ties defeat the fit and the weights are too even to have a tail. For
    example, a row far from a change point has the same likelihood in most draws.
    """
    smoothed, k = compat.psis(log_weights)
    largest = np.exp(smoothed.max(axis=1)) * smoothed.shape[1]
    return smoothed, np.where(~np.isfinite(k) & (largest <= monte_carlo.EVEN), -np.inf, k)


@np.errstate(all="ignore")
def confining(
    density: Density, draws: Array, found: Reweighted, probes: Array, rows_are_all: bool
) -> Array:
    """Return a mask of the observations that alone keep the posterior from some of the `probes`.

    Without such an observation the posterior reaches where no draw is: past a bound that it sets,
    or into a mode that it rules out. No weights can show that, and so Pareto k does not.
    `rows_are_all` says that the likelihood is the product of the pointwise ones and no more.
    """

    def rest(points: Array) -> Array:
        """Return the part of the log joint that belongs to no observation."""
        if rows_are_all:  # which spares compiling the density with a mask
            return density.log_densities(points)[0]
        return np.add(*density.log_densities(points, np.zeros(len(mask), dtype=bool)))

    logps = np.add(*density.log_densities(draws))
    typical, low = np.median(logps) - found.scores - SLACK, logps.min()
    mask = np.zeros(density.n_observations, dtype=bool)
    size = max(4, MAX_ELEMENTS // 4 // len(mask))
    for points in (probes[start : start + size] for start in range(0, len(probes), size)):
        rows = np.nan_to_num(density.pointwise(points), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        worst = (rows - found.scores).argmin(axis=1)
        worst_logp = rows[np.arange(len(points)), worst]
        rows[np.arange(len(points)), worst] = 0
        others = rest(points) + rows.sum(axis=1)
        unseen = (worst_logp < found.lowest[worst]) & (others + worst_logp < low)
        mask[worst[unseen & (others > typical[worst]) & (others < np.inf)]] = True
    return mask
