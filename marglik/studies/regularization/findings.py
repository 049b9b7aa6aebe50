"""The curves, and what each method chose."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from marglik.plots.style import INK, literal, method_style, new_figure, plot_method
from marglik.studies._networks import at_edge, log_axis, peak
from marglik.study import Plot, Report, Results, Table

PREDICTIVE = ("loo", "kfold")
NAMES = {"advi": "ADVI's bound", "sgld": "SGLD's bound", "kfold": "Cross-validation"}


def report(results: Results) -> Report:
    """The ridge regression's curves and choices, and the network's."""
    data = results.data
    ridge = data[[name for name in data if str(name).startswith("ridge_")]]
    ridge = ridge.rename({name: str(name).removeprefix("ridge_") for name in ridge.variables})
    network = data.drop_dims(["ridge_method", "ridge_sd"])
    choices, ridge_choices = _network_choices(network), _ridge_choices(ridge)
    runs = network[[name for name in network if network[name].ndim]]
    cells = runs.to_dataframe(["method", "prior_sd", "seed"])
    return Report(
        finding=f"{_network_finding(network, choices)}\n\n{_ridge_finding(ridge, ridge_choices)}",
        plots=[
            Plot(
                "ridge",
                _ridge_figure(ridge),
                "Each method against the exact curves (±2 se). Hollow markers failed a check.",
            ),
            Plot(
                "network",
                _network_figure(network),
                "Lines are means over seeds, and each marker is one seed's run; hollow ones "
                "failed a check. Vertical lines mark each method's choice. SGLD's values and "
                "scores that lie far below the rest are cut off.",
            ),
        ],
        tables=[
            Table(
                "choices",
                choices,
                f"{data.attrs['images']}. Test figures are those of ADVI's network at the chosen "
                "sd. The time is that of one sweep, with its share of compilation.",
            ),
            Table("ridge", ridge_choices, "The ridge regression. Errors are in nats."),
        ],
        diagnostics=[Table("runs", cells, "Every run on the network.")],
    )


def _network_choices(network: xr.Dataset) -> pd.DataFrame:
    mean, rows = network.mean("seed", skipna=False), {}
    test = mean.sel({"method": "advi"})
    curves = {name: network["value"].sel({"method": name}) for name in NAMES}
    curves["test score"] = network["test_score"].sel({"method": "advi"})
    for name, curve in curves.items():
        choice = peak(curve.mean("seed"))
        rows[name] = {
            "prior_sd": choice,
            "by_seed": ", ".join(f"{sd:g}" for sd in curve.idxmax("prior_sd").values),
            "test_accuracy": float(test["accuracy"].sel(prior_sd=choice)),
            "test_score": float(test["test_score"].sel(prior_sd=choice)),
        }
        if name in NAMES:
            own = network.sel({"method": name})
            rows[name]["cpu_seconds"] = round(float(own["cpu_seconds"].sum("prior_sd").mean()))
            rows[name]["flagged"] = f"{int((~own['reliable']).sum())} of {own['reliable'].size}"
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("chosen by")


def _network_finding(network: xr.Dataset, choices: pd.DataFrame) -> str:
    grid, sentences = network["prior_sd"].values, [f"{network.attrs['images']}."]
    for name, label in NAMES.items():
        row = choices.loc[name]
        sentences.append(
            f"{label} chooses a prior sd of {row['prior_sd']:g}{at_edge(row['prior_sd'], grid)} in "
            f"{row['cpu_seconds']:.0f} s of CPU, for a test accuracy of {row['test_accuracy']:.1%}."
        )
    by_bound, by_folds, best = choices.loc[["advi", "kfold", "test score"], "prior_sd"]
    strength = ("the same", "stronger", "weaker")[int(np.sign(by_folds - by_bound))]
    error = np.sqrt(np.prod([p := choices.loc["advi", "test_accuracy"], 1 - p]))
    short = float(network["value"].sel({"method": "advi", "prior_sd": by_bound}).mean())
    return (
        f"{' '.join(sentences)} The test score peaks at {best:g}{at_edge(best, grid)}. ADVI's "
        f"bound asks for {strength} regularisation {'as' if by_bound == by_folds else 'than'} "
        "cross-validation. An accuracy has a standard error of "
        f"{error / np.sqrt(network.attrs['n_test']):.1%}.\n\n"
        f"The sweeps cut ADVI short, and its bound at {by_bound:g} is {short:,.0f} nats. After "
        f"{int(network['longer_steps']):,} steps it has "
        f"{'converged' if network['longer_reliable'] else 'still not converged'}, at "
        f"{float(network['longer_value']):,.0f} ± {float(network['longer_se']):.0f} nats, with a "
        f"test accuracy of {float(network['longer_accuracy']):.1%}."
    )


def _ridge_choices(ridge: xr.Dataset) -> pd.DataFrame:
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


def _ridge_finding(ridge: xr.Dataset, choices: pd.DataFrame) -> str:
    exact = choices.loc["exact", "prior_sd"]
    others = [f"{name} {sd:g}" for name, sd in choices["prior_sd"].items() if sd != exact]
    best = peak(ridge["test_score"].sel({"method": "exact"}))
    return (
        f"In the ridge regression the exact evidence peaks at {exact:g}"
        f"{at_edge(exact, ridge['sd'].values)} and the test score at {best:g}. "
        + (f"These choose otherwise: {', '.join(others)}." if others else "Every method agrees.")
    )


def _ridge_figure(ridge: xr.Dataset) -> Figure:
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
        _sd_axis(ax, np.array([0.03, 0.3, 3]))
    figure.legend(handles=handles, loc="outside lower center", ncols=6, columnspacing=1)
    figure.suptitle(
        f"Simulated ridge regression: {n_rows} rows, {ridge.attrs['ridge_terms']} correlated "
        f"terms, true sd {ridge.attrs['ridge_true_sd']:g}"
    )
    return figure


def _network_figure(network: xr.Dataset) -> Figure:
    figure, (bounds, scores, accuracy) = new_figure(1, 3, height=3.4)
    advi, sgld, kfold = (network.sel({"method": name}) for name in NAMES)
    handles = [
        _over_seeds(bounds, advi["value"], "advi", advi["reliable"]),
        _over_seeds(bounds, sgld["value"], "sgld", sgld["reliable"]),
        _over_seeds(scores, kfold["value"] / network.attrs["n_train"], "kfold", kfold["reliable"]),
        _over_seeds(scores, advi["test_score"], "test images, ADVI's network", True),
    ]
    _over_seeds(accuracy, advi["accuracy"], "test images, ADVI's network", True)
    for name in NAMES:
        choice = peak(network["value"].sel({"method": name}).mean("seed"))
        look = method_style(name) | {"marker": "", "linewidth": 0.8}
        if name == "advi":  # a band, which shows from behind an equal choice
            look |= {"linestyle": "-", "linewidth": 4, "alpha": 0.3}
        for ax in (scores if name == "kfold" else bounds, accuracy):
            ax.axvline(choice, **look)
    low, high = float(advi["value"].min()), float(network["value"].loc[["advi", "sgld"]].max())
    bounds.set(
        ylabel="Bound on log evidence (nats)",
        ylim=(low - 0.15 * (high - low), high + 0.05 * (high - low)),
    )
    scores.set(ylabel="Predictive score (nats an image)")
    accuracy.set(ylabel="Test accuracy")
    for ax in (bounds, scores, accuracy):
        _sd_axis(ax, np.array([0.03, 0.3, 3]))
    figure.legend(handles=handles, loc="outside lower center", ncols=4)
    figure.suptitle(f"{literal(network.attrs['images'])}; {network.attrs['hidden']} hidden units")
    return figure


def _over_seeds(
    ax: Axes, values: xr.DataArray, label: str, reliable: xr.DataArray | bool
) -> Line2D:
    style: dict[str, Any] = {"color": INK, "marker": "."} | method_style(label)
    passed = xr.zeros_like(values, bool) | reliable
    sd = values["prior_sd"].values
    for run, good in zip(values, passed, strict=True):
        plot_method(ax, sd, run, label, reliable=good, **style | {"linestyle": ""})
    return ax.plot(sd, values.mean("seed"), label=label, **style, markevery=[])[0]


def _sd_axis(ax: Axes, ticks: np.ndarray) -> None:
    log_axis(ax, ticks, "Prior sd")
    top = ax.secondary_xaxis("top")
    top.set_xticks(ticks, [f"{float(f'{tick**-2:.2g}'):g}" for tick in ticks])
    top.set_xticks([], minor=True)
    top.set_xlabel("Penalty λ = 1/sd²")
