"""The picture of what `bayes_factors` returns."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from marglik.errors import EvidenceError
from marglik.plots.results import draw_curves
from marglik.plots.style import GREY, literal


def plot_bayes_factors(
    factors: xr.Dataset,
    ax: Axes | None = None,
    *,
    names: tuple[str, str] = ("the swept model", "the other model"),
) -> Axes:
    """Draw the log Bayes factor along a sweep, and mark where the conclusion flips.

    A dashed line marks each flip, in a band between the points that bracket it. Bars are ±2
    Monte Carlo standard errors, and a hollow marker has failed a check.

    Parameters
    ----------
    factors
        What `bayes_factors` returned, or a selection from it.
    ax
        Where to draw. The default is a new pyplot figure.
    names
        The models in the numerator and the denominator.
    """
    needed = {"log_bf", "se", "reliable", "method"}
    if not isinstance(factors, xr.Dataset) or not needed <= set(factors.variables):
        raise EvidenceError("plot_bayes_factors draws what bayes_factors returns; pass that.")
    along = factors.attrs.get("along")
    along = along if along in factors.dims else None
    ax = draw_curves(factors[["log_bf", "se", "reliable"]].rename(log_bf="value"), ax, along)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    above, below = map(literal, names)
    ax.set_ylabel(f"Log Bayes factor (nats)\nfor {above} against {below}")
    if along is None:
        return ax

    flips = np.stack([factors[name].values.ravel() for name in ("flip", "flip_low", "flip_high")])
    flips = flips[:, ~np.isnan(flips[0])]
    for bracket in np.unique(flips[1:], axis=1).T:  # curves that flip together share a label
        own = flips[0, (bracket == flips[1:].T).all(axis=1)]
        ax.axvspan(*bracket, color=GREY, alpha=0.12, linewidth=0, zorder=0)
        for flip in own:
            ax.axvline(flip, color=GREY, linestyle="--", linewidth=0.8, zorder=0)
        text = " to ".join(dict.fromkeys(f"{flip:.3g}" for flip in (own.min(), own.max())))
        ax.annotate(
            f"flips at {text}",
            (own.mean(), 1),
            (0, 2),
            ax.get_xaxis_transform(),
            ha="center",
            va="bottom",
            textcoords="offset points",
            fontsize="small",
        )
    return ax
