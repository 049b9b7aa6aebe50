"""The figures and the report of the kde study."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALETTE, new_figure
from marglik.studies._networks import log_axis
from marglik.studies._replicates import plot_mean, standard_error
from marglik.studies._runs import listed
from marglik.studies._wording import BARS, HEADINGS
from marglik.studies.kde.computation import DENSITIES, MODELS, SYMBOLS, N
from marglik.study import Plot, Report, Results, Table

TABLE_HEADINGS = {
    **HEADINGS,
    "mean_kl": "mean divergence",
    "sd": "standard deviation",
    "draws": "sample size",
    "share_infinite": "share infinite",
}
# What the finding calls the `MODELS`.
IN_WORDS = ("the kernel estimate", "one Gaussian", "a mixture of two Gaussians")


def report(results: Results) -> Report:
    """The densities, the choice of bandwidth, the rivals, and the discrete case."""
    data = results.data
    symbols = data["symbol_kl"].rename(trial="replicate")
    infinite = xr.ufuncs.isinf(symbols).mean("replicate")
    counts = xr.Dataset({"share_infinite": infinite, "mean_kl": symbols.mean("replicate")})
    return Report(
        finding=_finding(data, infinite),
        plots=[
            Plot(
                "densities",
                _density_figure(data),
                f"The true density is on the left, and its kernel estimate from the {N} points "
                "shown is on the right. Leave-one-out cross-validation chose the bandwidth of "
                f"{data['chosen'].sel(n=N)[0]:g}.",
            ),
            Plot(
                "divergences",
                _divergence_figure(data),
                f"Each marker is the mean KL divergence over {data.sizes['replicate']} samples. "
                f"{BARS} The stars mark the average choice of leave-one-out cross-validation, "
                "which also sets the kernel's bandwidth in the right panel.",
            ),
            Plot(
                "symbols",
                _symbol_figure(symbols),
                f"There are K = {len(SYMBOLS)} symbols, and each has a probability proportional to "
                f"1/rank. Their frequencies are estimated in {data.sizes['trial']:,} samples of "
                f"each size. {BARS} A mean is drawn only where the divergence was finite in every "
                "sample. The expected divergence of raw frequencies is always infinite.",
            ),
        ],
        tables=[
            Table(
                "bandwidths",
                _summary(data["kl"]).to_dataframe(["density", "bandwidth"]),
                "The table gives the Kullback–Leibler (KL) divergence from the truth of a kernel "
                f"estimate from {N} points, in nats. The standard deviation is taken over samples.",
                TABLE_HEADINGS,
            ),
            Table(
                "models",
                _summary(data["model_kl"]).to_dataframe(["model", "n"]),
                "The table gives the KL divergence of each model's joint density of x and y as the "
                "sample grows, in nats.",
                TABLE_HEADINGS,
            ),
            Table(
                "symbols",
                counts.to_dataframe(["pseudocount", "draws"]),
                "The table gives the KL divergence of the frequencies of symbols, in nats, after a "
                "pseudocount is added to every count.",
                TABLE_HEADINGS,
            ),
        ],
        diagnostics=[
            "The divergences come from numerical integration on a grid. A coarser grid changes a "
            "kernel estimate's divergence by "
            f"{data['grid_error'].median():.0e} in the median, and by at most "
            f"{data['grid_error'].max():.0e}."
        ],
    )


def _summary(values: xr.DataArray) -> xr.Dataset:
    mean, sd = values.mean("replicate"), values.std("replicate", ddof=1)
    return xr.Dataset({"mean_kl": mean, "se": standard_error(values), "sd": sd})


def _at_choice(data: xr.Dataset) -> xr.DataArray:
    """Each sample's KL at the bandwidth that leave-one-out chose for it."""
    return data["kl"].sel(bandwidth=data["chosen"].sel(n=N, drop=True))


