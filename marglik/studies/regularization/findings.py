"""What each criterion chose for the network, and what that choice costs on test images."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from marglik.studies._networks import at_edge, peak
from marglik.studies._runs import flags, listed, span
from marglik.studies.regularization import ridge
from marglik.studies.regularization.figures import network_figure
from marglik.study import Plot, Report, Results, Table

NAMES = {
    "laplace (ggn)": "Laplace with the Gauss–Newton matrix",
    "laplace (kfac)": "Laplace with KFAC",
    "advi": "ADVI's bound",
    "sgld": "SGLD's bound",
    "kfold": "cross-validation",
}
PREDICTORS = {"ais": "the annealed posterior", "advi": "ADVI's network"}
FLAG_MEANINGS = {
    "ais": "A flagged run of ais is a bracket.",
    "laplace": "Laplace's runs are always flagged on a network.",
    "advi": "A flagged bound or fold had not converged.",
}
TEST = "test score"


def report(results: Results) -> Report:
    """The network's curves and choices, and the ridge regression's."""
    data = results.data
    runs, predictor = data.drop_dims(["ridge_method", "ridge_sd"]), data.attrs["predictor"]
    choices = _choices(runs, predictor)
    ridge_paragraph, ridge_plot, ridge_table = ridge.report(data)
    paragraphs = [_criteria(runs, choices)]
    tables = [
        Table(
            "choices",
            choices,
            f"{data.attrs['images']}. Test figures are those of {PREDICTORS[predictor]} at the "
            "chosen sd, in nats an image; the cost is against the best sd. The time is that of "
            "one sweep.",
        )
    ]
    caption = (
        "Each marker is one seed's run, and hollow ones failed a check; lines are means. Values "
        "far below are cut off."
    )
    if "ais" in runs["method"]:  # Only annealing says anything of the evidence itself.
        gaps = _gaps(runs)
        paragraphs[0] = f"{_evidence(runs)} {paragraphs[0]}"
        paragraphs.append(_distances(gaps, choices.loc["ais", "prior_sd"]))
        about = "The bracket, and how far below its forward end the others lie, in nats."
        tables.append(Table("gaps", gaps, f"{about} Means over seeds."))
        caption += " The band spans the forward and reverse estimates of every seed."
    every = runs.to_dataframe(["method", "prior_sd", "seed"])
    return Report(
        finding="\n\n".join([*paragraphs, _flags(runs), ridge_paragraph]),
        plots=[Plot("network", network_figure(runs, predictor), caption), ridge_plot],
        tables=[*tables, ridge_table],
        diagnostics=[Table("runs", every, "Every run, in nats.")],
    )


def _flags(runs: xr.Dataset) -> str:
    """How many runs failed a check, and what that means for the methods that were run."""
    families = {label.partition(" ")[0] for label in runs["method"].values}
    meanings = [text for family, text in FLAG_MEANINGS.items() if family in families]
    return " ".join([flags(runs["reliable"]), *meanings])


def _choices(runs: xr.Dataset, predictor: str) -> pd.DataFrame:
    test, rows = runs.sel({"method": predictor}), {}
    curves = {str(name): runs["value"].sel({"method": name}) for name in runs["method"].values}
    for name, curve in (curves | {TEST: test["test_score"]}).items():
        chosen = test.sel(prior_sd=peak(curve.mean("seed"))).mean("seed")
        rows[name] = {
            "prior_sd": float(chosen["prior_sd"]),
            "by_seed": ", ".join(f"{sd:g}" for sd in curve.idxmax("prior_sd").values),
            "test_accuracy": float(chosen["accuracy"]),
            "test_score": float(chosen["test_score"]),
        }
        if name != TEST:
            own = runs.sel({"method": name})
            rows[name]["cpu_seconds"] = round(float(own["cpu_seconds"].sum("prior_sd").mean()))
            rows[name]["flagged"] = f"{int((~own['reliable']).sum())} of {own['reliable'].size}"
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("chosen by")
    return table.assign(cost=table["test_score"].max() - table["test_score"])


def _gaps(runs: xr.Dataset) -> pd.DataFrame:
    value = runs["value"].mean("seed").to_pandas().T
    below = value.drop(columns=["ais", "kfold"], errors="ignore").rsub(value["ais"], axis=0)
    reverse = runs["reverse"].sel({"method": "ais"}).mean("seed").to_series()
    return pd.concat([value["ais"].rename("forward"), reverse, below], axis=1).round()


def candidates(runs: xr.Dataset) -> list[float]:
    """The prior sds whose brackets leave room for the highest evidence."""
    ends = runs[["value", "reverse"]].sel({"method": "ais"}).mean("seed").to_dataarray("end")
    ends = ends.fillna(np.inf)  # where time ran out
    return ends["prior_sd"].values[ends.max("end") >= ends.min("end").max()].tolist()


def _evidence(runs: xr.Dataset) -> str:
    best, grid = candidates(runs), runs["prior_sd"].values
    if len(best) == 1:
        return f"The evidence is highest at a prior sd of {best[0]:g}{at_edge(best[0], grid)}."
    return (
        f"The evidence is highest at a prior sd of {listed(best, 'or')}; their brackets overlap, "
        "which leaves open at which."
    )


def _criteria(runs: xr.Dataset, choices: pd.DataFrame) -> str:
    grid, best = runs["prior_sd"].values, choices.loc[TEST]
    sentences = [f"Test images are best predicted at {best['prior_sd']:g}"]
    sentences[0] += f"{at_edge(best['prior_sd'], grid)}."
    for sd, rows in choices[choices.index.isin(NAMES)].groupby("prior_sd"):
        names, cost = listed(NAMES[name] for name in rows.index), rows["cost"].iloc[0]
        price = f", which costs {cost:.3f} nats a test image" if cost else ""
        sentences.append(f"Sd {sd:g} is the choice of {names}{price}.")
    error = np.sqrt(best["test_accuracy"] * (1 - best["test_accuracy"]) / runs.attrs["n_test"])
    return (
        f"{' '.join(sentences)} These choices have accuracies of "
        f"{span(choices['test_accuracy'], '.1%')}, each with a standard error of {error:.1%}."
    )


def _distances(gaps: pd.DataFrame, sd: float) -> str:
    row = gaps.loc[sd]
    far = (
        f"{NAMES[name]} {abs(row[name]):,.0f} {'below' if row[name] > 0 else 'above'}"
        for name in NAMES
        if name in row
    )
    width = abs(row["reverse"] - row["forward"])
    bracket = "has no upper end" if np.isnan(width) else f"is {width:,.0f} nats wide"
    text = (
        f"At sd {sd:g} the bracket {bracket}. From its forward end, the others lie: {listed(far)}."
    )
    if len(beaten := gaps.index[gaps["forward"] - gaps["advi"] > gaps["reverse"]]):
        text += f" At sd {listed(beaten)} ADVI's bound is above the bracket, which is thus too low."
    return text
