"""The coordinates in which a variable is integrated, where they are not PyMC's own.

PyMC's transforms suit a sampler. An integral also needs each value to be reached only once, and
is far easier where the density has a smooth maximum.
"""

from __future__ import annotations

import math

import numpy as np
import pytensor.tensor as pt

from marglik.compat import Array
from marglik.frontend.graph.dims import plain
from marglik.frontend.graph.ops import Tensor
from marglik.numerics.structure import Block


def value_at(block: Block, point: Tensor) -> tuple[Tensor, Tensor]:
    """Return PyMC's value variable for `block` at `point`, and the log Jacobian of that map.

    A discrete variable is its coordinate, rounded. An angle covers (-π, π) exactly once. A
    covariance is built by `_cholesky_factor`. Any other variable keeps PyMC's coordinates.
    """
    part = point[block.span].reshape(block.shape) if block.shape else point[block.span.start]
    if block.discrete:
        return pt.floor(pt.clip(part, -1e15, 1e15) + 0.5), 0.0
    if block.circular:
        log_derivative = np.log(2 * np.pi) - pt.softplus(part) - pt.softplus(-part)
        return np.pi * pt.tanh(part / 2), log_derivative.sum()
    if block.covariance:
        return _cholesky_factor(part, block.size)
    return part, 0.0


def coordinates_of(block: Block, value: Tensor) -> Tensor:
    """The inverse of `value_at`."""
    flat = pt.cast(plain(value), "float64").ravel()
    if block.covariance:
        return _spreads_and_correlations(flat, block.size)
    return 2 * pt.arctanh(flat / np.pi) if block.circular else flat


def _cholesky_factor(x: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return PyMC's packed Cholesky factor, with logs on its diagonal, and the log Jacobian.

    In place of each diagonal entry, `x` holds the log of that row's standard deviation. In place of
    each other entry, it holds the inverse tanh of a partial correlation (Lewandowski, Kurowicka and
    Joe 2009). PyMC's coordinates form a funnel, since a row shrinks to a point as its standard
    deviation goes to zero. From four rows on, their density has no maximum.
    """
    rows, columns, diagonal_of = _packing(size)
    is_below = columns < rows
    log_cosh = pt.switch(is_below, pt.logaddexp(x, -x) - np.log(2), 0)
    earlier_in_row = (rows[:, None] == rows) & (columns[:, None] > columns)
    # For each entry, the log of the row's length that remains after the entries before it.
    log_remaining = x[diagonal_of] - earlier_in_row.astype(float) @ log_cosh
    value = pt.switch(is_below, pt.exp(log_remaining) * pt.tanh(x), log_remaining)
    return value, pt.sum(pt.switch(is_below, (columns + 1) * log_cosh, rows * log_remaining))


def _spreads_and_correlations(value: Tensor, size: int) -> Tensor:
    """The inverse of `_cholesky_factor`."""
    rows, columns, diagonal_of = _packing(size)
    is_below = columns < rows
    ratios = pt.switch(is_below, value / pt.exp(value[diagonal_of]), 1)  # to the row's diagonal
    summed = (rows[:, None] == rows) & ((columns[:, None] < columns) | ~is_below[:, None])
    lengths = pt.sqrt(summed.astype(float) @ ratios**2)
    return pt.switch(is_below, pt.arcsinh(ratios / lengths), value + pt.log(lengths))


def _packing(size: int) -> tuple[Array, Array, Array]:
    """Return the row, the column and the index of the row's diagonal, for each packed entry."""
    rows, columns = np.tril_indices(math.isqrt(2 * size))
    return rows, columns, rows * (rows + 3) // 2
