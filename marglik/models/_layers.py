"""The dense layers that the network families share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from marglik import inputs
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.ops import Tensor

ACTIVATIONS = {
    "tanh": pt.tanh,
    "softplus": pt.softplus,
    "relu": lambda x: pt.maximum(x, 0.0),
}


def layers(
    signal: Tensor,
    dims: Sequence[str | None],
    hidden: int | Iterable[int],
    activation: str,
    prior_sd: Any,
    bias: bool = True,
) -> Tensor:
    """Add the variables ``w0``, ``b0``, ``w1``, … to the current model; return the last layer.

    `dims` names the columns of `signal` and of the result; None makes the result a vector.
    """
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise EvidenceError(f"activation is {activation!r}; choose one of {quoted(ACTIVATIONS)}.")
    sizes = hidden if isinstance(hidden, Iterable) else [hidden]
    units = {
        f"hidden{i}": range(inputs.whole("A hidden size", size, 1)) for i, size in enumerate(sizes)
    }
    spread = inputs.positive("prior_sd", prior_sd, len(units) + 1)
    pm.modelcontext(None).add_coords(
        units | ({"layer": range(len(units) + 1)} if spread.ndim else {})
    )
    scale = pm.Data("prior_sd", spread, dims="layer" if spread.ndim else None)
    for i, (before, after) in enumerate(pairwise([dims[0], *units, dims[1]])):
        sd, outputs = scale[i] if spread.ndim else scale, (after,) if after else ()
        signal = ACTIVATIONS[activation](signal) if i else signal
        signal = signal @ pm.Normal(f"w{i}", 0, sd, dims=(before, *outputs))
        if bias:
            signal += pm.Normal(f"b{i}", 0, sd, dims=outputs or None)
    return signal
