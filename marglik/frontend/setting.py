"""A model's densities along one continuous ``pm.Data``, as the numerical code's `Family`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymc as pm

from marglik.compat import Array
from marglik.frontend.graph.branches import branches
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import current
from marglik.frontend.target import Target
from marglik.numerics.density import Density, log_joint

# The most changes of a comparison that are examined between two nodes. If so many are harmless,
# they are taken to be the kinks of a continuous density.
MOST_CHANGES = 4
# The halvings that locate such a change, to a trillionth of the distance between the nodes.
N_HALVINGS = 40
# The least change of the log density, across so short a distance, that counts as a jump.
LEAST_JUMP = 1e-3


@dataclass(frozen=True)
class Axis:
    """The name of a setting, and its range. A positive setting is followed on the log scale.

    A value's position is its logarithm if the setting is positive, and otherwise the value itself.
    """

    name: str
    low: float
    high: float

    def position(self, values: Array | float) -> Array:
        """Return the position of each value."""
        return np.log(values) if self.low > 0 else np.asarray(values, dtype=float)

    def value(self, positions: Array | float) -> Array:
        """Return the value at each position, which never leaves the range."""
        values = np.exp(positions) if self.low > 0 else positions
        # Rounding must not move the ends.
        is_end = [positions <= self.position(self.low), positions >= self.position(self.high)]
        return np.select(is_end, [self.low, self.high], values)


@dataclass(frozen=True, eq=False)
class Setting:
    """Moves the model's data along the `axis`. The caller must restore them afterwards."""

    target: Target
    axis: Axis

    def at(self, t: float) -> Density:
        """Set the data to their value at the position `t`, and return the density."""
        self._move(t)
        return self.target.density

    def slopes(self, t: float, points: Array) -> Array:
        """Return the derivative in `t` of the log joint density at each point.

        A difference serves every backend, and follows a transform that depends on the setting. Its
        step balances the errors of rounding and of truncation.
        """
        length = np.ptp(self.axis.position(np.array([self.axis.low, self.axis.high])))
        step = np.finfo(self._present.dtype).eps ** (1 / 3) * min(length, max(abs(t), 1))
        positions, logps = [], []
        for side in (t - step, t + step):
            positions.append(self._move(side))
            logps.append(np.add(*self.target.density.log_densities(points)))
        return (logps[1] - logps[0]) / (positions[1] - positions[0])

    def has_step(self, t: float, other: float, points: Array) -> bool:
        """Whether the density at any of the points jumps between the two positions.

        It can jump only where a comparison or a rounding changes its outcome. Many such changes are
        harmless, as at a kink, so each is located by bisection, and the density is compared there.
        """
        graph = self.target.compiled.graph
        if not (choices := branches(list(graph.terms.values()), self.target.model[self.axis.name])):
            return False
        evaluate = Batched([graph.point], choices)

        def outcomes(position: float) -> bytes:
            self._move(position)
            return b"".join(x.tobytes() for x in evaluate(points))

        for _ in range(MOST_CHANGES):
            if (first := outcomes(t)) == outcomes(other):
                break
            before, t = t, other
            for _ in range(N_HALVINGS):
                middle = (before + t) / 2
                before, t = (middle, t) if outcomes(middle) == first else (before, middle)
            left, right = (log_joint(self.at(position), points) for position in (before, t))
            if not np.allclose(left, right, rtol=0, atol=LEAST_JUMP):
                return True
        return False

    @property
    def _present(self) -> Array:
        return current(self.target.model[self.axis.name])

    def _move(self, t: float) -> float:
        """Set the data, and return the position that they have after rounding."""
        filled = np.full_like(self._present, self.axis.value(t))
        pm.set_data({self.axis.name: filled}, model=self.target.model)
        return float(self.axis.position(float(filled.flat[0])))
