"""One look for every figure, and one colour and marker for each method.

Most colours are Okabe and Ito's or Paul Tol's, which were chosen for colour-blind readers. No
two methods share a marker, so that a figure also survives greyscale printing.
"""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.rcsetup import cycler
from matplotlib.ticker import SymmetricalLogLocator
from numpy.typing import ArrayLike

WIDTH = 7.2  # inches: the text width of a two-column paper
INK, GREY, PALE = "#1A1A1A", "#777777", "#D9D9D9"
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933")
"""Colours for what is not a method, such as models or sample sizes."""


def _polygon(*corners: tuple[float, float]) -> Path:
    """A marker with these corners, centred on their mean."""
    points = np.array([*corners, corners[0]]) - np.mean(corners, axis=0)
    return Path(points, closed=True)


# Matplotlib has too few markers that can be drawn hollow and do not look like a circle.
_WIDE_BAR = _polygon((0, 0), (9, 0), (9, 5), (0, 5))
_TALL_BAR = _polygon((0, 0), (5, 0), (5, 9), (0, 9))
_WIDE_DIAMOND = _polygon((-3, 0), (0, -2), (3, 0), (0, 2))
_SLANTED_BAR = _polygon((0, 0), (2, 0), (3, 2), (1, 2))
_TRAPEZIUM = _polygon((0, 0), (4, 0), (3, 3), (1, 3))
_INVERTED_TRAPEZIUM = _polygon((1, 0), (3, 0), (4, 3), (0, 3))
_LOWER_LEFT = _polygon((0, 0), (1, 0), (0, 1))
_LOWER_RIGHT = _polygon((0, 0), (1, 0), (1, 1))
_UPPER_LEFT = _polygon((0, 0), (1, 1), (0, 1))
_UPPER_RIGHT = _polygon((1, 0), (1, 1), (0, 1))

# Estimates of the evidence are solid, approximations dash-dotted, bounds dashed, the rest dotted.
_METHODS = {
    "exact": (INK, "", "-"),
    "auto": ("#0072B2", "o", "-"),
    "importance": ("#56B4E9", _SLANTED_BAR, "-"),
    "bridge": ("#332288", "p", "-"),
    "smc": ("#44AA99", _WIDE_DIAMOND, "-"),
    "prior_mc": ("#999933", "X", "-"),
    "annealed_langevin": ("#117733", "*", "-"),
    "ais": ("#004488", (6, 1, 0), "-"),
    "path": ("#661100", (8, 1, 0), "-"),
    "pm sample_smc": ("#555555", _TRAPEZIUM, "-"),
    "harmonic_mean": ("#BB5566", (5, 2, 0), "-"),
    "thames": ("#EE7733", (3, 1, 0), "-"),
    "chib": ("#CC3311", (7, 1, 0), "-"),
    "stepping_stone": ("#225522", _WIDE_BAR, "-"),
    "stepping_stone generalised": ("#88CCEE", _TALL_BAR, "-"),
    "thermodynamic": ("#785EF0", _LOWER_LEFT, "-"),
    "nested_sampling": ("#FFB000", _UPPER_RIGHT, "-"),
    "laplace draws": ("#EE3377", _INVERTED_TRAPEZIUM, "-."),
    "wbic": ("#999999", _LOWER_RIGHT, "-."),
    "laplace": ("#E69F00", "s", "-."),
    "laplace kfac": ("#997700", "d", "-."),
    "bic": ("#8C510A", "P", "-."),
    "advi": ("#CC79A7", "v", "--"),
    "advi fullrank": ("#882255", "^", "--"),
    "gd": ("#6699CC", "<", "--"),
    "sgld": ("#D55E00", ">", "--"),
    "vae": ("#AA4499", ".", "--"),
    "mdl": ("#7B3294", "d", ":"),
    "loo": ("#009E73", "D", ":"),
    "waic": ("#33BBEE", _UPPER_LEFT, ":"),
    "kfold": ("#5AAE61", "H", ":"),
    "lfo": ("#00605A", (4, 1, 0), ":"),
}
_CODES = {
    "rnml": "1",
    "luckiness": "2",
    "fia": "3",
    "jeffreys": "4",
    "two_part": "+",
    "prequential": "x",
}
# The diameter of the ring around a flagged cross, as a multiple of the marker's size.
_RING = 1.9

