"""The numbers that the figures draw and the finding quotes."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from marglik.estimators._approximation import TOLERANCE
from marglik.plots.benchmarks import kinds_of

# The rms error, in nats, within which a method counts as accurate on a problem.
ACCURATE = 0.1
# The share of its runs that must pass their checks for a method to be of use on a problem.
MOSTLY = 0.8
# The standard errors beyond which an estimate is further off than it claims.
CLAIMED_SE = 4.0
RUNS = ["problem", "budget", "seed"]
OUTCOMES = (
    "near, passed",
    "near, flagged",
    "off, flagged",
    "off, within its se or its bound",
    "off, not flagged",
    "refused",
)


def by_seeds(runs: xr.Dataset) -> xr.Dataset:
    """Each method's errors and costs over the seeds, by problem and budget."""
    error, answered = runs["error"], (runs["kind"] != "").mean("seed") >= 0.5
    summary = xr.Dataset(
        {
            "rms_error": np.sqrt((error**2).mean("seed")),
            "bias": error.mean("seed"),
            "spread": np.sqrt(
                ((error - error.mean("seed")) ** 2).sum("seed") / (error.count("seed") - 1)
            ),
            "evaluations": runs["evaluations"].median("seed"),
            "seconds": runs["seconds"].median("seed"),
        }
    )
    return summary.where(answered).assign(passed=runs["reliable"].mean("seed"))


def is_accurate(summary: xr.Dataset) -> xr.DataArray:
    """Where a method has a small error, and mostly passes its checks."""
    return (summary["rms_error"] <= ACCURATE) & (summary["passed"] >= MOSTLY)


def coverage(runs: xr.Dataset) -> pd.DataFrame:
    """For each consistent method, how many of its reliable runs lie within two se of the truth."""
    counted = runs["reliable"] & (runs["kind"] == "consistent") & (runs["se"] > 0)
    within = counted & (abs(runs["error"]) <= 2 * np.hypot(runs["se"], runs["uncertainty"]))
    counts = pd.DataFrame(
        {"hits": within.sum(RUNS).to_series(), "n": counted.sum(RUNS).to_series()}
    )
    return counts[counts["n"] > 0]


def outcomes(runs: xr.Dataset) -> pd.DataFrame:
    """How each method's runs divide by their error and their flag."""
    error, reliable, refused = runs["error"], runs["reliable"], runs["kind"] == ""
    near = abs(error) <= TOLERANCE
    allowed = (CLAIMED_SE * runs["se"]).fillna(0)
    as_claimed = ((runs["kind"] == "consistent") & (abs(error) <= allowed)) | (
        (runs["kind"] == "lower bound") & (error <= allowed)
    )
    masks = (
        near & reliable,
        near & ~reliable,
        ~near & ~reliable & ~refused,
        ~near & reliable & as_claimed,
        ~near & reliable & ~as_claimed,
        refused,
    )
    counts = (mask.sum(RUNS).to_series() for mask in masks)
    return pd.DataFrame(dict(zip(OUTCOMES, counts, strict=True)))


def agreement(scores: xr.DataArray) -> pd.DataFrame:
    """For each criterion, on how many data sets it picks the degree that the evidence picks.

    A data set on which a method refused any degree counts against it.
    """
    picks = scores.fillna(-np.inf).idxmax("degree").where(scores.notnull().all("degree"))
    same = (picks == picks.sel(criterion="exact", drop=True)).drop_sel(criterion="exact")
    return pd.DataFrame({"hits": same.sum("dataset").to_series(), "n": scores.sizes["dataset"]})


def which(summary: xr.Dataset) -> pd.DataFrame:
    """For each problem, the accurate methods that need least, and how `auto` does."""
    rows = {}
    for problem, kind in zip(summary["problem"].values, kinds_of(summary), strict=True):
        part = summary.sel(problem=problem)
        frame = part.assign(accurate=is_accurate(part)).to_dataframe(["method", "budget"])
        largest = frame.xs(summary["budget"].values[-1], level="budget")
        accurate = frame[frame["accurate"]].droplevel("budget")
        auto = largest.loc["auto"]
        flagged = "" if auto["passed"] >= MOSTLY else ", often flagged"
        rows[f"{kind} ({problem})"] = {
            "smallest error": _least(largest[largest["passed"] >= MOSTLY]["rms_error"], ".2g"),
            "accurate in fewest evaluations": _least(accurate["evaluations"], ",.0f"),
            "accurate in fewest seconds": _least(accurate["seconds"], ".2f"),
            "auto's error": f"{auto['rms_error']:.2g}{flagged}",
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("kind (problem)")


def _least(column: pd.Series, form: str) -> str:
    """Name the method with the least value, and give that value."""
    return "none" if column.dropna().empty else f"{column.idxmin()}: {column.min():{form}}"
