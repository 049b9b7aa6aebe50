"""What the results say, in words and tables."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from marglik.estimators._approximation import TOLERANCE
from marglik.report.chains import chain_diagnostics
from marglik.studies._replicates import standard_error
from marglik.studies._runs import listed
from marglik.studies._wording import HEADINGS, counted
from marglik.studies.random_effects import figures
from marglik.studies.random_effects.computation import COLUMNS, ESTIMATORS, SAMPLED
from marglik.study import Report, Results, Table

TABLE_HEADINGS = {
    **HEADINGS,
    "truth": "true structure",
    "source": "true structure",
    "structure": "fitted structure",
    "fitted": "fitted structure",
    "picked": "share picked",
    "picked_se": "se of share",
    "difference_se": "se of difference",
    "rows": "rows per group",
    "mean": "mean error",
    "answered": "data sets compared",
    "laplace_flagged": "laplace flagged",
    "auto_flagged": "auto flagged",
}
# What the findings call the exact value of each criterion.
EXACT = {"evidence": "log evidence", "LOO": "LOO score"}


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
                "The evidence and leave-one-out cross-validation (LOO) each pick a structure of "
                "random effects. The difference is a structure's mean score minus that of the true "
                "structure, in nats. Each number is followed by its standard error (se).",
                TABLE_HEADINGS,
            ),
            Table(
                "laplace",
                errors,
                "The error is the nested Laplace approximation minus the estimate of the default "
                "method, auto, in nats. The last three columns count data sets.",
                TABLE_HEADINGS,
            ),
        ],
        diagnostics=[
            *chain_diagnostics(results.posteriors, SAMPLED),
            Table(
                "fits",
                fits,
                "The error is an estimate minus the exact score, in nats.",
                TABLE_HEADINGS,
            ),
            Table(
                "runs",
                runs,
                "The table lists every run that measures the error of the Laplace approximation, "
                "in nats.",
                TABLE_HEADINGS,
            ),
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
    each = " ".join(
        f"The evidence finds {truth!r} in {row['evidence']:.1%} of its data sets, and LOO in "
        f"{row['LOO']:.1%}."
        for truth, row in shares.iterrows()
    )
    n = data.sizes["replicate"]
    return (
        "The exact evidence and exact leave-one-out cross-validation (LOO) each choose among "
        f"{len(shares)} structures of random effects. {answer}\n\n"
        f"Each structure generates {n} data sets, with {data.attrs['groups']} groups of "
        f"{len(data.attrs['x'])} rows. {each} These shares have a standard error of up to "
        f"{50 / np.sqrt(n):.1f} percentage points."
    )


def _on_laplace(data: xr.Dataset, errors: pd.DataFrame) -> str:
    size = errors["mean"].abs()
    bar = stats.t.ppf(0.975, errors["answered"] - 1) * errors["se"]  # as the data sets are few
    poor, good = int((size - bar > TOLERANCE).sum()), int((size + bar < TOLERANCE).sum())
    answer = (
        "The nested Laplace approximation integrates out first the random effects and then the "
        "other parameters, each with a Gaussian. Its error is measured against marglik's default "
        f"method, auto, in {len(errors)} settings with {data.attrs['laplace_groups']} groups. On "
        f"average it is clearly off by more than {TOLERANCE} nats in {poor or 'none'} of them, and "
        f"by clearly less in {good or 'none'}."
    )
    if unsettled := len(errors) - poor - good:
        answer += f" In {counted(unsettled, 'setting')} the data sets are too few to tell."
    sizes = data["rows"].values

    def at(response: str, rows: int) -> str:
        return "{mean:+.2f} ± {se:.2f}".format(**errors.loc[response, rows]).replace("-", "−")

    changes = " ".join(
        f"For {response.capitalize()} responses with {listed(sizes)} rows per group, the mean "
        f"errors and their standard errors are {listed(at(response, rows) for rows in sizes)} "
        "nats."
        for response in data["response"].values
    )
    total, n_runs = errors.sum().astype(int), len(errors) * data.sizes["data_set"]
    is_off = abs(figures.laplace_errors(data)["error"]) > TOLERANCE
    missed = int((is_off & data["reliable"].sel({"method": "laplace"})).sum())
    flags = f"The approximation is flagged in {total['laplace_flagged']} of {n_runs} runs."
    if missed:
        flags += (
            f" It is off by more than {TOLERANCE} nats without a flag in {counted(missed, 'run')}."
        )
    else:
        flags += f" It is never off by more than {TOLERANCE} nats without a flag."
    if total["auto_flagged"]:
        flags += (
            f" The reference, auto, is flagged in {counted(total['auto_flagged'], 'run')}, so "
            "those errors are in doubt."
        )
    else:
        flags += " The reference, auto, is never flagged."
    if refused := n_runs - total["answered"]:
        flags += (
            f" The means leave out {counted(refused, 'data set')} on which a method gave no result."
        )
    return f"{answer} {changes}\n\n{flags}"


def _on_fits(fits: pd.DataFrame) -> str:
    sentences = []
    for criterion, method in ESTIMATORS.items():
        one = fits.loc[criterion]
        error = one["error"].abs()
        sentences.append(
            f"The estimator {method} is within two standard errors of the exact {EXACT[criterion]} "
            f"in {(error <= 2 * one['se']).sum()} of {counted(len(one), 'run')}, and its largest "
            f"error is {error.max():.2f} nats. It is flagged in "
            f"{counted(int((~one['reliable']).sum()), 'run')}."
        )
        if refused := int(error.isna().sum()):
            sentences.append(f"It gave no result in {counted(refused, 'run')}.")
    return " ".join(sentences)
