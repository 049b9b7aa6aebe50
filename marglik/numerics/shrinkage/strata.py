"""Splitting the filter's work, so that it visits every set of predictors that explains the data.

When the filter reaches a coefficient, it takes the later ones to be free. So if later predictors
can explain an effect, the filter seldom pays the prior's price for giving it to earlier ones,
although the later ones must pay as much. A run that never does so shows no sign of what it missed.

In a mode that is missed, some coefficient is small which is large in the known mode. So each large
coefficient in turn is held small and put first, where it can explain nothing. If that finds mass
which the usual order does not, the states in which it is small get particles of their own. This is
stratified sampling, and the sum over the strata has no bias however they were chosen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.integral import TOLERATED
from marglik.numerics.monte_carlo import log_mean, log_sum
from marglik.numerics.shrinkage.filters import Mixed, by_particles

# The log weight of a node outside a stratum. It is finite, since all the nodes may lie outside.
OUTSIDE = -1e8
# The runs of the filter in a pilot, each of which gives one draw of the local scales.
N_RUNS = 16
# The particles in each of those runs, and in a run that looks for missed mass.
PILOT_PARTICLES = 8
# A coefficient is large if its mean is this many sds of its estimate, given the other coefficients.
LARGE = 2.0
# It is held small by a limit on its prior variance, which is the typical one over this number.
SMALLER = 16.0
# Mass counts as missed if a typical run in the usual order finds less than this fraction of it.
FOUND = 0.25
# The runs, in either order, that confirm a suspicion of missed mass.
N_CONFIRMING = 5
# The fraction of the integral above which one run raises that suspicion. It is small, as one run
# can fall far short.
SUSPICIOUS = 1e-4
# The variance that stands in for that of a spike at exactly zero, where its log is needed.
SPIKE = 1e-200
# The sds of its estimate by which a coefficient moves in `ignored_slope`.
MOVE = 2.0


class Stratum(NamedTuple):
    """A range for each coefficient's prior variance, and the `order` in which they are filtered.

    The limits `low` and `high` are multiples of the variance of the coefficient's estimate.
    """

    order: Array
    low: Array
    high: Array

    @classmethod
    def whole(cls, order: Array) -> Stratum:
        """Return the stratum that has no limits."""
        return cls(order, np.zeros(len(order)), np.full(len(order), np.inf))

    def of(self, mixed: Mixed) -> Mixed:
        """Return the regression in this order, without the nodes that lie outside the limits."""
        order, relative = self.order, mixed.variances.T / mixed.covariances.diagonal()
        is_inside = ((self.low <= relative) & (relative < self.high)).T
        return Mixed(
            mixed.estimates[order],
            mixed.covariances[order][:, order],
            mixed.variances[order],
            np.where(is_inside, mixed.log_weights, OUTSIDE)[order],
        )

    def divided(self, coefficient: int, limit: float) -> tuple[Stratum, Stratum]:
        """Return the part in which a coefficient's variance is below the `limit`, and the rest."""
        low, high = self.low.copy(), self.high.copy()
        low[coefficient] = high[coefficient] = np.clip(limit, low[coefficient], high[coefficient])
        return self._replace(high=high), self._replace(low=low)

    def starting_with(self, coefficient: int) -> Stratum:
        """Return the same stratum, with one coefficient moved to the front of the order."""
        return self._replace(order=np.append(coefficient, self.order[self.order != coefficient]))


