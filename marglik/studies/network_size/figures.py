"""The true evidence by width, each method beside it, and the fitted functions."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marglik.compat import Array
from marglik.plots.fits import plot_fit
from marglik.plots.style import GREY, INK, PALE, new_figure
from marglik.studies._runs import hollow_key, plot_runs
from marglik.studies._wave import wave
from marglik.studies.network_size.computation import AXIS, N_ROWS

TITLES = {"wave": "Simulated wave", "xor": "Simulated noisy XOR"}
PRIORS = {"fixed": "One prior sd for all weights", "scaled": "Output weights' sd divided by √width"}


def truths(data: xr.Dataset) -> Figure:
    """Each data set's true evidence against that of the infinitely wide scaled network."""
    figure, axes = new_figure(1, 2, height=3.1, sharey=True)
    above = (data["truth"] - data["limit"]).sel(true_width=slice(2, None))
    widths = above["true_width"].values
    for ax, (prior, title) in zip(axes, PRIORS.items(), strict=True):
        curves = above.sel(prior=prior)
        each, *_ = ax.plot(widths, curves.T, color=PALE, linewidth=0.8, label="each data set")
        se = curves.std("true_dataset", ddof=1) / np.sqrt(curves.sizes["true_dataset"])
        look = {"color": INK, "marker": "o", "elinewidth": 0.8, "label": "their mean"}
        mean = ax.errorbar(widths, curves.mean("true_dataset"), 2 * se, **look)
        limit = ax.axhline(0, color=GREY, linestyle=":", label="Gaussian process")
        _width_axis(ax, widths)
        ax.set(title=title, xlabel="Hidden units", xlim=(0.8 * widths[0], 1.3 * widths[-1]))
    axes[0].set_ylabel("Log evidence minus the\nGaussian process's (nats)")
    figure.legend(handles=[each, mean, limit], loc="outside lower center", ncols=3)
    return figure


def curves(runs: xr.Dataset, truth: xr.DataArray) -> Figure:
    """Scores relative to each data set's best, so that the data sets share an axis."""
    figure, axes = new_figure(2, len(TITLES), height=5.4, sharex=True)
    handles = {}
    for (above, below), task in zip(axes.T, TITLES, strict=True):
        own = runs.sel(task=task)
        best = own["value"].max("width")
        for method in own["method"].values:
            ax, level = (below, "loo") if method == "loo" else (above, "auto")
            run = own.sel({"method": method})
            values = run["value"] - best.sel({"method": level}, drop=True)
            handles[method] = plot_runs(ax, values, method, run["reliable"], markersize=3.5)
        if task == "wave" and truth.notnull().any():
            mean = (truth - best.sel({"method": "auto"})).mean("dataset")
            wide = {"color": PALE, "linewidth": 6, "zorder": 0, "label": "true evidence"}
            handles["truth"] = above.plot(mean["width"], mean, **wide)[0]
        above.set_yscale("symlog", linthresh=10, linscale=1.5)
        above.yaxis.set_major_formatter("{x:g}")
        above.set(title=f"{TITLES[task]}, {N_ROWS[task]} points", ylim=(None, 1.5))
        below.set_xlabel("Hidden units")
        _width_axis(below, runs["width"].values)
    axes[0, 0].set_ylabel("Log evidence minus auto's\nhighest (nats; log scale below −10)")
    axes[1, 0].set_ylabel("Leave-one-out score\nminus its highest (nats)")
    figure.legend(handles=[*handles.values(), hollow_key()], loc="outside lower center", ncols=4)
    return figure


def fits(data: xr.Dataset) -> Figure:
    """The functions fitted to the first data set of each task."""
    widths = data["width"].values[:: -(-data.sizes["width"] // 5)]
    figure, axes = new_figure(2, len(widths), height=3.7, sharex=True, sharey="row")
    ones = data["xor_y"].to_numpy() == 1
    for (above, below), width in zip(axes.T, widths, strict=True):
        fitted = data.sel(width=width)
        plot_fit(above, data["wave_x"], data["wave_y"], fitted["wave_fit"].expand_dims("chain"))
        above.plot(AXIS, wave(AXIS), ":", color=INK, linewidth=0.8, label="True curve")
        above.set(title=f"Width {width}", ylim=(-2.5, 2.5))
        shades = below.contourf(AXIS, AXIS, fitted["xor_fit"], np.linspace(0, 1, 11), cmap="PuOr_r")
        faces = np.where(ones, INK, "white")
        below.scatter(*data["xor_x"].to_numpy().T, s=6, c=faces, edgecolors=INK, linewidths=0.3)
        below.set(xlabel="x₁", xlim=AXIS[[0, -1]], ylim=AXIS[[0, -1]])
    axes[0, 0].set_ylabel("Simulated wave: y")
    axes[1, 0].set_ylabel("Simulated XOR: x₂")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.colorbar(shades, ax=axes[1], label="P(class 1)", ticks=[0, 0.5, 1], pad=0.02)
    return figure


def _width_axis(ax: Axes, widths: Array) -> None:
    ax.set_xscale("symlog", base=2, linthresh=2, linscale=0.5)
    ax.set_xticks(widths, [str(width) for width in widths])
    ax.set_xticks([], minor=True)
