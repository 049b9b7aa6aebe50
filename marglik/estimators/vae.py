"""The doubly variational bound of a variational autoencoder."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.estimators._shared import by_gaussian, refuse_unless_continuous
from marglik.frontend import Target
from marglik.frontend.minibatch import latent_block, traced
from marglik.numerics.budget import Budget
from marglik.numerics.variational import amortised
from marglik.results import Estimate


def vae(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    encoder: int | Iterable[int] = 64,
    max_steps: int = 50_000,
    batch_size: int | None = None,
    dtype: str = "float64",
) -> Estimate:
    """Bound the log evidence of a model with a latent code hᵢ for each row xᵢ, and weights w.

    ``log Z ≥ E_q(w) Σᵢ [E_q(h|xᵢ) log p(xᵢ | h, w) − KL(q(h|xᵢ) ‖ p(h))] − KL(q(w) ‖ p(w))``.
    Both q are factorised Gaussians, and a tanh network, the encoder, gives q(h|xᵢ). Its weights
    are only a way to write q, so they have no prior. Without q(w), as an autoencoder is usually
    trained, this would bound a likelihood and not the evidence.

    The value is estimated from fresh draws, on all the data and in float64. ``details`` holds
    the encoder, which `encode` applies to new rows.

    Parameters
    ----------
    encoder
        The size of each of the encoder's hidden layers.
    max_steps, batch_size, dtype
        As in `advi`.

    References
    ----------
    Kingma and Welling (2014), Auto-encoding variational Bayes.
    """
    refuse_unless_continuous(target, "vae")
    latent, n_rows = latent_block(target)
    sizes = encoder if isinstance(encoder, Iterable) else [encoder]
    hidden = [inputs.whole("A size in encoder", size, 1) for size in sizes]
    max_steps = inputs.whole("max_steps", max_steps, 1)
    batched = traced(target, batch_size, dtype, latent)

    rows = np.concatenate([x.reshape(n_rows, -1) for x in target.observed.values()], axis=1)
    center = rows.mean(axis=0)
    scale = (rows - center).std() or 1.0  # one for all, or a pixel that is seldom on would shout
    fit, gaussian = amortised.fit(
        batched, latent, (rows - center) / scale, hidden, max_steps, rng, budget.share(0.9)
    )
    result = by_gaussian(target, "vae", fit, gaussian, rng, budget)
    details = result.details.assign(encoder_center=("encoder_unit0", center), encoder_scale=scale)
    for i, (weight, bias) in enumerate(fit.q.encoder):
        details[f"encoder_w{i}"] = (f"encoder_unit{i}", f"encoder_unit{i + 1}"), weight
        details[f"encoder_b{i}"] = f"encoder_unit{i + 1}", bias
    return replace(result, details=details)


def encode(result: Estimate, x: ArrayLike) -> xr.Dataset:
    """The ``mean`` and ``sd`` of each new row's code, in unconstrained coordinates.

    `result` comes from ``method="vae"``. A row of `x` has the observed variables side by side.
    """
    details = result.details if isinstance(result, Estimate) else xr.Dataset()
    if "encoder_center" not in details:
        raise EvidenceError("The result holds no encoder; pass one made by method='vae'.")
    rows, center = inputs.rows("x", x, 2), details["encoder_center"].to_numpy()
    if rows.shape[1] != len(center):
        raise EvidenceError(f"x has {rows.shape[1]} columns; pass rows of length {len(center)}.")
    count = sum(str(name).startswith("encoder_w") for name in details)
    layers = [
        (details[f"encoder_w{i}"].to_numpy(), details[f"encoder_b{i}"].to_numpy())
        for i in range(count)
    ]
    mean, log_sd = amortised.encoded(layers, (rows - center) / float(details["encoder_scale"]))
    dims = ("observation", "latent")
    return xr.Dataset({"mean": (dims, mean), "sd": (dims, np.exp(log_sd))})
