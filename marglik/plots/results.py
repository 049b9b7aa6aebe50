"""Pictures of what `compare` and `sweep` return."""

from __future__ import annotations

import itertools
import textwrap
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from marglik.errors import EvidenceError, quoted
from marglik.plots.style import PALE, PALETTE, literal, method_style, plot_method, scale_for_errors
from marglik.results import EVIDENCE_KINDS
from marglik.results.storage import refuse_newer_sweep

# The error, in nats, within which the axis of errors is linear. Beyond that it is logarithmic.
LINEAR_WITHIN = 0.1
# The axis is cut if flagged scores would make it more than this many times as long.
MOST_STRETCH = 2.0
# A cut axis keeps the flagged scores that are this near, as a fraction of the others' range.
FLAGGED_REACH = 0.25
_QUANTITIES = {
    "exact": "Log evidence",
    "consistent": "Log evidence",
    "approximation": "Log evidence",
    "lower bound": "Lower bound on log evidence",
    "code length": "Minus code length",
    "predictive score": "Predictive score",
}


def plot_compare(table: pd.DataFrame, ax: Axes | None = None, *, loo: bool = True) -> Axes:
    """Draw each model's distance from the best, with its probability.

    Bars are ±2 standard errors, and a hollow marker has failed a check. The error of the score that
    ranks the models is its Monte Carlo error. That of LOO is the sampling error ``elpd_diff_se``.

    Parameters
    ----------
    table
        What `compare` returned, or some of its rows.
    ax
        Where to draw. The default is a new pyplot figure.
    loo
        Whether to add each model's LOO score, less the best LOO score. The model with the best LOO
        score need not be the one in the first row.
    """
    if not isinstance(table, pd.DataFrame) or not {"rank", "se"} <= set(table) or table.empty:
        raise EvidenceError("plot_compare draws the table that compare returns; pass that.")
    ax = ax or new_axes(6.4, 1.4 + 0.4 * len(table))
    rows, names = np.arange(len(table)), list(table.index)
    methods = {table.attrs.get("method", {}).get(name, "").partition(" ")[0] for name in names}
    style = method_style(table.attrs["method"][names[0]]) if len(methods - {""}) == 1 else {}
    if "log_bf" in table:
        label, gap, error = "Log Bayes factor", table["log_bf"], table["log_bf_se"]
        side = ax.secondary_yaxis("right")
        side.set_yticks(
            rows, [f"{p:.3f}" if p >= 0.001 else "< 0.001" for p in table["probability"]]
        )
        side.set_ylabel("Probability")
        side.tick_params(length=0)
        side.spines["right"].set_visible(False)
    else:
        kinds = table.attrs.get("kind", {})
        label = _quantity({kinds.get(name, "") for name in names})
        gap, error = table["value"] - table["value"].max(), table["se"]

    ax.axvline(0, color=PALE, linewidth=1, zorder=0)
    beside = loo and methods != {"loo"} and table["elpd_loo"].notna().any()
    shift = 0.14 if beside else 0
    dots(ax, gap, rows - shift, error, table["reliable"], label, style)
    if beside:
        passed = [table.attrs.get("loo_reliable", {}).get(name, True) for name in names]
        gap, error = -table["elpd_diff"], table["elpd_diff_se"]
        dots(ax, gap, rows + shift, error, passed, "LOO score", method_style("loo"))
    ax.set_yticks(rows, [literal(wrapped(name)) for name in names])
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="Difference from the best model (nats)")
    ax.grid(axis="y", color=PALE, linewidth=0.5)
    # Above the axes, where its markers cannot be taken for a model's.
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax


