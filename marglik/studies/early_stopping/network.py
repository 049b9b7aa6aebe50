"""A network with more weights than rows: does the bound peak where overfitting begins?"""

from __future__ import annotations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from marglik import compat
from marglik.frontend import Target
from marglik.models import mlp
from marglik.numerics import predictive
from marglik.plots.style import GREY, INK, method_style, new_figure
from marglik.studies._networks import recorded
from marglik.studies._runs import span
from marglik.studies._wording import BARS, HEADINGS, counted
from marglik.study import Plot, Report, Settings, Table

N_TRAIN, HIDDEN, NOISE_SD, PRIOR_SD = 100, 50, 0.7, 1.0
START_SDS = (0.1, 0.3, PRIOR_SD)
STEP_SIZE, N_CHAINS, N_SPLITS = 2e-5, 8, 3
NEGLIGIBLE = 0.02  # nats a point, about half the standard error of a score on the held-out rows
DATA = f"Diabetes data (scikit-learn), {N_TRAIN} training rows; {HIDDEN} hidden units"
PEAK_HEADINGS = {
    **HEADINGS,
    "held-out there": "score at that step",
    "best held-out step": "best step",
    "best held-out": "best score",
    "last held-out": "last score",
    "exact held-out": "posterior's score",
    "posterior's held-out": "posterior's score",
    "evidence": "log evidence",
    "evidence reliable": "evidence passed checks",
}


def compute(settings: Settings) -> xr.Dataset:
    """A cell for each split of the rows, under names that begin with ``network_``."""
    splits = settings.cells(
        _split,
        range(1 if settings.quick else N_SPLITS),
        described_as="the network on split {} of the data",
    )
    data = xr.concat(splits, "split", join="outer")
    return data.rename({name: f"network_{name}" for name in {*data.variables, *data.dims}})


