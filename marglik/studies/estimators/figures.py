"""Errors, bias, coverage, flags and choices."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from scipy import stats

from marglik.plots.benchmarks import LARGEST, SMALLEST, kinds_of, plot_benchmark, styles_of
from marglik.plots.style import GREY, PALE, new_figure
from marglik.studies.estimators.summaries import MOSTLY

# The colours of the outcomes, in the order of `summaries.OUTCOMES`.
OUTCOME_COLOURS = ("#0072B2", "#9AD0F0", "#E69F00", GREY, "#CC3311", PALE)
# The shades of the errors. They leave out the darkest ones, so that black text shows on them all.
ERROR_SHADES = ListedColormap(colormaps["YlOrBr"](np.linspace(0.03, 0.66, 256)))


def costs(runs: xr.Dataset, x: str) -> Figure:
    """Error against evaluations or seconds, with a panel for each problem."""
    return plot_benchmark(runs, Figure(layout="constrained"), x=x, by="problem")


def overview(summary: xr.Dataset) -> Figure:
    """Every method's rms error on every problem, at one budget."""
    errors = summary["rms_error"].transpose("method", "problem")
    passed = summary["passed"].transpose("method", "problem").to_numpy()
    figure, ax = new_figure(height=1.9 + 0.25 * len(errors))
    shown = errors.clip(SMALLEST, LARGEST)
    image = ax.imshow(shown, ERROR_SHADES, LogNorm(SMALLEST, LARGEST), aspect="auto")
    for (row, column), error in np.ndenumerate(errors):
        text = "refused" if math.isnan(error) else _short(error)
        text = text if passed[row, column] >= MOSTLY or math.isnan(error) else f"({text})"
        ax.text(column, row, text, color="black", ha="center", va="center", fontsize=7)
    names = zip(kinds_of(summary), summary["problem"].values, strict=True)
    labels = [f"{kind}: {problem}" for kind, problem in names]
    ax.set_xticks(range(len(labels)), labels, rotation=35, ha="right")
    ax.set_yticks(range(len(errors)), errors["method"].values)
    figure.colorbar(image, label="Root-mean-square error (nats)", shrink=0.7)
    return figure


def _short(error: float) -> str:
    """Write an error in at most five characters."""
    if error < 1:
        return f"{error:.3f}" if error < 0.095 else f"{error:.2f}"
    return f"{error:.1f}" if error < 9.95 else f"{error:.0f}" if error < 1e4 else ">9999"


def bias_and_spread(summary: xr.Dataset, n_seeds: int) -> Figure:
    """A panel for each method, with a marker for each problem."""
    styles, limits = styles_of(summary["method"].values), np.array([SMALLEST, LARGEST])
    n_rows = math.ceil(len(styles) / 5)
    figure, axes = new_figure(n_rows, 5, height=0.6 + 1.45 * n_rows, sharex=True, sharey=True)
    for ax, (name, style) in zip(axes.flat, styles.items(), strict=False):
        one = summary.sel({"method": name})
        spread, bias = (abs(one[part]).clip(*limits) for part in ("spread", "bias"))
        # Below this line, the mean error is within two of its own standard errors of zero.
        ax.fill_between(limits, SMALLEST / 2, limits * 2 / math.sqrt(n_seeds), color=PALE, lw=0)
        for marker, has_sign in (("^", one["bias"] > 0), ("v", one["bias"] <= 0)):
            ax.plot(spread[has_sign], bias[has_sign], marker, color=style["color"], markersize=4)
        ax.set(xscale="log", yscale="log", xlim=limits * [0.5, 2], ylim=limits * [0.5, 2])
        ax.set_title(name.replace(" (", "\n("), fontsize=8)
        ax.minorticks_off()
    for ax in axes.flat[len(styles) :]:
        ax.set_visible(False)
    figure.supxlabel("Spread: the standard deviation over seeds (nats)", fontsize=9)
    figure.supylabel("Size of the bias: the mean error (nats)", fontsize=9)
    return figure


def shares(counts: pd.DataFrame, label: str, mark: float | None = None) -> Figure:
    """Each method's ``hits`` as a percentage of its ``n``, with a 95% Wilson interval."""
    figure, ax = new_figure(height=0.8 + 0.22 * len(counts))
    styles = styles_of(counts.index.to_numpy())
    for row, (name, hits, n) in enumerate(counts[["hits", "n"]].itertuples()):
        ends = 100 * np.array(stats.binomtest(hits, n).proportion_ci(method="wilson"))
        ax.plot(ends, [row, row], color=styles[name]["color"])
        ax.plot(100 * hits / n, row, "o", color=styles[name]["color"])
    if mark is not None:
        ax.axvline(mark, color=GREY, linestyle="--", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(counts)), [f"{name} ({n})" for name, n in counts["n"].items()])
    ax.set(xlabel=label, ylim=(len(counts) - 0.5, -0.5))
    return figure


def outcomes(counts: pd.DataFrame) -> Figure:
    """For each method, how its runs divide by error and by flag."""
    figure, ax = new_figure(height=1.3 + 0.22 * len(counts))
    percentages, left = 100 * counts.div(counts.sum(axis=1), axis=0), np.zeros(len(counts))
    for (outcome, widths), colour in zip(percentages.items(), OUTCOME_COLOURS, strict=True):
        ax.barh(counts.index, widths, left=left, color=colour, label=outcome)
        left += widths.to_numpy()
    ax.set(xlabel="Share of the runs (%)", xlim=(0, 100), ylim=(len(counts) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=3)
    return figure