def plot_sweep(
    curves: xr.Dataset, ax: Any = None, *, x: str | None = None, reference: str | None = None
) -> Axes:
    """Draw each method's curve over the grid.

    Bars are ±2 Monte Carlo standard errors. A hollow marker has failed a check, and a cell
    without a result leaves a gap. For `evidence_path`, a grey band marks the peak's interval.

    A flagged score that lies far from all the unflagged ones is left off the axis, so that it does
    not flatten their curves. A hollow arrowhead at the edge points to it.

    Parameters
    ----------
    curves
        What `sweep` returned, or a selection from it.
    ax
        Where to draw. The default is a new pyplot figure.
    x
        The grid's name for the horizontal axis; by default the first that has several values.
        Any other name gives one curve for each of its values.
    reference
        A method, such as ``"exact"``. A second panel then shows each other estimate of the evidence
        less that one, and `ax` is a pair of axes if it is given. The first panel is returned.
    """
    needed = {"value", "se", "reliable", "kind", "method"}
    if not isinstance(curves, xr.Dataset) or not needed <= set(curves.variables):
        raise EvidenceError("plot_sweep draws the Dataset that sweep returns; pass that.")
    refuse_newer_sweep("The sweep", curves)
    if reference is not None:
        ax = _with_errors(curves, ax, x, reference)
    is_empty = ax is None or not ax.has_data()
    ax = draw_curves(curves, ax, x)
    if is_empty:  # Limits from these curves alone could hide what the axes already hold.
        _limit_to_unflagged(ax, curves)
    if "best" in curves:  # This is a path, which has found its peak.
        ax.axvspan(float(curves["best_low"]), float(curves["best_high"]), color=PALE, zorder=0)
    ax.set_ylabel(f"{_quantity(set(curves['kind'].values.flat) - {''})} (nats)")
    return ax


def _limit_to_unflagged(ax: Axes, curves: xr.Dataset) -> None:
    """Leave distant flagged scores off the axis, and mark each at the edge that it lies beyond."""
    scores = xr.broadcast(curves["value"], 2 * curves["se"].fillna(0), curves["reliable"])
    value, bar, passed = (x.values[np.isfinite(scores[0].values)] for x in scores)
    unflagged = value[passed.astype(bool)]
    if not unflagged.size or not (reach := FLAGGED_REACH * np.ptp(unflagged)):
        return
    if np.ptp(value) <= MOST_STRETCH * np.ptp(unflagged):
        return
    is_near = (unflagged.min() - reach <= value) & (value <= unflagged.max() + reach)
    bar = np.where(passed.astype(bool) & np.isfinite(bar), bar, 0)
    low, high = (value - bar)[is_near].min(), (value + bar)[is_near].max()
    margin = ax.margins()[1] * (high - low)  # type: ignore[index]
    low, high = ax.set_ylim(low - margin, high + margin)
    for line in [curve[0] for curve in ax.containers]:
        x, y = np.asarray(line.get_xydata()).T
        for edge, marker, is_beyond in ((low, "v", y < low), (high, "^", y > high)):
            if len(places := x[is_beyond & np.isfinite(y)]):
                look = {"color": line.get_color(), "mfc": "white", "clip_on": False, "zorder": 3}
                ax.plot(places, np.full(len(places), edge), marker, **look)


def _with_errors(curves: xr.Dataset, axes: Any, x: str | None, reference: str) -> Axes:
    """Draw the errors against the `reference` on the second of two axes, and return the first."""
    methods = np.ravel(curves["method"]).tolist()
    if "method" not in curves.dims or reference not in methods:
        raise EvidenceError(f"reference must be one of several methods, such as {quoted(methods)}.")
    if axes is not None and np.shape(axes) != (2,):
        raise EvidenceError("With a reference there are two panels; pass a pair of axes, or none.")
    first, second = new_axes(9.6, 4.0, 2) if axes is None else axes
    truth, others = (
        curves.sel({"method": reference}, drop=True),
        curves.drop_sel({"method": reference}),
    )
    errors = others.assign(
        value=(others["value"] - truth["value"]).where(others["kind"].isin(EVIDENCE_KINDS)),
        se=np.hypot(others["se"].fillna(0), truth["se"].fillna(0)),
    )
    second.axhline(0, color=PALE, linewidth=1, zorder=0)
    draw_curves(errors, second, x).get_legend().remove()  # type: ignore[union-attr]
    scale_for_errors(second, LINEAR_WITHIN)
    second.set_ylabel(f"Estimate − {literal(reference)} (nats)")
    return first


