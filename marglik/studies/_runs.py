"""Curves that were run several times, on other seeds or data sets: drawing them, and words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from marglik.plots.style import INK, method_style, plot_method
from marglik.studies._wording import counted


def plot_runs(
    ax: Axes,
    values: xr.DataArray,
    label: str,
    reliable: xr.DataArray | bool = True,
    x: Any = None,
    **style: Any,
) -> Line2D:
    """A marker for each run, hollow if it failed a check, and a line through their means.

    `values` is shaped (run, x).
    """
    style = {"color": INK, "marker": "."} | method_style(label) | style
    runs, along = values.dims
    x = values[along].values if x is None else x
    for run, passed in zip(values, xr.zeros_like(values, bool) | reliable, strict=True):
        plot_method(ax, x, run, label, reliable=passed, **style | {"linestyle": ""})
    return ax.plot(x, values.mean([runs]), label=label, **style, markevery=[])[0]


def hollow_key() -> Line2D:
    """The legend's entry for the runs that `plot_runs` draws hollow."""
    look: dict[str, Any] = {"color": INK, "marker": "o", "markerfacecolor": "white"}
    return Line2D([], [], linestyle="", label="hollow: failed a check", **look)


def listed(items: Iterable[object], word: str = "and") -> str:
    """As in "a, b and c"."""
    *others, last = (f"{item:g}" if isinstance(item, float) else str(item) for item in items)
    return f"{', '.join(others)} {word} {last}" if others else last


def span(values: Any, form: str = ",.0f") -> str:
    """As in "3 to 5", or "3" if the least and the largest read the same."""
    return " to ".join(dict.fromkeys(f"{float(x):{form}}" for x in (values.min(), values.max())))


def flags(reliable: xr.DataArray, dim: str = "method") -> str:
    """How many runs of each method failed a check, in a sentence."""
    total, failed = reliable.size // reliable.sizes[dim], ~reliable.astype(bool)
    counts = failed.sum([other for other in reliable.dims if other != dim]).to_series()
    parts = [f"{n} of {name}'s {counted(total, 'run')}" for name, n in counts.items() if n]
    if not parts:
        return "No run failed a check."
    return f"A check failed in {listed(parts)}."
