"""Which width the evidence wants, and which width each method chose."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from marglik.report.chains import chain_diagnostics
from marglik.studies._runs import flags, listed, span
from marglik.studies.network_size import figures
from marglik.study import Plot, Report, Results, Table


def report(results: Results) -> Report:
    """The truth, each method's choice and its distance from `auto`, and the figures."""
    data = results.data
    runs = data[["value", "se", "reliable", "cpu_seconds", "reverse"]]
    truth = _truth_of(runs, data)
    choices = _choices(runs)
    diagnostics = chain_diagnostics(results.posteriors, "predictions")
    plots = [
        Plot(
            "evidence",
            figures.curves(runs, truth),
            "Each marker is one data set, and hollow ones failed a check; lines are means. Width 0 "
            "is a linear model. The upper axis is logarithmic below −10, and Laplace is missing "
            "where the best mode is not a peak.",
        ),
        Plot(
            "fits",
            figures.fits(data),
            "Posterior predictions from auto's draws. Above: the mean with 50% and 95% bands, "
            "and the true curve, dotted. Below: the probability of class 1 (filled points).",
        ),
    ]
    tables = [Table("choices", choices, "What each method chose. Differences are in nats.")]
    paragraphs = [_methods(task, runs.sel(task=task)) for task in figures.TITLES]
    if truth.notnull().any():
        caption = "The wave's true evidence by Monte Carlo. Bars are ±2 se over the data sets."
        plots.insert(0, Plot("truth", figures.truths(data), caption))
        mean = data["truth"].mean("true_dataset").to_pandas().T.rename_axis("width")
        tables.append(Table("truth", mean, "The wave's mean true evidence, by prior, in nats."))
        paragraphs = [_truth(data), _accuracy(runs, truth), *paragraphs]
    every = runs.to_dataframe(["task", "method", "dataset", "width"])
    return Report(
        finding="\n\n".join(paragraphs),
        plots=plots,
        tables=tables,
        diagnostics=[Table("runs", every, "Every run, in nats."), *diagnostics],
    )


def _truth_of(runs: xr.Dataset, data: xr.Dataset) -> xr.DataArray:
    truth = data["truth"].sel(prior="fixed", true_width=runs["width"], drop=True)
    return truth.isel(true_dataset=runs["dataset"])


def _choices(runs: xr.Dataset) -> pd.DataFrame:
    value = runs["value"]
    below = (value.sel({"method": "auto"}, drop=True) - value).where(value["method"] != "loo")
    columns = {
        "chosen_width": _chosen(value).median("dataset"),
        "most_below_auto": below.max(["dataset", "width"]),
        "flagged": (~runs["reliable"]).sum(["dataset", "width"]),
        "cpu_seconds": runs["cpu_seconds"].sum("width").mean("dataset"),
    }
    each = _chosen(value).to_series().groupby(["task", "method"]).agg(listed)
    return xr.Dataset(columns).to_dataframe(["task", "method"]).assign(by_dataset=each)


def _chosen(value: xr.DataArray) -> xr.DataArray:
    return value.idxmax("width")


def _truth(data: xr.Dataset) -> str:
    fixed, scaled = (data["truth"].sel(prior=prior) for prior in figures.PRIORS)
    best, widest = fixed.idxmax("true_width"), int(data["true_width"][-1])
    fall = (fixed.max("true_width") - fixed.sel(true_width=widest)).mean()
    away = abs(scaled.sel(true_width=widest) - data["limit"]).max()
    return (
        f"On the wave, the evidence is highest at {fixed.mean('true_dataset').idxmax():g} hidden "
        f"units on average, and at {span(best)} in each of {best.size} data sets. At {widest} "
        f"units it is {fall:.1f} nats below its peak. With the output weights' prior sd scaled by "
        f"1/√width, it is there within {away:.2f} nats of a Gaussian process's in every data set."
    )


def _accuracy(runs: xr.Dataset, truth: xr.DataArray) -> str:
    auto = runs.sel({"task": "wave", "method": "auto"})
    error = abs(auto["value"] - truth).where(auto["reliable"])
    if not (count := int(error.count())):
        return "No run of auto on the wave passed its checks."
    return (
        f"auto's {count} unflagged runs on the wave miss the truth by "
        f"{np.sqrt((error**2).mean()):.2f} nats rms, and by {error.max():.2f} at most."
    )


def _methods(task: str, runs: xr.Dataset) -> str:
    chosen, value = _chosen(runs["value"]), runs["value"]
    picks = (f"{span(chosen.sel({'method': m}))} by {m}" for m in runs["method"].values)
    gap = value.sel({"method": "auto"}, drop=True) - value.drop_sel({"method": ["auto", "loo"]})
    return (
        f"{figures.TITLES[task]}: the width chosen is {listed(picks)}. The approximations and "
        f"bounds fall up to {gap.max():,.0f} nats below auto. {flags(runs['reliable'])}"
    )
