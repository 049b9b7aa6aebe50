"""The study's figures, each drawn from the saved results."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, ScalarFormatter

from marglik.plots.fits import plot_fit
from marglik.plots.style import (
    GREY,
    INK,
    PALE,
    PALETTE,
    log_beyond,
    method_style,
    new_figure,
    plot_method,
)
from marglik.studies._wording import BARS, HOLLOW
from marglik.study import Plot

TRUE_DEGREE = 3
NAMES = {
    "exact": "Exact evidence",
    "laplace": "Laplace",
    "bic": "BIC",
    "prior_mc": "Prior Monte Carlo",
    "advi (meanfield)": "ADVI, mean-field",
    "advi (fullrank)": "ADVI, full-rank",
    "sgld": "SGLD bound",
    "mdl (rnml)": "MDL (RNML)",
    "loo": "LOO",
    "best fit": "Best training fit",
}
_BEST_FIT: dict[str, Any] = {"color": GREY, "marker": ".", "linestyle": "-"}


def estimators(data: xr.Dataset) -> list[str]:
    """The methods that estimate or bound the evidence."""
    return [m for m in data["method"].values if m not in ("exact", "loo", "mdl (rnml)")]


def curves(data: xr.Dataset) -> Plot:
    """Every score by degree, and each estimator's error."""
    figure, (scores, errors) = new_figure(1, 2, height=3.9)
    degree, exact = data["degree"], data["value"].sel({"method": "exact"})
    handles = scores.plot(degree, data["best_fit"], label=NAMES["best fit"], **_BEST_FIT)
    for method in ["loo", "mdl (rnml)", "exact", *estimators(data)]:
        one = data.sel({"method": method})
        shown: dict[str, Any] = {
            "se": one["se"],
            "reliable": one["reliable"],
            "label": NAMES.get(method, method),
        }
        if method in estimators(data):
            plot_method(errors, degree, one["value"] - exact, method, **shown)
            shown |= {"linewidth": 0.7}
        if method == "exact":
            shown |= {"linewidth": 1.6, "zorder": 3}
        handles.append(plot_method(scores, degree, one["value"], method, **shown))
    errors.axhline(0, color=INK, linewidth=1, zorder=1)
    log_beyond(errors.yaxis, 0.1, linscale=1.5)
    errors.margins(y=0.06)
    scores.set(title="a  Scores (higher is better)", ylabel="Log evidence or score (nats)")
    errors.set(title="b  Error of each estimator", ylabel="Estimate − exact log evidence (nats)")
    for ax in (scores, errors):
        _degree_axis(ax, degree)
    figure.legend(handles=handles, loc="outside lower center", ncols=4)
    caption = (
        "Panel a shows each score against the degree, and the grey vertical line marks the true "
        "degree. LOO and minus the RNML code length are different quantities from the evidence, so "
        "compare their peaks and not their heights. Panel b shows each estimator's error, on an "
        f"axis that is linear within ±0.1 and logarithmic beyond. {BARS} {HOLLOW}"
    )
    return Plot("curves", figure, caption)


def occam(data: xr.Dataset) -> Plot:
    """The evidence as the best fit less a charge for complexity."""
    figure, (split, steps) = new_figure(1, 2)
    degree, fit, exact = data["degree"], data["best_fit"], data["value"].sel({"method": "exact"})
    split.plot(degree, fit, label=NAMES["best fit"], **_BEST_FIT)
    split.fill_between(degree, exact, fit, color=PALETTE[5], alpha=0.3, lw=0, label="Occam factor")
    split.plot(degree, exact, label=NAMES["exact"], **method_style("exact") | {"marker": "."})
    split.set(
        title="a  Evidence = best fit × Occam factor", ylabel="Log probability of the data (nats)"
    )
    _degree_axis(split, degree)

    gain, cost = fit.diff("degree"), (fit - exact).diff("degree")
    steps.bar(gain["degree"] - 0.2, gain, 0.4, color=GREY, label="Gain in best fit")
    steps.bar(cost["degree"] + 0.2, cost, 0.4, color=PALETTE[5], label="Loss in Occam factor")
    steps.set(title="b  What each step up gains and costs", xticks=gain["degree"])
    steps.set(xlabel="Polynomial degree", ylabel="Change from the degree before (nats)")
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1.2, handlelength=1.5)
    caption = (
        "The Occam factor is the evidence divided by the maximised likelihood. A further term "
        "raises "
        "the evidence only if it gains more in fit than it loses in Occam factor."
    )
    return Plot("occam", figure, caption)


