"""A log determinant from products with the matrix alone (Ubaru, Chen and Saad 2017)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from marglik.compat import Array
from marglik.numerics.budget import Budget

MAX_STEPS, LOOK_EVERY = 600, 10
SETTLED = 2e-4  # relative change between two looks; what is left is a few times that, far below se


class Probe(NamedTuple):
    """An unbiased estimate of log det A from a standard normal `z`, and the `draw` A^(-1/2) z."""

    log_det: float
    z: Array
    draw: Array
    settled: bool


def probe(times: Callable[[Array], Array], z: Array, budget: Budget) -> Probe:
    """Lanczos's iteration on a matrix with no eigenvalue below 1, until its quadrature settles."""
    basis, diagonal, beside = [z / np.linalg.norm(z)], list[float](), list[float]()
    log_det, settled = np.inf, False
    for step in range(1, MAX_STEPS + 1):
        rest = times(basis[-1]) - (beside[-1] * basis[-2] if beside else 0)
        diagonal.append(float(rest @ basis[-1]))
        norm = np.linalg.norm(rest := rest - diagonal[-1] * basis[-1])
        exhausted = not norm > 1e-10 * max(diagonal)
        if exhausted or step % LOOK_EVERY == 0:
            values, vectors = eigh_tridiagonal(diagonal, beside)
            values = values.clip(1)
            before, log_det = log_det, len(z) * vectors[0] ** 2 @ np.log(values)
            settled = exhausted or abs(before - log_det) <= SETTLED * log_det
            if settled or budget.expired or step == MAX_STEPS:
                break
        basis.append(rest / norm)
        beside.append(norm)
    weights = np.linalg.norm(z) * vectors @ (vectors[0] / np.sqrt(values))
    return Probe(log_det, z, np.asarray(sum(map(np.multiply, weights, basis))), bool(settled))
