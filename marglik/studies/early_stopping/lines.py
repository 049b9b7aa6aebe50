"""Two polynomials on a line's data, where the posterior and the evidence are exact."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

from marglik import compat
from marglik.compat import Array
from marglik.estimation import estimate
from marglik.frontend import Target
from marglik.models import polynomial
from marglik.plots.style import GREY, INK, method_style, new_figure
from marglik.results import Estimate
from marglik.studies._predictions import nuts_groups
from marglik.studies._runs import flags, span
from marglik.studies.early_stopping.network import PEAK_HEADINGS, held_out
from marglik.study import Plot, Report, Settings, Table

NOISE_SD = 0.5
# So wide a prior and so few points let the polynomial of degree 9 overfit.
PRIOR_SD = 4.0
N_TRAIN = 8
N_HELD_OUT = 500
N_DATASETS = 5
DEGREES = {"Line": 1, "Degree 9": 9}
METHODS = ("gd", "sgld")
CLOUD_STEPS = (0, 10, 50, 500)


def compute(settings: Settings) -> xr.Dataset:
    """A cell for each data set. The clouds and the contours are those of the first."""
    curves = settings.cells(
        _dataset,
        range(1 if settings.quick else N_DATASETS),
        described_as="the polynomials on data set {}",
    )
    data = xr.concat(curves, "dataset", join="outer").merge(
        *settings.cells(_pictures, [()], described_as="the clouds of runs")
    )
    return data.assign_coords(model=list(DEGREES), method=list(METHODS)).assign_attrs(
        noise_sd=NOISE_SD, prior_sd=PRIOR_SD, n_train=N_TRAIN, n_held_out=N_HELD_OUT
    )


def posterior(settings: Settings) -> dict[str, xr.Dataset]:
    """The groups of the line's posterior from NUTS, on the first data set."""
    target, _ = _targets(settings.rng("data", 0), 1)
    return nuts_groups(target.model, settings.rng("nuts"))


def _simulate(rng: np.random.Generator) -> tuple[Array, Array]:
    x = rng.uniform(-0.5, 1, N_TRAIN + N_HELD_OUT)
    return x, 1 - 1.5 * x + rng.normal(0, NOISE_SD, len(x))


def _targets(rng: np.random.Generator, degree: int) -> list[Target]:
    """The polynomial on the training rows, and on the held-out ones."""
    x, y = _simulate(rng)
    parts = zip(np.split(x, [N_TRAIN]), np.split(y, [N_TRAIN]), strict=True)
    return [Target(polynomial(*part, degree, noise=NOISE_SD, prior_sd=PRIOR_SD)) for part in parts]


def _follow(settings: Settings, target: Target, n_steps: int, *key: Any) -> Estimate:
    """Follow one method from the prior, unwhitened. The `key` is the model, method and data set."""
    return estimate(
        target,
        key[1],
        random_seed=settings.rng(*key),
        progressbar=False,
        n_steps=n_steps,
        n_chains=64 if settings.quick else 128,
        whiten=False,
        keep_path=True,
    )


def _dataset(settings: Settings, dataset: int) -> xr.Dataset:
    """Each method's bound and held-out score, step by step, for both models."""
    n_steps, models = 500 if settings.quick else 15_000, []
    for name, degree in DEGREES.items():
        target, unseen = _targets(rng := settings.rng("data", dataset), degree)
        exact, draws = _exact(target.model, rng)
        runs = []
        for method in METHODS:
            result = _follow(settings, target, n_steps, name, method, dataset)
            run = result.details
            scores = [held_out(unseen, points) for points in run["position"].to_numpy()]
            score = xr.DataArray(scores, {"step": run["checkpoint"].values})
            run = run[["bound", "se", "entropy", "log_joint", "last_step"]]
            runs.append(run.assign(held_out=score, value=result.value, reliable=result.reliable))
        both = xr.concat(runs, "method", join="outer")
        models.append(both.assign(exact=exact, exact_held_out=held_out(unseen, draws)))
    return xr.concat(models, "model", join="outer")


def _pictures(settings: Settings) -> xr.Dataset:
    """The line's posterior, and clouds from short runs, whose saved steps lie close together."""
    target, _ = _targets(rng := settings.rng("data", 0), 1)
    pictures = xr.Dataset({"log_posterior": _log_posterior(target, _exact(target.model, rng)[0])})
    for method in METHODS:
        run = _follow(settings, target, CLOUD_STEPS[-1], "Line", method, 0).details
        cloud = run["position"].sel(checkpoint=list(CLOUD_STEPS), method="nearest")
        pictures[f"{method}_cloud"] = ("moment", "chain", "coordinate"), cloud.to_numpy()
        pictures[f"{method}_cloud_step"] = "moment", cloud["checkpoint"].to_numpy()
    return pictures


def _exact(model: pm.Model, rng: np.random.Generator) -> tuple[float, Array]:
    result = estimate(model, "exact", random_seed=rng)
    return result.value, compat.groups(result.idata)["posterior"]["beta"].to_numpy()[0]


def _log_posterior(target: Target, log_evidence: float) -> xr.DataArray:
    axis = np.linspace(-4, 4, 161)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    values = np.add(*target.log_densities(points)).reshape(len(axis), -1) - log_evidence
    return xr.DataArray(values, {"slope": axis, "intercept": axis})