def fits(data: xr.Dataset) -> Plot:
    """The NUTS posteriors over the data."""
    sampled = data["sampled"].values
    figure, axes = new_figure(1, len(sampled), height=2.8, sharey=True, squeeze=False)
    for ax, degree in zip(axes[0], sampled, strict=True):
        plot_fit(ax, data["x_observed"], data["y_observed"], data["curve"].sel(sampled=degree))
        ax.plot(data["x"], data["true_curve"], "--", color=PALETTE[1], label="True cubic")
        log_evidence = float(data["value"].sel({"method": "exact", "degree": degree}))
        title = f"Degree {degree}: log evidence {log_evidence:.1f}".replace("-", "−")
        ax.set(title=title, xlabel="x", xticks=[-1, 0, 1])
    axes[0, 0].set_ylabel("y")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return Plot(
        "fits",
        figure,
        "Each panel shows the posterior of the curve without its noise, from the No-U-Turn sampler "
        "(NUTS).",
    )


def selection(data: xr.Dataset) -> Plot:
    """How often each criterion picks each degree."""
    picks, sizes, replicates = data["pick"], data["n"].values, data.sizes["replicate"]
    figure, axes = new_figure(2, 3, height=4.9)
    *maps, summary = axes.flat
    for ax, criterion in zip(maps, picks["criterion"].values, strict=True):
        share = np.array(
            [(picks.sel(criterion=criterion) == d).mean("replicate") for d in range(10)]
        )
        ax.imshow(share, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
        for (row, column), value in np.ndenumerate(share):
            if value > 0:
                text = f"{100 * value:.0f}" if value >= 0.01 else "<1"
                ink = "white" if value > 0.55 else INK
                ax.text(column, row, text, ha="center", va="center", fontsize=7, color=ink)
        ax.set_xticks(range(len(sizes)), sizes)
        ax.set(title=f"{NAMES[criterion]} (%)", yticks=range(10))
        ax.set(xlabel="Observations", ylabel="Degree picked")
        right = share[TRUE_DEGREE]
        se = np.sqrt(right * (1 - right) / replicates)
        style = (
            _BEST_FIT
            if criterion == "best fit"
            else {"marker": method_style(criterion)["marker"] or "."}
        )
        plot_method(
            summary, sizes, 100 * right, criterion, se=100 * se, label=NAMES[criterion], **style
        )
    summary.set(title="Picks the true degree", xscale="log", ylim=(-4, 104))
    summary.set(xlabel="Observations", ylabel="Share of data sets (%)")
    summary.set_xticks(sizes[[0, len(sizes) // 2, -1]])
    summary.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    summary.legend(loc="lower right", bbox_to_anchor=(1.03, 0.06), fontsize=7, labelspacing=0.25)
    caption = (
        "Each grid shows how often one criterion picks each degree, as a percentage of "
        f"{replicates} fresh data sets of each size. The last panel shows how often each criterion "
        f"picks the true degree. {BARS}"
    )
    return Plot("selection", figure, caption)


def by_estimator(shares: xr.Dataset, replicates: int) -> Plot:
    """How often each estimator picks the true degree, and the degree of the exact evidence."""
    figure, axes = new_figure(1, 2, height=3.2, sharey=True)
    titles = {"true": "a  Picks the true degree", "exact": "b  Agrees with the exact evidence"}
    sizes, methods = shares["n"].values, shares["method"].values
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        for place, method in enumerate(methods):
            share = shares[name].sel({"method": method})
            shrunk = (share * replicates + 2) / (replicates + 4)  # Agresti and Coull (1998)
            se = np.sqrt(shrunk * (1 - shrunk) / (replicates + 4))
            beside = np.arange(len(sizes)) + 0.1 * (place - (len(methods) - 1) / 2)
            look: dict[str, Any] = {
                "marker": method_style(method)["marker"] or ".",
                "linestyle": "",
            }
            plot_method(ax, beside, 100 * share, method, se=100 * se, label=NAMES[method], **look)
        ax.set_xticks(range(len(sizes)), sizes)
        ax.set(title=title, xlabel="Observations")
    axes[0].set_ylabel("Share of data sets (%)")
    axes[0].set_ylim(top=102)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    caption = (
        f"Each estimator picks a degree on {replicates} data sets of each size. Its choice counts "
        f"whether or not its runs passed their checks. {BARS}"
    )
    return Plot("estimators", figure, caption)


def _degree_axis(ax: Axes, degrees: xr.DataArray) -> None:
    ax.axvline(TRUE_DEGREE, color=PALE, linewidth=1, zorder=0)
    ax.set(xlabel="Polynomial degree", xticks=degrees)
