"""What the results say, in words and tables."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from marglik.estimators._approximation import TOLERANCE
from marglik.report.chains import chain_diagnostics
from marglik.studies._replicates import standard_error
from marglik.studies.random_effects import figures
from marglik.studies.random_effects.computation import COLUMNS, ESTIMATORS, SAMPLED
from marglik.study import Report, Results, Table


def report(results: Results) -> Report:
    """The finding, two figures, their numbers, and every run of an estimator."""
    data = results.data
    fits, errors = _fits(data), _errors(data)
    runs = data[COLUMNS].to_dataframe(["response", "rows", "data_set", "method"])
    return Report(
        finding="\n\n".join([_on_selection(data), _on_laplace(data, errors), _on_fits(fits)]),
        plots=[figures.selection(data), figures.laplace(data)],
        tables=[
            Table(
                "selection",
                _selection(data),
                "The share of data sets on which each structure is picked, and its mean score "
                "less the true structure's, in nats.",
            ),
            Table("laplace", errors, "Nested Laplace less auto, in nats, and counts of runs."),
        ],
        diagnostics=[
            *chain_diagnostics(results.posteriors, SAMPLED),
            Table("fits", fits, "The estimators beside the exact scores, in nats."),
            Table("runs", runs, "Every run behind the errors of Laplace, in nats."),
        ],
    )


def _selection(data: xr.Dataset) -> pd.DataFrame:
    columns = {}
    for name, values in ("picked", figures.picked(data)), ("difference", figures.differences(data)):
        columns[name], columns[f"{name}_se"] = values.mean("replicate"), standard_error(values)
    return xr.Dataset(columns).to_dataframe(["truth", "criterion", "structure"])


def _fits(data: xr.Dataset) -> pd.DataFrame:
    fits = xr.Dataset({name: data[f"fit_{name}"] for name in COLUMNS})
    exact = data["score"].isel(replicate=0).sel(truth=data["source"], structure=data["fitted"])
    fits["error"] = fits["value"] - exact.drop_vars(["truth", "structure"])
    return fits.to_dataframe(["criterion", "source", "fitted"])


def _errors(data: xr.Dataset) -> pd.DataFrame:
    errors = figures.laplace_errors(data)
    errors["answered"] = errors["error"].count("data_set")
    for method in ("laplace", "auto"):
        passed = data["reliable"].sel({"method": method}, drop=True)
        errors[f"{method}_flagged"] = (~passed).sum("data_set")
    return errors.drop_vars(["error", "data_set"]).to_dataframe(["response", "rows"])


def _on_selection(data: xr.Dataset) -> str:
    right = figures.picked(data).sel(structure=data["truth"]).astype(float)
    lead = right.sel(criterion="evidence", drop=True) - right.sel(criterion="LOO", drop=True)
    clear = abs(lead.mean("replicate")) > 2 * standard_error(lead)
    signs = np.sign((lead.mean("replicate") * clear).to_series())
    verdicts = {
        1: "the evidence finds it more often than LOO",
        -1: "LOO finds it more often than the evidence",
        0: "these data sets are too few to tell the two criteria apart",
    }
    answer = " ".join(
        f"Where the true random structure is {' or '.join(map(repr, truths))}, {verdict}."
        for sign, verdict in verdicts.items()
        if (truths := list(signs.index[signs == sign]))
    )
    shares = right.mean("replicate").transpose("truth", "criterion").to_pandas()
    listed = "; ".join(
        f"{truth} {row['evidence']:.1%} and {row['LOO']:.1%}" for truth, row in shares.iterrows()
    )
    n = data.sizes["replicate"]
    return (
        f"{answer} Over {n} data sets from each, with {data.attrs['groups']} groups of "
        f"{len(data.attrs['x'])} rows, the exact evidence and exact LOO pick the truth in: "
        f"{listed}. A share has a standard error of up to {50 / np.sqrt(n):.1f} points."
    )


def _on_laplace(data: xr.Dataset, errors: pd.DataFrame) -> str:
    size = errors["mean"].abs()
    bar = stats.t.ppf(0.975, errors["answered"] - 1) * errors["se"]  # as the data sets are few
    poor, good = int((size - bar > TOLERANCE).sum()), int((size + bar < TOLERANCE).sum())
    answer = (
        f"Nested Laplace is off by more than {TOLERANCE} nats in {poor} of the {len(errors)} "
        f"settings, and by less in {good}"
    )
    if unsettled := len(errors) - poor - good:
        answer += f"; noise leaves {unsettled} open"
    sizes = data["rows"].values

    def at(response: str, rows: int) -> str:
        return "{mean:+.2f} ± {se:.2f}".format(**errors.loc[response, rows]).replace("-", "−")

    changes = "; ".join(
        f"{response.capitalize()} {', '.join(at(response, rows) for rows in sizes)}"
        for response in data["response"].values
    )
    total, n_runs = errors.sum().astype(int), len(errors) * data.sizes["data_set"]
    is_off = abs(figures.laplace_errors(data)["error"]) > TOLERANCE
    missed = int((is_off & data["reliable"].sel({"method": "laplace"})).sum())
    flags = (
        f"Laplace is flagged in {total['laplace_flagged']} of {n_runs} runs, and is off by more "
        f"than {TOLERANCE} with no flag in {missed}. The reference, auto, is flagged in "
        f"{total['auto_flagged']}{', so those errors are in doubt' * bool(total['auto_flagged'])}."
    )
    if refused := n_runs - total["answered"]:
        flags += f" The means leave out {refused} data sets on which a method gave no result."
    return (
        f"{answer}. With {data.attrs['laplace_groups']} groups of "
        f"{', '.join(map(str, sizes))} rows, its mean error in nats (± se) is: {changes}. {flags}"
    )


def _on_fits(fits: pd.DataFrame) -> str:
    sentences = []
    for criterion, method in ESTIMATORS.items():
        one = fits.loc[criterion]
        error = one["error"].abs()
        sentences.append(
            f"Of {len(one)} runs of {method}, {(error <= 2 * one['se']).sum()} are within two se "
            f"of the exact {criterion}, {(~one['reliable']).sum()} are flagged and "
            f"{error.isna().sum()} gave no result; the largest error is {error.max():.2f} nats."
        )
    return " ".join(sentences)
