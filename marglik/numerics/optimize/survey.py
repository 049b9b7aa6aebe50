"""A first look at a density: points spread over its prior, and the density at each.

The survey gives the search for modes its starts, and shows where the density is zero or NaN. A
model that has no finite density at any of the points is refused here.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.numerics.density import Density, PriorDraws, affordable, or_zero_density
from marglik.numerics.optimize.scan import Scan
from marglik.numerics.splitting import within_region

# The points in one round of the survey.
N_POINTS = 512
# The most rounds, which are needed only if the support fills little of the prior.
MAX_ROUNDS = 64
# The number of points with a finite density that is enough to go on with.
FEW = 16
# The size of a log or logit coordinate beyond which rounding error takes over.
EXTREME = 30.0
# The most dimensions in which extra points stand a real chance of hitting a narrow peak.
LOW_DIM = 4
# The highest cost of a density that is given those extra points.
LOW_COST = 1000
# The fewest rounds for a density that is so small and so cheap.
LOW_DIM_ROUNDS = 4
# The points in those rounds together.
MOST_POINTS = LOW_DIM_ROUNDS * N_POINTS
# The sds of points scattered about the initial point. They vary, since no scale is known.
WIDTHS = (0.01, 0.3, 1, 1, 3, 3, 10)


@dataclass(frozen=True)
class Survey:
    """Dispersed points with their raw densities. At least one has a finite joint density.

    They are prior draws, apart from the `clipped` ones, if `from_prior` is true. Where the
    likelihood has a plateau or ripples, there is also a `scan` of many further points.
    """

    points: Array
    log_prior: Array
    log_likelihood: Array
    clipped: Array
    from_prior: bool
    scan: Scan | None = None

    @property
    def peaks(self) -> Array:
        """The highest points of the scan, of which there are none without one."""
        return np.vstack([self.scan.highest, self.scan.summits]) if self.scan else self.points[:0]

    @property
    def log_joint(self) -> Array:
        """The log joint at each point, with NaN counted as zero density."""
        return or_zero_density(self.log_prior + self.log_likelihood)

    def starts(self, rng: np.random.Generator) -> Array:
        """Return starts of finite density: any scanned peaks, the highest few, then others."""
        log_joint = self.log_joint
        order = np.argsort(-log_joint)[: np.isfinite(log_joint).sum()]
        order = order[: max(FEW, len(order) * 3 // 4)]  # the lowest are slow to come back
        order = np.concatenate([order[:FEW], rng.permutation(order[FEW:])])
        return np.concatenate([self.peaks, self.points[order]])


@np.errstate(all="ignore")
def survey(
    density: Density, rng: np.random.Generator, n_starts: int = 0, most: int = MOST_POINTS
) -> Survey:
    """Return a survey of the prior, in rounds until enough points have a finite density.

    Coordinates that cannot be drawn from the prior are scattered around the initial point. So are
    all coordinates, if half of the rounds have found too little support. There are at `most` so
    many points, unless too few of them have a density.
    """
    from_prior = set(density.structure.undrawable) <= set(density.structure.predicted)
    rounds: list[tuple[Array, ...]] = []
    n_finite = 0
    size = max(affordable(density, min(most, N_POINTS), 2 * FEW), 4 * n_starts)
    is_small = density.dim <= LOW_DIM and density.cost <= LOW_COST
    fewest = max(1, most // N_POINTS) if is_small else 1
    while len(rounds) < fewest or (n_finite < FEW and len(rounds) < MAX_ROUNDS):
        draws = density.draw_prior(size, rng)
        points, missing = draws.points, np.isnan(draws.points)
        failed, overflowed = missing.any(axis=1), is_extreme(density, draws)
        from_prior &= not (failed & ~overflowed).any()
        if len(rounds) >= MAX_ROUNDS // 2:  # the prior has found too little support
            missing, from_prior = np.ones_like(missing), False
            if len(rounds) == MAX_ROUNDS // 2 and density.relaxed:
                points, missing = within_region(density.relaxed, rounds[-1][0], rng), ~missing
        if missing.any():
            offsets = rng.choice(WIDTHS, (size, 1)) * rng.normal(size=points.shape)
            points = np.where(missing, density.initial_point + offsets, points)
        log_prior, log_likelihood = density.log_densities(points)
        rounds.append((points, log_prior, log_likelihood, draws.clipped | (failed & overflowed)))
        n_finite += np.isfinite(log_prior + log_likelihood).sum()
    if not n_finite:
        raise _no_density(density, rounds[0][0], MAX_ROUNDS * size)
    points, log_prior, log_likelihood, clipped = map(np.concatenate, zip(*rounds, strict=True))
    return Survey(points, log_prior, log_likelihood, clipped, from_prior)


def _no_density(density: Density, points: Array, n_tried: int) -> EvidenceError:
    """Return the error for a model with no density anywhere, which blames a prior or the data."""
    at_fault = culprits(density, points)
    if priors := [block.name for block in density.structure.blocks if block.name in at_fault]:
        at_fault = priors
        way_out = (
            "check that the parameters of that prior are in range. If its scale is fixed at 0, as "
            "in a test for heterogeneity, write it non-centred: mean + scale * z, where z is a "
            "standard Normal."
        )
    else:
        way_out = (
            "check that the data are finite and lie in the support, with categories counted from "
            "0, and that the parameters are in range."
        )
    return EvidenceError(
        f"The log density of {quoted(at_fault)} is NaN or infinite at all {n_tried:,} points "
        f"tried; {way_out}"
    )


def is_extreme(density: Density, draws: PriorDraws) -> Array:
    """Return a mask of the draws so far out that what depends on them may have overflowed."""
    logs = draws.points[:, density.structure.mask(lambda block: block.transformed)]
    return draws.clipped | (np.abs(logs) > EXTREME).any(axis=1)


def culprits(density: Density, points: Array, only_nan: bool = False) -> list[str]:
    """Return the names of the variables whose own term is most often not finite at `points`.

    With `only_nan`, a term of -inf is not counted, though NaN and +inf are.
    """
    bad = {
        name: np.mean(~(term < np.inf) if only_nan else ~np.isfinite(term))
        for name, term in density.terms(points[:64]).items()
    }
    return [name for name, fraction in bad.items() if fraction == max(bad.values())]
