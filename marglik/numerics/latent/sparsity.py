"""Which terms depend on which latent coordinates, found from their slopes alone.

Intervals of coordinates are split level by level, and those that share no term are probed at
once, so the cost grows with the log of the size (Andersson and others 2019, section 5.4).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marglik.compat import Array

# The parts into which an interval is split. Two would need as many probes, and twice as many
# colourings.
BRANCHES = 4
# The most coordinates of one variable that a term may read, enough for a region and its neighbours.
# A term that reads more, such as a soft sum to zero, is called wide.
MAX_LOCAL = 12
# The most wide terms. A variable that has more is treated as dense.
MAX_WIDE = 4
# The fraction of a term's slope that may be rounding error, as after undoing a cumulative sum.
LEAK = 1e-7


class Incidence(NamedTuple):
    """Which terms read which coordinates of one variable.

    The `matrix` is shaped (term, coordinate), and its rows for the `wide` terms are empty.
    `colours` labels the coordinates so that no other term reads two of the same colour.
    """

    matrix: sparse.csr_array
    colours: Array
    wide: Array


def incidence(
    slopes: Callable[[Array], Array], size: int, rng: np.random.Generator
) -> Incidence | None:
    """Return the incidence of a variable with `size` coordinates, or None if it is dense.

    ``slopes(direction)`` gives every term's derivative along a direction in that variable.
    """
    direction = rng.uniform(1, 2, size)
    typical_slopes = np.abs([slopes(direction), slopes(rng.standard_normal(size))]).max(axis=0)
    terms = np.flatnonzero(typical_slopes != 0)
    intervals, colours = np.zeros(len(terms), dtype=int), np.zeros(1, dtype=int)
    wide, width = np.zeros(len(typical_slopes), dtype=bool), BRANCHES
    while width < size:
        width *= BRANCHES
    while (width := width // BRANCHES) >= 1:
        parent, branch = np.divmod(np.arange(size) // width, BRANCHES)
        found = []
        for colour in range(colours.max() + 1):
            has_colour = colours[intervals] == colour
            probed, parents = terms[has_colour], intervals[has_colour]
            for b in range(BRANCHES):
                seed = direction * ((colours[parent] == colour) & (branch == b))
                moved = ~(np.abs(slopes(seed)[probed]) <= LEAK * typical_slopes[probed])
                found.append([probed[moved], parents[moved] * BRANCHES + b])
        terms, intervals = np.concatenate(found, axis=1)
        wide |= np.bincount(terms, minlength=len(wide)) > MAX_LOCAL
        kept = ~wide[terms] & (intervals * width < size)
        terms, intervals = terms[kept], intervals[kept]
        if wide.sum() > MAX_WIDE:
            return None
        shape = len(wide), -(-size // width)
        matrix = sparse.csr_array((np.ones(len(terms)), (terms, intervals)), shape)
        colours = colouring(matrix)
    return Incidence(matrix, colours, np.flatnonzero(wide))


def colouring(matrix: sparse.csr_array) -> Array:
    """Colour the columns greedily, so that no row has two alike (Curtis, Powell and Reid)."""
    if np.diff(matrix.indptr).max(initial=0) <= 1:
        return np.zeros(matrix.shape[1], dtype=int)
    earlier = sparse.tril(matrix.T @ matrix, -1, format="csr")
    neighbours, ends = earlier.indices.tolist(), earlier.indptr.tolist()
    colours: list[int] = []
    for column in range(matrix.shape[1]):
        taken = {colours[other] for other in neighbours[ends[column] : ends[column + 1]]}
        colours.append(min(set(range(len(taken) + 1)) - taken))
    return np.array(colours)