def _clouds(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(2, len(CLOUD_STEPS), height=3.9, sharex=True, sharey=True)
    surface = data["log_posterior"]
    levels = float(surface.max()) + np.log([0.001, 0.05, 0.5])  # the mass outside each contour
    for row, method in zip(axes, METHODS, strict=True):
        clouds, steps = (data[f"{method}_{name}"].to_numpy() for name in ("cloud", "cloud_step"))
        for ax, cloud, step in zip(row, clouds, steps, strict=True):
            lines = {"colors": INK, "linewidths": 0.5, "linestyles": "-"}
            ax.contour(surface["intercept"], surface["slope"], surface, levels, **lines)
            colour = method_style(method)["color"]
            ax.scatter(*cloud.T, s=4, color=colour, linewidths=0, zorder=3)
            ax.set(title=f"{method}, step {step}", xlabel="Intercept", ylabel="Slope")
            ax.set(xlim=(-1.5, 3.5), ylim=(-4, 1))
            ax.label_outer()
    return figure


def _curves(data: xr.Dataset) -> Figure:
    figure, axes = new_figure(2, len(DEGREES), height=4.8, sharex=True)
    for (top, bottom), name in zip(axes.T, DEGREES, strict=True):
        model = data.sel(model=name, step=slice(1, None))  # a log axis has no step 0
        for method in METHODS:
            run, style = model.sel({"method": method}), method_style(method) | {"marker": ""}
            top.plot(run["step"], run["bound"], **style, label=method)
            band = (run["bound"] + sign * 2 * run["se"] for sign in (-1, 1))
            top.fill_between(run["step"], *band, color=style["color"], alpha=0.25, linewidth=0)
            scores = run["held_out"].dropna("step")
            bottom.plot(scores["step"], scores, **style)
        stop = model["last_step"].sel({"method": "gd"})
        exact, best = float(model["exact"]), float(model["exact_held_out"])
        for ax, level in ((top, exact), (bottom, best)):
            ax.axhline(level, color=INK, linewidth=0.8, label="exact")
            ax.axvline(stop, color=GREY, linewidth=0.8, linestyle=":", label="peak of gd's bound")
        depth = 3 * (exact - float(model["value"].min())) + 3
        top.set(title=name, ylim=(exact - depth, exact + 0.1 * depth))
        highest = max(best, float(model["held_out"].max()))
        bottom.set(xlabel="Step", xscale="log", xlim=(1, None), ylim=(best - 0.5, highest + 0.05))
    axes[0, 0].set_ylabel("Bound on log Z (nats)")
    axes[1, 0].set_ylabel("Held-out score\n(nats per point)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def report(data: xr.Dataset) -> Report:
    """The clouds, the curves, and where each curve peaks."""
    first = data.isel(dataset=0)
    scores = data["held_out"]
    peaks = xr.Dataset(
        {
            "gap": data["exact"] - data["value"],
            "reported step": data["last_step"],
            "held-out there": scores.interpolate_na("step").sel(step=data["last_step"], drop=True),
            "best held-out step": scores.idxmax("step"),
            "best held-out": scores.max("step"),
            "last held-out": scores.isel(step=-1, drop=True),
            "exact held-out": data["exact_held_out"],
            "reliable": data["reliable"],
        }
    ).reset_coords(drop=True)
    table = peaks.to_dataframe(["model", "method", "dataset"])
    return Report(
        finding=_finding(peaks),
        plots=[
            Plot(
                "clouds",
                _clouds(first),
                "Each dot is the intercept and slope of one run that started from the prior. The "
                "upper row shows gradient descent (gd), and the lower row shows stochastic "
                "gradient Langevin dynamics (sgld). The contours hold 50%, 95% and 99.9% of the "
                "posterior.",
            ),
            Plot(
                "curves",
                _curves(first),
                "The upper panels show each method's lower bound on the first data set, with a "
                "band of ±2 standard errors. The lower panels show the held-out score of the runs' "
                "averaged predictions. The solid lines are the exact log evidence and the score of "
                "the exact posterior.",
            ),
        ],
        tables=[
            Table(
                "peaks",
                table,
                "Two polynomials are fitted by gradient descent (gd) and by stochastic gradient "
                "Langevin dynamics (sgld). The gap is the log evidence minus the lower bound at "
                "the step that the method reports, in nats. A score is the mean log predictive "
                "density of the held-out points.",
                PEAK_HEADINGS,
            ),
        ],
    )


def _finding(peaks: xr.Dataset) -> str:
    sentences = [
        "Two polynomials, whose evidence is exact, are fitted by gradient descent (gd) and by "
        "stochastic gradient Langevin dynamics (sgld)."
    ]
    for name in DEGREES:
        gd, sgld = (peaks.sel({"model": name, "method": method}) for method in METHODS)
        sentences.append(
            f"For the model '{name}', the bound of gd peaks {span(gd['gap'], '.1f')} nats below "
            f"the log evidence, and the bound of sgld ends {span(sgld['gap'], '.1f')} nats below "
            "it. Compared with the best step, stopping gd at its peak loses "
            f"{span(gd['best held-out'] - gd['held-out there'], '.2f')} nats per held-out point. "
            "Running gd to the end loses "
            f"{span(gd['best held-out'] - gd['last held-out'], '.2f')}."
        )
    return " ".join([*sentences, flags(peaks["reliable"])])
