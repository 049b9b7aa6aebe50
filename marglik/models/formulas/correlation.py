"""An LKJ prior on the correlations between group terms, whatever the names of a factor's levels.

The LKJ density is det(R)^(η - 1) (Lewandowski, Kurowicka and Joe 2009). If it covered the
contrasts of one factor, it would change when the levels are renamed, since that rotates them. So
the contrasts of one term are uncorrelated here, and the same density holds for the correlations
between different terms. With one contrast a term, this is the LKJ distribution itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pytensor.tensor as pt

from marglik.compat import Array
from marglik.frontend.graph.ops import Tensor


def beta_shapes(widths: Sequence[int]) -> Array:
    """What to add to η for the shape α of each partial correlation ρ, as in (1 + ρ)/2 ~ Beta(α, α).

    `widths` has the number of contrasts of each term. The rows of the Cholesky factor that belong
    to one term are distributed as the first columns of a random orthonormal frame in 2η + d - 1
    dimensions. Each angle of that frame has one dimension fewer than the angle before it.
    """
    dim = sum(widths)
    return np.array(
        [
            (dim - 2 - earlier - (width - 1 - own)) / 2
            for start, width in zip(accumulate(widths, initial=0), widths, strict=False)
            for earlier in range(start)
            for own in range(width)
        ]
    )


def square_root(unit: Tensor, widths: Sequence[int], arrays: Any = pt) -> Tensor:
    """A matrix L with R = L Lᵀ, from the values (1 + ρ)/2 in the order of `beta_shapes`.

    A term's rows start as those of the identity. Each partial correlation rotates one of their
    columns into the column of an earlier term, which keeps the rows orthonormal. `arrays` is
    PyTensor's module or NumPy, and `unit` may have a first axis of points.
    """
    sines, cosines = 2 * unit - 1, 2 * arrays.sqrt(unit * (1 - unit))
    dim, rows, angle, ones = sum(widths), [], 0, arrays.ones_like(unit[..., :1])
    for start, width in zip(accumulate(widths, initial=0), widths, strict=False):
        columns = [ones * column for column in np.eye(dim)[:, start : start + width]]
        for earlier in range(start):
            for own in range(start, start + width):
                sine, cosine = sines[..., angle, None], cosines[..., angle, None]
                angle += 1
                columns[earlier], columns[own] = (
                    cosine * columns[earlier] + sine * columns[own],
                    cosine * columns[own] - sine * columns[earlier],
                )
        rows.append(arrays.stack(columns, axis=-1))
    return arrays.concatenate(rows, axis=-2)
