"""The mass of a mode's mirror images, where the likelihood is symmetric and the prior is not.

Priors with staggered means favour some labellings of a mixture, but seldom rule the others out.
One image is then integrated, and the evidence is that integral times the posterior mean of
``Σ f(gx) / f(x)``, where g runs over the group. Each draw estimates this sum from a single g, which
is chosen by the density that its image of the mode has.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.density import Density, affordable, log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import effective_size, log_mean, resample
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.symmetry.folding import Fold
from marglik.results import Check

# The images that are listed at most, which is all the labellings of eight components.
MOST_IMAGES = 40_320
# The share of the choices that is spread evenly, since the mode alone may misjudge an image.
EVEN_SHARE = 0.05
# The images that are drawn for each posterior draw, if the density is cheap.
PER_DRAW = 8
# The effective share of the draws below which the prior changes too much across the mode.
MIN_EFFICIENCY = 0.2
ADVICE = (
    "The posterior has mirror images (copies of a mode with swapped labels or flipped signs), and "
    "the prior treats them too differently for one to stand for all; order the components, or fix "
    "a sign."
)


@dataclass(frozen=True, eq=False)
class Images:
    """All the `elements` of a fold's group, with the `log_densities` at those images of a mode."""

    fold: Fold
    elements: Array
    log_densities: Array

    @classmethod
    def of(cls, density: Density, fold: Fold, mode: Array) -> Images:
        """The images of one point."""
        elements = fold.elements()
        points = fold.applied(np.tile(mode, (len(elements), 1)), elements)
        return cls(fold, elements, log_joint(density, points))

    @property
    def shares(self) -> Array:
        """Each image's share of the mass, as far as the mode can tell."""
        return softmax(self.log_densities)

    def highest(self, mode: Affine) -> Affine:
        """The Gaussian at the highest image. The group acts linearly, and so on its axes too."""
        vectors = np.vstack([mode.center, mode.scale.T])
        element = self.elements[self.log_densities.argmax()]
        center, *axes = self.fold.applied(vectors, np.tile(element, (len(vectors), 1)))
        return Affine(center, np.transpose(axes))

    def counted(self, density: Density, folded: Integral, rng: np.random.Generator) -> Integral:
        """The whole integral, from that of the folded density, which took all images as equal."""
        n = len(folded.draws)
        repeats = affordable(density, PER_DRAW * n, n) // n
        chances = (1 - EVEN_SHARE) * self.shares + EVEN_SHARE / self.fold.size
        chosen = rng.choice(self.fold.size, repeats * n, p=chances)
        images = self.fold.applied(np.tile(folded.draws, (repeats, 1)), self.elements[chosen])
        log_ratios = log_joint(density, images).reshape(repeats, n) - log_joint(
            density, folded.draws
        )
        log_weights = log_ratios - np.log(chances[chosen] * self.fold.size).reshape(repeats, n)
        by_draw = np.logaddexp.reduce(log_weights, axis=0) - np.log(repeats)
        log_factor, se = log_mean(by_draw)
        efficiency = effective_size(by_draw) / n
        check = Check.at_least("effective share of the images", efficiency, MIN_EFFICIENCY, ADVICE)
        draws = images[resample(log_weights.ravel(), n, rng)]
        whole = replace(folded, value=folded.value + log_factor, draws=draws, logps=None)
        return whole.widened(se * np.sqrt(n / min(n, folded.n_effective))).checked(check)
