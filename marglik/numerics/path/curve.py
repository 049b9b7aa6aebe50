"""The log evidence between the nodes, as the integral of a spline through their slopes.

The curve is linear in what was measured, so its errors follow exactly from those of the slopes.
The error of the quadrature is estimated by the gap to a spline of higher degree.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from marglik.compat import Array

# The degree of the spline through the slopes.
DEGREE = 3
# The degree of the spline against which that one is tested.
HIGHER_DEGREE = 5
# The standard errors by which noise alone may part the two splines.
NOISE_SDS = 2.0
# The fewest nodes. The higher spline needs six, and with a seventh it is no single polynomial.
FEWEST_NODES = 7
# The points between two nodes among which the peak is sought.
N_BETWEEN = 64
# The simulated curves from which the peak's interval is taken.
N_SIMULATED = 2000
# The quantiles of the simulated peaks that give a 95% interval.
QUANTILES = (0.025, 0.975)


@dataclass(frozen=True, eq=False)
class Curve:
    """The log evidence along the rising positions `nodes`, up to a constant.

    `slopes` are those of the joint density's integral. `log_masses` are those of a prior that is
    not normalised, and are subtracted. Each has its standard errors beside it.
    """

    nodes: Array
    slopes: Array
    slope_errors: Array
    log_masses: Array
    mass_errors: Array

    def difference(self, t: Array, reference: float) -> tuple[Array, Array]:
        """Return the log evidence at `t` less that at `reference`, and its standard error."""
        weights = self._weights(t) - self._weights(np.array([reference]))
        return weights @ self._measured, np.linalg.norm(weights * self._errors, axis=1)

    def slope(self, t: Array) -> tuple[Array, Array]:
        """Return the slope of the log evidence at nodes `t`, and its standard error."""
        weights = np.hstack([self._basis(t), -self._basis.derivative()(t)])
        return weights @ self._measured[:-1], np.linalg.norm(weights * self._errors[:-1], axis=1)

    def variances(self, t: Array, reference: float) -> Array:
        """Return what each node's slope adds to the variance of `difference`, shaped (t, node)."""
        integrals = self._basis.antiderivative()
        return ((integrals(t) - integrals(reference)) * self.slope_errors) ** 2

    @cached_property
    def quadrature_errors(self) -> Array:
        """The estimated error of the integral over each interval between two nodes.

        Noise in the slopes also parts the two splines. It is counted elsewhere, so it is taken out.
        """
        higher = _spline(self.nodes, np.eye(len(self.nodes)), HIGHER_DEGREE).antiderivative()
        weights = np.diff(higher(self.nodes) - self._basis.antiderivative()(self.nodes), axis=0)
        noise = NOISE_SDS * np.linalg.norm(weights * self.slope_errors, axis=1)
        return np.sqrt(np.fmax((weights @ self.slopes) ** 2 - noise**2, 0))

    def peak(self, rng: np.random.Generator) -> tuple[float, float, float]:
        """Return the position of the maximum, and the ends of its 95% interval."""
        fine = np.linspace(self.nodes[:-1], self.nodes[1:], N_BETWEEN + 1).T.ravel()
        weights = self._weights(fine)
        simulated = rng.normal(self._measured, self._errors, (N_SIMULATED, len(self._errors)))
        peaks = fine[(simulated @ weights.T).argmax(axis=1)]
        (low, high), best = np.quantile(peaks, QUANTILES), fine[(weights @ self._measured).argmax()]
        # The peak is known only to the spacing of the points among which it was sought.
        below, above = fine[fine < min(low, best)], fine[fine > max(high, best)]
        return best, below.max(initial=fine[0]), above.min(initial=fine[-1])

    @cached_property
    def _basis(self) -> Any:
        """For each node, the spline that is 1 there and 0 at the other nodes."""
        return _spline(self.nodes, np.eye(len(self.nodes)), DEGREE)

    @property
    def _measured(self) -> Array:
        """The slopes, the log masses, and a last quantity that stands for the quadrature.

        That quantity is 0 ± 1, and its weight is the estimated error of the quadrature.
        """
        return np.concatenate([self.slopes, self.log_masses, [0.0]])

    @property
    def _errors(self) -> Array:
        return np.concatenate([self.slope_errors, self.mass_errors, [1.0]])

    def _weights(self, t: Array) -> Array:
        """Return the weights, shaped (t, measured), that give the curve from `_measured`.

        The quadrature's errors may all have one sign, so they are added up and not squared.
        """
        accumulated = np.interp(t, self.nodes, np.cumsum([0, *self.quadrature_errors]))
        return np.column_stack([self._basis.antiderivative()(t), -self._basis(t), accumulated])


def with_enough_nodes(positions: Array) -> Array:
    """Return the positions in rising order, with the widest gaps halved until there are enough."""
    nodes = np.sort(positions)
    while len(nodes) < FEWEST_NODES:
        widest = np.diff(nodes).argmax()
        nodes = np.insert(nodes, widest + 1, nodes[widest : widest + 2].mean())
    return nodes


def _spline(nodes: Array, values: Array, degree: int) -> Any:
    return scipy.interpolate.make_interp_spline(nodes, values, k=degree)