def filtered(
    pairs: Sequence[tuple[Mixed, Stratum]], n_particles: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Do as `by_particles` does in each stratum, with the nodes in the coefficients' order."""
    logs, nodes = by_particles([stratum.of(mixed) for mixed, stratum in pairs], n_particles, rng)
    places = np.argsort([stratum.order for _, stratum in pairs], axis=1)
    return logs, np.take_along_axis(nodes, places, axis=1)


class Piloted(NamedTuple):
    """A stratum and its log integral, with the coefficients' typical prior `variances` within it.

    `means` holds the posterior mean of each large coefficient, and zero for the others.
    """

    stratum: Stratum
    log_integral: float
    variances: Array
    means: Array

    @classmethod
    def of(cls, mixed: Mixed, stratum: Stratum, rng: np.random.Generator) -> Piloted:
        """Run a pilot, and put the large coefficients last.

        By then the small ones have explained most of their errors, and the weights vary least.
        """
        logs, nodes = filtered([(mixed, stratum)] * N_RUNS, PILOT_PARTICLES, rng)
        variances = mixed.variances[np.arange(nodes.shape[1]), nodes]
        sizes = np.log1p(variances * mixed.precisions).mean(axis=0)
        typical = np.median(variances, axis=0)
        means = typical * np.linalg.solve(mixed.covariances + np.diag(typical), mixed.estimates)
        means[means**2 * mixed.precisions < LARGE**2] = 0
        return cls(stratum._replace(order=np.argsort(sizes)), log_mean(logs)[0], typical, means)

    def ignored_slope(self, mixed: Mixed) -> float:
        """Return the most nats that the large coefficients' priors gain as an earlier one moves.

        Under a light-tailed prior, every part of an effect that passes to another predictor gains
        much. The mass then lies along a ridge, most of which the filter never reaches and no
        stratum separates. The earlier coefficient moves by `MOVE` sds of its estimate either way,
        and the large ones follow by their regression on it, though not as far as being small.
        """
        large, places = np.flatnonzero(self.means), np.argsort(self.stratum.order)
        variances, log_weights = (x[large].T[:, None] for x in (mixed.variances, mixed.log_weights))
        variances = np.maximum(variances, SPIKE)
        sizes, signs = np.abs(self.means[large]), np.sign(self.means[large])

        def log_priors(values: Array) -> Array:
            squares = np.maximum(values, sizes / np.sqrt(SMALLER)) ** 2
            return log_sum(log_weights - (np.log(variances) + squares / variances) / 2)

        moves = MOVE * mixed.covariances[:, large] / mixed.covariances.diagonal()[:, None] ** 0.5
        moves *= signs * (places[:, None] < places[large])
        gains = log_priors(sizes + np.vstack([moves, -moves])) - log_priors(sizes)
        return float(gains.sum(axis=1).max())


def stratified(
    mixed: Mixed,
    whole: Piloted,
    n_particles: int,
    most: int,
    rng: np.random.Generator,
    budget: Budget,
) -> list[Piloted] | None:
    """Return strata in which so many particles miss nothing, or None if over `most`."""
    pending, done = [whole], list[Piloted]()
    while pending:
        if len(pending) + len(done) > most or budget.expired:
            return None
        log_total = np.logaddexp.reduce([x.log_integral for x in (*pending, *done)])
        piloted = pending.pop()
        if parts := _division(mixed, piloted, log_total, n_particles, rng):
            pending += [Piloted.of(mixed, part, rng) for part in parts]
        else:
            done.append(piloted)
    return done


def _division(
    mixed: Mixed, piloted: Piloted, log_total: float, n_particles: int, rng: np.random.Generator
) -> tuple[Stratum, Stratum] | None:
    """Divide the stratum at the coefficient that hides the most mass, if any hides some."""
    limits = piloted.variances / SMALLER / mixed.covariances.diagonal()

    def runs(large: Array, n_runs: int) -> tuple[Array, Array]:
        """The log mass with each coefficient held small, when it is first and when it is not."""
        small = [piloted.stratum.divided(j, limits[j])[0] for j in large]
        first = [stratum.starting_with(j) for stratum, j in zip(small, large, strict=True)]
        found, usual = (
            filtered([(mixed, x) for x in strata] * n_runs, n, rng)[0].reshape(n_runs, -1)
            for strata, n in ((first, PILOT_PARTICLES), (small, n_particles))
        )
        return log_sum(found) - np.log(n_runs) - log_total, np.median(usual, axis=0) - log_total

    suspects = np.flatnonzero(piloted.means)
    for n_runs, least in (1, SUSPICIOUS), (N_CONFIRMING, TOLERATED):
        if len(suspects):
            found, usual = runs(suspects, n_runs)
            is_missed = (found > np.log(least)) & (usual < found + np.log(FOUND))
            suspects = suspects[is_missed][np.argsort(-found[is_missed])]
    if not len(suspects):
        return None
    small, rest = piloted.stratum.divided(worst := suspects[0], limits[worst])
    return small.starting_with(worst), rest
