"""Errors, costs and gaps."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALE, method_style, new_figure, plot_method
from marglik.studies._networks import log_axis

AXES = {
    "dim": "Parameters",
    "condition": "Condition number",
    "rows": "Rows (noise unknown)",
    "width": "Hidden units",
}
FLOOR = 1e-3  # nats; smaller errors are drawn here
GROUPS = {
    "Consistent": ("auto", "importance", "bridge", "smc", "ais", "annealed_langevin", "prior_mc"),
    "Bounds and approximations": (
        "laplace",
        "bic",
        "advi",
        "advi fullrank",
        "sgld",
        "sgld unwhitened",
        "gd",
    ),
}
_VARIANTS: dict[str, dict[str, Any]] = {"sgld unwhitened": {"marker": "D", "linestyle": ":"}}


def summarise(data: xr.Dataset) -> xr.Dataset:
    """By problem and method. The time is the least, which leaves out compilation."""
    error = data["value"] - data["exact"]
    return xr.Dataset(
        {
            "rms_error": (error**2).mean("replicate") ** 0.5,
            "least_error": abs(error).min("replicate"),
            "largest_error": abs(error).max("replicate"),
            "seconds": data["seconds"].min("replicate"),
            "n_gradients": data["n_gradients"].median("replicate"),
            "n_values": data["n_values"].median("replicate"),
            "reliable": data["reliable"].all("replicate"),
        }
    )


def axes_of(data: xr.Dataset) -> dict[str, str]:
    """The labels of the axes that were run; format version 1 has no network."""
    return {axis: label for axis, label in AXES.items() if axis in data["axis"].values}


def along(data: xr.Dataset, axis: str) -> xr.Dataset:
    """The problems of one axis, in order."""
    return data.isel(problem=data["axis"] == axis).sortby("level")


def errors(summary: xr.Dataset) -> Figure:
    """Error as each kind of difficulty grows."""
    figure, axes = new_figure(2, len(axes_of(summary)), height=5.4, sharey=True, sharex="col")
    for row, (title, methods) in zip(axes, GROUPS.items(), strict=True):
        for ax, (axis, label) in zip(row, axes_of(summary).items(), strict=True):
            part = along(summary, axis)
            run = [name for name in methods if name in summary["method"]]
            handles = [_curve(ax, part["level"], part.sel({"method": name})) for name in run]
            ax.set_yscale("log")
            log_axis(ax, part["level"].values, label.replace(" (", "\n("))
            ax.label_outer()
        row[0].set(ylabel="rms error (nats)", title=title)
        row[-1].legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def costs(summary: xr.Dataset) -> Figure:
    """Error against time and against evaluations, on the hardest problem of each axis."""
    figure, axes = new_figure(2, len(axes_of(summary)), height=5.6, sharey=True, sharex="row")
    for column, (axis, label) in zip(axes.T, axes_of(summary).items(), strict=True):
        problem = along(summary, axis).isel(problem=[-1])
        spent = {
            "Processor time (s)": problem["seconds"],
            "Gradient and density evaluations": problem["n_gradients"] + problem["n_values"],
        }
        for ax, (name, cost) in zip(column, spent.items(), strict=True):
            handles = [
                _curve(
                    ax,
                    cost.sel({"method": m}),
                    problem.sel({"method": m}),
                    linestyle="",
                    markersize=6,
                )
                for m in summary["method"].values
            ]
            ax.set(xscale="log", yscale="log", xlabel=name if axis == "condition" else None)
        column[0].set_title(f"{label}:\n{problem['level'].item():,.0f}")
    for ax in axes[:, 0]:
        ax.set_ylabel("rms error (nats)")
    figure.legend(handles=handles, loc="outside lower center", ncols=5)
    return figure


def gaps(data: xr.Dataset) -> Figure:
    """Measured gaps beside their formulas."""
    figure, axes = new_figure(1, 2, height=2.9)
    for ax, axis in zip(axes, ("dim", "condition"), strict=True):
        part = along(data, axis)
        mean = part[["value", "exact", "predicted_gap"]].mean("replicate")
        se = (part["se"] ** 2).sum("replicate") ** 0.5 / part.sizes["replicate"]
        for name in ("advi", "sgld unwhitened", "sgld"):
            one, style = mean.sel({"method": name}), {**_VARIANTS.get(name, {}), "linestyle": ""}
            gap = one["exact"] - one["value"]
            plot_method(ax, part["level"], gap, name, se=se.sel({"method": name}), **style)
            formula = one["predicted_gap"].fillna(0)
            ax.plot(part["level"], formula, color=method_style(name)["color"], linewidth=0.8)
        ax.set(xscale="log", xlabel=AXES[axis], ylabel="log Z − bound (nats)")
    axes[0].plot([], [], color=GREY, linewidth=0.8, label="formula")
    axes[0].legend()
    return figure


def outcomes(counts: xr.DataArray) -> Figure:
    """For each method, how its runs divide by error and by flag."""
    figure, ax = new_figure(height=3.4)
    left = np.zeros(counts.sizes["method"])
    colours = (PALE, "#56B4E9", "#0072B2", "#E69F00", INK)
    for outcome, colour in zip(counts["outcome"].values, colours, strict=True):
        width = counts.sel(outcome=outcome).to_numpy()
        ax.barh(counts["method"].values, width, left=left, color=colour, label=outcome)
        left += width
    ax.invert_yaxis()
    ax.set_xlabel("Runs")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _curve(ax: Any, x: xr.DataArray, summary: xr.Dataset, **style: Any) -> Any:
    name = summary["method"].item()
    rms, low, high = (
        summary[f"{which}_error"].clip(min=FLOOR) for which in ("rms", "least", "largest")
    )
    ax.vlines(x, low, high, color=method_style(name)["color"], linewidth=0.8)
    style = _VARIANTS.get(name, {}) | style
    return plot_method(ax, x, rms, name, reliable=summary["reliable"], **style)
