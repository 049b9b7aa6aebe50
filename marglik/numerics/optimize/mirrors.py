"""A search that counts the mirror images of a mode as one mode.

Flipping the signs of a factor's loadings gives another mode of the same height. The search finds
such symmetries at its first mode, and then spends no climbs on their images. If a flip keeps the
likelihood but changes the prior, its image is a separate mode, and serves as a further start.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.optimize.maxima import COSTLY, NEGLIGIBLE, Maxima, with_mass
from marglik.numerics.optimize.multistart import MAX_MODES
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.survey import EXTREME
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.symmetry.search import LIKELIHOOD, find_flips, probes_near
from marglik.numerics.symmetry.signs import SignFold, flipped

# The guesses at a mirror image that are tried for each mode.
MAX_REFLECTIONS = 128
# The most modes that a proposal can cover, even if they are images that only the prior tells apart.
MOST_IMAGES = 32


class MaximaUpToSigns(Maxima):
    """The maxima of a costly density, of which none is an exact image of another.

    Attributes
    ----------
    exact
        The density on which symmetries are tested. The density that is climbed may be an
        approximation of it, whose error would hide them.
    flips
        The sign flips that leave the `exact` density as it is.
    likelihood_flips
        The sign flips that leave its likelihood as it is, and so lead near to other modes.
    """

    def __init__(
        self,
        density: Density,
        exact: Density,
        spread: Affine,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        super().__init__(density, spread, COSTLY, rng, budget)
        self.exact = exact
        self.flips = self.likelihood_flips = np.empty((0, density.dim), dtype=bool)

    @property
    def most(self) -> int:
        """How many modes there may be before others are likely to have been missed."""
        # Each flip that keeps the likelihood, but not the prior, doubles the number of modes.
        n_images = 2 ** max(0, len(self.likelihood_flips) - len(self.flips))
        return min(MAX_MODES * n_images, MOST_IMAGES)

    @property
    def are_too_many(self) -> bool:
        """Whether the search has found so many modes that it cannot be conclusive."""
        return len(self.found) > self.most

    def add(self, mode: Mode) -> None:
        """Record a new maximum, and look for symmetries if it is the first regular one."""
        if mode.regular and not self.regular:
            probes = probes_near(self.exact, mode.affine, self.rng)
            self.flips = find_flips(self.exact, probes)
            self.likelihood_flips = find_flips(self.exact, probes, [LIKELIHOOD])
        super().add(mode)

    def are_known(self, points: Array) -> Array:
        """Mark the points that are near a maximum or its image, or lost down a funnel's neck."""
        # A vague prior's initial point can itself be far out, so the modes serve as origins too.
        origins = [self.density.initial_point, *(mode.center for mode in self.regular)]
        offsets = (
            log_offsets(self.density, points)
            - log_offsets(self.density, np.array(origins))[:, None]
        )
        known = (np.abs(offsets).max(axis=2) > EXTREME).all(axis=0)
        for mode in self.found:
            images = flipped(points, SignFold.around(self.flips, mode.affine).nearest(points))
            known |= mode.holds(images, self.plan.radius)
        return known

    def images(self) -> Iterator[Array]:
        """Yield each image of a mode that is new, is high, and lies beyond a valley.

        An image lies beyond a valley if it is higher than the point halfway back to its mode. A
        mode that is found from one of these starts has its own images tried in turn.
        """
        if not self.regular:
            return
        least_mass = with_mass(self.regular)[0].log_mass + np.log(NEGLIGIBLE)
        for mode in self.found:  # the list grows as the loop goes
            n_guesses = MAX_REFLECTIONS if mode.log_mass > least_mass else 0
            guesses = islice(_reflections(self.density, mode.center), n_guesses)
            for image in (*flipped(mode.center, self.likelihood_flips), *guesses):
                if not self.are_known(image[None])[0]:
                    pair = np.array([image, (image + mode.center) / 2])
                    at_image, halfway = log_joint(self.density, pair)
                    if at_image > max(self.floor, halfway):
                        yield image

    def folded(self) -> tuple[tuple[Mode, ...], SignFold | None]:
        """Return the maxima with any mass, each as the image that the fold keeps, and that fold."""
        modes = with_mass(self.found)
        if not len(self.flips):
            return modes, None
        fold = SignFold.around(self.flips, modes[0].affine)
        return tuple(_kept_image(mode, fold) for mode in modes), fold


def log_offsets(density: Density, points: Array) -> Array:
    """Return each log or logit coordinate's offset from the initial point, and 0 for the rest."""
    return (points - density.initial_point) * density.structure.mask(lambda b: b.transformed)


def _kept_image(mode: Mode, fold: SignFold) -> Mode:
    """Return the image of a mode that the fold keeps."""
    (mask,) = fold.nearest(mode.center[None])
    affine = Affine(flipped(mode.center, mask), flipped(mode.affine.scale, mask[:, None]))
    return replace(mode, affine=affine)


def _reflections(density: Density, point: Array) -> Iterator[Array]:
    """Yield the point with signs flipped or entries reversed, as guesses at mirror images."""
    blocks = density.structure.blocks
    signed = [np.arange(density.dim)[block.span] for block in blocks if not block.positive]
    # Whole variables are flipped first: each alone, all together, and then in twos and threes.
    # Single entries follow.
    subsets = (part for n in (1, len(signed), 2, 3) for part in combinations(signed, n) if part)
    for chosen in (*map(np.concatenate, subsets), *(i for x in signed if len(x) > 1 for i in x)):
        yield flipped(point, np.isin(np.arange(density.dim), chosen))
    swapped = point.copy()
    for block in blocks:
        swapped[block.span] = point[block.span][::-1]
    yield swapped
