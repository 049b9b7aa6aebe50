"""The figures and the report of the generalization study."""

from __future__ import annotations

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALETTE, new_figure
from marglik.studies._replicates import plot_mean, standard_error
from marglik.studies.generalization.computation import LOSSES, PRECISIONS, WANTED_GAP
from marglik.study import Plot, Report, Results, Table

STYLES: dict[str, dict[str, Any]] = {
    "float32": {"color": PALETTE[0], "marker": "o"},
    "float16": {"color": PALETTE[1], "marker": "s", "markersize": 3},
}


def report(results: Results) -> Report:
    """The bounds beside the gaps, and what each precision learns."""
    data = results.data.assign(gap=results.data["true"] - results.data["training"])
    gap, attrs = data["gap"], data.attrs
    gaps = {
        "bound": data["bound"],
        "largest_gap": gap.max("replicate"),
        "mean_gap": gap.mean("replicate"),
        "se": standard_error(gap),
        "true_loss": data["true"].mean("replicate"),
    }
    grid_error = data["grid_error"].max(["n", "replicate", "precision"]).values
    return Report(
        finding=_finding(data),
        plots=[
            Plot(
                "gaps",
                _gap_figure(data),
                f"Hoeffding's bound at δ = {attrs['delta']:g} (lines), and the size of true minus "
                f"training loss (points) as the mean of {data.sizes['replicate']} networks ±2 se. "
                "A bound in the shaded region exceeds the largest possible loss.",
            ),
            Plot(
                "precision",
                _precision_figure(data),
                f"True error. Left: each run after {attrs['epochs']:,} full-batch steps on "
                f"{attrs['n_full_batch']:,} points. Right: after {attrs['minibatch_steps']:,} "
                f"steps on batches of {attrs['minibatch_batch']}; median and quartiles.",
            ),
        ],
        tables=[
            Table(
                "gaps",
                xr.Dataset(gaps).to_dataframe(["loss", "n", "precision"]),
                "The bound on true minus training loss, and what was measured. Log loss is in "
                "nats.",
            ),
            Table(
                "rates",
                _by_rate(data),
                "The error rate after full-batch descent. stalled is the share of weights that one "
                "more step leaves as they are.",
            ),
            Table(
                "sizes",
                data[["n_bytes", "n_needed"]].to_dataframe(["loss", "precision"]),
                f"The observations needed before the bound falls to {WANTED_GAP:g}.",
            ),
        ],
        diagnostics=[
            f"A coarser grid moves no true error rate by more than {grid_error[0]:.0e}, and no "
            f"true log loss by more than {grid_error[1]:.0e}."
        ],
    )


def _by_rate(data: xr.Dataset) -> pd.DataFrame:
    error, runs = data.sel(loss=LOSSES[0], drop=True), "full_replicate"
    true, gap = error["full_true"], error["full_true"] - error["full_training"]
    columns = {
        "mean_error": true.mean(runs),
        "least_error": true.min(runs),
        "most_error": true.max(runs),
        "least_gap": gap.min(runs),
        "most_gap": gap.max(runs),
        "stalled": error["full_stalled"].mean(runs),
    }
    return xr.Dataset(columns).to_dataframe(["rate", "precision"])


def _finding(data: xr.Dataset) -> str:
    def pair(values: xr.DataArray, form: str) -> str:
        return " and ".join(f"{values.sel(precision=p):{form}} in {p}" for p in PRECISIONS)

    n, share = data.attrs["n_full_batch"], data["gap"] / data["bound"]
    error, log_loss = (data.sel(loss=loss, n=n) for loss in LOSSES)
    full = error["full_true"].mean("full_replicate")
    rates = "; ".join(f"{pair(full.sel(rate=r), '.3f')} at rate {r:g}" for r in data["rate"].values)
    return (
        f"At n = {n:,} the bound on the gap in error rate is {pair(error['bound'], '.3f')}; the "
        f"largest gap measured is {pair(error['gap'].max('replicate'), '.3f')}. For smoothed log "
        f"loss the bound is {pair(log_loss['bound'], '.2f')}, and the largest gap "
        f"{pair(log_loss['gap'].max('replicate'), '.3f')}. Over all sizes, {int((share > 1).sum())}"
        f" of {share.size} gaps exceed their bound, and the closest is {share.max():.0%} of it."
        f"\n\nThe Bayes error is {data['bayes_error']:.4f}. Minibatch descent at n = {n:,} ends at "
        f"a median true error of {pair(error['true'].median('replicate'), '.4f')}. Full-batch "
        f"descent ends at a mean of {rates}."
    )


def _gap_figure(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(1, 2, height=3.3)
    for ax, loss, unit in zip(axes, LOSSES, ("share of points", "nats"), strict=True):
        for precision, style in STYLES.items():
            one = data.sel(loss=loss, precision=precision)
            label = f"bound, {int(one['n_bytes'])} bytes"
            ax.plot(data["n"], one["bound"], color=style["color"], linestyle="--", label=label)
            plot_mean(ax, abs(one["gap"]), f"measured, {precision}", linestyle="", **style)
        ax.set(xscale="log", yscale="log", title=loss.capitalize(), xlabel="Observations, n")
        top = ax.get_ylim()[1]
        ax.axhspan(one["loss_range"], top, color=GREY, alpha=0.2, linewidth=0)
        ax.set(ylabel=f"|True − training| ({unit})", ylim=(None, top))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _precision_figure(data: xr.Dataset) -> Figure:
    figure, (left, right) = new_figure(1, 2)
    for (precision, style), shift in zip(STYLES.items(), (0.88, 1.14), strict=True):
        one = data.sel(loss=LOSSES[0], precision=precision)
        left.plot(data["rate"] * shift, one["full_true"], linestyle="", **style)
        low, middle, high = one["true"].quantile([0.25, 0.5, 0.75], "replicate")
        bars = [middle - low, high - middle]
        right.errorbar(data["n"] * shift, middle, bars, elinewidth=0.8, label=precision, **style)
    for ax in (left, right):
        ax.axhline(data["bayes_error"], color=INK, linewidth=0.8, label="Bayes error")
        ax.set(xscale="log", ylabel="True error (share of points)")
    left.set(title="Full batch", xlabel="Learning rate")
    right.set(
        title=f"Minibatches, at rate {data.attrs['minibatch_rate']:g}", xlabel="Observations, n"
    )
    right.legend()
    return figure
