"""The noise and the labels that the families with latent effects share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import pandas as pd
import pymc as pm

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.frontend.graph.ops import Tensor


def noise_sd(noise: float | str, noise_shape: float, noise_scale: float) -> Tensor:
    """Add the known sd, or an inverse-gamma ``variance``, to the current model; return the sd."""
    if not isinstance(noise, str):
        return pm.Data("noise_sd", inputs.positive("noise", noise))
    if noise != "unknown":
        raise EvidenceError(f"noise is {noise!r}; pass the known standard deviation or 'unknown'.")
    shape = pm.Data("noise_shape", inputs.positive("noise_shape", noise_shape))
    scale = pm.Data("noise_scale", inputs.positive("noise_scale", noise_scale))
    return pm.math.sqrt(pm.InverseGamma("variance", shape, scale))


def coordinates(labels: Iterable[Hashable]) -> list[Hashable]:
    """Labels that ArviZ can index and save: all numbers, all dates, or else all text."""
    labels = list(labels)
    index = pd.Index(labels, tupleize_cols=False)
    if index.dtype.kind in "iuf":
        return labels
    if index.dtype.kind == "M" and getattr(index, "tz", None) is None:
        return list(index.to_numpy("datetime64[ns]"))
    text: list[Hashable] = [str(label) for label in labels]
    # 1 and "1" are two labels, and must not print alike.
    return text if len(set(text)) == len(set(labels)) else [repr(label) for label in labels]
