"""Which width the evidence wants, and which width each method chose."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from marglik.report.chains import chain_diagnostics
from marglik.studies._runs import flags, listed, span
from marglik.studies._wording import HEADINGS, HOLLOW, counted, explained
from marglik.studies.network_size import figures
from marglik.study import Plot, Report, Results, Table

# What the findings call each task.
TASKS = {
    "wave": "the regression on a sine wave",
    "xor": "the classification of noisy exclusive-or (XOR) data",
}
TABLE_HEADINGS = {
    **HEADINGS,
    "chosen_width": "median width chosen",
    "most_below_auto": "most nats below auto",
    "by_dataset": "width by data set",
    "fixed": "one prior sd",
    "scaled": "scaled prior sd",
}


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
            "The upper panels show each method's log evidence, and the lower panels show the "
            "leave-one-out score. Each marker is one data set, and the lines join the means. "
            f"{HOLLOW} Width 0 is a linear model. The upper axis is logarithmic below −10. The "
            "Laplace approximation is missing where its search did not end at a peak of the "
            "posterior.",
        ),
        Plot(
            "fits",
            figures.fits(data),
            "The predictions come from the posterior draws of auto. The upper panels show the "
            "posterior mean with 50% and 95% bands, and the true curve as a dotted line. The lower "
            "panels show the probability of class 1, to which the filled points belong.",
        ),
    ]
    tables = [
        Table(
            "choices",
            choices,
            "The table gives the width, or number of hidden units, that each method chose.",
            TABLE_HEADINGS,
        )
    ]
    paragraphs = [_methods(task, runs.sel(task=task)) for task in figures.TITLES]
    paragraphs[0] = (
        "Each method chooses the width of a network, which is its number of hidden units. "
        f"{explained(runs['method'].values)} {paragraphs[0]}"
    )
    if truth.notnull().any():
        caption = (
            "The true log evidence of the wave is computed by Monte Carlo. It is drawn relative to "
            "the Gaussian process that the scaled network tends to as it widens. Bars are ±2 "
            "standard errors over the data sets."
        )
        plots.insert(0, Plot("truth", figures.truths(data), caption))
        mean = data["truth"].mean("true_dataset").to_pandas().T.rename_axis("width")
        tables.append(
            Table(
                "truth",
                mean,
                "The table gives the wave's true log evidence in nats, averaged over the data "
                "sets. The scaled prior divides the standard deviation (sd) of the output weights "
                "by √width.",
                TABLE_HEADINGS,
            )
        )
        paragraphs = [_truth(data), *paragraphs, _accuracy(runs, truth)]
    every = runs.to_dataframe(["task", "method", "dataset", "width"])
    return Report(
        finding="\n\n".join(paragraphs),
        plots=plots,
        tables=tables,
        diagnostics=[
            Table("runs", every, "The table lists every run, in nats.", HEADINGS),
            *diagnostics,
        ],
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
        "For noisy points from a sine wave, the true log evidence is highest on average with "
        f"{fixed.mean('true_dataset').idxmax():g} hidden units. In each of "
        f"{counted(best.size, 'data set')} it peaks at {span(best)} units. With {widest} units it "
        f"is on average {fall:.1f} nats below its peak. If the prior standard deviation (sd) of "
        "the output weights is divided by √width, a wide network tends to a Gaussian process. With "
        f"{widest} units, its log evidence is then within {away:.2f} nats of that limit in every "
        "data set."
    )


def _accuracy(runs: xr.Dataset, truth: xr.DataArray) -> str:
    auto = runs.sel({"task": "wave", "method": "auto"})
    error = abs(auto["value"] - truth).where(auto["reliable"])
    if not (count := int(error.count())):
        return "No run of auto on the wave passed its checks."
    return (
        f"On the wave, auto passed its checks in {counted(count, 'run')}. Their root-mean-square "
        f"error against the true log evidence is {np.sqrt((error**2).mean()):.2f} nats, and the "
        f"largest error is {error.max():.2f}."
    )


def _methods(task: str, runs: xr.Dataset) -> str:
    chosen, value = _chosen(runs["value"]), runs["value"]
    picks = (f"{span(chosen.sel({'method': m}))} by {m}" for m in runs["method"].values)
    gap = value.sel({"method": "auto"}, drop=True) - value.drop_sel({"method": ["auto", "loo"]})
    return (
        f"For {TASKS[task]}, the width chosen is {listed(picks)}. The approximations and lower "
        f"bounds fall up to {gap.max():,.0f} nats below the estimate of auto. "
        f"{flags(runs['reliable'])}"
    )
