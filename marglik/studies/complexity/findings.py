"""What the results say, in words and tables."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from marglik.report.chains import chain_diagnostics
from marglik.studies._runs import listed
from marglik.studies._wording import HEADINGS, counted
from marglik.studies.complexity import figures
from marglik.studies.complexity.figures import TRUE_DEGREE, estimators
from marglik.study import Report, Results, Table

# What the findings call each method and criterion.
IN_WORDS = {
    "exact": "the exact evidence",
    "laplace": "the Laplace approximation",
    "bic": "BIC",
    "prior_mc": "Monte Carlo over the prior",
    "advi (meanfield)": "mean-field ADVI",
    "advi (fullrank)": "full-rank ADVI",
    "sgld": "SGLD",
    "mdl (rnml)": "MDL",
    "loo": "LOO",
    "best fit": "the best training fit",
}
TABLE_HEADINGS = {
    **HEADINGS,
    "auto_se": "se of auto",
    "best_fit": "best fit",
    "log_occam": "log Occam factor",
    "loo": "LOO",
    "mdl_rnml": "MDL",
    "picks": "degree chosen",
    "rms_error": "root-mean-square error",
    "worst_error": "worst error",
}


def report(results: Results) -> Report:
    """The finding, four figures, the scores, and the samplers' diagnostics."""
    data = results.data
    scores, accuracy = _scores(data), _accuracy(data)
    diagnostics = chain_diagnostics(results.posteriors, f"degree_{TRUE_DEGREE}")
    cells = data[["reliable", "reason"]].to_dataframe()
    if len(flagged := cells.loc[~cells["reliable"], ["reason"]]):
        diagnostics.append(
            Table("flags", flagged, "These estimates were refused or failed a check.")
        )
    paragraphs = [_on_degree(data, scores), _on_estimators(accuracy), _on_selection(data)]
    plots = [figures.curves(data), figures.occam(data), figures.fits(data), figures.selection(data)]
    tables = [
        Table(
            "scores",
            scores,
            "Each degree has its exact log evidence, the estimate by auto with its standard error "
            "(se), and its posterior probability. The best fit is the maximised log likelihood. "
            "LOO is the leave-one-out score, and MDL is minus the description length. Scores are "
            "in nats, and higher is better.",
            TABLE_HEADINGS,
        ),
        Table(
            "accuracy",
            accuracy,
            "Each estimator is compared with the exact log evidence over all degrees. Errors are "
            "in nats.",
            TABLE_HEADINGS,
        ),
    ]
    if "repeated_value" in data:  # A quick run leaves this out.
        shares = shares_by_estimator(data)
        paragraphs.append(_on_choosers(shares))
        plots.append(figures.by_estimator(shares, data.sizes["repeated_data_set"]))
        caption = (
            "The table gives the shares of data sets on which each estimator picks the true "
            "degree, and on which it picks the same degree as the exact evidence. The last column "
            "is the share of its runs that failed a check."
        )
        headings = {
            "true": "picks true degree",
            "exact": "agrees with exact",
            "flagged": "share flagged",
        }
        tables.append(Table("picks", shares.to_dataframe(["method", "n"]), caption, headings))
    return Report(
        finding="\n\n".join(paragraphs),
        plots=plots,
        tables=tables,
        diagnostics=[
            *diagnostics,
            Table(
                "estimates", _estimates(data), "The table lists every estimate, in nats.", HEADINGS
            ),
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
        f"{best}, which has a posterior probability of {scores['probability'][best]:.2f} among the "
        f"{len(scores)} degrees. Its Bayes factor against the next best, degree {second}, is "
        f"{factor:,.{digits}f}. The fit to the training data is best at degree "
        f"{scores['best_fit'].idxmax()}. Leave-one-out cross-validation (LOO) picks degree "
        f"{scores['loo'].idxmax()}. The minimum description length (MDL) principle, with the "
        f"renormalised maximum likelihood (RNML) code, picks degree {scores['mdl_rnml'].idxmax()}."
    )


def _on_estimators(accuracy: pd.DataFrame) -> str:
    worst = accuracy["worst_error"].dropna().abs().sort_values()
    errors = listed(f"{error:.2f} for {_in_words(method)}" for method, error in worst.items())
    flags = [
        f"for {_in_words(method)} at {counted(n, 'degree')}"
        for method, n in accuracy["flagged"].items()
        if n
    ]
    checks = f"A check failed {listed(flags)}." if flags else "No check failed."
    return (
        "The estimators include marglik's default method, auto, and the Bayesian information "
        "criterion (BIC). Automatic differentiation variational inference (ADVI) and stochastic "
        "gradient Langevin dynamics (SGLD) give lower bounds. The largest error in the log "
        f"evidence, in nats, is {errors}. {checks}"
    )


def _in_words(method: object) -> str:
    return IN_WORDS.get(str(method), str(method))


def _on_selection(data: xr.Dataset) -> str:
    right = (data["pick"] == TRUE_DEGREE).mean("replicate").to_pandas()
    first, last = right.index[[0, -1]]

    def shares(n: int) -> str:
        return listed(f"{right[name][n]:.0%} for {_in_words(name)}" for name in right)

    return (
        f"Each criterion also picks a degree on {data.sizes['replicate']} fresh data sets of each "
        f"size. With {first} points, the share on which it picks the true degree is "
        f"{shares(first)}. With {last:,} points, the share is {shares(last)}."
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
    each = listed(f"{share:.0%} for {_in_words(method)}" for method, share in agreeing.items())
    return (
        "The share of fresh data sets on which an estimator picks the same degree as the exact "
        f"evidence is {each}."
    )
