"""What the runs show, and which method they favour for each problem."""

from __future__ import annotations

import pandas as pd
import xarray as xr

from marglik.studies._runs import listed
from marglik.studies.estimators import figures
from marglik.studies.estimators.figures import FLOOR, GROUPS
from marglik.study import Plot, Report, Results, Table

ACCURATE = 0.1  # nats
FAR = 1.0  # nats: an error that can change which model is preferred
BOUNDS = ("advi", "advi fullrank", "sgld", "sgld unwhitened", "gd")


def report(results: Results) -> Report:
    """The figures and tables."""
    data = results.data
    summary, counts = figures.summarise(data), _outcomes(data)
    choices = _choices(summary)
    marks = (
        f"Bars span the {data.sizes['replicate']} replicates, hollow markers failed a check in at "
        f"least one, and errors below {FLOOR} are drawn at {FLOOR}."
    )
    return Report(
        finding=_finding(data, summary, counts, choices),
        plots=[
            Plot(
                "errors",
                figures.errors(summary),
                "Error on linear regressions and a network. In the first two columns the "
                f"posterior is Gaussian, which makes laplace and full-rank advi exact. {marks}",
            ),
            Plot(
                "costs",
                figures.costs(summary),
                "Error against cost, without compilation. A Hessian-vector product counts as two "
                f"gradients; prior_mc evaluates densities only. {marks}",
            ),
            Plot(
                "gaps",
                figures.gaps(data),
                "Gaps (markers, ±2 se) and their formulas (lines). Mean-field: −½ log det of the "
                "precision scaled to a unit diagonal. SGLD as its step vanishes: d/2 times the log "
                "ratio of the curvatures' arithmetic to geometric mean, which whitening makes 0. "
                "Finite steps add to it, most of all with Hutchinson's estimate, which is used "
                "beyond 12 parameters.",
            ),
            Plot(
                "checks",
                figures.outcomes(counts),
                "Did the checks catch the failures? A claim is broken when a consistent estimate "
                f"is off, or a bound is above the truth, by over 4 se and {ACCURATE} nats. Bounds "
                "and approximations do not claim to be near.",
            ),
        ],
        tables=[
            Table(
                "which",
                choices,
                f"Which method, when. Accurate means an rms error within {ACCURATE} nats and no "
                "failed check.",
            ),
            Table("outcomes", counts.to_pandas(), "Runs by outcome."),  # type: ignore[arg-type]
        ],
        diagnostics=[Table("summary", summary.to_dataframe(), "Every method on every problem.")],
    )


def _outcomes(data: xr.Dataset) -> xr.DataArray:
    error, reliable = data["value"] - data["exact"], data["reliable"]
    allowed = (4 * data["se"]).fillna(0).clip(min=ACCURATE)
    broken = ((data["kind"] == "consistent") & (abs(error) > allowed)) | (
        (data["kind"] == "lower bound") & (error > allowed)
    )
    near = (abs(error) <= FAR) & ~broken
    masks = {
        f"within {FAR:g} nat": near & reliable,
        f"within {FAR:g} nat, flagged": near & ~reliable,
        "off, flagged or refused": ~near & ~reliable,
        "off, as its kind allows": ~near & ~broken & reliable,
        "claim broken, not flagged": broken & reliable,
    }
    return xr.Dataset(masks).sum(["problem", "replicate"]).to_dataarray("outcome").T


def _choices(summary: xr.Dataset) -> pd.DataFrame:
    rows = {}
    for axis, label in figures.axes_of(summary).items():
        for level, frame in figures.along(summary, axis).to_dataframe().groupby("level"):
            frame = frame.droplevel("problem")
            trusted = frame[frame["reliable"]]
            accurate = trusted[trusted["rms_error"] <= ACCURATE]
            consistent = accurate[accurate.index.isin(GROUPS["Consistent"])]
            bounds = trusted[trusted.index.isin(BOUNDS)]
            rows[f"{label}: {level:,.0f}"] = {
                "fastest accurate": _least(accurate["seconds"], "s"),
                "fastest accurate and consistent": _least(consistent["seconds"], "s"),
                "tightest bound": _least(bounds["rms_error"], "nats"),
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("problem")


def _least(column: pd.Series, unit: str) -> str:
    return "none" if column.empty else f"{column.idxmin()} ({column.min():.2f} {unit})"


def _finding(
    data: xr.Dataset, summary: xr.Dataset, counts: xr.DataArray, choices: pd.DataFrame
) -> str:
    is_network = summary["axis"] == "width"
    worst = summary["rms_error"].isel(problem=~is_network).max("problem", skipna=False)
    always = [
        str(name) for name in worst["method"].values if worst.sel({"method": name}) <= ACCURATE
    ]
    winners = choices["fastest accurate and consistent"].str.split(" ").str[0].value_counts()
    prior = figures.along(summary, "dim").sel({"method": "prior_mc"})
    miss = abs(data["exact"] - data["value"] - data["predicted_gap"]).max(["problem", "replicate"])
    largest = data["predicted_gap"].max(["problem", "replicate"])
    silent = counts.sel(outcome="claim broken, not flagged")
    offenders = ", ".join(silent["method"].values[silent.values > 0])
    return (
        f"On all {int((~is_network).sum())} regressions, {listed(always or ['no method'])} came "
        f"within {ACCURATE} nats.{_on_network(summary)} The fastest accurate consistent method "
        f"was most often {winners.index[0]} ({winners.iloc[0]} problems).\n\n"
        "Prior Monte Carlo's error goes "
        f"from {prior['rms_error'][0]:.2g} nats at {prior['level'][0]:.0f} parameters to "
        f"{prior['rms_error'][-1]:,.1f} at {prior['level'][-1]:.0f}. "
        f"The mean-field gap, up to {largest.loc[{'method': 'advi'}]:.1f} nats, is within "
        f"{miss.loc[{'method': 'advi'}]:.2f} of its formula in every run. Unwhitened SGLD's, up to "
        f"{largest.loc[{'method': 'sgld unwhitened'}]:.1f}, is within "
        f"{miss.loc[{'method': 'sgld unwhitened'}]:.1f} of the formula, which assumes "
        "vanishing steps.\n\n"
        f"Of {data['value'].size} runs, {int(silent.sum())} broke the claim of their kind without "
        f"a flag{f' ({offenders})' if offenders else ''}."
    )


def _on_network(summary: xr.Dataset) -> str:
    if "width" not in figures.axes_of(summary):
        return ""
    widest = figures.along(summary, "width").isel(problem=-1)
    trusted = widest["rms_error"].where(widest["reliable"]).to_series().dropna()
    near = trusted[trusted <= FAR]
    outcome = f"came within {near.max():.2f}" if len(near) else f"came within {FAR:g}"
    return (
        f" On the network of {widest['level']:.0f} hidden units, "
        f"{listed(list(near.index) or ['no method'])} {outcome} and passed every check."
    )
