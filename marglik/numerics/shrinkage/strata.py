"""Splitting the filter's work, so that it visits the sets of predictors that explain the data.

When the filter reaches a coefficient, it takes the later ones to be free. So if later predictors
can explain an effect, the filter seldom pays the prior's price for giving it to earlier ones,
although the later ones must pay as much. A run that never does so shows no sign of what it missed.

Two searches look for such mass. In the first, each large coefficient in turn is held small and put
first, where it can explain nothing. In the second, scouts run the filter in quite different orders.
What either finds gets particles of its own. This is stratified sampling, and the sum over the
strata has no bias however they were chosen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.integral import TOLERATED
from marglik.numerics.monte_carlo import log_mean, log_sum
from marglik.numerics.sampling.reduced import FEWEST_COSTLY
from marglik.numerics.shrinkage.blind_spots import BlindSpots, log_path_weights
from marglik.numerics.shrinkage.filters import Mixed, by_particles
from marglik.numerics.shrinkage.orders import by_forward_selection, by_significance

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
# A smaller shortfall counts too, if it exceeds this many of its standard errors.
CLEAR = 4.0
# The least fraction of the integral for which a stratum is made.
LEAST_SET = TOLERATED / 2
# The runs, in either order, that confirm a suspicion of missed mass.
N_CONFIRMING = 5
# The fraction of the integral above which one run raises that suspicion. It is small, as one run
# can fall far short.
SUSPICIOUS = 1e-4
# The variance that stands in for that of a spike at exactly zero, where its log is needed.
SPIKE = 1e-200
# The scouts that take the coefficients in each of two chosen orders.
N_IN_ORDER = 6
# The scouts that take them in random orders.
N_AT_RANDOM = 12
# The scouts that follow forward selection among a random half of the predictors.
N_ON_HALVES = 24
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

    def allows(self, relative: Array) -> Array:
        """Whether variances, as multiples of those of the estimates, lie within the limits."""
        return (self.low <= relative) & (relative < self.high)

    def is_held(self, means: Array) -> Array:
        """Whether each coefficient is held small, given the `means` of the large ones."""
        return (self.high < np.inf) & (means == 0)

    def of(self, mixed: Mixed) -> Mixed:
        """Return the regression in this order, without the nodes that lie outside the limits."""
        order, relative = self.order, mixed.variances.T / mixed.covariances.diagonal()
        is_inside = self.allows(relative).T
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


class Rival(NamedTuple):
    """The part of a stratum in which one large coefficient is small, and the `rest` of it.

    In the order of `small` that coefficient comes first, and in that of `usual` it keeps its place.
    """

    small: Stratum
    usual: Stratum
    rest: Stratum


class Piloted(NamedTuple):
    """A stratum and its log integral, with the coefficients' typical prior `variances` within it.

    `means` holds the posterior mean of each large coefficient, and zero for the others. `nodes`
    holds the pilot's draws, shaped (draw, coefficient).
    """

    stratum: Stratum
    log_integral: float
    variances: Array
    means: Array
    nodes: Array

    @classmethod
    def of(cls, mixed: Mixed, stratum: Stratum, rng: np.random.Generator) -> Piloted:
        """Run a pilot, and put the large coefficients last.

        By then the small ones have explained most of their errors, and the weights vary least.
        Those that are held small go first, so that no earlier coefficient counts on their help.
        """
        logs, nodes = filtered([(mixed, stratum)] * N_RUNS, PILOT_PARTICLES, rng)
        variances = mixed.variances[np.arange(nodes.shape[1]), nodes]
        sizes = np.log1p(variances * mixed.precisions).mean(axis=0)
        typical = np.median(variances, axis=0)
        means = typical * np.linalg.solve(mixed.covariances + np.diag(typical), mixed.estimates)
        means[means**2 * mixed.precisions < LARGE**2] = 0
        ordered = stratum._replace(order=np.lexsort((sizes, ~stratum.is_held(means))))
        return cls(ordered, log_mean(logs)[0], typical, means, nodes)

    def rivals(self, mixed: Mixed) -> list[Rival]:
        """Return two rivals for each large coefficient, which differ in the order of the others.

        The first keeps the stratum's own order. The second follows forward selection, which puts
        last any predictor that can stand in for the coefficient.
        """
        limits, rivals = self.variances / SMALLER / mixed.covariances.diagonal(), list[Rival]()
        held = np.flatnonzero(self.stratum.is_held(self.means))
        for j in np.flatnonzero(self.means).tolist():
            small, rest = self.stratum.divided(j, limits[j])
            selected = small._replace(order=by_forward_selection(mixed, np.append(held, j)))
            rivals += [Rival(x, small, rest) for x in (small.starting_with(j), selected)]
        return rivals

    def blind_spots(self, mixed: Mixed) -> BlindSpots:
        """Return the parts of the stratum that its filter seldom visits."""
        return BlindSpots.of(self.stratum.of(mixed), self.nodes[:, self.stratum.order])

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


class Scouts(NamedTuple):
    """Draws of the `nodes` from filters in other orders, and the log mass that each stands for."""

    log_masses: Array
    nodes: Array

    @classmethod
    def of(cls, mixed: Mixed, rng: np.random.Generator) -> Scouts:
        """Run the filter in four kinds of order. The masses of each kind estimate the integral."""
        size = len(mixed.estimates)
        barred = (rng.permutation(size)[: size // 2] for _ in range(N_ON_HALVES))
        kinds = [
            [by_forward_selection(mixed, half) for half in barred],
            [by_significance(mixed)] * N_IN_ORDER,
            [by_forward_selection(mixed)] * N_IN_ORDER,
            [rng.permutation(size) for _ in range(N_AT_RANDOM)],
        ]
        pairs = [(mixed, Stratum.whole(order)) for orders in kinds for order in orders]
        logs, nodes = filtered(pairs, PILOT_PARTICLES, rng)
        counts = [len(orders) for orders in kinds]
        return cls(logs - np.log(np.repeat(counts, counts)), nodes)

    def division(
        self, mixed: Mixed, piloted: Piloted, log_total: float, n_particles: int
    ) -> tuple[Stratum, Stratum] | None:
        """Divide the stratum, if the scouts found mass in it that is out of its filter's reach.

        A state is out of reach if one particle in it would outweigh all the particles of the
        smallest sample. The division is at the coefficient that is most enlarged in such a state.
        The part in which that coefficient is large gets an order that suits the state.
        """
        stratum, errors = piloted.stratum, mixed.covariances.diagonal()
        variances = mixed.variances[np.arange(len(errors)), self.nodes]
        log_weights = log_path_weights(stratum.of(mixed), self.nodes[:, stratum.order])
        is_lost = stratum.allows(variances / errors).all(axis=1)
        is_lost &= log_weights > log_total + np.log(FEWEST_COSTLY * n_particles)
        log_lost = np.where(is_lost, self.log_masses - log_total, -np.inf)
        if not log_sum(log_lost) > np.log(LEAST_SET):
            return None
        lost = variances[log_lost.argmax()]
        sizes, usual_sizes = np.log1p(np.array([lost, piloted.variances]) * mixed.precisions)
        grown = int(np.argmax(sizes - usual_sizes))
        small, rest = stratum.divided(grown, lost[grown] / SMALLER / errors[grown])
        return small, rest._replace(order=np.argsort(sizes))


def stratified(
    mixed: Mixed,
    whole: Piloted,
    scouts: Scouts,
    n_particles: int,
    most: int,
    rng: np.random.Generator,
    budget: Budget,
) -> list[Piloted] | None:
    """Return strata in which neither search finds missed mass, or None if over `most`."""
    pending, done = [whole], list[Piloted]()
    while pending:
        if len(pending) + len(done) > most or budget.expired:
            return None
        log_total = np.logaddexp.reduce([x.log_integral for x in (*pending, *done)])
        piloted = pending.pop()
        hiding, _ = hidden_masses(mixed, piloted.rivals(mixed), log_total, n_particles, rng)
        parts = (hiding[0].small, hiding[0].rest) if hiding else None
        if parts := parts or scouts.division(mixed, piloted, log_total, n_particles):
            pending += [Piloted.of(mixed, part, rng) for part in parts]
        else:
            done.append(piloted)
    return done


def hidden_masses(
    mixed: Mixed,
    rivals: Sequence[Rival],
    log_total: float,
    n_particles: int,
    rng: np.random.Generator,
) -> tuple[list[Rival], Array]:
    """Return the rivals that hold mass which the usual order misses, and its share, most first."""

    def runs(strata: list[Stratum], n: int, n_runs: int) -> Array:
        logs, _ = filtered([(mixed, stratum) for stratum in strata] * n_runs, n, rng)
        return logs.reshape(n_runs, -1) - log_total

    suspects, missed = list(rivals), np.empty(0)
    for n_runs, least in (1, SUSPICIOUS), (N_CONFIRMING, LEAST_SET):
        if suspects:
            first = runs([rival.small for rival in suspects], PILOT_PARTICLES, n_runs)
            usual = runs([rival.usual for rival in suspects], n_particles, n_runs)
            missed = _missed_mass(first, usual)
            kept = np.argsort(-missed)[: np.sum(missed > least)]
            suspects, missed = [suspects[i] for i in kept], missed[kept]
    return suspects, missed


def _missed_mass(first: Array, usual: Array) -> Array:
    """Return the mass that the `usual` runs lack, or zero where noise may explain the gap.

    Both arguments hold logs of masses, shaped (run, coefficient).
    """
    found, typical = log_sum(first) - np.log(len(first)), np.median(usual, axis=0)
    noise = np.sqrt((first.var(axis=0) + usual.var(axis=0)) / len(first))
    is_clear = found - typical > np.minimum(CLEAR * noise, -np.log(FOUND))
    return np.where(is_clear, np.exp(found) - np.exp(typical), 0.0)
