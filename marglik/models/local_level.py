"""A level that follows a random walk, observed with noise."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.graph.ops import Tensor
from marglik.models._latent import coordinates, noise_sd


def local_level(
    y: ArrayLike,
    *,
    step: float | str = "unknown",
    step_scale: float = 1.0,
    prior_sd: float = 1.0,
    prior_mean: float = 0.0,
    noise: float | str = "unknown",
    noise_shape: float = 2.0,
    noise_scale: float = 0.5,
) -> pm.Model:
    """The model ``level[t] ~ Normal(level[t - 1], step_sd)``, ``y[t] ~ Normal(level[t], sd)``.

    Its Bayes factor against ``step=0`` asks whether the level moves at all, and depends on
    `step_scale` however long the series is. The defaults suit data of order 1.

    Parameters
    ----------
    y
        One value per time, in order and one step apart. NaN or a mask marks a gap, which has a
        ``level`` but adds nothing to the likelihood. The values that were seen are the Data
        ``y_obs``, and their positions are the Data ``time_index``. A Series' index becomes the
        coords of the dim ``time``; it does not set the spacing.
    step, step_scale
        The known sd of a step, stored as the Data ``step_sd``; or ``"unknown"``, which makes
        ``step_sd`` a variable whose half-normal prior has the Data ``step_scale``. With 0,
        ``level`` is one number for all times.
    prior_sd, prior_mean
        Of the normal prior of the first level, in the units of `y`. Stored as Data.
    noise, noise_shape, noise_scale
        The known sd, stored as the Data ``noise_sd``; or ``"unknown"``, which adds the variable
        ``variance`` with an inverse-gamma prior of that shape and scale.

    References
    ----------
    Durbin and Koopman (2012), Time Series Analysis by State Space Methods, chapter 2.

    Examples
    --------
    >>> import marglik, math
    >>> from marglik.models import local_level
    >>> target = marglik.Target(local_level([0.2, 0.5, math.nan, 1.1]))
    >>> target.dim, target.n_observations  # 4 levels, the steps' sd and the noise variance
    (6, 3)
    """
    values, seen = _series(y)
    times = coordinates(y.index) if isinstance(y, pd.Series) else range(len(seen))
    with pm.Model(coords={"time": times}, model=None) as model:
        observed = pm.Data("y_obs", values, dims="observation")
        centre = pm.Data("prior_mean", inputs.setting("prior_mean", prior_mean))
        spread = pm.Data("prior_sd", inputs.positive("prior_sd", prior_sd))
        if (step_sd := _step_sd(step, step_scale)) is None:
            mean = pm.Normal("level", centre, spread)
        else:
            first = pm.Normal.dist(centre, spread)
            level = pm.GaussianRandomWalk(
                "level", sigma=step_sd, init_dist=first, steps=len(seen) - 1, dims="time"
            )
            mean = level[pm.Data("time_index", np.flatnonzero(seen), dims="observation")]
        sd = noise_sd(noise, noise_shape, noise_scale)
        pm.Normal("y", mean, sd, observed=observed, dims="observation")
    return model


def _step_sd(step: float | str, step_scale: float) -> Tensor | None:
    """Add the sd of a step to the current model, unless the level does not move."""
    if isinstance(step, str) and step == "unknown":
        scale = pm.Data("step_scale", inputs.positive("step_scale", step_scale))
        return pm.HalfNormal("step_sd", scale)
    if isinstance(step, str) or (known := inputs.setting("step", step)) < 0:
        raise EvidenceError(
            f"step is {step!r}; pass the known standard deviation, 0 for a constant level, "
            "or 'unknown'."
        )
    return pm.Data("step_sd", known) if known else None


def _series(y: Any) -> tuple[Array, Array]:
    """The values that were seen, and a mask of the times at which they were."""
    cells = np.ma.array(y, dtype=object)
    if cells.ndim != 1 or len(cells) < 2:
        raise EvidenceError(
            f"y has shape {cells.shape}; pass a 1-dimensional series of two times or more."
        )
    seen = ~(np.ma.getmaskarray(cells) | pd.isna(cells.data))
    if not seen.any():
        raise EvidenceError("Every value of y is missing; pass a series with an observed value.")
    if np.isin(cells.data[seen], [np.inf, -np.inf]).any():
        raise EvidenceError("y has an infinite value; replace it, with NaN if it marks a gap.")
    return inputs.rows("y", cells.data[seen].tolist()), seen
