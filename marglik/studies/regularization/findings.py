"""What each criterion chose for the network, and what that choice costs on test images."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from marglik.report.chains import weight_diagnostics
from marglik.studies._networks import at_edge, peak
from marglik.studies._runs import listed, span
from marglik.studies._wording import HEADINGS, HOLLOW, explained
from marglik.studies.regularization import small_models
from marglik.studies.regularization.figures import network_figure
from marglik.study import Plot, Report, Results, Table

NAMES = {
    "laplace (ggn)": "the Laplace approximation with the Gauss–Newton matrix",
    "laplace (kfac)": "the Laplace approximation with Kronecker-factored curvature (KFAC)",
    "advi": "the lower bound of automatic differentiation variational inference (ADVI)",
    "sgld": "the lower bound of stochastic gradient Langevin dynamics (SGLD)",
    "kfold": "cross-validation",
}
# Whose draws give the test figures.
PREDICTORS = {
    "path": "the posterior draws",
    "ais": "the annealed posterior",
    "advi": "the variational fit",
}
EVIDENCE = "evidence"
TEST = "test score"
TABLE_HEADINGS = {
    **HEADINGS,
    "by_seed": "sd by seed",
    "test_accuracy": "test accuracy",
    "test_score": "test score",
    "cost_se": "standard error of cost",
    EVIDENCE: "log evidence",
    "relative": "minus its highest",
    "relative_se": "standard error",
}


def report(results: Results) -> Report:
    """The network's curves and choices, and those of the small models."""
    data, test = results.data, on_test_images(results.data)
    choices, parts = _choices(data, test), _small_models(data)
    sentences = [
        "Each criterion chooses the prior standard deviation (sd) of the weights of a network that "
        "classifies images.",
        _on_test_images(test),
    ]
    about = (
        f"The network classifies {data.attrs['images']}. The test figures come from "
        f"{PREDICTORS[data.attrs['predictor']]} at the chosen prior standard deviation (sd). The "
        "test score is the mean log predictive probability, in nats per image. The cost is the "
        "loss in that score against the best sd, and its standard error comes from the differences "
        "image by image. The time is for one pass over all the sds."
    )
    tables = [Table("choices", choices, about, TABLE_HEADINGS)]
    caption = (
        f"Each criterion is drawn against the prior sd, with a marker for each seed. {HOLLOW} "
        "Values far below the peak are cut off. Bars are ±2 standard errors of the difference from "
        f"the highest point. {explained(data['method'].values)}"
    )
    if EVIDENCE in choices.index:
        sentences.insert(1, _on_evidence(data))
        tables.append(Table("gaps", _gaps(data), _about_gaps(data), TABLE_HEADINGS))
    runs = data[[x for x in data if "method" in data[x].dims]]
    paragraphs = [" ".join(sentences), " ".join(_on_criteria(data, choices))]
    return Report(
        finding="\n\n".join([*paragraphs, *(part.finding for part in parts)]),
        plots=[Plot("network", network_figure(data, test), caption), *(x.plot for x in parts)],
        tables=[*tables, *(part.table for part in parts)],
        diagnostics=[
            *weight_diagnostics(results.posteriors),
            Table(
                "runs",
                runs.to_dataframe(["method", "prior_sd", "seed"]),
                "The table lists every run on the image classifier, in nats.",
                TABLE_HEADINGS,
            ),
        ],
    )


def on_test_images(data: xr.Dataset) -> xr.Dataset:
    """Return the test figures by prior sd, with the cost against the best sd and its paired se."""
    if (predictor := data.attrs["predictor"]) == "path":
        by_image, accuracy = data["path_test_score"], data["path_accuracy"].mean("image")
        score = by_image.mean("image")
        differences = by_image - by_image.sel(prior_sd=peak(score), drop=True)
        error = differences.std("image", ddof=1) / np.sqrt(data.sizes["image"])
    else:  # Results of earlier versions hold only the means over the images.
        run = data[["test_score", "accuracy"]].sel({"method": predictor}, drop=True).mean("seed")
        score, accuracy, error = run["test_score"], run["accuracy"], np.nan * run["accuracy"]
    cost = score.max() - score
    return xr.Dataset({"accuracy": accuracy, "score": score, "cost": cost, "cost_se": error})


def _choices(data: xr.Dataset, test: xr.Dataset) -> pd.DataFrame:
    rows: dict[str, dict[str, object]] = {}

    def at(sd: float) -> dict[str, object]:
        there = test.sel(prior_sd=sd)
        figures = {"test_accuracy": float(there["accuracy"]), "test_score": float(there["score"])}
        return {"prior_sd": sd, **figures, **{x: float(there[x]) for x in ("cost", "cost_se")}}

    if data["path_relative"].notnull().any():
        rows[EVIDENCE] = at(peak(data["path_relative"])) | {
            "flagged": _count(data["path_reliable"])
        }
    for name in data["method"].values:
        run = data[["value", "reliable", "cpu_seconds"]].sel({"method": name})
        rows[name] = at(peak(run["value"].mean("seed"))) | {
            "by_seed": ", ".join(f"{sd:g}" for sd in run["value"].idxmax("prior_sd").values),
            "cpu_seconds": round(float(run["cpu_seconds"].sum("prior_sd").mean())),
            "flagged": _count(run["reliable"]),
        }
    rows[TEST] = at(peak(test["score"]))
    first = ["prior_sd", "by_seed", "test_accuracy", "test_score", "cpu_seconds", "flagged"]
    table = pd.DataFrame.from_dict(rows, orient="index")[[*first, "cost", "cost_se"]]
    return table.rename_axis("chosen by")


