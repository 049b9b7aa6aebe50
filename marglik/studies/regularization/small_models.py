"""The report on a model that is small enough to hold every method against its exact curve."""

from __future__ import annotations

from typing import Any, NamedTuple

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import INK, new_figure, plot_method, scale_for_errors
from marglik.studies._networks import at_edge, peak, sd_axis, table_of
from marglik.studies._runs import hollow_key, listed
from marglik.studies._wording import BARS, HEADINGS, HOLLOW, explained
from marglik.study import Plot, Table

# These score predictions, and do not estimate the evidence.
PREDICTIVE = ("loo", "kfold")
# A choice whose exact evidence is within so many nats of the largest is as good as the best.
TIE = 0.3
# The most prior sds that fit under a panel as labels.
MOST_TICKS = 6
TABLE_HEADINGS = {
    **HEADINGS,
    "prior_sd": "sd chosen",
    "test_score": "test score",
    "largest_error": "largest error",
    "evidence_lost": "log evidence lost",
}


class Part(NamedTuple):
    """One model's paragraph, figure and table."""

    finding: str
    plot: Plot
    table: Table


def gathered(records: pd.DataFrame, prefix: str) -> xr.Dataset:
    """Return the records as arrays by method and sd, with the prefix on every name."""
    labels = list(dict.fromkeys(records["method"]))
    data = table_of(records, ["method", "sd"]).sel({"method": labels})
    return data.rename({name: f"{prefix}_{name}" for name in data.variables})


def report(data: xr.Dataset, prefix: str, name: str, title: str) -> Part:
    """Report on the variables with this prefix. `name` is what the finding calls the model."""
    runs = data[[x for x in data if str(x).startswith(f"{prefix}_")]]
    runs = runs.rename({x: str(x).removeprefix(f"{prefix}_") for x in runs.variables})
    choices, figure = _choices(runs), _figure(runs, data.attrs[f"{prefix}_rows"])
    figure.suptitle(title)
    caption = (
        "The panels show each method's log evidence, its error against the exact curve, and the "
        f"predictive scores. {BARS} {HOLLOW} {explained(runs['method'].values)}"
    )
    return Part(
        _finding(runs, choices, name),
        Plot(prefix, figure, caption),
        Table(
            prefix,
            choices,
            f"Each method chooses a prior sd for {name}. The log evidence lost is the exact value "
            "at the peak minus the exact value at that choice. Losses and errors are in nats.",
            TABLE_HEADINGS,
        ),
    )


def _choices(runs: xr.Dataset) -> pd.DataFrame:
    exact, choice = runs.sel({"method": "exact"}, drop=True), runs["value"].idxmax("sd")
    error = (runs["value"] - exact["value"]).where(~runs["method"].isin(PREDICTIVE))
    columns = {"prior_sd": choice}
    if "test_score" in runs:
        columns["test_score"] = exact["test_score"].sel(sd=choice, drop=True)
    columns |= {
        "largest_error": abs(error).max("sd"),
        "flagged": (~runs["reliable"]).sum("sd"),
        "cpu_seconds": runs["cpu_seconds"].sum("sd"),
        "evidence_lost": exact["value"].max() - exact["value"].sel(sd=choice, drop=True),
    }
    return xr.Dataset(columns).reset_coords(drop=True).to_dataframe()


def _finding(runs: xr.Dataset, choices: pd.DataFrame, name: str) -> str:
    exact, sound = choices.loc["exact", "prior_sd"], choices[choices["flagged"] == 0]
    text = (
        f"In {name}, the exact evidence is highest at an sd of "
        f"{exact:g}{at_edge(exact, runs['sd'].values)}."
    )
    if "test_score" in runs:
        text += f" The test score peaks at {peak(runs['test_score'].sel({'method': 'exact'})):g}."
    losses = sound["evidence_lost"][sound["evidence_lost"] > TIE]
    others = [f"{label} chooses {sound['prior_sd'][label]:g}" for label in losses.index]
    close = f"an sd whose log evidence is within {TIE} nats of the peak"
    if others:
        text += (
            f" Among the methods that passed every check, {listed(others)}. The rest of them "
            f"choose {close}."
        )
    else:
        text += f" All the methods that passed every check choose {close}."
    if len(flagged := choices.index[choices["flagged"] > 0]):
        text += f" Some runs of {listed(flagged)} failed a check."
    return f"{text} {explained([*losses.index, *flagged])}".strip()


def _figure(runs: xr.Dataset, n_rows: int) -> Figure:
    figure, (curves, errors, scores) = new_figure(1, 3, height=3.4)
    sd, exact, handles = runs["sd"].values, runs.sel({"method": "exact"}), list[Any]()
    for label in runs["method"].values:
        run = runs.sel({"method": label})
        look: dict[str, Any] = {"reliable": run["reliable"], "markersize": 3.5}
        if label in PREDICTIVE:
            handles.append(plot_method(scores, sd, run["value"] / n_rows, label, **look))
            continue
        handles.append(plot_method(curves, sd, run["value"], label, **look))
        plot_method(errors, sd, run["value"] - exact["value"], label, se=run["se"], **look)
    if "test_score" in runs:
        handles += scores.plot(sd, exact["test_score"], ".-", color=INK, label="test score")
    top, bottom = float(exact["value"].max()), float(exact["value"].min())
    curves.set(ylabel="Log evidence (nats)", ylim=(bottom - 5, top + 1))
    scale_for_errors(errors, 1)
    errors.set(ylabel="Estimate − exact (nats),\non a log scale beyond ±1")
    scores.set(ylabel="Predictive score (nats per row)")
    for ax in (curves, errors, scores):
        sd_axis(ax, sd if len(sd) <= MOST_TICKS else sd[[0, len(sd) // 2, -1]])
    if not runs["reliable"].all():
        handles.append(hollow_key())
    figure.legend(handles=handles, loc="outside lower center", ncols=5, columnspacing=1)
    return figure
