"""Polynomial regression in one variable."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike

from marglik import compat, inputs
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.models._regression import RegressionForm, regression

_ATTRIBUTE = "_marglik_basis"


@dataclass(frozen=True)
class _Basis:
    """The polynomials p₀ = 1 and pₖ₊₁ = ((x − a) pₖ − b pₖ₋₁) / c, with one (a, b, c) a step."""

    steps: tuple[tuple[float, float, float], ...]

    def columns(self, x: Any, xp: Any = np) -> Any:
        """The design at `x`, as an array or, with ``xp=pytensor.tensor``, as a graph."""
        terms = [xp.zeros_like(x), xp.ones_like(x)]
        for a, b, c in self.steps:
            terms.append(((x - a) * terms[-1] - b * terms[-2]) / c)
        return xp.stack(terms[1:], axis=1)

    def __call__(self, data: Mapping[str, Array]) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            design = self.columns(inputs.rows("x", data["x"]))
        if not np.isfinite(design).all():
            raise EvidenceError(
                f"x overflows in a polynomial of degree {len(self.steps)}; rescale x."
            )
        return design


def _orthogonal(x: Array, degree: int) -> _Basis:
    """Polynomials that are orthogonal over `x` with mean square 1, by Stieltjes' recurrence."""
    if (distinct := len(np.unique(x))) <= degree:
        raise EvidenceError(
            f"An orthogonal basis of degree {degree} needs {degree + 1} distinct values of x, "
            f"and there are {distinct}; lower the degree or add rows."
        )
    steps: list[tuple[float, float, float]] = []
    previous, current, b = np.zeros_like(x), np.ones_like(x), 0.0
    for _ in range(degree):
        a = np.mean(x * current**2)
        following = (x - a) * current - b * previous
        c = np.sqrt(np.mean(following**2))
        steps.append((a, b, c))
        previous, current, b = current, following / c, c
    return _Basis(tuple(steps))


def polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    basis: str = "monomial",
    noise: float | str = "unknown",
    prior_sd: ArrayLike = 1.0,
    prior_mean: ArrayLike = 0.0,
    noise_shape: float = 2.0,
    noise_scale: float = 0.5,
    nu: float = 4.0,
) -> pm.Model:
    """A polynomial in `x` with coefficients ``beta``, plus noise.

    Both bases span the same curves, but independent priors on their coefficients are different
    priors on curves, so their evidences differ.

    Parameters
    ----------
    x, y
        One value each per observation, stored as the Data ``x`` and ``y_obs``.
    degree
        The highest power; ``beta`` has ``degree + 1`` terms.
    basis
        ``"monomial"`` is 1, x, x², …. ``"orthogonal"`` has columns that are orthogonal over the
        given `x` with mean square 1, so the model does not depend on the units or origin of `x`.
        The polynomials stay as they are when ``pm.set_data`` changes ``x``.
    noise, prior_sd, prior_mean, noise_shape, noise_scale, nu
        As in `linear_gaussian`. `noise` is the known sd, ``"unknown"`` or ``"student_t"``; with
        the last two, `prior_sd` is in units of the noise sd.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import polynomial
    >>> model = polynomial([0, 1, 2], [0.5, 1.0, 1.5], 0, noise=1.0)
    >>> round(marglik.estimate(model, "exact").log_evidence, 4)
    -4.075
    """
    responses = inputs.rows("y", y)
    places = inputs.rows("x", x, n=len(responses))
    degree = inputs.whole("degree", degree, 0)
    if basis not in ("monomial", "orthogonal"):
        raise EvidenceError(f"basis is {basis!r}; choose 'monomial' or 'orthogonal'.")
    terms = _orthogonal(places, degree) if basis == "orthogonal" else _Basis(((0, 0, 1),) * degree)
    terms({"x": places})  # refuses an overflow now
    with pm.Model(coords={"term": range(degree + 1)}, model=None) as model:
        design = terms.columns(pm.Data("x", places, dims="observation"), pt)
    setattr(model, _ATTRIBUTE, terms)
    return regression(
        model,
        design,
        RegressionForm(terms),
        responses,
        noise=noise,
        prior_sd=prior_sd,
        prior_mean=prior_mean,
        noise_shape=noise_shape,
        noise_scale=noise_scale,
        nu=nu,
    )


def polynomial_curve(model: pm.Model, idata: InferenceData, x: ArrayLike) -> xr.DataArray:
    """The noiseless curve of each posterior draw at new `x`, with dims (chain, draw, x).

    Parameters
    ----------
    model
        A model made by `polynomial`.
    idata
        Its posterior, from ``pm.sample`` or an `Estimate`.
    x
        Where to evaluate the curve.
    """
    if not hasattr(model, _ATTRIBUTE):
        raise EvidenceError("The model is not a polynomial; pass one made by `polynomial`.")
    places = inputs.rows("x", x)
    design = getattr(model, _ATTRIBUTE)({"x": places})
    groups = compat.groups(idata) if hasattr(idata, "groups") else {}
    beta = groups.get("posterior", xr.Dataset()).get("beta")
    if beta is None or beta.sizes.get("term") != design.shape[1]:
        raise EvidenceError(
            f"idata has no posterior of 'beta' with {design.shape[1]} terms; "
            "pass draws of this model."
        )
    return xr.dot(beta, xr.DataArray(design, {"x": places}, ("x", "term")), dim="term").rename(
        "curve"
    )
