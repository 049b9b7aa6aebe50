"""The figures and the report of the kde study."""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik.plots.style import GREY, INK, PALETTE, new_figure
from marglik.studies._networks import log_axis
from marglik.studies._replicates import plot_mean, standard_error
from marglik.studies.kde.computation import DENSITIES, MODELS, SYMBOLS, N
from marglik.study import Plot, Report, Results, Table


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
                f"The truth, and the kernel estimate from the {N} pairs shown, with the bandwidth "
                f"that leave-one-out chose for them: {data['chosen'].sel(n=N)[0]:g}.",
            ),
            Plot(
                "divergences",
                _divergence_figure(data),
                f"Means of {data.sizes['replicate']} samples, ±2 se. The stars average each "
                "sample's leave-one-out choice, which the kernel on the right also uses.",
            ),
            Plot(
                "symbols",
                _symbol_figure(symbols),
                f"{len(SYMBOLS)} symbols with probabilities in proportion to 1/rank, in "
                f"{data.sizes['trial']:,} samples of each size, ±2 se. A mean is drawn only where "
                "every sample's KL was finite; the expected KL of raw frequencies never is.",
            ),
        ],
        tables=[
            Table(
                "bandwidths",
                _summary(data["kl"]).to_dataframe(["density", "bandwidth"]),
                f"The kernel estimate's KL from {N} pairs, in nats. sd is over samples.",
            ),
            Table(
                "models",
                _summary(data["model_kl"]).to_dataframe(["model", "n"]),
                "Each model's joint KL as the sample grows, in nats.",
            ),
            Table(
                "symbols",
                counts.to_dataframe(["pseudocount", "draws"]),
                "The KL of symbol frequencies in nats, with a pseudocount added to every count.",
            ),
        ],
        diagnostics=[
            "A coarser grid moves a kernel estimate's KL by "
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
    rivals = ", ".join(f"{last.sel(model=model):.3f} ({model})" for model in MODELS)
    raw = infinite.sel(pseudocount=0)
    return (
        f"From {N} pairs, the mean joint KL is least at bandwidth {mean.idxmin():g}, where it is "
        f"{mean.min():.3f} nats. Leave-one-out chooses {choice['bandwidth'].median():g} in the "
        f"median, and loses {regret.mean():.4f} ± {standard_error(regret):.4f} nats against each "
        f"sample's best bandwidth. At n = {int(last['n']):,} the mean KL is {rivals}.\n\n"
        f"Raw frequencies of {len(SYMBOLS)} symbols have an infinite KL in {raw.sel(draws=100):.1%}"
        f" of samples of 100, and in {raw.sel(draws=300):.1%} of samples of 300. With a "
        f"pseudocount the largest share at any size is {infinite[:, 1:].max():.0%}."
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
    left.set(title=f"Kernel estimates, at n = {N}", ylabel="Mean KL (nats)", ylim=(0, None))
    left.legend(loc="upper center")
    for model, marker in zip(MODELS, "o^D", strict=True):
        plot_mean(right, data["model_kl"].sel(model=model), model, marker=marker)
    log_axis(right, data["n"].values, "Observations, n")
    right.set(title="Against parametric models", yscale="log", ylabel="Mean joint KL (nats)")
    right.legend(loc="lower left")
    return figure


def _symbol_figure(symbols: xr.DataArray) -> Figure:
    figure, (left, right) = new_figure(1, 2)
    draws = symbols["draws"]
    right.plot(draws, (len(SYMBOLS) - 1) / (2 * draws), "--", color=GREY, label="(K − 1)/(2n)")
    for added, marker, size in zip(symbols["pseudocount"].values, "os^", (6, 5, 3), strict=True):
        one, label = symbols.sel(pseudocount=added), f"add {added:g}" if added else "raw"
        infinite, style = xr.ufuncs.isinf(one), {"marker": marker, "markersize": size}
        plot_mean(left, infinite, label, **style)
        plot_mean(right, one[~infinite.any("replicate")], label, **style)
    left.set(xscale="log", xlabel="Observations, n", ylabel="Share of samples with infinite KL")
    right.set(xscale="log", yscale="log", xlabel="Observations, n", ylabel="Mean KL (nats)")
    left.legend()
    right.legend()
    return figure
