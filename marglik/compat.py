"""Everything that differs between PyMC 5 with ArviZ 0.x and PyMC 6 with ArviZ 1.x."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import NDArray

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # ArviZ 0.23 announces its successor
    import arviz as az

Array: TypeAlias = NDArray[Any]
InferenceData: TypeAlias = Any  # arviz.InferenceData on ArviZ 0.x, xarray.DataTree on 1.x

ARVIZ_0 = version("arviz").startswith("0.")
PYMC_5 = version("pymc").startswith("5.")


def container(groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """Put groups such as ``posterior`` into the installed ArviZ's container."""
    return az.InferenceData(**groups) if ARVIZ_0 else xr.DataTree.from_dict(dict(groups))


def groups(idata: InferenceData) -> dict[str, xr.Dataset]:
    """Take the groups out of either container."""
    if isinstance(idata, xr.DataTree):
        return {name: child.to_dataset() for name, child in idata.children.items()}
    return {name: idata[name] for name in idata.groups()}


def psis(log_weights: Array) -> tuple[Array, Array]:
    """Pareto-smooth log weights along the last axis; return them normalised, and Pareto k."""
    with np.errstate(all="ignore"):
        if ARVIZ_0:
            smoothed, k = az.psislw(log_weights)
        else:
            from arviz_stats.base import array_stats

            smoothed, k = array_stats.psislw(-log_weights)  # it expects log likelihoods
    return np.asarray(smoothed), np.asarray(k)


def ess(draws: Array, method: str = "bulk") -> float:
    """Effective sample size of one quantity, from draws shaped (chain, draw)."""
    return float(az.ess(draws, method=method))


def rhat(draws: Array) -> float:
    """Rank-normalised split R-hat of one quantity, from draws shaped (chain, draw)."""
    return float(az.rhat(draws))
