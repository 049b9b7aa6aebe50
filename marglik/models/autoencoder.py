"""The generative half of a variational autoencoder, with a prior on the decoder's weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import InferenceData
from marglik.errors import EvidenceError
from marglik.frontend.backends.forward import forward
from marglik.models._layers import layers

_ATTRIBUTE = "_marglik_decoded"


def autoencoder(
    x: ArrayLike,
    n_latent: int,
    hidden: int | Iterable[int] = (),
    *,
    activation: str = "tanh",
    prior_sd: ArrayLike = 1.0,
    noise: float | None = None,
    bias: bool = True,
) -> pm.Model:
    """Each row of `x` is decoded by one network from its own standard normal code ``h``.

    The encoder is no part of the model: ``method="vae"`` fits one to bound the evidence.
    With no hidden layer and Gaussian noise, this is probabilistic PCA.

    Parameters
    ----------
    x
        One row per observation, stored as the Data ``x_obs``.
    n_latent
        The length of a code.
    hidden, activation, prior_sd
        The decoder, as in `mlp`.
    noise
        The known sd of Gaussian noise, stored as the Data ``noise_sd``. None means that `x` holds
        only 0 and 1, and the decoder gives their log odds.
    bias
        Whether the layers have biases.

    References
    ----------
    Kingma and Welling (2014), Auto-encoding variational Bayes.
    Tipping and Bishop (1999), Probabilistic principal component analysis.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import autoencoder
    >>> marglik.Target(autoencoder([[0, 1, 1], [1, 0, 0]], 1)).dim  # 2 codes, 3 weights, 3 biases
    8
    """
    rows = inputs.rows("x", x, 2)
    if noise is None and ((rows != 0) & (rows != 1)).any():
        raise EvidenceError(
            "x has values other than 0 and 1; threshold it, or pass noise for Gaussian data."
        )
    coords = {
        "latent": range(inputs.whole("n_latent", n_latent, 1)),
        "feature": range(rows.shape[1]),
    }
    dims = ("observation", "feature")
    with pm.Model(coords=coords, model=None) as model:
        observed = pm.Data("x_obs", rows, dims=dims)
        codes = pm.Normal("h", dims=("observation", "latent"))
        mean = layers(codes, ("latent", "feature"), hidden, activation, prior_sd, bias)
        if noise is None:
            pm.Bernoulli("x", logit_p=mean, observed=observed, dims=dims)
            mean = pt.sigmoid(mean)
        else:
            sd = pm.Data("noise_sd", inputs.positive("noise", noise))
            pm.Normal("x", mean, sd, observed=observed, dims=dims)
    setattr(model, _ATTRIBUTE, mean)
    return model


def autoencoder_decode(
    model: pm.Model, idata: InferenceData | Mapping[str, ArrayLike], h: ArrayLike
) -> xr.DataArray:
    """The mean of x at each row of codes `h`, for each draw of the decoder in `idata`.

    The result has dims (chain, draw, observation, feature), as in `mlp_predict`.
    """
    if not hasattr(model, _ATTRIBUTE):
        raise EvidenceError("The model has no decoder; pass one made by `autoencoder`.")
    codes, width = inputs.rows("h", h, 2), len(model.coords["latent"])
    if codes.shape[1] != width:
        raise EvidenceError(f"h has {codes.shape[1]} columns; pass codes of length {width}.")
    dims = ("observation", "feature")
    return forward(model, model["h"], getattr(model, _ATTRIBUTE), idata, codes, dims).rename("mean")
