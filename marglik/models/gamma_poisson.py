"""Counts with one rate and a Gamma prior."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import Array
from marglik.frontend.closed_form import attach_closed_form
from marglik.numerics.codes import poisson
from marglik.numerics.codes.length import Codes
from marglik.numerics.conjugate.gamma_poisson import GammaPoisson


class _Form:
    def log_evidence(self, data: Mapping[str, Array]) -> float:
        return _counts(data).log_evidence

    def loo(self, data: Mapping[str, Array]) -> Array:
        return _counts(data).loo()

    def draw_posterior(
        self, data: Mapping[str, Array], n_draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        shape, rate = _counts(data).posterior
        return {"rate": rng.gamma(shape, 1 / rate, n_draws)}

    def codes(self, data: Mapping[str, Array]) -> Codes:
        return poisson.codes(_counts(data))


def _counts(data: Mapping[str, Array]) -> GammaPoisson:
    y = inputs.counts("y", data["y_obs"])
    exposure = np.broadcast_to(inputs.positive("exposure", data["exposure"], len(y)), len(y))
    alpha, beta = (float(inputs.positive(name, data[name])) for name in ("alpha", "beta"))
    return GammaPoisson(y, exposure, alpha, beta)


def gamma_poisson(
    y: ArrayLike, *, alpha: float = 1.0, beta: float = 1.0, exposure: ArrayLike = 1.0
) -> pm.Model:
    """The model ``rate ~ Gamma(alpha, beta)``, ``y ~ Poisson(rate * exposure)``.

    Parameters
    ----------
    y
        Counts, stored as the Data ``y_obs``.
    alpha, beta
        The prior's shape and inverse scale: `alpha` events in an exposure of `beta`. Stored
        as Data.
    exposure
        The time or area behind each count: one number, or one per observation. Stored as Data.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import gamma_poisson
    >>> round(marglik.estimate(gamma_poisson([3]), "exact").log_evidence, 4)
    -2.7726
    """
    events = inputs.counts("y", y)
    extent = inputs.positive("exposure", exposure, len(events))
    with pm.Model(model=None) as model:
        observed = pm.Data("y_obs", events, dims="observation")
        exposed = pm.Data("exposure", extent, dims="observation" if extent.ndim else None)
        shape = pm.Data("alpha", inputs.positive("alpha", alpha))
        inverse_scale = pm.Data("beta", inputs.positive("beta", beta))
        rate = pm.Gamma("rate", shape, inverse_scale)
        pm.Poisson("y", rate * exposed, observed=observed, dims="observation")
    return attach_closed_form(model, _Form())
