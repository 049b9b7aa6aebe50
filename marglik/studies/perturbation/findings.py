"""The figures and the report of the perturbation study."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, new_figure
from marglik.studies._replicates import plot_mean
from marglik.studies.perturbation.computation import EPSILONS, FITS, JUDGES
from marglik.study import Plot, Report, Results, Table


def report(results: Results) -> Report:
    """The share of changes that help, and what was learnt."""
    data = results.data.rename(trial="replicate")
    better = data["change"] < 0
    shares = better.mean("replicate").to_series().unstack("epsilon", sort=False)
    exact = data["change"].sel(judge=JUDGES[0], drop=True)
    unsure = (abs(exact) < data["grid_error"]).mean("replicate").to_pandas()
    return Report(
        finding=_finding(data, better),
        plots=[
            Plot(
                "shares",
                _share_figure(better),
                f"The share of {data.sizes['replicate']} random changes that seem to lower the "
                "loss, ±2 se. Each block of weights moves by ε times its norm. Test sets have "
                f"{data.attrs['n_test']:,} points.",
            ),
            Plot(
                "probabilities",
                _probability_figure(data),
                "The probability of class 1, with a line at one half. The first two fits saw only "
                "the points shown: filled for class 1, open for class 0.",
            ),
        ],
        tables=[
            Table(
                "shares",
                shares.rename(columns="{:g}".format),
                "The share of changes that seem to lower the loss, by ε.",
            ),
            Table(
                "fits",
                data[["cross_entropy", "true_gradient"]].to_dataframe(),
                "Each fit's true loss in nats, and the norm of that loss's gradient. No model's "
                f"loss can be below the conditional entropy, {data['entropy']:.6f}.",
            ),
        ],
        diagnostics=[
            Table(
                "unresolved",
                unsure.rename(columns="{:g}".format),
                "The share of changes that are smaller than their difference from a coarser grid, "
                "by ε. Their sign holds for this grid, on which the population optimum was also "
                "found, and may not for the truth.",
            )
        ],
    )


def _finding(data: xr.Dataset, better: xr.DataArray) -> str:
    small = better.isel(epsilon=0)
    share, count = small.mean("replicate"), small.sum("replicate").sel(judge=JUDGES[0])
    each = ", ".join(f"{int(count.loc[fit])} for the {fit}" for fit in FITS)
    effect, _, fresh = data["change"].sel(fit=FITS[0]).isel(epsilon=0).std("replicate").values
    return (
        f"Of {data.sizes['replicate']} changes of size ε = {EPSILONS[0]:g}, the number that lower "
        f"the true loss is {each}.\n\n"
        f"At the population optimum, one shared test set puts their share at "
        f"{share.loc[FITS[2], JUDGES[1]]:.2f}, and fresh test sets at "
        f"{share.loc[FITS[2], JUDGES[2]]:.2f}. For the trained network the true changes have an sd "
        f"of {effect:.1e} nats, and the differences between two fresh test sets {fresh:.1e}."
    )


def _share_figure(better: xr.DataArray) -> Figure:
    figure, axes = new_figure(1, 3, sharey=True)
    for ax, fit in zip(axes, FITS, strict=True):
        ax.axhline(0.5, color=GREY, linewidth=0.6)
        for judge, marker, line in zip(JUDGES, "os^", ("-", "--", ":"), strict=True):
            one = better.sel(fit=fit, judge=judge)
            plot_mean(ax, one, judge, marker=marker, linestyle=line, markersize=3.5)
        ax.set(title=fit.capitalize(), xscale="log", xlabel="Relative size of change, ε")
    axes[0].set_ylabel("Share that seem better")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _probability_figure(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(1, 4, height=2.3, sharey=True)
    panels = {"truth": data["true_probability"]} | {f: data["probability"].loc[f] for f in FITS}
    for ax, (name, values) in zip(axes, panels.items(), strict=True):
        square = data["x1"], data["x2"], values
        filled = ax.contourf(*square, np.linspace(0, 1, 11), cmap="RdBu", alpha=0.75)
        ax.contour(*square, [0.5], colors=INK, linewidths=0.7)
        if name in FITS[:2]:
            faces = np.where(data["y"] == 1, INK, "white")
            ax.scatter(*data["x"].values.T, s=6, c=faces, edgecolors=INK, linewidths=0.4)
        ax.set(title=name.capitalize(), xlabel="$x_1$", aspect="equal", xlim=(-3, 3), ylim=(-3, 3))
    axes[0].set_ylabel("$x_2$")
    figure.colorbar(filled, ax=axes, label="Probability of class 1", shrink=0.75, ticks=[0, 0.5, 1])
    return figure
