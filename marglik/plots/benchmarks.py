"""Error against cost, from what `benchmark` returns."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.plots.style import INK, PALETTE, WIDTH, literal, method_style, plot_method

COSTS = {"evaluations": "Evaluations of the density", "seconds": "Seconds"}
# Smaller errors, in nats, are drawn at this one.
SMALLEST = 1e-3
# Larger errors, in nats, are drawn at this one.
LARGEST = 1e2
# The most panels in a row.
N_COLUMNS = 4
# The most problems that get a panel each, unless the user asks for that.
MOST_PANELS = 12
# The markers of methods that have no style of their own, in turn.
MARKERS = "oD^sv"


def plot_benchmark(
    runs: xr.Dataset, figure: Figure | None = None, *, x: str = "evaluations", by: str | None = None
) -> Figure:
    """Draw each method's error against its cost, with a panel for each problem or kind of problem.

    A marker is the median absolute error at one budget, over the seeds and the panel's problems,
    and its bar spans the middle half of those errors. It is hollow if most of the runs failed a
    check, and is left out if most were refused. A cross gets a hollow ring in place of a hollow
    face. Errors are drawn between 0.001 and 100 nats.

    Parameters
    ----------
    runs
        What `benchmark` returned, or a selection from it.
    figure
        Where to draw. The default is a new pyplot figure.
    x
        The cost, which is ``"evaluations"`` or ``"seconds"``. Neither includes a method's checks.
    by
        ``"problem"``, or ``"tag"`` for a panel for each first tag. The default is by problem if
        there are at most 12.
    """
    needed = {"error", "reliable", "kind", "problem", "method", "budget", "seed", "tags", *COSTS}
    if not isinstance(runs, xr.Dataset) or not needed <= set(runs.variables):
        raise EvidenceError("plot_benchmark draws the Dataset that benchmark returns; pass that.")
    inputs.choice("x", x, COSTS)
    inputs.choice("by", by, (None, "problem", "tag"))
    selected = [dim for dim in ("problem", "method", "budget", "seed") if dim not in runs.dims]
    runs = runs.expand_dims(selected)
    by = by or ("problem" if runs.sizes["problem"] <= MOST_PANELS else "tag")
    labels = runs["problem"].to_numpy() if by == "problem" else kinds_of(runs)
    panels = list(dict.fromkeys(labels))

    n_columns = min(len(panels), N_COLUMNS)
    n_rows, n_in_legend = math.ceil(len(panels) / n_columns), runs.sizes["method"]
    figure = figure or _new_figure()
    figure.set_size_inches(WIDTH, 1.4 + 1.7 * n_rows + 0.18 * math.ceil(n_in_legend / 3))
    axes = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False).ravel()
    styles = styles_of(runs["method"].to_numpy())
    for ax, panel in zip(axes, panels, strict=False):
        part = runs.isel(problem=labels == panel)
        handles = [
            _curve(ax, part.sel({"method": name}), x, style) for name, style in styles.items()
        ]
        ax.set(xscale="log", yscale="log")
        ax.set_title(literal(panel), loc="left", fontsize=9.5)
        ax.xaxis.set_minor_formatter(NullFormatter())
    for ax in axes[len(panels) :]:
        ax.set_visible(False)
    for ax in axes[len(panels) - n_columns : len(panels)]:  # the lowest panel of each column
        ax.tick_params(labelbottom=True)
        ax.set_xlabel(COSTS[x], fontsize=8.5)
    for ax in axes[::n_columns]:
        ax.set_ylabel("Absolute error (nats)", fontsize=8.5)
    names = [literal(name) for name in styles]
    figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return figure


def kinds_of(runs: xr.Dataset) -> np.ndarray:
    """Return each problem's first tag."""
    return np.array([tags.partition(", ")[0] or "untagged" for tags in np.ravel(runs["tags"])])


def styles_of(names: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return each method's look. A user's own methods are bold, and the first of them is black."""
    others = zip(itertools.cycle((INK, *PALETTE[::-1])), itertools.cycle(MARKERS))
    styles: dict[str, dict[str, Any]] = {}
    for name in map(str, names):
        if not (style := method_style(name)) or style in styles.values():
            color, marker = next(others)
            style = {"color": color, "marker": marker, "linestyle": "-", "linewidth": 2.0}
        styles[name] = style
    return styles


def _new_figure() -> Figure:
    """Return a figure that pyplot knows of, and so shows."""
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained")


def _curve(ax: Axes, runs: xr.Dataset, x: str, style: dict[str, Any]) -> Any:
    """Draw one method's errors on some problems, and return the legend's handle."""
    over, has_result = ["problem", "seed"], runs["kind"] != ""
    errors = abs(runs["error"]).clip(SMALLEST, LARGEST).where(has_result.mean(over) >= 0.5)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of refused budgets
        low, middle, high = errors.quantile([0.25, 0.5, 0.75], over)
        costs = runs[x].median(over)
    ax.vlines(costs, low, high, color=style["color"], linewidth=0.7, alpha=0.6)
    reliable = 2 * runs["reliable"].sum(over) >= has_result.sum(over)
    return plot_method(ax, costs, middle, "", reliable=reliable, **style)
