"""The figures of the misspecification study."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

from marglik.plots.style import (
    GREY,
    INK,
    PALETTE,
    method_style,
    new_figure,
    plot_method,
    scale_for_errors,
)
from marglik.studies._lines import PARAMETERS
from marglik.studies._replicates import plot_mean
from marglik.studies.misspecification.computation import LEVEL, Z

N_LABEL = "Observations, n"


def limit(data: xr.Dataset) -> Figure:
    """The best line and the KL around it, above the approach of each parameter."""
    figure, (top, bottom) = new_figure(2, 3, height=4.8)
    best = dict(zip(PARAMETERS, data["optimum"].values, strict=True))
    ends = np.array([data["x"].min(), data["x"].max()])
    line = best["intercept"] + best["slope"] * ends
    top[0].plot(data["x"], data["y"], ".", color=GREY, markersize=2)
    top[0].plot(ends, line, color=INK)
    top[0].fill_between(ends, *(line + k * best["sd"] for k in (-2, 2)), color=INK, alpha=0.1, lw=0)
    top[0].set(title="The best line, ±2 sd", xlabel="x", ylabel="y")
    for ax, name in zip(top[1:], ("intercept", "sd"), strict=True):
        surface, levels = data[f"kl_by_{name}"], [0.445, 0.46, 0.5, 0.55]
        ax.clabel(ax.contour(data["slope"], data[name], surface, levels, colors=GREY), fontsize=7)
        ax.plot(best["slope"], best[name], "+", color=INK, markersize=7)
        ax.set(title="KL divergence (nats)", xlabel="Slope", ylabel=name.capitalize())
    for ax, name in zip(bottom, PARAMETERS, strict=True):
        one, label = data.sel(parameter=name), f"{LEVEL:.0%} credible interval"
        ax.fill_between(data["n"], *one["credible"].T, alpha=0.25, lw=0, label=label)
        ax.plot(data["n"], one["fitted"], "o-", markersize=3, label="maximum likelihood")
        ax.axhline(best[name], color=INK, linewidth=0.8, label="smallest KL divergence")
        ax.set(xscale="log", xlabel=N_LABEL, ylabel=name.capitalize())
    figure.legend(*bottom[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def scores(data: xr.Dataset) -> Figure:
    """Evidence and LOO per observation, and the rivals' gains beside their true ones."""
    figure, (left, right) = new_figure(1, 2)
    for method, label in (("exact", "−log Z / n"), ("loo", "−LOO / n")):
        plot_mean(left, data["loss"].sel({"method": method}), label, **method_style(method))
    left.axhline(data["entropy"] + data["least_kl"], color=GREY, ls="--", label="cross-entropy")
    left.set(
        title="The line with normal noise",
        xscale="log",
        xlabel=N_LABEL,
        ylabel="Nats per observation",
    )
    left.legend()

    gain, n = data[["log_evidence", "elpd_loo", "kl"]], data.sizes["observation"]
    gain = (gain - gain.isel(noise=0)).isel(noise=slice(1, None))
    places = np.arange(gain.sizes["noise"])
    right.bar(places, -gain["kl"], 0.6, color=GREY, alpha=0.35, label="true fall in KL divergence")
    for shift, method, label, value, se, reliable in (
        (-0.12, "auto", "log Z", "log_evidence", np.hypot(data["se"], data["se"][0]), "evidence"),
        (0.12, "loo", "LOO", "elpd_loo", data["elpd_gain_se"], "loo"),
    ):
        marks = {"se": se[1:] / n, "reliable": data[f"{reliable}_reliable"][1:], "linestyle": ""}
        plot_method(right, places + shift, gain[value] / n, method, label=label, **marks)
    right.axhline(0, color=INK, linewidth=0.6)
    right.set_xticks(places, gain["noise"].values)
    right.set(title=f"Its rivals, at n = {n}", xlabel="Noise", ylabel="Gain (nats per observation)")
    right.legend(loc="upper left")
    return figure


def estimators(data: xr.Dataset) -> Figure:
    """Each estimator's gain over normal noise, and its error against auto."""
    figure, (gains, errors) = new_figure(1, 2, height=3.3)
    places, methods = np.arange(data.sizes["noise"]), data["estimator"].values
    truth = data["log_evidence"]
    gains.bar(places, truth - truth[0], 0.7, color=GREY, alpha=0.35, label="auto")
    for number, method in enumerate(methods):
        run = data.sel(estimator=method)
        value, beside = run["estimator_value"], places + 0.15 * (number - (len(methods) - 1) / 2)
        marks: dict[str, Any] = {
            "se": run["estimator_se"],
            "reliable": run["estimator_reliable"],
            "linestyle": "",
        }
        plot_method(gains, beside, value - value[0], method, **marks)
        plot_method(errors, beside, value - truth, method, **marks)
    gains.set(ylabel="Gain over normal noise (nats)")
    errors.set(ylabel="Estimate − auto (nats)")
    scale_for_errors(errors, 1)
    for ax in (gains, errors):
        ax.axhline(0, color=INK, linewidth=0.6)
        ax.set_xticks(places, data["noise"].values)
        ax.set_xlabel("Noise")
    figure.legend(*gains.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def coverage(data: xr.Dataset) -> Figure:
    """How often each kind of interval holds the optimum."""
    figure, axes = new_figure(1, 3, height=2.6, sharey=True)
    for ax, name in zip(axes, PARAMETERS, strict=True):
        one = data.sel(parameter=name)
        ax.axhline(LEVEL, color=INK, linewidth=0.8, label="stated level")
        predicted = 2 * stats.norm.cdf(Z / one["sandwich_ratio"]) - 1
        ax.axhline(predicted, color=PALETTE[0], linestyle="--", label="credible, predicted limit")
        for interval, marker in zip(data["interval"].values, "os", strict=True):
            share = one["coverage"].sel(interval=interval)
            error = 2 * np.sqrt(share * (1 - share) / data["trials"])
            ax.errorbar(data["size"], share, error, marker=marker, elinewidth=0.8, label=interval)
        ax.set(title=name.capitalize(), xscale="log", xlabel=N_LABEL)
    axes[0].set_ylabel("Coverage of the best value")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
