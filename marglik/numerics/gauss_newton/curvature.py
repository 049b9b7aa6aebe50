"""The Gaussian whose precision is the prior's plus the Fisher information.

Laplace's approximation needs that precision's log determinant, and a few draws. `full` gets them
from the whole matrix. `factored` keeps one block for each variable, which is cheaper and only
approximate.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.gauss_newton.lanczos import Probe, probe
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.parallel import in_threads
from marglik.numerics.structure import Block

# The number of draws, and the most probes of the log determinant. This many fix the error of the
# probes' mean to within a tenth.
N_DRAWS = 64
# The fewest probes, after which their error is first looked at.
FEWEST_PROBES = 4


class Layer(NamedTuple):
    """A weight matrix's `inputs` by row, and its outputs' Fisher information over all rows."""

    inputs: Array
    information: Array


class Fisher(Protocol):
    """The curvature at one point. That of the prior is diagonal."""

    prior_precision: Array

    def times(self, vector: Array) -> Array:
        """The Fisher information times a vector."""

    def layers(self) -> dict[str, Layer]:
        """Return a `Layer` for each variable that multiplies the rows of a matrix, by name."""


class Gaussian(NamedTuple):
    """The log determinant of the precision, and `offsets` made from standard normal `z`.

    An estimated determinant has a standard error, and may have `unsettled` quadratures.
    """

    log_det: float
    z: Array
    offsets: Array
    se: float | None = None
    unsettled: int = 0


def full(fisher: Fisher, rng: np.random.Generator, budget: Budget) -> Gaussian:
    """Return the Gaussian of the whole matrix.

    It is exact up to `MAX_DIM` parameters, and beyond that comes from stochastic Lanczos
    quadrature.
    """
    sd = fisher.prior_precision**-0.5
    if len(sd) <= MAX_DIM:
        return _dense(fisher, slice(0, len(sd)), rng)

    def whitened(vector: Array) -> Array:
        return vector + sd * fisher.times(sd * vector)

    z, found = rng.standard_normal((N_DRAWS, len(sd))), list[Probe]()

    def error() -> float:
        return float(np.std([x.log_det for x in found], ddof=1) / np.sqrt(len(found)))

    for n in budget.batches("Probing", lambda: error() / 2, FEWEST_PROBES, N_DRAWS, 2):
        found += in_threads(lambda x: probe(whitened, x, budget), z[len(found) :][:n])
    if any(x.settled for x in found[:-2]):  # the last ones may have been cut short
        found = found[:-2] + [x for x in found[-2:] if x.settled or not budget.expired]
    log_det = np.mean([x.log_det for x in found]) - 2 * np.log(sd).sum()
    draws, offsets = np.array([x.z for x in found]), sd * np.array([x.draw for x in found])
    return Gaussian(log_det, draws, offsets, error(), sum(not x.settled for x in found))


def factored(fisher: Fisher, blocks: Sequence[Block], rng: np.random.Generator) -> Gaussian:
    """Return the Gaussian of Kronecker-factored curvature, or KFAC (Martens and Grosse 2015).

    The variables are taken as independent, and a layer's block as a Kronecker product.
    """
    layers, parts = fisher.layers(), []
    for block in blocks:
        precision = fisher.prior_precision[block.span]
        if block.name in layers and np.allclose(precision, precision[0]):
            parts.append(_kronecker(layers[block.name], precision[0], rng))
        elif block.size <= MAX_DIM:
            parts.append(_dense(fisher, block.span, rng))
        else:
            raise EvidenceError(
                f"KFAC cannot factor {block.name!r}, which must enter as `rows @ {block.name}` and "
                "have one prior sd; use curvature='ggn'."
            )
    z, offsets = np.hstack([x.z for x in parts]), np.hstack([x.offsets for x in parts])
    return Gaussian(sum(part.log_det for part in parts), z, offsets)


def _dense(fisher: Fisher, span: slice, rng: np.random.Generator) -> Gaussian:
    """Return the exact Gaussian of the coordinates in `span`, from one product for each."""
    sd = fisher.prior_precision**-0.5
    axes = (np.where(np.arange(len(sd)) == i, sd, 0) for i in range(span.start, span.stop))
    values, vectors = np.linalg.eigh([(sd * fisher.times(axis))[span] for axis in axes])
    values, z = 1 + values.clip(0), rng.standard_normal((N_DRAWS, len(values)))
    log_det = np.log(values / sd[span] ** 2).sum()
    return Gaussian(log_det, z, sd[span] * (z / np.sqrt(values) @ vectors.T))


def _kronecker(layer: Layer, precision: float, rng: np.random.Generator) -> Gaussian:
    """Return the Gaussian of one layer, whose information is a Kronecker product.

    Directions that no row of inputs reaches keep the prior's precision.
    """
    _, singular, left = np.linalg.svd(layer.inputs, full_matrices=False)
    values, right = np.linalg.eigh(layer.information / len(layer.inputs))
    gains = 1 + np.outer(singular**2, values.clip(0)) / precision
    z = rng.standard_normal((N_DRAWS, left.shape[1], len(values)))
    offsets = z + left.T @ (left @ z @ right * (gains**-0.5 - 1)) @ right.T
    log_det = np.log(gains).sum() + z[0].size * np.log(precision)
    return Gaussian(log_det, z.reshape(N_DRAWS, -1), offsets.reshape(N_DRAWS, -1) / precision**0.5)
