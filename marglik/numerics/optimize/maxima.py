"""Climbing from starts to the maxima of a density, which is the engine's one search for modes.

L-BFGS brings the starts near their maxima, and Newton's method examines each end point that is high
and new. A maximum is regular if it is smooth and its curvature is positive definite. The caller
chooses the starts, and a `Plan` that suits the cost of the density.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.newton import COARSE, FINE, Accuracy, Mode, differences, newton
from marglik.numerics.proposals.affine import Affine

# The steps of L-BFGS before Newton's method is first used, in a small model and in a large one. A
# large model takes more, since its Newton steps cost more.
ROUGH_STEPS = (12, 150)
# The number of parameters above which a model counts as large.
LARGE_DIM = 100
# The further steps of L-BFGS, if Newton's method has found a regular mode.
STEPS = 200
# The further steps if it has not, in which case more steps would settle nothing.
STEPS_WITHOUT_MODE = 60
# The most rounds of a climb that is made alone (see `Plan`), each of which rescales the axes. It
# also limits the passes of one rescaling.
RESCALINGS = 8
# The steps of L-BFGS between two rescalings, to which one is added for each dimension.
STEPS_ALONE = 15
# The predicted further gain, in nats, at which such a climb stops.
GAIN_ALONE = 1e-3
# The most high end points that Newton's method examines at a time, as each costs a few Hessians.
MAX_REFINED = 24
# The number of irregular maxima after which it examines no more of them.
MAX_IRREGULAR = 3
# The mass, as a fraction of the heaviest mode's, that is ignored. It is far below any target_se.
NEGLIGIBLE = 1e-5
# A maximum whose log density is this many nats below the heaviest mode's is ignored.
# `Plan.widening` adds to this depth, to allow for a maximum that is low but wide.
DEPTH = 25.0
# The most low end points that Newton's method examines, to tell maxima from unfinished climbs.
MOST_LOW = 6


@dataclass(frozen=True)
class Plan:
    """How a search suits itself to the cost of a density.

    Attributes
    ----------
    accuracy
        How closely Newton's method examines an end point.
    alone
        Whether each start climbs nearly to its maximum by L-BFGS, along axes of its own.
    radius
        The distance, in sds, from a known mode at which a climb has arrived.
    widening
        The nats for each coordinate that are added to `DEPTH`, since a low maximum may be wide.
    """

    accuracy: Accuracy
    alone: bool
    radius: float
    widening: float


# For a density that evaluates a batch of points as quickly as one.
BATCHED = Plan(FINE, alone=False, radius=0.5, widening=2.0)
# For a density in few dimensions whose every value is costly, so that a Hessian costs more than a
# whole climb.
COSTLY = Plan(COARSE, alone=True, radius=2.0, widening=0.5)


class Maxima:
    """The maxima that the climbs have `found` so far, regular or not.

    `spread` is a diagonal map that says where the starts lie, and how widely.
    """

    def __init__(
        self, density: Density, spread: Affine, plan: Plan, rng: np.random.Generator, budget: Budget
    ) -> None:
        self.density, self.spread, self.plan = density, spread, plan
        self.rng, self.budget = rng, budget
        self.found: list[Mode] = []

    @property
    def regular(self) -> list[Mode]:
        """The smooth maxima."""
        return [mode for mode in self.found if mode.regular]

    @property
    def irregular(self) -> list[Mode]:
        """The high end points at which Newton's method did not settle."""
        return [mode for mode in self.found if not mode.regular]

    @property
    def floor(self) -> float:
        """The log density below which a maximum must be absurdly wide to hold any mass."""
        if not self.found:
            return -np.inf
        top = max(self.regular or self.found, key=lambda mode: mode.log_mass)
        return top.log_density - DEPTH - self.plan.widening * self.density.dim

    def are_known(self, points: Array) -> Array:
        """Return a mask of the points from which there is no need to climb."""
        near = (mode.holds(points, self.plan.radius) for mode in self.regular)
        return np.any([np.zeros(len(points)), *near], axis=0)

    def add(self, mode: Mode) -> None:
        """Record a new maximum."""
        self.found.append(mode)

    def climb(self, starts: Array) -> tuple[Array, float]:
        """Climb from the starts, and record every maximum that is new and high enough.

        Returns where the starts ended, and an estimate of the probability that a further start
        would find a new maximum (see `_settle`). If `plan.alone`, pass one start at a time.
        """
        density, budget, affine = self.density, self.budget, self.spread
        if self.plan.alone:
            affine, logp = self._approach_alone(starts[0])
            ends, logps = affine.center[None].copy(), np.array([logp])
        else:
            n_steps = ROUGH_STEPS[density.dim > LARGE_DIM]
            ends, logps = ascend(density, starts, affine, n_steps, budget)
        if len(starts) > 1:
            # The curvature at the highest end point is likely to suit the other climbs too.
            first = self._examine(affine.moved(ends[logps.argmax()]))
            affine = first.affine if first.regular else affine
            n_steps = STEPS if first.regular else STEPS_WITHOUT_MODE
            ends, logps = ascend(density, ends, affine, n_steps, budget, self.are_known)
        return ends, self._settle(affine, ends, logps)

    def _examine(self, affine: Affine) -> Mode:
        """Run Newton's method from the map's centre, and record its end if that is new and high."""
        mode = newton(self.density, affine, self.budget, self.plan.accuracy)
        is_high = not self.found or mode.log_density > self.floor
        if is_high and not self.are_known(mode.center[None])[0]:
            self.add(mode)
        return mode

    def _settle(self, affine: Affine, ends: Array, logps: Array) -> float:
        """Examine the `ends`, and return the fraction that are the only end at a low maximum.

        By Good and Turing's rule, that fraction estimates the probability of the basins that no
        start reached. It is 1 if high end points were left unexamined. Each end that Newton's
        method examines is moved to its maximum, in place.
        """
        pending = ~self.are_known(ends)

        def finish(i: int) -> None:
            ends[i], pending[i] = self._examine(affine.moved(ends[i])).center, False
            pending[self.are_known(ends)] = False

        for done in range(MAX_REFINED + 1):
            if not len(high := np.flatnonzero(pending & (logps > self.floor))):
                break
            is_futile = done == MAX_REFINED or (done and len(self.irregular) >= MAX_IRREGULAR)
            if is_futile or (self.found and self.budget.expired):
                return 1.0
            finish(high[logps[high].argmax()])

        # A low end may be a maximum, or only a slow climb. Newton's method tells which, for a few.
        # Ends whose log densities agree to two decimals are taken to share a maximum.
        _, group, sizes = np.unique(logps.round(2), return_inverse=True, return_counts=True)
        singletons = np.flatnonzero(pending & (sizes[group] == 1))
        if self.irregular or not len(singletons) or len(ends) == 1:
            return 0.0
        for i in (
            tried := self.rng.permutation(singletons)[: min(1 + len(singletons) // 4, MOST_LOW)]
        ):
            finish(i)
        return len(singletons) / len(ends) * float(np.mean(~self.are_known(ends[tried])))

    def _approach_alone(self, start: Array) -> tuple[Affine, float]:
        """Climb by L-BFGS, and return a map centred on the end point, with its log density.

        The axes are rescaled between rounds, since the posterior is far narrower than the prior.
        """
        density, budget = self.density, self.budget
        affine, logp = self.spread.moved(start).stretched(0.1), -np.inf
        n_steps = STEPS_ALONE + density.dim
        for _ in range(RESCALINGS):
            if self.are_known(here := affine.center[None])[0]:
                break
            affine, before = self._rescaled(affine)
            (end,), (logp,) = ascend(
                density, here, affine, n_steps, budget, self.are_known, GAIN_ALONE, one_sided=True
            )
            affine = affine.moved(end)
            if not logp > before + 1:
                break
        return affine, logp

    def _rescaled(self, affine: Affine) -> tuple[Affine, float]:
        """Return a diagonal map whose widths are about the conditional sds, and the log density."""
        for _ in range(RESCALINGS):
            logp, _, curvature = differences(self.density, affine, self.plan.accuracy.step)
            # One pass narrows an axis at most a hundredfold, and never widens it beyond the spread
            # of the starts. Another pass follows if an axis was narrowed nearly that much.
            change = np.clip(np.abs(curvature) ** -0.5, 0.01, self.spread.sd / affine.sd)
            affine = affine.stretched(change := np.nan_to_num(change, nan=0.01))
            if (change > 0.02).all():
                break
        return affine, logp


def with_mass(modes: list[Mode]) -> tuple[Mode, ...]:
    """Return the modes that hold any mass, heaviest first."""
    ordered = sorted(modes, key=lambda mode: -mode.log_mass)
    return tuple(m for m in ordered if m.log_mass > ordered[0].log_mass + np.log(NEGLIGIBLE))