def _split(settings: Settings, split: int) -> xr.Dataset:
    """Gradient descent from starts of each spread, and the evidence by annealing."""
    from sklearn.datasets import load_diabetes  # It is an extra, and listing studies needs none.

    x, y = (
        (part - part.mean(axis=0)) / part.std(axis=0) for part in load_diabetes(return_X_y=True)
    )
    target, unseen = (
        Target(mlp(x[rows], y[rows], HIDDEN, noise=NOISE_SD, prior_sd=PRIOR_SD))
        for rows in np.split(settings.rng("split", split).permutation(len(y)), [N_TRAIN])
    )
    runs, spreads = [], list(START_SDS[:1] if settings.quick else START_SDS)
    for spread in spreads:
        result, _ = recorded(
            target.model,
            "gd",
            settings.rng("network", spread, split),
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
    seconds, rng = 6 if settings.quick else 90, settings.rng("ais", split)
    result, truth = recorded(target.model, "ais", rng, target_se=0.3, max_seconds=seconds)
    draws = {str(name): x.values[0] for name, x in compat.groups(result.idata)["posterior"].items()}
    truth["held_out"] = held_out(unseen, target.from_named(draws))
    data = xr.concat(runs, "start", join="outer").assign_coords(start=spreads)
    return data.assign({f"ais_{name}": value for name, value in truth.items()})


def held_out(unseen: Target, points: np.ndarray) -> float:
    """The mean log predictive density of the same model's unseen rows."""
    log_likelihood = predictive.pointwise(unseen.density, points)
    return float(predictive.log_predictive(log_likelihood, len(points))[0].mean())


def report(data: xr.Dataset) -> Report:
    """The network's paragraph, figure and table."""
    data = data[[name for name in data if str(name).startswith("network_")]]
    names = {*data.variables, *data.dims}
    data = data.rename({name: str(name).removeprefix("network_") for name in names})
    scores = data["held_out"]
    columns = {
        "reported step": data["last_step"],
        "held-out there": scores.sel(step=data["last_step"], drop=True),
        "best held-out step": scores.idxmax("step"),
        "best held-out": scores.max("step"),
        "last held-out": scores.isel(step=-1, drop=True),
        "reliable": data["reliable"],
        "gap": data["ais_value"] - data["bound"].sel(step=data["last_step"], drop=True),
        "evidence": data["ais_value"],
        "reverse": data["ais_reverse"],
        "evidence reliable": data["ais_reliable"],
        "posterior's held-out": data["ais_held_out"],
    }
    peaks = xr.Dataset(columns).reset_coords(drop=True)
    table = peaks.to_dataframe(["start", "split"]).rename_axis(["sd of the starts", "split"])
    caption = (
        "The upper panels show the lower bound of gradient descent (gd) on the first split of the "
        "rows. The lower panels show the held-out score of the averaged predictions of its "
        f"{N_CHAINS} runs. The columns differ in the standard deviation (sd) of the starting "
        f"weights, while the prior sd is always {PRIOR_SD:g}. {BARS}"
    )
    if data["ais_value"][0].notnull():
        caption += " The horizontal lines come from annealed importance sampling (ais)."
    if data["ais_reliable"][0] == 0:  # An unknown verdict is NaN, which is not a failure.
        caption += " Annealing failed a check here, so its line is only a lower bound."
    return Report(
        finding=_finding(peaks),
        plots=[Plot("network", _figure(data.isel(split=0)), caption)],
        tables=[
            Table(
                "network",
                table,
                "The network is fitted by gradient descent, which reports the step at which its "
                "lower bound peaks. The gap is the log evidence minus that peak, in nats. A score "
                "is the mean log predictive density of the held-out rows.",
                PEAK_HEADINGS,
            )
        ],
    )


def _finding(peaks: xr.Dataset) -> str:
    cost = peaks["best held-out"] - peaks["held-out there"]
    good, early = (
        int((cost <= NEGLIGIBLE).sum()),
        peaks["reported step"] < peaks["best held-out step"],
    )
    answer = "Yes" if good == cost.size else "Not reliably" if good else "No"
    text = (
        f"{answer}. Runs of gradient descent from random starts give a lower bound on the log "
        "evidence at every step. On a network, stopping at the bound's peak comes within "
        f"{NEGLIGIBLE} nats per point of the best held-out score in {good} of "
        f"{counted(cost.size, 'fit')}. The peak comes too early in "
        f"{counted(int((early & (cost > NEGLIGIBLE)).sum()), 'fit')}."
    )
    if failed := int((~peaks["reliable"]).sum()):
        text += f" A check failed in {failed} of the fits."
    if peaks["evidence"].isnull().all():
        return text
    brackets = int((~peaks["evidence reliable"]).sum())
    width = abs(peaks["reverse"] - peaks["evidence"]).max()
    text += (
        f" Annealed importance sampling puts the log evidence at {span(peaks['evidence'])}, and "
        f"the peaks lie {span(peaks['gap'])} nats below it."
    )
    if brackets:
        text += (
            f" On {counted(brackets, 'split')} of the rows, annealing failed a check and gives "
            f"only a lower and an upper estimate. Those estimates are at most {width:.1f} nats "
            "apart."
        )
    return text


def _figure(data: xr.Dataset) -> Figure:
    count, style = data.sizes["start"], method_style("gd") | {"marker": ""}
    figure, axes = new_figure(2, count, height=4.4, sharex=True, sharey="row", squeeze=False)
    source = "ais" if data["ais_reliable"] else "ais, flagged"
    truth = {"color": method_style("ais")["color"], "label": f"evidence and posterior ({source})"}
    for (top, bottom), spread in zip(axes.T, data["start"].values, strict=True):
        run = data.sel(start=spread).dropna("step")
        stop, best = int(run["last_step"]), run["held_out"].idxmax()
        run = run.sel(step=slice(1, None))  # a log axis has no step 0
        top.errorbar(run["step"], run["bound"], 2 * run["se"], elinewidth=0.8, **style, label="gd")
        bottom.plot(run["step"], run["held_out"], **style)
        for ax, level in ((top, run["ais_value"]), (bottom, run["ais_held_out"])):
            ax.axvline(stop, color=GREY, linewidth=0.8, linestyle=":", label="peak of gd's bound")
            ax.axvline(best, color=INK, linewidth=0.8, label="best held-out score")
            if level.notnull():
                ax.axhline(level, **truth)
        top.set(title=f"Starting weights of sd {spread:g}")
        bottom.set(xlabel="Step", xscale="log")
    best = np.nanmax([data["held_out"].max(), data["ais_held_out"]])
    highest = np.nanmax([data["bound"].max(), data["ais_value"]])
    lowest = float(data["bound"].max("step").min())
    axes[0, 0].set(ylabel="Log evidence (nats)", ylim=(lowest - 300, highest + 50))
    axes[1, 0].set(ylabel="Held-out score\n(nats per point)", ylim=(best - 0.8, best + 0.05))
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(DATA)
    return figure