def _finding(data: xr.Dataset, infinite: xr.DataArray) -> str:
    joint, choice = data["kl"].sel(density="joint"), _at_choice(data).sel(density="joint")
    mean, regret = joint.mean("replicate"), choice - joint.min("bandwidth")
    last = data["model_kl"].isel(n=-1).mean("replicate")
    pairs = zip(MODELS, IN_WORDS, strict=True)
    rivals = listed(f"{last.sel(model=model):.3f} for {words}" for model, words in pairs)
    raw = infinite.sel(pseudocount=0)
    return (
        f"A kernel density estimate from {N} points (x, y) is scored by its Kullback–Leibler (KL) "
        "divergence from the true joint density. The mean divergence is smallest at a bandwidth of "
        f"{mean.idxmin():g}, where it is {mean.min():.3f} nats. The median bandwidth that "
        f"leave-one-out cross-validation chooses is {choice['bandwidth'].median():g}. Its choice "
        f"loses {regret.mean():.4f} ± {standard_error(regret):.4f} nats against each sample's best "
        f"bandwidth. With {int(last['n']):,} points, the mean divergence is {rivals}.\n\n"
        "For discrete data, raw frequencies have an infinite divergence whenever a symbol has not "
        f"been seen. With {len(SYMBOLS)} symbols, this happens in {raw.sel(draws=100):.1%} of the "
        f"samples of size 100, and in {raw.sel(draws=300):.1%} of those of size 300. If a "
        "pseudocount is added to every count, the largest such share at any size is "
        f"{infinite[:, 1:].max():.0%}."
    )


def _density_figure(data: xr.Dataset) -> Figure:
    figure, rows = new_figure(2, 2, height=4.4, sharex=True, sharey=True)
    for axes, density, name in zip(rows, DENSITIES, ("(x, y)", "y given x"), strict=True):
        pictures = data["picture"].sel(density=density)
        levels = np.linspace(0, np.ceil(pictures.values.max()), 21)
        for ax, picture in zip(axes, pictures, strict=True):
            filled = ax.contourf(data["x"], data["y"], picture, levels, cmap="Blues")
            ax.set_title(f"{picture['source'].item().capitalize()} {density} density")
        axes[0].set_ylabel("y")
        figure.colorbar(filled, ax=axes, label=f"Density of {name}", ticks=levels[::10])
    rows[0, 1].autoscale(False)
    rows[0, 1].plot(*data["pairs"], ".", color=INK, markersize=1)
    for ax in rows[1]:
        ax.set_xlabel("x")
    return figure


def _divergence_figure(data: xr.Dataset) -> Figure:
    figure, (left, right) = new_figure(1, 2)
    for density, marker, color in zip(DENSITIES, "os", (PALETTE[0], PALETTE[4]), strict=True):
        plot_mean(left, data["kl"].sel(density=density), density, marker=marker, color=color)
    choice = _at_choice(data)
    stars = choice["bandwidth"].mean().values.repeat(2), choice.mean("replicate")
    left.plot(*stars, "*", color=INK, markersize=8, zorder=3, label="leave-one-out")
    log_axis(left, np.array([0.03, 0.05, 0.1, 0.2, 0.3]), "Bandwidth (kernel sd)")
    left.set(
        title=f"Kernel estimates, at n = {N}", ylabel="Mean KL divergence (nats)", ylim=(0, None)
    )
    left.legend(loc="upper center")
    for model, marker in zip(MODELS, "o^D", strict=True):
        plot_mean(right, data["model_kl"].sel(model=model), model, marker=marker)
    log_axis(right, data["n"].values, "Observations, n")
    right.set(
        title="Against parametric models", yscale="log", ylabel="Mean joint KL divergence (nats)"
    )
    right.legend(loc="lower left")
    return figure


def _symbol_figure(symbols: xr.DataArray) -> Figure:
    figure, (left, right) = new_figure(1, 2)
    draws = symbols["draws"]
    right.plot(draws, (len(SYMBOLS) - 1) / (2 * draws), "--", color=GREY, label="(K − 1)/(2n)")
    for added, marker, size in zip(symbols["pseudocount"].values, "os^", (6, 5, 3), strict=True):
        one, label = (
            symbols.sel(pseudocount=added),
            f"add {added:g}" if added else "raw frequencies",
        )
        infinite, style = xr.ufuncs.isinf(one), {"marker": marker, "markersize": size}
        plot_mean(left, infinite, label, **style)
        plot_mean(right, one[~infinite.any("replicate")], label, **style)
    left.set(xscale="log", xlabel="Observations, n", ylabel="Share with infinite KL divergence")
    right.set(
        xscale="log", yscale="log", xlabel="Observations, n", ylabel="Mean KL divergence (nats)"
    )
    left.legend()
    right.legend()
    return figure
