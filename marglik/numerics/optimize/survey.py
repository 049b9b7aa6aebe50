"""A first look at a model: points spread over its prior, and the density there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.numerics.density import or_zero_density

N_POINTS = 512
MAX_ROUNDS = 64  # of N_POINTS each, in search of a support that fills little of the prior
FEW = 16
EXTREME = 30.0  # a log or logit coordinate beyond which rounding takes over
LIMIT = 690.0  # and the one beyond which its exponential under- or overflows


@dataclass(frozen=True)
class ForwardDraws:
    """PyMC's forward draws as points.

    Attributes
    ----------
    points
        NaN where a variable could not be drawn.
    clipped
        Draws that under- or overflowed, and were put at the edge of floating point.
    extreme
        Draws with a coordinate so far out that whatever depends on it may have overflowed.
    """

    points: Array
    clipped: Array
    extreme: Array

    @property
    def invalid(self) -> Array:
        """Draws that failed for another reason than overflow."""
        return np.isnan(self.points).any(axis=1) & ~self.extreme


def draw_forward(target: Target, n: int, rng: np.random.Generator) -> ForwardDraws:
    """Draw `n` points, and say which of them floating point could not hold."""
    named = target.compiled.sampler(n, rng)
    transformed = np.zeros(target.dim, dtype=bool)
    clipped = np.zeros(n, dtype=bool)
    for block in target.compiled.graph.blocks:
        transformed[block.span] = block.transformed
        if block.positive:
            underflow = (named[block.name] >= 0) & (named[block.name] < np.exp(-LIMIT))
            named[block.name] = np.where(underflow, np.exp(-LIMIT), named[block.name])
            clipped |= underflow.reshape(n, -1).any(axis=1)
    points = target.from_named(named, rng) if target.dim else np.empty((n, 0))
    overflow = np.isinf(points)
    points = np.where(overflow, np.sign(points) * LIMIT, points)
    clipped |= overflow.any(axis=1)
    extreme = clipped | (np.abs(points[:, transformed]) > EXTREME).any(axis=1)
    return ForwardDraws(points, clipped, extreme)


@dataclass(frozen=True)
class Survey:
    """Dispersed points with their raw densities. At least one has a finite joint density.

    They are prior draws, apart from the `clipped` ones, if `from_prior` is true.
    """

    points: Array
    log_prior: Array
    log_likelihood: Array
    clipped: Array
    from_prior: bool

    @property
    def log_joint(self) -> Array:
        """With NaN counted as zero density."""
        return or_zero_density(self.log_prior + self.log_likelihood)

    def starts(self, rng: np.random.Generator) -> Array:
        """Points of finite density to start from: the highest few, then the rest shuffled."""
        log_joint = self.log_joint
        order = np.argsort(-log_joint)[: np.isfinite(log_joint).sum()]
        order = order[: max(FEW, len(order) * 3 // 4)]  # the lowest are slow to come back
        return self.points[np.concatenate([order[:FEW], rng.permutation(order[FEW:])])]


def survey(target: Target, rng: np.random.Generator, use_prior: bool = True) -> Survey:
    """Spread points over the prior, or around the initial point where it cannot be drawn from."""
    from_prior = target.compiled.audit.draws_follow_prior
    rounds: list[tuple[Array, ...]] = []
    n_finite = 0
    # In few dimensions, more points stand a real chance of landing on a narrow peak.
    fewest = 4 if target.dim <= 4 and target.compiled.backend.cost <= 1000 else 1
    while len(rounds) < fewest or (n_finite < FEW and len(rounds) < MAX_ROUNDS):
        draws = draw_forward(target, N_POINTS, rng)
        points, missing = draws.points, np.isnan(draws.points)
        # Half the rounds go to the other source, in case the first finds too little support.
        if (len(rounds) < MAX_ROUNDS // 2) != use_prior:
            missing, from_prior = np.ones_like(missing), False
        if missing.any():
            points = np.where(missing, _around_initial_point(target, rng), points)
        from_prior &= not draws.invalid.any()
        log_prior, log_likelihood = target.log_densities(points)
        rounds.append(
            (points, log_prior, log_likelihood, draws.clipped | missing.any(axis=1) & draws.extreme)
        )
        n_finite += np.isfinite(log_prior + log_likelihood).sum()
    if not n_finite:
        raise EvidenceError(
            f"The log density of {quoted(culprits(target, rounds[0][0]))} is NaN or infinite at "
            f"all {MAX_ROUNDS * N_POINTS:,} points tried; check that the data are finite and lie "
            "in the support, and that the parameters are in range."
        )
    points, log_prior, log_likelihood, clipped = map(np.concatenate, zip(*rounds, strict=True))
    return Survey(points, log_prior, log_likelihood, clipped, from_prior)


def culprits(target: Target, points: Array, only_nan: bool = False) -> list[str]:
    """The variables whose own term is most often not finite at `points`."""
    terms = target.compiled.graph.terms_at(points[:64])
    bad = {
        name: np.mean(~(term < np.inf) if only_nan else ~np.isfinite(term))
        for name, term in terms.items()
    }
    return [name for name, share in bad.items() if share == max(bad.values())]


def _around_initial_point(target: Target, rng: np.random.Generator) -> Array:
    widths = rng.choice([0.01, 0.3, 1, 1, 3, 3, 10], (N_POINTS, 1))
    return target.compiled.initial_point + widths * rng.normal(size=(N_POINTS, target.dim))
