"""What the results say, in words and tables."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from marglik.report.chains import chain_diagnostics
from marglik.studies.complexity import figures
from marglik.studies.complexity.figures import NAMES, TRUE_DEGREE, estimators
from marglik.study import Report, Results, Table


def report(results: Results) -> Report:
    """The finding, four figures, the scores, and the samplers' diagnostics."""
    data = results.data
    scores, accuracy = _scores(data), _accuracy(data)
    diagnostics = chain_diagnostics(results.posteriors, f"degree_{TRUE_DEGREE}")
    cells = data[["reliable", "reason"]].to_dataframe()
    if len(flagged := cells.loc[~cells["reliable"], ["reason"]]):
        diagnostics.append(
            Table("flags", flagged, "Estimates that were refused or failed a check.")
        )
    paragraphs = [_on_degree(data, scores), _on_estimators(accuracy), _on_selection(data)]
    plots = [figures.curves(data), figures.occam(data), figures.fits(data), figures.selection(data)]
    tables = [
        Table("scores", scores, "Scores by degree, in nats; higher is better."),
        Table("accuracy", accuracy, "Each estimator against the exact log evidence, in nats."),
    ]
    if "repeated_value" in data:  # A quick run leaves this out.
        shares = shares_by_estimator(data)
        paragraphs.append(_on_choosers(shares))
        plots.append(figures.by_estimator(shares, data.sizes["repeated_data_set"]))
        caption = (
            "The share of data sets on which an estimator picks the true degree, and the degree "
            "of the exact evidence; and the share of its runs that failed a check."
        )
        tables.append(Table("picks", shares.to_dataframe(["method", "n"]), caption))
    return Report(
        finding="\n\n".join(paragraphs),
        plots=plots,
        tables=tables,
        diagnostics=[
            *diagnostics,
            Table("estimates", _estimates(data), "Every estimate, in nats."),
        ],
    )


def _scores(data: xr.Dataset) -> pd.DataFrame:
    value = data["value"].to_pandas()
    return pd.DataFrame(
        {
            "exact": value["exact"],
            "auto": value["auto"],
            "auto_se": data["se"].sel({"method": "auto"}).to_pandas(),
            "probability": softmax(value["exact"]),
            "best_fit": data["best_fit"].to_pandas(),
            "log_occam": value["exact"] - data["best_fit"].to_pandas(),
            "loo": value["loo"],
            "mdl_rnml": value["mdl (rnml)"],
        }
    )


def _accuracy(data: xr.Dataset) -> pd.DataFrame:
    rows = {}
    for method in estimators(data):
        one = data[["value", "reliable", "kind"]].sel({"method": method}).to_dataframe()
        one = one.dropna(subset="value")
        error = one["value"] - data["value"].sel({"method": "exact"}).to_pandas()
        rows[method] = {
            "kind": " or ".join(one["kind"].unique()),
            "picks": one["value"].idxmax() if len(one) else None,
            "rms_error": np.sqrt((error**2).mean()),
            "worst_error": error[error.abs().idxmax()] if len(one) else None,
            "flagged": int((~one["reliable"]).sum()),
            "refused": data.sizes["degree"] - len(one),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def _estimates(data: xr.Dataset) -> pd.DataFrame:
    return data[["value", "se", "kind", "reliable"]].to_dataframe(["method", "degree"])


def _on_degree(data: xr.Dataset, scores: pd.DataFrame) -> str:
    best, second = scores["exact"].nlargest(2).index
    factor = np.exp(scores["exact"][best] - scores["exact"][second])
    digits = 0 if factor >= 100 else 1
    return (
        f"On {data.sizes['observation']} noisy points from a cubic, the evidence peaks at degree "
        f"{best}, with probability {scores['probability'][best]:.2f} among the {len(scores)} "
        f"degrees and a Bayes factor of {factor:,.{digits}f} against degree {second}. The "
        f"training fit is best at degree {scores['best_fit'].idxmax()}, LOO picks degree "
        f"{scores['loo'].idxmax()}, and the shortest code is that of degree "
        f"{scores['mdl_rnml'].idxmax()}."
    )


def _on_estimators(accuracy: pd.DataFrame) -> str:
    worst = accuracy["worst_error"].dropna().abs().sort_values()
    listed = "; ".join(
        f"{NAMES.get(method, method)} {error:.2f}" for method, error in worst.items()
    )
    flagged = accuracy["flagged"][accuracy["flagged"] > 0]
    flags = "; ".join(
        f"{NAMES.get(method, method)} at {n} of the degrees" for method, n in flagged.items()
    )
    checks = f"Checks failed for {flags}." if flags else "No check failed."
    return f"The largest error of each estimator, in nats: {listed}. {checks}"


def _on_selection(data: xr.Dataset) -> str:
    right = (data["pick"] == TRUE_DEGREE).mean("replicate").to_pandas()
    first, last = right.index[[0, -1]]
    changes = "; ".join(
        f"{NAMES[name]} {right[name][first]:.0%} to {right[name][last]:.0%}" for name in right
    )
    return (
        f"As the data grow from {first} to {last:,} points, the share of "
        f"{data.sizes['replicate']} fresh data sets on which each criterion picks the true degree "
        f"goes: {changes}."
    )


def shares_by_estimator(data: xr.Dataset) -> xr.Dataset:
    """By method and n, how often the pick is the `true` degree or the `exact` evidence's."""
    runs = data[["repeated_value", "repeated_reliable"]]
    runs = runs.rename({x: str(x).removeprefix("repeated_") for x in runs.variables})
    picks = runs["value"].idxmax("degree")
    events = {
        "true": picks == TRUE_DEGREE,
        "exact": picks == picks.sel({"method": "exact"}, drop=True),
        "flagged": (~runs["reliable"]).mean("degree"),
    }
    return xr.Dataset(events).mean("data_set")


def _on_choosers(shares: xr.Dataset) -> str:
    agreeing = shares["exact"].mean("n").to_series().drop("exact")
    listed = "; ".join(f"{NAMES[str(method)]} {share:.0%}" for method, share in agreeing.items())
    return f"Over fresh data sets, the estimators pick as the exact evidence does: {listed}."
