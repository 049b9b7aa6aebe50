"""The figures and the report of the generalization study."""

from __future__ import annotations

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALETTE, new_figure
from marglik.studies._replicates import plot_mean, standard_error
from marglik.studies._wording import BARS, HEADINGS
from marglik.studies.generalization.computation import LOSSES, PRECISIONS, WANTED_GAP
from marglik.study import Plot, Report, Results, Table

STYLES: dict[str, dict[str, Any]] = {
    "float32": {"color": PALETTE[0], "marker": "o"},
    "float16": {"color": PALETTE[1], "marker": "s", "markersize": 3},
}
TABLE_HEADINGS = {
    **HEADINGS,
    "largest_gap": "largest gap",
    "mean_gap": "mean gap",
    "true_loss": "mean true loss",
    "rate": "learning rate",
    "mean_error": "mean error",
    "least_error": "smallest error",
    "most_error": "largest error",
    "least_gap": "smallest gap",
    "most_gap": "largest gap",
    "stalled": "share stalled",
    "n_bytes": "bytes",
    "n_needed": "observations needed",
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
                "The dashed lines are Hoeffding's bound on the gap, which may fail with "
                f"probability δ = {attrs['delta']:g}. The markers are the absolute gaps, averaged "
                f"over {data.sizes['replicate']} networks. {BARS} A bound in the shaded region "
                "exceeds the largest possible loss.",
            ),
            Plot(
                "precision",
                _precision_figure(data),
                f"The left panel shows the true error rate of each run after {attrs['epochs']:,} "
                f"full-batch steps on {attrs['n_full_batch']:,} points. The right panel shows its "
                f"median and quartiles after {attrs['minibatch_steps']:,} steps on minibatches of "
                f"{attrs['minibatch_batch']} points.",
            ),
        ],
        tables=[
            Table(
                "gaps",
                xr.Dataset(gaps).to_dataframe(["loss", "n", "precision"]),
                "The gap is the true loss minus the training loss. The table gives its bound and "
                "its measured values for n observations. Log loss is in nats.",
                TABLE_HEADINGS,
            ),
            Table(
                "rates",
                _by_rate(data),
                "The table gives the true error rate and the gap after full-batch gradient "
                "descent. A weight has stalled if one more step leaves it unchanged.",
                TABLE_HEADINGS,
            ),
            Table(
                "sizes",
                data[["n_bytes", "n_needed"]].to_dataframe(["loss", "precision"]),
                "The table gives each network's size, and the number of observations at which the "
                f"bound falls to {WANTED_GAP:g}.",
                TABLE_HEADINGS,
            ),
        ],
        diagnostics=[
            "The true losses come from numerical integration on a grid. A coarser grid changes no "
            f"error rate by more than {grid_error[0]:.0e}, and no log loss by more than "
            f"{grid_error[1]:.0e}."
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
    rates = " ".join(
        f"At a learning rate of {rate:g}, full-batch descent ends at a mean error of "
        f"{pair(full.sel(rate=rate), '.3f')}."
        for rate in data["rate"].values
    )
    return (
        "The generalization gap is a network's true loss minus its training loss. The number of "
        f"bytes that store the network gives a bound on that gap. With {n:,} observations, the "
        f"bound for the error rate is {pair(error['bound'], '.3f')}. The largest gap measured is "
        f"{pair(error['gap'].max('replicate'), '.3f')}.\n\n"
        "For the log loss, smoothed to have a finite maximum, the bound is "
        f"{pair(log_loss['bound'], '.2f')}. The largest gap measured is "
        f"{pair(log_loss['gap'].max('replicate'), '.3f')}. Over all sample sizes, "
        f"{int((share > 1).sum()) or 'none'} of the {share.size} gaps exceeded the bound, and the "
        f"closest reached {share.max():.0%} of it.\n\n"
        f"The Bayes error, which is the lowest possible error rate, is {data['bayes_error']:.4f}. "
        f"With {n:,} observations, gradient descent on minibatches ends at a median true error of "
        f"{pair(error['true'].median('replicate'), '.4f')}. {rates}"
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
        title=f"Minibatches, learning rate {data.attrs['minibatch_rate']:g}",
        xlabel="Observations, n",
    )
    right.legend()
    return figure
