"""A regression's posterior curve over its data."""

from __future__ import annotations

import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from marglik.plots.style import INK, PALETTE


def plot_fit(ax: Axes, x: ArrayLike, y: ArrayLike, curves: xr.DataArray) -> None:
    """Draw the data, and the mean and central 50% and 95% bands of `curves` (chain, draw, x)."""
    draws = ("chain", "draw")
    for mass, alpha in ((0.95, 0.2), (0.5, 0.35)):
        low, high = curves.quantile([(1 - mass) / 2, (1 + mass) / 2], draws)
        label = f"{mass:.0%} band"
        ax.fill_between(curves["x"], low, high, color=PALETTE[0], alpha=alpha, lw=0, label=label)
    ax.plot(curves["x"], curves.mean(draws), color=PALETTE[0], label="Posterior mean")
    ax.plot(x, y, ".", color=INK, markersize=3.5, label="Data")
