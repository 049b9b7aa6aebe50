"""Looking for a symmetry of a density, by which the images of its best mode can be folded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, log_joint
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.symmetry.folding import Fold
from marglik.numerics.symmetry.labels import LabelFold, label_axes
from marglik.numerics.symmetry.signs import Same, SignFold, sign_flips

# The points near a mode at which a symmetry must hold before it is believed.
N_PROBES = 3
# The nats by which two log densities may differ and still count as equal. It allows for an inner
# mode that was found only so precisely, and an asymmetry that small changes no evidence.
TOLERANCE = 1e-3
# The share of their size by which two log densities may differ as well, through rounding.
ROUNDING = 1e-10
# The coordinates that are tested at all. Each costs some evaluations of the density.
MOST_CANDIDATES = 1000
# The log odds of a mode against its mirror image, which 1.5 standard deviations from zero give.
# Below that the two are one lump, and need no fold.
LEAST_LOG_ODDS = 4.5

PRIOR, LIKELIHOOD = 0, 1


def same_under(density: Density, parts: Sequence[int] = (PRIOR, LIKELIHOOD)) -> Same:
    """The test of whether each of some parts of the density is equal at two arrays of points."""

    def same(first: Array, second: Array) -> Array:
        distinct, which = np.unique(np.vstack([first, second]), axis=0, return_inverse=True)
        values = np.array(density.log_densities(distinct))[list(parts)][:, which.ravel()]
        before, after = np.split(np.where(np.isfinite(values), values, -np.inf), 2, axis=1)
        return np.isclose(before, after, rtol=ROUNDING, atol=TOLERANCE).all(axis=0)

    return same


def probes_near(density: Density, mode: Affine, rng: np.random.Generator) -> Array:
    """Points around a mode at which the density is defined. There may be none."""
    points = mode.to_x(2 * rng.standard_normal((2 * N_PROBES, density.dim)))
    return points[np.isfinite(log_joint(density, points))][:N_PROBES]


def find_flips(
    density: Density, probes: Array, parts: Sequence[int] = (PRIOR, LIKELIHOOD)
) -> Array:
    """The sign flips that leave some parts of the density as they were; see `sign_flips`."""
    candidates = density.structure.mask(lambda block: not (block.positive or block.discrete))
    if not len(probes) or candidates.sum() > MOST_CANDIDATES:
        return np.empty((0, density.dim), dtype=bool)
    return sign_flips(same_under(density, parts), probes, candidates)


def find_fold(
    density: Density,
    mode: Affine,
    rng: np.random.Generator,
    parts: Sequence[int] = (PRIOR, LIKELIHOOD),
) -> Fold | None:
    """A fold under which the mode stands for all its images; None if it has none that are apart.

    Its symmetries leave each of some `parts` of the density as it is.
    """
    if not len(probes := probes_near(density, mode, rng)):
        return None
    for count, axes in label_axes(same_under(density, parts), probes, density.structure):
        if by_labels := LabelFold.around(count, axes, mode, rng):
            return by_labels
    by_signs = SignFold.around(find_flips(density, probes, parts), mode)
    apart = by_signs.directions @ mode.center > LEAST_LOG_ODDS
    return SignFold(by_signs.flips[apart], by_signs.directions[apart]) if apart.any() else None
