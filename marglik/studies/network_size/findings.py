"""The curves by width, the fitted functions, and what each method chose."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.fits import plot_fit
from marglik.plots.style import INK, new_figure, plot_method
from marglik.report.chains import chain_diagnostics
from marglik.studies._networks import at_edge
from marglik.studies.network_size.computation import AXIS, N_ROWS, wave
from marglik.study import Plot, Report, Results, Table

TITLES = {"wave": "Simulated wave", "xor": "Simulated noisy XOR"}


def report(results: Results) -> Report:
    """Each method's choice and its distance from `auto`, with the figures behind them."""
    data = results.data
    runs = data[["value", "se", "reliable", "cpu_seconds"]]
    value = runs["value"]
    below = (value.sel({"method": "auto"}, drop=True) - value).where(value["method"] != "loo")
    columns = {
        "chosen_width": value.idxmax("width"),
        "most_below_auto": below.max("width"),
        "flagged": (~runs["reliable"]).sum("width"),
        "cpu_seconds": runs["cpu_seconds"].sum("width"),
    }
    choices = xr.Dataset(columns).to_dataframe(["task", "method"])
    diagnostics = chain_diagnostics(results.posteriors, "predictions")
    r_hat = next(part for part in diagnostics if isinstance(part, Table)).frame["largest_r_hat"]
    paragraphs = [_finding(task, choices.loc[task], data["width"].values) for task in TITLES]
    paragraphs.append(
        f"NUTS on the wave's network of width {data.attrs['sampled_width']} has an R-hat of up to "
        f"{r_hat['weights']:.2f} for its weights, and {r_hat['predictions']:.2f} for its "
        "predictions and log density."
    )
    return Report(
        finding="\n\n".join(paragraphs),
        plots=[
            Plot(
                "evidence",
                _curves(runs),
                "Each method by width (±2 se); width 0 is a linear model. Hollow markers failed a "
                "check, and Laplace is missing where the best mode is not a peak.",
            ),
            Plot(
                "fits",
                _fits(data),
                "Posterior predictions from auto's draws. Above: the mean with 50% and 95% bands, "
                "and the true curve, dotted. Below: the probability of class 1 (filled points).",
            ),
        ],
        tables=[Table("choices", choices, "What each method chose. Differences are in nats.")],
        diagnostics=[
            Table("runs", runs.to_dataframe(["task", "method", "width"]), "Every run, in nats."),
            *diagnostics,
        ],
    )


def _finding(task: str, choices: pd.DataFrame, widths: np.ndarray) -> str:
    chosen = ", ".join(
        f"{width:g} by {method}{at_edge(width, widths)}"
        for method, width in choices["chosen_width"].items()
    )
    gaps = choices.loc[["laplace", "advi", "sgld"], "most_below_auto"]
    return (
        f"{TITLES[task]}, {N_ROWS[task]} points. The width chosen is {chosen}. The most that each "
        f"falls below auto is {', '.join(f'{gap:.1f} nats for {m}' for m, gap in gaps.items())}. "
        f"auto failed a check at {choices.loc['auto', 'flagged']} of {len(widths)} widths."
    )


def _curves(runs: xr.Dataset) -> Figure:
    figure, axes = new_figure(2, len(TITLES), height=5.0, sharex=True)
    widths = runs["width"].values
    for (above, below), task in zip(axes.T, TITLES, strict=True):
        own, handles = runs.sel(task=task), {}
        for method in own["method"].values:
            run = own.sel({"method": method})
            marks = {"se": run["se"], "reliable": run["reliable"]}
            handles[method] = plot_method(
                below if method == "loo" else above, widths, run["value"], method, **marks
            )
        above.set(title=f"{TITLES[task]}, {N_ROWS[task]} points")
        below.set(xlabel="Hidden units", xticks=widths)
    axes[0, 0].set_ylabel("Log evidence (nats)")
    axes[1, 0].set_ylabel("Leave-one-out score (nats)")
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=len(handles))
    return figure


def _fits(data: xr.Dataset) -> Figure:
    widths = data["width"].values
    figure, axes = new_figure(2, len(widths), height=3.4, sharex=True, sharey="row")
    ones = data["xor_y"].to_numpy() == 1
    for (above, below), width in zip(axes.T, widths, strict=True):
        fitted = data.sel(width=width)
        plot_fit(above, data["wave_x"], data["wave_y"], fitted["wave_fit"].expand_dims("chain"))
        above.plot(AXIS, wave(AXIS), ":", color=INK, linewidth=0.8)
        above.set(title=f"Width {width}", ylim=(-2.5, 2.5))
        shades = below.contourf(AXIS, AXIS, fitted["xor_fit"], np.linspace(0, 1, 11), cmap="PuOr_r")
        faces = np.where(ones, INK, "white")
        below.scatter(*data["xor_x"].to_numpy().T, s=6, c=faces, edgecolors=INK, linewidths=0.3)
        below.set(xlabel="x₁", xlim=AXIS[[0, -1]], ylim=AXIS[[0, -1]])
    axes[0, 0].set_ylabel("Simulated wave: y")
    axes[1, 0].set_ylabel("Simulated XOR: x₂")
    figure.colorbar(shades, ax=axes[1], label="P(class 1)", ticks=[0, 0.5, 1], pad=0.02)
    return figure
