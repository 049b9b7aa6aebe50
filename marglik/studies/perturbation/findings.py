"""The figures and the report of the perturbation study."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, new_figure
from marglik.studies._replicates import plot_mean
from marglik.studies._runs import listed
from marglik.studies._wording import BARS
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
                f"Each marker is the share of {data.sizes['replicate']} random changes that seem "
                f"to lower the loss. {BARS} Each block of weights moves by ε times its norm. "
                "Quadrature, which is numerical integration, gives the true loss. Each test set "
                f"has {data.attrs['n_test']:,} points.",
            ),
            Plot(
                "probabilities",
                _probability_figure(data),
                "The shading is the probability of class 1, and the line marks where it is one "
                "half. The trained network and the convex model were fitted only to the points "
                "shown. Filled points belong to class 1, and open points to class 0.",
            ),
        ],
        tables=[
            Table(
                "shares",
                shares.rename(columns="{:g}".format),
                "Each entry is the share of random changes that seem to lower the loss. The "
                "columns are the relative size ε of a change.",
                {"judge": "judged by"},
            ),
            Table(
                "fits",
                data[["cross_entropy", "true_gradient"]].to_dataframe(),
                "The table gives each fit's true loss in nats, and the norm of that loss's "
                "gradient. No model's loss can be below the conditional entropy of the class, "
                f"which is {data['entropy']:.6f}.",
                {"cross_entropy": "true loss", "true_gradient": "norm of gradient"},
            ),
        ],
        diagnostics=[
            Table(
                "unresolved",
                unsure.rename(columns="{:g}".format),
                "The true loss is integrated on a grid. Each entry is the share of changes in that "
                "loss that are smaller than the difference that a coarser grid makes, for each "
                "size ε. The sign of such a change may be an artefact of the grid, on which the "
                "population optimum was also found.",
            )
        ],
    )


def _finding(data: xr.Dataset, better: xr.DataArray) -> str:
    small = better.isel(epsilon=0)
    share, count = small.mean("replicate"), small.sum("replicate").sel(judge=JUDGES[0])
    each = listed(f"{int(count.loc[fit])} for the {fit}" for fit in FITS)
    effect, _, fresh = data["change"].sel(fit=FITS[0]).isel(epsilon=0).std("replicate").values
    return (
        "The weights of three fitted classifiers are changed at random, by ε times their norm. The "
        "trained network and a convex model are fitted to one sample, while the population optimum "
        f"is a network that minimises the true loss. Of {data.sizes['replicate']} changes of size "
        f"ε = {EPSILONS[0]:g}, the number that lower the true loss is {each}.\n\n"
        "At the population optimum, the share of changes that seem to help is "
        f"{share.loc[FITS[2], JUDGES[1]]:.2f} on one shared test set, and "
        f"{share.loc[FITS[2], JUDGES[2]]:.2f} on fresh test sets. For the trained network, the "
        f"changes in the true loss have a standard deviation of {effect:.1e} nats. The differences "
        f"between two fresh test sets have a standard deviation of {fresh:.1e}."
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
