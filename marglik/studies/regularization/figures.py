"""The network's evidence, its stand-ins and its predictive scores, against the prior sd."""

from __future__ import annotations

from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marglik.plots.style import literal, method_style, new_figure
from marglik.studies._networks import sd_axis
from marglik.studies._runs import hollow_key, plot_runs


def network_figure(runs: xr.Dataset, predictor: str) -> Figure:
    """Every criterion; a closer look at the evidence's peak; and the scores on unseen images."""
    annealed = predictor == "ais"
    figure, (*panels, scores) = new_figure(1, 2 + annealed, height=3.9)
    evidences = runs.drop_sel({"method": "kfold"}, errors="ignore")
    for ax in panels:
        handles = _evidences(ax, evidences)
        ax.set_ylabel("Log evidence (nats)")
    best = evidences["value"].max("prior_sd")
    top = float(evidences["reverse"].max() if annealed else best.max())
    panels[0].set(title="All criteria", ylim=_reaching(top, 1.7 * (top - float(best.min()))))
    if annealed:
        forward = evidences["value"].sel({"method": "ais"})
        depth = 2.5 * (top - float(forward.median("prior_sd").min()))
        panels[1].set(title="Near the peak", ylim=_reaching(top, depth))

    run, label = runs.sel({"method": predictor}), f"test images, draws of {predictor}"
    handles.append(plot_runs(scores, run["test_score"], label, run["reliable"], marker="o"))
    if "kfold" in runs["method"]:
        folds = runs.sel({"method": "kfold"})
        each = folds["value"] / runs.attrs["n_train"]
        handles.append(plot_runs(scores, each, "kfold, fitted by advi", folds["reliable"]))
    scores.set(title="Unseen images", ylabel="Predictive score (nats an image)")
    for ax in (*panels, scores):
        sd_axis(ax, runs["prior_sd"].values)
    handles.append(hollow_key())
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    figure.suptitle(f"{literal(runs.attrs['images'])}; {runs.attrs['hidden']} hidden units")
    return figure


def _evidences(ax: Axes, runs: xr.Dataset) -> list[Any]:
    handles: list[Any] = []
    for name in runs["method"].values:
        run = runs.sel({"method": name})
        if name != "ais":
            handles.append(plot_runs(ax, run["value"], name, run["reliable"]))
            continue
        ends = run[["value", "reverse"]].to_dataarray("end")
        band = ends.min(["end", "seed"]), ends.max(["end", "seed"])
        look = {"color": method_style(name)["color"], "alpha": 0.25, "linewidth": 0}
        handles.append(
            ax.fill_between(run["prior_sd"], *band, label="the evidence's bracket", **look)
        )
        front = {"markersize": 8, "zorder": 3}
        handles.append(plot_runs(ax, run["value"], "ais, forward", run["reliable"], **front))
    return handles


def _reaching(top: float, depth: float) -> tuple[float, float]:
    return top - depth, top + 0.05 * depth