def draw_curves(curves: xr.Dataset, ax: Axes | None, x: str | None) -> Axes:
    """Draw ``value`` against `x`, for each method and each point of the other names."""
    if "method" not in curves.dims:
        curves = curves.expand_dims("method")
    dims = [str(dim) for dim in curves["value"].dims if dim != "method"]
    x = x or min(dims, key=lambda dim: curves.sizes[dim] == 1, default=None)
    if x is None or x not in dims:
        raise EvidenceError(f"x must be one of the grid's names: {quoted(dims) or 'none is left'}.")
    curves = curves.squeeze([dim for dim in dims if dim != x and curves.sizes[dim] == 1])
    others = [dim for dim in dims if dim != x and dim in curves.dims]
    numeric = curves[x].dtype.kind in "iuf"
    curves = curves.sortby(x) if numeric else curves
    position = curves[x].values if numeric else [literal(v) for v in curves[x].values]

    ax = ax or new_axes(6.4, 4.0)
    handles = []
    for number, values in enumerate(itertools.product(*(curves[dim].values for dim in others))):
        point = dict(zip(others, values, strict=True))
        for method in curves["method"].values:
            curve = curves.sel(point).sel({"method": method})
            if curve["value"].isnull().all():
                continue
            label = ", ".join([method, *(f"{name} = {value}" for name, value in point.items())])
            style: dict[str, Any] = {"color": PALETTE[number % len(PALETTE)]} if point else {}
            errors = {"se": curve["se"].values, "reliable": curve["reliable"].values}
            style |= {"label": literal(label), **errors}
            handles.append(
                plot_method(ax, position, curve["value"].values, _styled_as(curve), **style)
            )
    if curves[x].attrs.get("scale") == "log":
        ax.set_xscale("log")
    elif curves[x].dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel(literal(x))
    ax.legend(handles=handles)
    return ax


def _styled_as(curve: xr.Dataset) -> str:
    """The method that ran, since a label may be any text, and then the label, for its variant."""
    routes = curve["route"].values if "route" in curve else ()
    return f"{next((route for route in routes if route), '')} {curve['method'].item()}"


def _quantity(kinds: set[str]) -> str:
    quantities = {_QUANTITIES.get(kind, "Score") for kind in kinds}
    return quantities.pop() if len(quantities) == 1 else "Score"


def wrapped(name: object) -> str:
    """A long name, such as a formula, on several lines, so that it leaves room for the plot."""
    return textwrap.fill(str(name), 36)


def dots(
    ax: Axes, x: pd.Series, y: Any, se: Any, reliable: Any, label: str, style: dict[str, Any]
) -> None:
    """A marker with a bar of ±2 se in each row `y`, hollow where a check failed."""
    color, marker = style.get("color", PALETTE[0]), style.get("marker") or "o"
    error = None if se is None else 2 * se.to_numpy()
    ax.errorbar(x.to_numpy(), y, xerr=error, color=color, marker=marker, linestyle="", label=label)
    flagged = ~np.asarray(reliable)
    ax.plot(x[flagged], y[flagged], color=color, marker=marker, linestyle="", mfc="white", zorder=3)


def new_axes(width: float, height: float, columns: int = 1) -> Any:
    """Those of a new pyplot figure, sized in inches. Several `columns` give an array of them."""
    import matplotlib.pyplot as plt  # choosing a backend is slow, and needless with an `ax`

    return plt.subplots(1, columns, figsize=(width, height), layout="constrained")[1]
