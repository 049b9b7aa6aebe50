"""The study's two figures, and the quantities that they show."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.lines import Line2D

from marglik.estimators._approximation import TOLERANCE
from marglik.plots.style import GREY, PALE, method_style, new_figure, plot_method
from marglik.studies._replicates import standard_error
from marglik.study import Plot

LOOKS: dict[str, dict[str, Any]] = {
    "evidence": method_style("exact") | {"marker": "o", "label": "Log evidence (exact)"},
    "LOO": method_style("loo") | {"label": "LOO (exact)"},
}


def picked(data: xr.Dataset) -> xr.DataArray:
    """Whether each structure has the highest score."""
    return data["score"].idxmax("structure") == data["structure"]


def differences(data: xr.Dataset) -> xr.DataArray:
    """Each structure's score less that of the true one, on the same data."""
    return data["score"] - data["score"].sel(structure=data["truth"]).drop_vars("structure")


def laplace_errors(data: xr.Dataset) -> xr.Dataset:
    """Laplace less ``auto`` on each data set, with the mean and se of those that have both."""
    value = data["value"]
    error = value.sel({"method": "laplace"}, drop=True) - value.sel({"method": "auto"}, drop=True)
    se = error.std("data_set", ddof=1) / np.sqrt(error.count("data_set"))
    return xr.Dataset({"error": error, "mean": error.mean("data_set"), "se": se})


def selection(data: xr.Dataset) -> Plot:
    """The mean scores and the picks, for each true structure."""
    names = data["structure"].values
    places = np.arange(len(names))
    figure, axes = new_figure(2, len(names), height=5.0, sharex=True, sharey="row")
    rows = differences(data), 100.0 * picked(data)
    for row, values in zip(axes, rows, strict=True):
        for ax, place, truth in zip(row, places, names, strict=True):
            ax.axvspan(place - 0.4, place + 0.4, color=PALE, alpha=0.5, linewidth=0)
            ax.axhline(0, color=GREY, linewidth=0.6)
            for shift, (criterion, look) in zip((-0.13, 0.13), LOOKS.items(), strict=True):
                one = values.sel(truth=truth, criterion=criterion)
                mean, bar = one.mean("replicate"), 2 * standard_error(one)
                ax.errorbar(places + shift, mean, bar, elinewidth=0.8, **look | {"markersize": 3.5})
            ax.set_xticks(places, names, rotation=35, ha="right", rotation_mode="anchor")
    for top, bottom, truth in zip(*axes, names, strict=True):
        top.set_title(f"Truth: {truth}")
        bottom.set_xlabel("Structure fitted")
    first = axes[0, 0]
    first.set_yscale("symlog", linthresh=1)
    first.set_yticks([0, -0.5, -1, -2, -5, -10, -20])
    first.yaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))
    first.set(ylabel="Mean score minus the\ntrue structure's (nats)", ylim=(-40, 0.3))
    axes[1, 0].set(ylabel="Picked (% of data sets)", ylim=(-4, 104))
    figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = (
        f"Each column shows {data.sizes['replicate']} data sets from one true structure, which is "
        "shaded. The upper row shows each fitted structure's mean score, on an axis that is "
        "logarithmic below −1. The lower row shows how often each structure scores highest. Bars "
        "are ±2 standard errors over the data sets."
    )
    return Plot("selection", figure, caption)


def laplace(data: xr.Dataset) -> Plot:
    """The nested Laplace approximation's error against the size of the groups."""
    errors, rows = laplace_errors(data), data["rows"].values
    figure, axes = new_figure(1, data.sizes["response"], height=3.4, sharey=True, squeeze=False)
    shifts = np.geomspace(1.08, 1.25, data.sizes["data_set"])
    for ax, response in zip(axes[0], data["response"].values, strict=True):
        one = errors.sel(response=response)
        band = ax.axhspan(-TOLERANCE, TOLERANCE, color=PALE, alpha=0.5, linewidth=0)
        ax.axhline(0, color=GREY, linewidth=0.6)
        mean = plot_method(ax, rows, one["mean"], "laplace", se=one["se"], marker="_", ms=8)
        passed = data["reliable"].sel(response=response).all("method")
        plot_method(
            ax,
            np.outer(rows, shifts).ravel(),
            one["error"].transpose("rows", ...).values.ravel(),
            "laplace",
            reliable=passed.transpose("rows", ...).values.ravel(),
            linestyle="",
            markersize=3.5,
        )
        ax.set(title=f"{response.capitalize()}, {data.attrs['laplace_groups']} groups")
        ax.set(xscale="log", xlabel="Rows per group")
        ax.set_xticks(rows, rows)
        ax.set_xticks([], minor=True)
    axes[0, 0].set_ylabel("Nested Laplace − auto (nats)")
    dot: dict[str, Any] = method_style("laplace") | {"linestyle": "", "markersize": 3.5}
    keys = {
        "Mean ± 2 standard errors": mean,
        "One data set": Line2D([], [], **dot),
        "One data set, flagged": Line2D([], [], markerfacecolor="white", **dot),
        f"Within {TOLERANCE} nats": band,
    }
    figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=4)
    caption = (
        "The error of the nested Laplace approximation is measured against auto. Each data set is "
        "drawn just to the right of the mean, and is hollow if either method failed a check. The "
        "grey band is the error that the check on the approximation allows."
    )
    return Plot("laplace", figure, caption)
