"""From a seed to a model with known answers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm

from .density import TOLERANCE, density_gap
from .designs import draw_recipe
from .quadrature import NotConverged, Truth
from .recipe import Recipe

ATTEMPTS = 20


@dataclass(frozen=True)
class Problem:
    """A generated model. `redraws` counts those of its seed whose truth did not converge."""

    seed: int
    recipe: Recipe
    truth: Truth
    redraws: int

    @cached_property
    def model(self) -> pm.Model:
        return self.recipe.build()

    @property
    def description(self) -> str:
        return str(self.recipe)

    @property
    def log_evidence(self) -> float:
        """That of the normalised prior."""
        return self.truth.log_evidence

    @property
    def loo(self) -> float:
        """The exact leave-one-out score, summed over the rows that are not missing."""
        return self.truth.loo

    @cached_property
    def density_is_right(self) -> bool:
        """Whether PyMC's log density agrees with SciPy's across the posterior."""
        return density_gap(self.recipe, self.truth.points) <= TOLERANCE


def generate(seed: int) -> Problem:
    """The model of this seed, which is the same whatever the version of PyMC."""
    for attempt in range(ATTEMPTS):
        with np.errstate(all="ignore"):
            recipe = draw_recipe(np.random.default_rng([seed, attempt]))
        try:
            return Problem(seed, recipe, recipe.truth(), attempt)
        except NotConverged:
            continue
    raise NotConverged(f"none of {ATTEMPTS} models from seed {seed} has a truth that converges")
