"""The curves on a user's data, each method's error, and the posterior's diagnostics."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from marglik.plots.results import plot_sweep
from marglik.plots.style import new_figure
from marglik.report.chains import chain_diagnostics, loo_pit_plot
from marglik.report.reproduction import GIVEN, SIMULATED
from marglik.results import EVIDENCE_KINDS
from marglik.results.display import two_figures
from marglik.studies._runs import listed
from marglik.studies._wording import BARS, HEADINGS, HOLLOW, counted, explained
from marglik.study import Plot, Report, Results, Table
from marglik.sweeps.records import Record

AXES = {"degree": "Degree", "prior_sd": "Prior sd", "n_rows": "Number of rows"}
REFERENCES = {"exact": "exact evidence", "auto": "evidence estimated by auto"}


def report(results: Results) -> Report:
    """The finding, the curves with their errors, and the diagnostics."""
    data, idata = results.data, results.posteriors["posterior"]
    axis, reference = data.attrs["axis"], data.attrs["reference"]
    name = f"{AXES[axis].lower()} {data.attrs['sampled_at']:g}"
    curves = data[list(Record._fields)].drop_attrs(deep=False)
    accuracy = _accuracy(curves, axis, reference)
    cells = curves[["value", "se", "kind", "reliable", "reason"]].to_dataframe(["method", axis])
    label = AXES[axis].lower()
    headings = HEADINGS | {
        axis: label,
        "picks": f"{label} chosen",
        "largest_error": "largest error",
    }
    paragraphs = [
        _on_curve(data, accuracy),
        explained(data["method"].values),
        _on_methods(accuracy, reference),
        data.attrs["reading"],
    ]
    return Report(
        finding="\n\n".join(filter(None, paragraphs)),
        plots=[_curves(curves, axis, reference)],
        tables=[
            Table(
                "scores",
                curves["value"].to_pandas(),
                "Each column holds one method's scores, in nats. Higher is better.",
                headings,
            ),
            Table(
                "accuracy",
                accuracy,
                f"Each method is compared with the {REFERENCES[reference]}. Errors are in nats.",
                headings,
            ),
        ],
        diagnostics=[
            *chain_diagnostics({name: idata}, name),
            *loo_pit_plot(idata, name),
            Table(
                "estimates",
                cells,
                "The table lists every estimate in nats, with the reason for any failed check.",
                headings,
            ),
        ],
    )


def _curves(curves: xr.Dataset, axis: str, reference: str) -> Plot:
    figure, axes = new_figure(1, 2, height=3.8)
    plot_sweep(curves, axes, x=axis, reference=reference)
    legend = axes[0].get_legend()  # It moves below the panels, where it covers no curve.
    labels = [text.get_text() for text in legend.texts]
    legend.remove()
    figure.legend(axes[0].containers, labels, loc="outside lower center", ncols=4)
    for ax in axes:
        ax.set_xlabel(AXES[axis])
    caption = (
        "The left panel shows each method's score. The right panel shows each estimate of the log "
        f"evidence minus the log of the {REFERENCES[reference]}. {BARS} {HOLLOW} If such a "
        "result lies far from the others, the left panel shows only an arrowhead at its edge. A "
        "predictive score or a code length is a different quantity from the evidence, so compare "
        "its peak and not its height."
    )
    return Plot("curves", figure, caption)


def _accuracy(curves: xr.Dataset, axis: str, reference: str) -> pd.DataFrame:
    """For each method: its choice, its largest error, and how often it was flagged or refused."""
    errors = curves["value"] - curves["value"].sel({"method": reference}, drop=True)
    errors = abs(errors).where(curves["kind"].isin(EVIDENCE_KINDS))
    refused = curves["kind"] == ""
    columns = {
        "picks": curves["value"].idxmax(axis),
        "largest_error": errors.reduce(np.fmax.reduce, axis),
        "flagged": (~curves["reliable"] & ~refused).sum(axis),
        "refused": refused.sum(axis),
    }
    table = xr.Dataset(columns).to_dataframe()
    # Evidences of different rows cannot be compared, so there is no choice among them.
    return table.drop(columns="picks") if axis == "n_rows" else table


def _on_curve(data: xr.Dataset, accuracy: pd.DataFrame) -> str:
    axis, reference = data.attrs["axis"], data.attrs["reference"]
    source = data.attrs["source"]
    phrases = {SIMULATED: "simulated rows", GIVEN: "rows of your table", "-": "rows from stdin"}
    rows = phrases.get(source, f"rows of {source}")
    opening = (
        f"The data are {data.sizes['observation']:,} {rows}, with {data.attrs['response']} against "
        f"{listed(list(data['predictor'].values))}. The models come from {data.attrs['family']}. "
    )
    truth = data["value"].sel({"method": reference}).dropna(axis)
    doubt = " Some points of that curve failed a check, so read the table of estimates first."
    doubt = "" if data["reliable"].sel({"method": reference}).all() else doubt
    if axis == "n_rows":
        (first, last), sizes = (truth / truth[axis]).values[[0, -1]], truth[axis].values
        return (
            f"{opening}The log of the {REFERENCES[reference]} goes from {first:.2f} nats per row "
            f"on {sizes[0]} rows to {last:.2f} on {sizes[-1]:,} rows.{doubt} The evidence alone "
            "cannot show that the family is wrong. To look for misfit, read the predictive plots "
            "among the diagnostics."
        )
    picks, label = accuracy["picks"].dropna(), AXES[axis].lower()
    best, others = picks[reference], picks[picks != picks[reference]]
    ends = data[axis].values[[0, -1] if axis == "prior_sd" else [-1]]  # No degree is below 0.
    edge = ", which is the end of the range" if best in ends else ""
    agreement = "Every method that gave a score agrees."
    if differing := [f"{name} chooses {pick:g}" for name, pick in others.items()]:
        agreement = f"In contrast, {listed(differing)}."
    peak = f"The {REFERENCES[reference]} peaks at {label} {best:g}{edge}."
    return f"{opening}{peak}{doubt} {agreement}"


def _on_methods(accuracy: pd.DataFrame, reference: str) -> str:
    errors = accuracy["largest_error"].drop(reference).dropna().sort_values()
    sentences = []
    if len(errors):
        each = listed([f"{two_figures(error)} for {name}" for name, error in errors.items()])
        sentences.append(
            f"The largest difference from the {REFERENCES[reference]}, in nats, is {each}."
        )
    for column, what in (("flagged", "A check failed"), ("refused", "There is no result")):
        counts = accuracy[column].items()
        if places := [f"for {name} at {counted(n, 'point')}" for name, n in counts if n]:
            sentences.append(f"{what} {listed(places)} of the curve.")
    return " ".join(sentences)
