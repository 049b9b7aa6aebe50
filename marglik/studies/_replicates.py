"""Summaries over the dim ``replicate``."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes


def standard_error(values: xr.DataArray) -> xr.DataArray:
    """That of the mean over replicates."""
    return values.std("replicate", ddof=1) / np.sqrt(values.sizes["replicate"])


def plot_mean(ax: Axes, values: xr.DataArray, label: str, **style: Any) -> None:
    """The mean over replicates against the one other dim, with bars of ±2 se."""
    mean = values.mean("replicate")
    style = {"marker": "o", "elinewidth": 0.8, **style}
    ax.errorbar(mean[mean.dims[0]], mean, 2 * standard_error(values), label=label, **style)
