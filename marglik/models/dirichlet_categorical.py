"""A die with a Dirichlet prior."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import Array
from marglik.frontend.closed_form import attach_closed_form
from marglik.models._symbols import SymbolsForm
from marglik.numerics.conjugate.dirichlet_multinomial import DirichletMultinomial


@dataclass(frozen=True)
class _Form(SymbolsForm):
    size: int

    def conjugate(self, data: Mapping[str, Array]) -> DirichletMultinomial:
        prior = inputs.positive("concentration", data["concentration"], self.size)
        return DirichletMultinomial(
            inputs.counts("y", data["y_obs"], self.size), np.broadcast_to(prior, self.size)
        )

    def draw_posterior(
        self, data: Mapping[str, Array], n_draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        return {"p": rng.dirichlet(self.conjugate(data).posterior, n_draws)}


def dirichlet_categorical(
    y: ArrayLike, n_categories: int, *, concentration: ArrayLike = 1.0
) -> pm.Model:
    """The model ``p ~ Dirichlet(concentration)``, ``y ~ Categorical(p)``.

    Its evidence is the probability of the sequence, without the multinomial coefficient.

    Parameters
    ----------
    y
        Categories numbered from 0, stored as the Data ``y_obs``.
    n_categories
        How many there could be. It is part of the model, so it is not read from `y`.
    concentration
        Prior counts: one number, or one per category. Stored as Data. Jeffreys' prior is ½.

    Examples
    --------
    >>> import marglik, math
    >>> from marglik.models import dirichlet_categorical
    >>> model = dirichlet_categorical([0, 2, 2], 3)
    >>> round(math.exp(-marglik.estimate(model, "exact").log_evidence))
    30
    """
    size = inputs.whole("n_categories", n_categories, 2)
    prior = inputs.positive("concentration", concentration, size)
    with pm.Model(coords={"category": range(size)}, model=None) as model:
        observed = pm.Data("y_obs", inputs.counts("y", y, below=size), dims="observation")
        counts = pm.Data("concentration", prior, dims="category" if prior.ndim else None)
        p = pm.Dirichlet("p", counts * np.ones(size), dims="category")
        pm.Categorical("y", p, observed=observed, dims="observation")
    return attach_closed_form(model, _Form(size))
