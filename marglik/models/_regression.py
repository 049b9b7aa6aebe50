"""The priors and likelihood that the regression families share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.closed_form import attach_closed_form
from marglik.numerics.codes import gaussian
from marglik.numerics.codes.length import Codes
from marglik.numerics.conjugate.normal_linear import InverseGamma, KnownVariance, Ridge


@dataclass(frozen=True)
class RegressionForm:
    """The closed forms of Gaussian noise. `design` builds the columns from the model's data."""

    design: Callable[[Mapping[str, Array]], Array]

    def log_evidence(self, data: Mapping[str, Array]) -> float:
        """The exact log evidence."""
        return self._fit(data).log_evidence

    def loo(self, data: Mapping[str, Array]) -> Array:
        """The log predictive density of each observation, given all the others."""
        return self._fit(data).loo()

    def draw_posterior(
        self, data: Mapping[str, Array], n_draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Independent draws of the coefficients and, where it is unknown, the noise variance."""
        deviation, variance = self._fit(data).draw(n_draws, rng)
        beta = {"beta": data["prior_mean"] + deviation}
        return beta if "noise_sd" in data else {"variance": variance, **beta}

    def codes(self, data: Mapping[str, Array]) -> Codes:
        """The codes for a linear regression."""
        return gaussian.codes(self._fit(data), data["y_obs"])

    def _fit(self, data: Mapping[str, Array]) -> Ridge:
        y = inputs.rows("y", data["y_obs"])
        design = inputs.rows("The design", self.design(data), 2, len(y))
        d = design.shape[1]
        centred = y - design @ np.broadcast_to(
            inputs.setting("prior_mean", data["prior_mean"], d), d
        )
        prior_sd = np.broadcast_to(inputs.positive("prior_sd", data["prior_sd"], d), d)
        if "noise_sd" in data:
            sd = float(inputs.positive("noise_sd", data["noise_sd"]))
            return Ridge(design, centred, prior_sd / sd, KnownVariance(sd**2))
        shape, scale = (float(inputs.positive(k, data[k])) for k in ("noise_shape", "noise_scale"))
        return Ridge(design, centred, prior_sd, InverseGamma(shape, scale))


def regression(
    model: pm.Model,
    design: Any,
    form: RegressionForm,
    y: Array,
    *,
    noise: float | str,
    prior_sd: Any,
    prior_mean: Any,
    noise_shape: float,
    noise_scale: float,
    nu: float,
) -> pm.Model:
    """Finish a model that has the dims ``observation`` and ``term``, and the tensor `design`."""
    d = len(model.coords["term"])
    if isinstance(noise, str) and noise not in ("unknown", "student_t"):
        raise EvidenceError(
            f"noise is {noise!r}; pass the known standard deviation, 'unknown' or 'student_t'."
        )

    def per_term(name: str, values: Array) -> Any:
        return pm.Data(name, values, dims="term" if values.ndim else None)

    with model:
        observed = pm.Data("y_obs", y, dims="observation")
        centre = per_term("prior_mean", inputs.setting("prior_mean", prior_mean, d))
        spread = per_term("prior_sd", inputs.positive("prior_sd", prior_sd, d))
        if isinstance(noise, str):
            shape = pm.Data("noise_shape", inputs.positive("noise_shape", noise_shape))
            scale = pm.Data("noise_scale", inputs.positive("noise_scale", noise_scale))
            sd = pm.math.sqrt(pm.InverseGamma("variance", shape, scale))
            spread = spread * sd
        else:
            sd = pm.Data("noise_sd", inputs.positive("noise", noise))
        mean = design @ pm.Normal("beta", centre, spread, dims="term")
        if noise == "student_t":
            tails = pm.Data("nu", inputs.positive("nu", nu))
            pm.StudentT("y", nu=tails, mu=mean, sigma=sd, observed=observed, dims="observation")
            return model
        pm.Normal("y", mean, sd, observed=observed, dims="observation")
    return attach_closed_form(model, form)
