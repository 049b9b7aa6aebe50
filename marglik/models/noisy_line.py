"""A straight line with Gaussian noise, and three rivals for data that break its assumptions."""

from __future__ import annotations

import pymc as pm
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.errors import EvidenceError, quoted
from marglik.models.polynomial import polynomial

NOISES = ("normal", "student_t", "varying", "mixture")


def noisy_line(
    x: ArrayLike,
    y: ArrayLike,
    noise: str = "normal",
    *,
    prior_sd: float = 10.0,
    noise_shape: float = 1.0,
    noise_scale: float = 0.01,
) -> pm.Model:
    """The regression of `y` on ``beta[0] + beta[1] * x``, under one of four kinds of noise.

    When the truth is not in the model, the posterior closes in on the parameters with the least
    KL divergence from it, and credible intervals need not have their stated coverage. Each rival
    contains the normal model, at least as a limit, and gives ``beta`` and ``variance`` the same
    priors. Those suit `x` and `y` of order 1.

    Parameters
    ----------
    x, y
        Stored as the Data ``x`` and ``y_obs``.
    noise
        ``"normal"`` is `polynomial` of degree 1, with its closed forms. ``"student_t"`` has
        unknown degrees of freedom ``nu`` ~ Gamma(2, 0.1). ``"varying"`` multiplies the sd by
        exp(``trend`` × x), with ``trend`` ~ Normal(0, 1). ``"mixture"`` has a line and a variance
        for each of two ``component``s, and a uniform ``weight`` that does not depend on x; its
        labels can be swapped, so its posterior has two equal modes.
    prior_sd
        Of ``beta``, in units of √``variance``.
    noise_shape, noise_scale
        Of the inverse-gamma prior of ``variance``.

    References
    ----------
    White (1982), Maximum likelihood estimation of misspecified models.
    """
    if noise not in NOISES:
        raise EvidenceError(f"noise is {noise!r}; choose one of {quoted(NOISES)}.")
    given = {"prior_sd": prior_sd, "noise_shape": noise_shape, "noise_scale": noise_scale}
    priors = {name: inputs.positive(name, value) for name, value in given.items()}
    if noise == "normal":
        return polynomial(
            x, y, 1, prior_sd=prior_sd, noise_shape=noise_shape, noise_scale=noise_scale
        )

    responses = inputs.rows("y", y)
    lines = {"component": [0, 1]} if noise == "mixture" else {}
    with pm.Model(coords={"term": [0, 1], **lines}, model=None) as model:
        at = pm.Data("x", inputs.rows("x", x, 1, len(responses)), dims="observation")
        data = {"observed": pm.Data("y_obs", responses, dims="observation"), "dims": "observation"}
        spread, shape, scale = (pm.Data(name, value) for name, value in priors.items())
        sd = pm.math.sqrt(pm.InverseGamma("variance", shape, scale, dims=tuple(lines) or None))
        beta = pm.Normal("beta", 0, spread * sd, dims=("term", *lines))
        mean = beta[0] + beta[1] * (at[:, None] if lines else at)
        if noise == "student_t":
            pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, sigma=sd, **data)
        elif noise == "varying":
            pm.Normal("y", mean, sd * pm.math.exp(pm.Normal("trend") * at), **data)
        else:
            weight = pm.Dirichlet("weight", [1.0, 1.0], dims="component")
            pm.NormalMixture("y", weight, mean, sd, **data)
    return model
