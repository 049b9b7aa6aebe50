"""A Bayesian multilayer perceptron, for regression or classification."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.frontend.backends.forward import forward
from marglik.models._layers import layers

_ATTRIBUTE = "_marglik_prediction"


def mlp(
    x: ArrayLike,
    y: ArrayLike,
    hidden: int | Iterable[int] = (),
    *,
    n_classes: int | None = None,
    activation: str = "tanh",
    prior_sd: ArrayLike = 1.0,
    noise: float | str = "unknown",
    noise_shape: float = 2.0,
    noise_scale: float = 0.5,
) -> pm.Model:
    """A dense network with weights ``w0, w1, …`` and biases ``b0, b1, …``, all Normal(0, sd).

    Penalising the sum of squared weights by λ/2 is the prior with sd 1/√λ, so the evidence
    chooses the weight decay. With a hidden layer the weights are not identified: swapping two
    units changes no prediction. Judge such a posterior by its predictions, never by its weights.

    Parameters
    ----------
    x
        One row per observation, stored as the Data ``x``. A vector is one feature.
    y
        Responses, or classes numbered from 0, stored as the Data ``y_obs``.
    hidden
        The size of each hidden layer. With none, the model is a linear or softmax regression.
    n_classes
        How many classes there could be, for a softmax output. None means regression.
    activation
        ``"tanh"``, ``"softplus"`` or ``"relu"``. With ReLU, `gd` and `sgld` give no bound.
    prior_sd
        One number, or one per layer of weights, the output layer included. A layer's biases
        share it. Stored as Data.
    noise, noise_shape, noise_scale
        For regression: the known sd, stored as the Data ``noise_sd``; or ``"unknown"``, which
        adds the variable ``variance`` with an inverse-gamma prior of that shape and scale.

    References
    ----------
    MacKay (1992), A practical Bayesian framework for backpropagation networks.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import mlp
    >>> marglik.Target(mlp([[0, 1], [1, 0]], [0, 1], [5], n_classes=2)).dim
    27
    """
    if n_classes is None:
        responses, coords = inputs.rows("y", y), {}
    else:
        coords = {"class": range(inputs.whole("n_classes", n_classes, 2))}
        responses = inputs.counts("y", y, below=n_classes)
    if isinstance(noise, str) and noise != "unknown":
        raise EvidenceError(f"noise is {noise!r}; pass the known standard deviation or 'unknown'.")
    features = _features(x, len(responses))
    with pm.Model(coords=coords | {"feature": range(features.shape[1])}, model=None) as model:
        signal = pm.Data("x", features, dims=("observation", "feature"))
        observed = pm.Data("y_obs", responses, dims="observation")
        dims = ("feature", "class" if n_classes else None)
        prediction = layers(signal, dims, hidden, activation, prior_sd)
        if n_classes:
            prediction = pt.special.softmax(prediction, axis=-1)
            pm.Categorical("y", prediction, observed=observed, dims="observation")
        else:
            if isinstance(noise, str):
                shape = pm.Data("noise_shape", inputs.positive("noise_shape", noise_shape))
                scale = pm.Data("noise_scale", inputs.positive("noise_scale", noise_scale))
                sd = pt.sqrt(pm.InverseGamma("variance", shape, scale))
            else:
                sd = pm.Data("noise_sd", inputs.positive("noise", noise))
            pm.Normal("y", prediction, sd, observed=observed, dims="observation")
    setattr(model, _ATTRIBUTE, prediction)
    return model


def mlp_predict(
    model: pm.Model, idata: InferenceData | Mapping[str, ArrayLike], x: ArrayLike
) -> xr.DataArray:
    """Each draw's noiseless response, or class probabilities, at new `x`.

    The result has dims (chain, draw, observation), and ``class`` for a classifier. Its mean over
    the draws is the posterior prediction. The model and its data stay as they are.

    Parameters
    ----------
    model
        A model made by `mlp`.
    idata
        Its posterior, from ``pm.sample`` or an `Estimate`. Arrays by variable name, with draws
        along their first axis, also serve; the result then has no ``chain``.
    x
        New rows of the model's features.
    """
    if not hasattr(model, _ATTRIBUTE):
        raise EvidenceError("The model is not a network; pass one made by `mlp`.")
    features, width = _features(x), len(model.coords["feature"])
    if features.shape[1] != width:
        raise EvidenceError(
            f"x has {features.shape[1]} columns and the network has {width} features; pass rows "
            "like those that it was built with."
        )
    output = getattr(model, _ATTRIBUTE)
    dims = ("observation", "class")[: output.ndim]
    return forward(model, model["x"], output, idata, features, dims).rename("prediction")


def _features(x: ArrayLike, n: int | None = None) -> Array:
    array = inputs.finite("x", x)
    return inputs.rows("x", array[:, None] if array.ndim == 1 else array, 2, n)
