"""What is learnt of a model with latent variables before any of it is sampled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.numerics.budget import Budget
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.search import Outline, outline
from marglik.numerics.optimize.survey import survey


@dataclass(frozen=True)
class Nesting:
    """The density under Laplace's approximation, its outline, and the latents at its mode."""

    density: Collapsed
    outline: Outline
    at_mode: Conditional

    @classmethod
    def of(cls, layout: Layout, rng: np.random.Generator, budget: Budget) -> Nesting | None:
        """None if the latents have no mode to be found."""
        density = Collapsed(layout, rng)
        if not isinstance(density.conditional(density.initial_point), Conditional):
            return None
        found = Outline(())
        if density.dim:
            look = survey(density, rng, budget.n_starts or 0, most=64)
            found = outline(density, look, rng, budget)
        at = density.conditional(found.modes[0].center if found.modes else density.initial_point)
        return cls(density, found, at) if isinstance(at, Conditional) else None

    @property
    def log_mass(self) -> float:
        """The nested Laplace approximation of the log evidence, at the heaviest mode."""
        return self.outline.modes[0].log_mass if self.outline.modes else self.at_mode.log_mass