_RC: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "savefig.dpi": 170,
    "svg.hashsalt": "marglik",  # the same results give the same file
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


def paper() -> AbstractContextManager[None]:
    """The style of the reports, for the length of a ``with`` block."""
    return matplotlib.style.context(["default", _RC])


def new_figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.0, width: float = WIDTH, **subplots: Any
) -> tuple[Figure, Any]:
    """As ``plt.subplots``, sized in inches, but unknown to pyplot and so needing no display."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **subplots)


def method_style(method: str) -> dict[str, Any]:
    """The ``color``, ``marker`` and ``linestyle`` of a method, as keywords for Matplotlib.

    The first word names the method, so ``"sgld"``, ``"SGLD, whitened"`` and ``"auto (smc)"``
    all work. Later words tell apart ``"advi (fullrank)"``, ``"laplace (kfac)"`` and the codes of
    ``mdl``. Any other name gets no keywords, and so the next colour of the axes.
    """
    first, *rest = re.findall(r"\w+", method.lower().replace("full-rank", "fullrank")) or [""]
    known = [x for x in (*(f"{first} {word}" for word in rest), first) if x in _METHODS]
    if not known:
        return {}
    color, marker, linestyle = _METHODS[known[0]]
    if first == "mdl":
        marker = next((_CODES[word] for word in rest if word in _CODES), marker)
    return {"color": color, "marker": marker, "linestyle": linestyle}


def plot_method(
    ax: Axes,
    x: ArrayLike,
    value: ArrayLike,
    method: str,
    *,
    se: ArrayLike | None = None,
    reliable: ArrayLike = True,
    **style: Any,
) -> Any:
    """Draw one method's curve with bars of ±2 se, and hollow markers where a check failed.

    A cross has no inside to leave empty, so a hollow ring is drawn around it.
    Returns the legend's handle. `style` overrides `method_style` and the label.
    """
    style = {"marker": "o", "label": literal(method), **method_style(method), **style}
    error = None if se is None else 2 * np.asarray(se, dtype=float)
    handle = ax.errorbar(x, value, error, elinewidth=0.8, **style)
    flagged = np.where(np.asarray(reliable, dtype=bool), np.nan, value)
    line = handle.lines[0]
    hollow: dict[str, Any] = {
        "linestyle": "",
        "markerfacecolor": "white",
        "zorder": line.get_zorder() + 0.01,
    }
    marks: dict[str, Any] = {"marker": style["marker"] or "o", "markersize": line.get_markersize()}
    if not MarkerStyle(marks["marker"]).is_filled():
        marks = {"marker": "o", "markersize": _RING * line.get_markersize()}
        hollow |= {"markeredgewidth": 0.6, "zorder": line.get_zorder() - 0.01}
    ax.plot(x, flagged, color=line.get_color(), **marks, **hollow)
    return handle


def log_beyond(axis: XAxis | YAxis, linear_within: float, linscale: float = 1.0) -> None:
    """Make an axis logarithmic beyond ±`linear_within`, and label its ticks as plain numbers.

    Each half of the linear part is about as long as `linscale` decades.
    """
    set_scale = getattr(axis.axes, f"set_{axis.axis_name}scale")
    set_scale("symlog", linthresh=linear_within, linscale=linscale)
    axis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))


def scale_for_errors(ax: Axes, linear_within: float) -> None:
    """Make the y axis logarithmic beyond `linear_within`, with ticks enough to show that it is.

    Call it once the errors have been drawn. If they are all small, the axis stays linear, because
    a logarithmic one would have no round numbers to mark.
    """
    if np.abs(ax.dataLim.intervaly).max() <= 2 * linear_within:
        return
    log_beyond(ax.yaxis, linear_within)
    is_narrow = np.abs(ax.get_ylim()).max() < 100 * linear_within
    subs = (1, 3) if is_narrow else (1,)
    ax.yaxis.set_major_locator(SymmetricalLogLocator(linthresh=linear_within, base=10, subs=subs))


def literal(text: object) -> str:
    """A user's text, in a form that Matplotlib does not read as mathematics."""
    return str(text).replace("$", r"\$")
