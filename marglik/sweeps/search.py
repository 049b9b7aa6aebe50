"""The search for the largest of noisy scores over a unit cube."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.results import Check, Estimate

# The first scan of the box tries this many points for each setting that is tuned.
SCAN = 8
# The search then tries at most this many further points for each setting.
TRIALS = 60
# The search stops when its steps have shrunk to this fraction of each side of the box.
RESOLUTION = 2e-4
# A flagged trial that comes within this many nats of the best one might beat it.
RIVAL_NATS = 3.0
# An optimum that gains fewer nats than this over a bound might as well lie on that bound.
LEAST_GAIN = 1e-3


class Trial(NamedTuple):
    """The score at one point, or the reason that it has none."""

    value: float
    reliable: bool
    reason: str = ""


class Search:
    """``score(point, stream)`` estimates with the random numbers that `stream` names."""

    def __init__(self, score: Callable[[Array, str], Estimate]) -> None:
        self._score = score
        self.trials: dict[tuple[float, ...], Trial] = {}

    @property
    def best(self) -> Array:
        """The best point so far."""
        return np.array(max(self.trials, key=lambda point: self._value(np.array(point))))

    def climb(self, start: Array, rng: np.random.Generator) -> Iterator[Check]:
        """Scan, climb by quadratic models (COBYQA) and try the faces; yield the checks."""
        dim = len(start)
        scan = [start, np.zeros(dim), np.ones(dim), *qmc.Halton(dim, seed=rng).random(SCAN * dim)]
        scores = [value for value in map(self._value, scan) if value > -math.inf]
        if not scores:
            raise EvidenceError(
                self.trials[tuple(start)].reason
                or "The data have probability 0 at every point tried; check the bounds."
            )
        floor = min(scores) - 1  # stands for no score, which the quadratic models cannot take
        limits = {"initial_tr_radius": 0.5 / SCAN, "final_tr_radius": RESOLUTION}
        outcome = optimize.minimize(
            lambda point: -max(self._value(point.clip(0, 1)), floor),
            self.best,
            method="COBYQA",
            bounds=[(0, 1)] * dim,
            options={"maxfev": TRIALS * dim, **limits},
        )
        for axis in range(dim):
            self._best_face(self.best, axis)
        advice = (
            "The search ran out of trials before it converged; tune fewer settings at once, or "
            "lower target_se so that each trial is less noisy."
        )
        yield Check("search steps", outcome.nfev, TRIALS * dim, bool(outcome.success), advice)

        top = self._value(self.best)
        rivals = [trial for trial in self.trials.values() if not trial.value < top - RIVAL_NATS]
        advice = (
            "Trials that gave no result, or came near the best and failed a check, may hide a "
            "better point; read `trials`, and narrow the bounds to where estimates are reliable."
        )
        yield Check.at_most("doubtful trials", sum(not t.reliable for t in rivals), 0, advice)

    def gain(self, point: Array, final: Estimate, axis: int) -> tuple[float, float]:
        """How far `point` beats the better face across `axis`, and how far chance would explain.

        The gain is measured under both streams, since with common random numbers a difference is
        far more precise than the standard errors suggest.
        """
        face = self._best_face(point, axis)
        gain = self._value(point) - self._value(face)
        if not LEAST_GAIN < gain < math.inf:
            return gain, LEAST_GAIN
        again = final.value - self._trial(face, "final").value
        return min(gain, again), max(LEAST_GAIN, min(abs(gain - again), 3 * (final.se or 0)))

    def _best_face(self, point: Array, axis: int) -> Array:
        faces = (np.where(np.arange(len(point)) == axis, end, point) for end in (0.0, 1.0))
        return max(faces, key=self._value)

    def _value(self, point: Array) -> float:
        key = tuple(point)
        if key not in self.trials:
            self.trials[key] = self._trial(point, "search")
        value = self.trials[key].value
        return value if value < math.inf else -math.inf

    def _trial(self, point: Array, stream: str) -> Trial:
        try:
            result = self._score(point, stream)
        except EvidenceError as error:
            return Trial(math.nan, False, str(error))
        return Trial(result.value, result.reliable)
