"""A ridge regression, where every method can be held against the exact curve."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

from marglik import compat
from marglik.compat import Array
from marglik.frontend import Target
from marglik.models import linear_gaussian
from marglik.numerics import predictive
from marglik.plots.style import INK, new_figure, plot_method
from marglik.studies._networks import at_edge, peak, recorded, sd_axis, table_of
from marglik.study import Plot, Settings, Table

PREDICTIVE = ("loo", "kfold")
N_TERMS, N_ROWS, N_TEST, CORRELATION, TRUE_SD = 10, 40, 1000, 0.7, 0.3
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "exact": ("exact", {}),
    "auto": ("auto", {}),
    "annealed_langevin": ("annealed_langevin", {"max_particles": 512}),
    "laplace": ("laplace", {}),
    "advi": ("advi", {}),
    "advi (fullrank)": ("advi", {"family": "fullrank"}),
    "sgld": ("sgld", {"n_chains": 16}),
    "gd": ("gd", {"n_chains": 32}),
    "loo": ("loo", {}),
    "kfold": ("kfold", {"k": 5}),
}
SLOW = ("annealed_langevin", "advi (fullrank)", "gd", "kfold")  # left out of a quick run


def simulate(n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Correlated predictors, and responses whose coefficients have the sd `TRUE_SD`."""
    lags = abs(np.subtract.outer(*[np.arange(N_TERMS)] * 2))
    design = rng.multivariate_normal(np.zeros(N_TERMS), CORRELATION**lags, n_rows)
    return design, rng.normal(design @ rng.normal(0, TRUE_SD, N_TERMS), 1)


def example(rng: np.random.Generator) -> pd.DataFrame:
    """Such data as a table, for a user who brings only a family or methods."""
    design, y = simulate(N_ROWS, rng)
    return pd.DataFrame(design).add_prefix("x").assign(y=y)


def compute(settings: Settings) -> xr.Dataset:
    """Every method at every prior sd, under names that begin with ``ridge_``."""
    design, y = simulate(N_ROWS + N_TEST, settings.rng("ridge data"))
    model = linear_gaussian(design[:N_ROWS], y[:N_ROWS], noise=1.0)
    unseen = Target(linear_gaussian(design[N_ROWS:], y[N_ROWS:], noise=1.0))
    labels = [label for label in METHODS if not (settings.quick and label in SLOW)]
    records = []
    for sd in (0.03, 0.3, 3.0) if settings.quick else (0.03, 0.1, 0.2, 0.3, 0.6, 1.0, 3.0):
        pm.set_data({"prior_sd": sd}, model=model)
        for label in labels:
            method, options = METHODS[label]
            seed = settings.rng("ridge", label)  # the same folds at every sd
            result, record = recorded(model, method, seed, target_se=0.05, **options)
            if label == "exact":
                draws = compat.groups(result.idata)["posterior"]["beta"].to_numpy()[0]
                scores, _ = predictive.log_predictive(
                    predictive.pointwise(unseen.density, draws), 1
                )
                record["test_score"] = scores.mean()
            records.append({"method": label, "sd": sd, **record})
    data = table_of(pd.DataFrame(records), ["method", "sd"]).sel({"method": labels})
    data = data.rename({name: f"ridge_{name}" for name in data.variables})
    return data.assign_attrs(ridge_terms=N_TERMS, ridge_rows=N_ROWS, ridge_true_sd=TRUE_SD)


def report(data: xr.Dataset) -> tuple[str, Plot, Table]:
    """The regression's paragraph, figure and table."""
    ridge = data[[name for name in data if str(name).startswith("ridge_")]]
    ridge = ridge.rename({name: str(name).removeprefix("ridge_") for name in ridge.variables})
    choices = _choices(ridge)
    caption = "Each method against the exact curves (±2 se). Hollow markers failed a check."
    return (
        _finding(ridge, choices),
        Plot("ridge", _figure(ridge), caption),
        Table("ridge", choices, "The ridge regression. Errors are in nats."),
    )


def _choices(ridge: xr.Dataset) -> pd.DataFrame:
    exact, choice = ridge.sel({"method": "exact"}, drop=True), ridge["value"].idxmax("sd")
    error = (ridge["value"] - exact["value"]).where(~ridge["method"].isin(PREDICTIVE))
    columns = {
        "prior_sd": choice,
        "test_score": exact["test_score"].sel(sd=choice, drop=True),
        "largest_error": abs(error).max("sd"),
        "flagged": (~ridge["reliable"]).sum("sd"),
        "cpu_seconds": ridge["cpu_seconds"].sum("sd"),
    }
    return xr.Dataset(columns).reset_coords(drop=True).to_dataframe()


def _finding(ridge: xr.Dataset, choices: pd.DataFrame) -> str:
    exact = choices.loc["exact", "prior_sd"]
    others = [f"{name} {sd:g}" for name, sd in choices["prior_sd"].items() if sd != exact]
    best = peak(ridge["test_score"].sel({"method": "exact"}))
    return (
        f"In the ridge regression the exact evidence peaks at {exact:g}"
        f"{at_edge(exact, ridge['sd'].values)} and the test score at {best:g}. "
        + (f"These choose otherwise: {', '.join(others)}." if others else "Every method agrees.")
    )


def _figure(ridge: xr.Dataset) -> Figure:
    figure, (curves, errors, scores) = new_figure(1, 3, height=3.4)
    sd, exact = ridge["sd"].values, ridge.sel({"method": "exact"})
    n_rows, handles = ridge.attrs["ridge_rows"], []
    for label in ridge["method"].values:
        run = ridge.sel({"method": label})
        draw: dict[str, Any] = {"reliable": run["reliable"], "markersize": 3.5}
        if label in PREDICTIVE:
            handles.append(plot_method(scores, sd, run["value"] / n_rows, label, **draw))
            continue
        handles.append(plot_method(curves, sd, run["value"], label, **draw))
        plot_method(errors, sd, run["value"] - exact["value"], label, se=run["se"], **draw)
    handles += scores.plot(sd, exact["test_score"], ".-", color=INK, label="test score")
    top, bottom = float(exact["value"].max()), float(exact["value"].min())
    curves.set(ylabel="Log evidence (nats)", ylim=(bottom - 5, top + 1))
    errors.set_yscale("symlog", linthresh=1)
    errors.yaxis.set_major_formatter("{x:g}")
    errors.set(ylabel="Estimate − exact (nats)")
    scores.set(ylabel="Predictive score (nats a row)")
    for ax in (curves, errors, scores):
        sd_axis(ax, np.array([0.03, 0.3, 3]))
    figure.legend(handles=handles, loc="outside lower center", ncols=6, columnspacing=1)
    figure.suptitle(
        f"Simulated ridge regression: {n_rows} rows, {ridge.attrs['ridge_terms']} correlated "
        f"terms, true sd {ridge.attrs['ridge_true_sd']:g}"
    )
    return figure