def _count(reliable: xr.DataArray) -> str:
    return f"{int((~reliable).sum())} of {reliable.size}"


def _gaps(data: xr.Dataset) -> pd.DataFrame:
    values = data["value"].drop_sel({"method": "kfold"}, errors="ignore").mean("seed")
    curve = data[["path_value", "path_relative", "path_relative_se"]].to_dataframe()
    curve.columns = pd.Index([EVIDENCE, "relative", "relative_se"])
    gaps = (data["path_value"] - values).transpose("prior_sd", "method").to_pandas()
    return pd.concat([curve, gaps], axis=1).round(1)


def _about_gaps(data: xr.Dataset) -> str:
    text = (
        "The first columns give the true log evidence at each prior sd. Each criterion's column "
        "says how far it lies below that curve, in nats, averaged over the seeds."
    )
    if _is_bound(data):
        text += " The curve's shape is measured, but its height is a lower bound from annealing."
        if np.isfinite(gap := float(data["path_reverse_gap"])):
            text += f" Annealing in the reverse direction puts the curve {gap:.1f} nats higher."
    return text


def _is_bound(data: xr.Dataset) -> bool:
    return bool((data["path_kind"] == "lower bound").any())


def _on_evidence(data: xr.Dataset) -> str:
    if not data["path_reliable"].all():
        return f"The curve of the evidence failed a check: {data['path_reason'].values[0]}"
    best, low, high = (float(data[f"path_best{end}"]) for end in ("", "_low", "_high"))
    first, sds = data.isel(prior_sd=0), data["prior_sd"].values
    if np.isclose([low, high], sds[[0, -1]]).any():
        return (
            f"The evidence is largest near a prior sd of {best:.2f}, and may peak beyond the range "
            "that was tried."
        )
    return (
        f"The evidence peaks at a prior sd of {best:.2f}, with a 95% interval of {low:.2f} to "
        f"{high:.2f}. At an sd of {float(first['prior_sd']):g}, the log evidence is "
        f"{-float(first['path_relative']):.0f} ± {float(first['path_relative_se']):.0f} nats "
        "lower."
    )


def _on_test_images(test: xr.Dataset) -> str:
    sds, best = test["prior_sd"].values, peak(test["score"])
    text = f"The test images are best predicted with an sd of {best:g}{at_edge(best, sds)}."
    if tied := [float(sd) for sd in sds[test["cost"] <= 2 * test["cost_se"]] if sd != best]:
        text += f" The test score is within two standard errors of its best at {listed(tied)}."
    return text


def _on_criteria(data: xr.Dataset, choices: pd.DataFrame) -> list[str]:
    """Say what each criterion chooses, unless one of its runs failed a check."""
    sentences, is_sound = [], data["reliable"].all(["seed", "prior_sd"]).to_series()
    is_known = EVIDENCE in choices.index and bool(data["path_reliable"].all())
    for name in is_sound.index[is_sound]:
        row = choices.loc[name]
        sd, text = row["prior_sd"], NAMES.get(name, name)
        text = (
            f"{text[0].upper()}{text[1:]} chooses an sd of "
            f"{sd:g}{at_edge(sd, data['prior_sd'].values)}"
        )
        if row["cost"]:
            error = f" ± {row['cost_se']:.3f}" if np.isfinite(row["cost_se"]) else ""
            text += f", which costs {row['cost']:.3f}{error} nats per test image"
        if is_known and name != "kfold":
            gaps, least = _gaps(data)[name], "at least " * _is_bound(data)
            text += (
                f". Over the range of sds, it lies {least}{span(gaps)} nats below the log evidence"
            )
        sentences.append(f"{text}.")
    if flagged := [NAMES.get(name, name) for name in is_sound.index[~is_sound]]:
        sentences.append(
            f"A check failed in runs of {listed(flagged)}. The choices that rest on such runs are "
            "given only in the tables."
        )
    return sentences


def _small_models(data: xr.Dataset) -> list[small_models.Part]:
    attrs, parts = data.attrs, []
    if "wave_value" in data:  # A quick run leaves it out.
        title = "A network of {wave_width} hidden units, on {wave_rows} points of a wave"
        parts.append(
            small_models.report(data, "wave", "a small regression network", title.format(**attrs))
        )
    title = (
        "Simulated ridge regression: {ridge_rows} rows, {ridge_terms} correlated terms, true sd "
        "{ridge_true_sd:g}"
    )
    return [
        *parts,
        small_models.report(data, "ridge", "a ridge regression", title.format(**attrs)),
    ]
