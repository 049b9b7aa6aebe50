"""The network's evidence, its stand-ins and its predictive scores, against the prior sd."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marglik.plots.style import INK, PALE, literal, method_style, new_figure, plot_method
from marglik.studies._networks import sd_axis
from marglik.studies._runs import hollow_key, plot_runs

# How far below the peak the close view of the evidence reaches, in nats.
CLOSE_VIEW = 60


def network_figure(data: xr.Dataset, test: xr.Dataset) -> Figure:
    """The true curve near its peak, every criterion, and the scores on unseen images."""
    is_traced = bool(data["path_relative"].notnull().any())
    figure, (*_, criteria, scores) = new_figure(1, 2 + is_traced, height=3.9)
    handles: list[Any] = _truth(figure.axes[0], criteria, data) if is_traced else []
    evidences = data.drop_sel({"method": "kfold"}, errors="ignore")
    for name in evidences["method"].values:
        run = evidences.sel({"method": name})
        handles.append(plot_runs(criteria, run["value"], name, run["reliable"]))
    peaks = evidences["value"].max("prior_sd")
    top = np.nanmax([peaks.max(), data["path_value"].max()])
    depth = max(1.7 * (top - float(peaks.min())), CLOSE_VIEW)
    criteria.set(
        title="Approximations" if is_traced else "All criteria", ylabel="Log evidence (nats)"
    )
    criteria.set_ylim(top - depth, top + 0.05 * depth)

    look: dict[str, Any] = {"color": INK, "marker": "s", "linestyle": "--", "elinewidth": 0.8}
    bars = 2 * test["cost_se"].fillna(0)
    handles.append(
        scores.errorbar(data["prior_sd"], test["score"], bars, label="test images", **look)
    )
    if "kfold" in data["method"]:
        folds = data.sel({"method": "kfold"})
        each = folds["value"] / data.attrs["n_train"]
        handles.append(plot_runs(scores, each, "kfold, fitted by advi", folds["reliable"]))
    scores.set(title="Unseen images", ylabel="Predictive score (nats per image)")
    sds = data["prior_sd"].values
    for ax in (*figure.axes,):
        sd_axis(ax, sds[:: 1 + len(sds) // 6])
    figure.legend(handles=[*handles, hollow_key()], loc="outside lower center", ncols=3)
    figure.suptitle(f"{literal(data.attrs['images'])}; {data.attrs['hidden']} hidden units")
    return figure


def _truth(close: Axes, criteria: Axes, data: xr.Dataset) -> list[Any]:
    """Draw the true curve in both panels, and return its entries for the legend."""
    sds, relative = data["prior_sd"].values, data["path_relative"].values
    look: dict[str, Any] = {"reliable": data["path_reliable"], "label": "evidence, from its slope"}
    line = plot_method(criteria, sds, data["path_value"], "path", **look)
    plot_method(close, sds, relative, "path", se=data["path_relative_se"], linestyle="", **look)
    # Each point has its slope too, so the curve between the points is known well.
    spline = scipy.interpolate.CubicHermiteSpline(np.log(sds), relative, sds * data["path_slope"])
    fine = np.geomspace(sds[0], sds[-1], 200)
    close.plot(fine, spline(np.log(fine)), color=method_style("path")["color"])
    ends = float(data["path_best_low"]), float(data["path_best_high"])
    band = close.axvspan(*ends, color=PALE, linewidth=0, label="95% interval of the peak")
    close.set(title="The evidence", ylabel="Log evidence − highest (nats)")
    close.set_ylim(-CLOSE_VIEW, spline(np.log(fine)).max() + CLOSE_VIEW / 12)
    return [line, band]
