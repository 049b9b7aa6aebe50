"""A coin with a Beta prior."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import Array
from marglik.frontend.closed_form import attach_closed_form
from marglik.models._symbols import SymbolsForm
from marglik.numerics.conjugate.dirichlet_multinomial import DirichletMultinomial


class _Form(SymbolsForm):
    def conjugate(self, data: Mapping[str, Array]) -> DirichletMultinomial:
        zeros, ones = (inputs.positive(name, data[name]) for name in ("beta", "alpha"))
        return DirichletMultinomial(
            inputs.counts("y", data["y_obs"], below=2), np.array([zeros, ones])
        )

    def draw_posterior(
        self, data: Mapping[str, Array], n_draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        zeros, ones = self.conjugate(data).posterior
        return {"p": rng.beta(ones, zeros, n_draws)}


def beta_bernoulli(y: ArrayLike, *, alpha: float = 1.0, beta: float = 1.0) -> pm.Model:
    """The model ``p ~ Beta(alpha, beta)``, ``y ~ Bernoulli(p)``.

    Its evidence is the probability of the sequence, which is that of the number of ones divided
    by the binomial coefficient.

    Parameters
    ----------
    y
        Zeros and ones, stored as the Data ``y_obs``.
    alpha, beta
        Prior counts of ones and of zeros, stored as Data. Jeffreys' prior has both at ½.

    Examples
    --------
    >>> import marglik, math
    >>> from marglik.models import beta_bernoulli
    >>> round(math.exp(-marglik.estimate(beta_bernoulli([1, 1, 0]), "exact").log_evidence))
    12
    """
    with pm.Model(model=None) as model:
        observed = pm.Data("y_obs", inputs.counts("y", y, below=2), dims="observation")
        ones = pm.Data("alpha", inputs.positive("alpha", alpha))
        zeros = pm.Data("beta", inputs.positive("beta", beta))
        pm.Bernoulli("y", pm.Beta("p", ones, zeros), observed=observed, dims="observation")
    return attach_closed_form(model, _Form())
