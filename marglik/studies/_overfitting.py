"""The network of the study ``early-stopping``: does the bound peak where overfitting begins?"""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.datasets import load_diabetes

from marglik.frontend import Target
from marglik.models import mlp
from marglik.numerics import predictive
from marglik.plots.style import GREY, INK, method_style, new_figure
from marglik.studies._networks import recorded
from marglik.study import Plot, Settings, Table

N_TRAIN, HIDDEN, NOISE_SD, PRIOR_SD = 100, 50, 0.7, 1.0
START_SDS = (0.1, 0.3, PRIOR_SD)
STEP_SIZE, N_CHAINS = 2e-5, 8
DATA = f"Diabetes data (scikit-learn), {N_TRAIN} training rows; {HIDDEN} hidden units"


def compute(settings: Settings) -> xr.Dataset:
    """Gradient descent from starts of each spread, on a network with more weights than rows."""
    x, y = (
        (part - part.mean(axis=0)) / part.std(axis=0) for part in load_diabetes(return_X_y=True)
    )
    target, unseen = (
        Target(mlp(x[rows], y[rows], HIDDEN, noise=NOISE_SD, prior_sd=PRIOR_SD))
        for rows in np.split(settings.rng("split").permutation(len(y)), [N_TRAIN])
    )
    runs, spreads = [], list(START_SDS[:1] if settings.quick else START_SDS)
    for spread in spreads:
        settings.progress(f"Network, from starts of sd {spread:g}")
        result, _ = recorded(
            target.model,
            "gd",
            settings.rng("network", spread),
            n_steps=1000 if settings.quick else 10_000,
            n_chains=N_CHAINS,
            step_size=STEP_SIZE,
            start=spread,
            keep_path=True,
        )
        run = result.details
        scores = [held_out(unseen, points) for points in run["position"].to_numpy()]
        run = run[["bound", "se", "last_step"]].sel(step=run["checkpoint"].values)
        runs.append(run.assign(held_out=("step", scores), reliable=result.reliable))
    data = xr.concat(runs, "start", join="outer").assign_coords(start=spreads)
    return data.rename({name: f"network_{name}" for name in data.variables})


def held_out(unseen: Target, points: np.ndarray) -> float:
    """The mean log predictive density of the same model's unseen rows."""
    log_likelihood = predictive.pointwise(unseen.density, points)
    return float(predictive.log_predictive(log_likelihood, len(points))[0].mean())


def report(data: xr.Dataset) -> tuple[str, Plot, Table]:
    """The network's paragraph, figure and table."""
    data = data[[name for name in data if str(name).startswith("network_")]]
    data = data.rename({name: str(name).removeprefix("network_") for name in data.variables})
    count, rows = data.sizes["start"], {}
    figure, axes = new_figure(2, count, height=4.4, sharex=True, sharey="row", squeeze=False)
    for (top, bottom), spread in zip(axes.T, data["start"].values, strict=True):
        run = data.sel(start=spread).dropna("step")
        scores, stop = run["held_out"].to_series(), int(run["last_step"])
        rows[spread] = {
            "reported step": stop,
            "held-out there": scores[stop],
            "best held-out step": scores.idxmax(),
            "best held-out": scores.max(),
            "last held-out": scores.iloc[-1],
            "reliable": bool(run["reliable"]),
        }
        run, style = run.sel(step=slice(1, None)), method_style("gd") | {"marker": ""}
        top.errorbar(run["step"], run["bound"], 2 * run["se"], elinewidth=0.8, **style)
        bottom.plot(run["step"], run["held_out"], **style)
        for ax in (top, bottom):
            ax.axvline(stop, color=GREY, linewidth=0.8, linestyle=":", label="where gd stops")
            ax.axvline(scores.idxmax(), color=INK, linewidth=0.8, label="best held-out score")
        top.set(title=f"Starts of sd {spread:g}")
        bottom.set(xlabel="Step", xscale="log")
    best, highest = float(data["held_out"].max()), float(data["bound"].max())
    lowest = float(data["bound"].max("step").min())
    axes[0, 0].set(ylabel="Bound on log Z (nats)", ylim=(lowest - 300, highest + 50))
    axes[1, 0].set(ylabel="Held-out score\n(nats a point)", ylim=(best - 0.8, best + 0.05))
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(DATA)

    finding = " ".join(
        f"From starts of sd {spread:g} the bound peaks at step {row['reported step']:,}, where the "
        f"held-out score is {row['held-out there']:.3f}; that is best at step "
        f"{row['best held-out step']:,} ({row['best held-out']:.3f}) and ends at "
        f"{row['last held-out']:.3f}."
        for spread, row in rows.items()
    )
    caption = (
        f"Gradient descent's bound (±2 se), and the held-out score of its {N_CHAINS} runs' "
        f"averaged predictions. The prior sd is {PRIOR_SD:g} throughout."
    )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("sd of the starts")
    return (
        f"{DATA}. {finding}",
        Plot("network", figure, caption),
        Table("network", table, "The network. Held-out scores are in nats a point."),
    )
