"""A log determinant from products with the matrix alone (Ubaru, Chen and Saad 2017).

For standard normal z, the mean of zᵀ log(A) z is log det A. Lanczos's iteration from z builds a
small tridiagonal matrix, whose eigenvalues give a quadrature rule for that quadratic form.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from marglik.compat import Array
from marglik.numerics.budget import Budget

# The most steps of the iteration for one probe.
MAX_STEPS = 600
# The number of steps between two evaluations of the quadrature.
LOOK_EVERY = 10
# The relative change between two evaluations at which the quadrature has settled. The error that is
# left is a few times this, which is far below the standard error.
SETTLED = 2e-4


class Probe(NamedTuple):
    """An unbiased estimate of log det A from a standard normal `z`, and the `draw` A^(-1/2) z."""

    log_det: float
    z: Array
    draw: Array
    settled: bool


def probe(times: Callable[[Array], Array], z: Array, budget: Budget) -> Probe:
    """Run Lanczos's iteration from `z` until its quadrature settles.

    `times` multiplies a vector by the matrix, which must have no eigenvalue below 1.
    """
    basis, diagonal, off_diagonal = [z / np.linalg.norm(z)], list[float](), list[float]()
    log_det, settled = np.inf, False
    for step in range(1, MAX_STEPS + 1):
        residual = times(basis[-1]) - (off_diagonal[-1] * basis[-2] if off_diagonal else 0)
        diagonal.append(float(residual @ basis[-1]))
        norm = np.linalg.norm(residual := residual - diagonal[-1] * basis[-1])
        exhausted = not norm > 1e-10 * max(diagonal)
        if exhausted or step % LOOK_EVERY == 0:
            values, vectors = eigh_tridiagonal(diagonal, off_diagonal)
            values = values.clip(1)
            before, log_det = log_det, len(z) * vectors[0] ** 2 @ np.log(values)
            settled = exhausted or abs(before - log_det) <= SETTLED * log_det
            if settled or budget.expired or step == MAX_STEPS:
                break
        basis.append(residual / norm)
        off_diagonal.append(norm)
    weights = np.linalg.norm(z) * vectors @ (vectors[0] / np.sqrt(values))
    return Probe(log_det, z, np.asarray(sum(map(np.multiply, weights, basis))), bool(settled))
