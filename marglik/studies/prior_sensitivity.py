"""Lindley's paradox: a significant mean, and a Bayes factor that favours zero.

For n points of unit variance whose mean is z standard errors from zero, a Normal(0, s) prior on
the mean has log Bayes factor ``z² r / (2 (1 + r)) - log(1 + r) / 2`` against zero, with r = n s².
It falls without limit as the prior widens, while the posterior and LOO settle.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib import colormaps
from scipy import optimize, stats

from marglik import compat
from marglik.compat import Array
from marglik.estimation import estimate
from marglik.models import linear_gaussian
from marglik.plots.factors import plot_bayes_factors
from marglik.plots.style import GREY, new_figure, plot_method
from marglik.report.chains import chain_diagnostics
from marglik.studies._predictions import nuts_groups
from marglik.studies._wording import BARS, HEADINGS, HOLLOW
from marglik.study import Plot, Report, Results, Settings, Study, Table
from marglik.sweeps import sweep
from marglik.sweeps.factors import bayes_factors
from marglik.sweeps.tuning import tune

Z = 2.5
LEAST_SD, WIDEST_SD = 1e-3, 1e2
SHOWN = 100  # the sample size of the first panel
# The name of the posterior that is saved.
SAMPLED = "tuned_prior"
TABLE_HEADINGS = {
    **HEADINGS,
    "flips at prior sd": "sd where BF = 1",
    "exact flip": "exact sd where BF = 1",
    "tuned prior sd": "best sd",
    "tuned log BF": "log BF at best sd",
    "tuning reliable": "passed checks",
    "widest log BF": "log BF at widest sd",
    "widest LOO difference": "LOO gain at widest sd",
    "log_bf": "log Bayes factor",
    "exact": "exact log Bayes factor",
    "loo_gain": "LOO gain",
}


def exact_log_bf(n: Any, prior_sd: Any) -> Any:
    """The formula above, for numbers, arrays or DataArrays."""
    ratio = n * prior_sd**2
    return (Z**2 * ratio / (1 + ratio) - np.log1p(ratio)) / 2


def compute(settings: Settings) -> Results:
    """Sweep and tune the prior's width at each sample size."""
    sizes = [SHOWN, 1000] if settings.quick else [10, SHOWN, 1000, 10_000]
    data = xr.concat(
        settings.cells(_sample_size, sizes, described_as="the Bayes factors from {:,} points"), "n"
    )
    data = data.assign_coords(n=sizes).assign_attrs(z=Z)
    (groups,) = settings.cells(
        _posterior,
        [float(data["tuned_sd"].sel(n=SHOWN))],
        described_as="the posterior draws at a prior sd of {:.2g}",
    )
    return Results(data, {SAMPLED: compat.container(groups)})


def _responses(settings: Settings, n: int) -> Array:
    return stats.zscore(settings.rng("data", n).normal(size=n)) + Z / np.sqrt(n)


def _posterior(settings: Settings, prior_sd: float) -> dict[str, xr.Dataset]:
    y = _responses(settings, SHOWN)
    model = linear_gaussian(np.ones((SHOWN, 1)), y, noise=1.0, prior_sd=prior_sd)
    return nuts_groups(model, settings.rng("nuts"))


def _sample_size(settings: Settings, n: int) -> xr.Dataset:
    y = _responses(settings, n)
    effect = linear_gaussian(np.ones((n, 1)), y, noise=1.0)
    with pm.Model(model=None) as null:
        pm.Normal("y", 0, 1, observed=y)
    zero = estimate(null, progressbar=False)  # with nothing to fit, this is its LOO score too

    grid = {"prior_sd": np.geomspace(LEAST_SD, WIDEST_SD, 11 if settings.quick else 26)}
    seed = settings.rng("sweep", n)
    curves = sweep(effect, grid, ["auto", "loo"], random_seed=seed, progressbar=False)
    bounds, seed = {"prior_sd": (LEAST_SD, WIDEST_SD)}, settings.rng("tune", n)
    tuned = tune(effect, bounds, random_seed=seed, progressbar=False)
    pm.set_data({"prior_sd": WIDEST_SD}, model=effect)
    gains = estimate(effect, "loo").details["pointwise"].values - stats.norm.logpdf(y)
    factors = bayes_factors(curves, zero).squeeze("method", drop=True)
    first = factors.pad(crossing=(0, 1)).isel(crossing=0)  # NaN if it never flips
    return first.assign(
        loo_gain=curves["value"].sel({"method": "loo"}, drop=True) - zero.value,
        loo_sampling_se=np.sqrt(n * gains.var()),
        tuned_sd=tuned.best["prior_sd"],
        tuned_log_bf=tuned.estimate.value - zero.value,
        tuned_reliable=tuned.reliable,
    )


def report(results: Results) -> Report:
    """The curves, and where each flips."""
    data = results.data
    data = data.assign(exact=exact_log_bf(data["n"], data["prior_sd"]))
    shown = data.sel(n=SHOWN)
    widest = shown.isel(prior_sd=-1)
    flip = optimize.brentq(lambda sd: exact_log_bf(1, sd), 1, 1e6)
    table = pd.DataFrame(
        {
            "flips at prior sd": data["flip"].to_series(),
            "exact flip": flip / np.sqrt(data["n"].to_series()),
            "tuned prior sd": data["tuned_sd"].to_series(),
            "tuned log BF": data["tuned_log_bf"].to_series(),
            "tuning reliable": data["tuned_reliable"].to_series(),
            "widest log BF": data["log_bf"].isel(prior_sd=-1).to_series(),
            "widest LOO difference": data["loo_gain"].isel(prior_sd=-1).to_series(),
        }
    )
    finding = (
        f"The mean of {SHOWN} points is {Z} standard errors from zero (p = "
        f"{2 * stats.norm.sf(Z):.3f}). The Bayes factor compares a model with a free mean against "
        f"a model whose mean is zero. It peaks at {np.exp(shown['tuned_log_bf'].item()):.1f} when "
        f"the mean's prior standard deviation (sd) is {shown['tuned_sd'].item():.2f}, and it "
        f"changes sides at a prior sd of {shown['flip'].item():.2g}. At a prior sd of "
        f"{WIDEST_SD:g}, it is {np.exp(-widest['log_bf'].item()):.0f} to 1 in favour of zero. "
        "Under that prior, leave-one-out cross-validation (LOO) gives the free mean a gain of "
        f"{widest['loo_gain'].item():+.2f} nats, with a sampling error of "
        f"{widest['loo_sampling_se'].item():.1f}.\n\n"
        f"With the same p-value from {table.index[-1]:,} points, the Bayes factor changes sides at "
        f"a prior sd of {table['flips at prior sd'].iloc[-1]:.2g}. All {data['log_bf'].size} "
        "estimates by the default method, auto, are within "
        f"{abs(data['log_bf'] - data['exact']).max().item():.3f} nats of the exact log Bayes "
        f"factor, and {int((~data['reliable']).sum()) or 'none'} of them failed a check."
    )
    columns = ["log_bf", "se", "reliable", "exact", "loo_gain"]
    return Report(
        finding=finding,
        plots=[_plot(data)],
        tables=[
            Table(
                "flips",
                table,
                "The Bayes factor (BF) compares a free mean against a mean of zero, for n points. "
                "The best prior standard deviation (sd) is the one with the highest evidence. The "
                "LOO gain is the same comparison by leave-one-out cross-validation, in nats.",
                TABLE_HEADINGS,
            )
        ],
        diagnostics=[
            *chain_diagnostics(results.posteriors, SAMPLED),
            Table(
                "curves",
                data[columns].to_dataframe(),
                "The table lists every point of the curves, in nats.",
                TABLE_HEADINGS,
            ),
        ],
    )


def _plot(data: xr.Dataset) -> Plot:
    figure, (left, right) = new_figure(1, 2, height=3.3, sharey=True)
    shown, sd = data.sel(n=SHOWN), data["prior_sd"].values
    fine = np.geomspace(LEAST_SD, WIDEST_SD, 200)
    shades = colormaps["Blues"](np.linspace(0.45, 1, data.sizes["n"]))  # all are auto's
    for (n, one), color, marker in zip(data.groupby("n"), shades, "so^v", strict=False):
        one = one.squeeze("n")
        right.plot(fine, exact_log_bf(n, fine), color=color, linewidth=0.8)
        errors = {"se": one["se"].values, "reliable": one["reliable"].values}
        style = {"color": color, "marker": marker, "linestyle": "", "markersize": 3.5}
        plot_method(right, sd, one["log_bf"], "auto", label=f"n = {n:,}", **errors, **style)
    right.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    right.set(xscale="log", xlabel="Prior sd of the mean")
    right.set_title("The same p-value from more points", pad=14)
    right.legend(loc="lower left")

    factors = shown.expand_dims(method=["auto"]).assign_attrs(along="prior_sd")
    plot_bayes_factors(factors, left, names=("a free mean", "zero"))
    loo = plot_method(left, sd, shown["loo_gain"], "loo", markersize=3)
    left.legend([left.containers[0], loo], ["Log Bayes factor", "LOO gain"], loc="lower left")
    ylabel = left.get_ylabel().replace("Log Bayes factor", "Difference in score")
    left.set(xlabel="Prior sd of the mean", ylabel=ylabel)
    left.set_title(f"n = {SHOWN}: only the evidence keeps falling", pad=14)
    caption = (
        "Both panels compare a model whose mean is free with one whose mean is zero, as the free "
        "mean's prior widens. Values above zero favour the free mean. The sample mean is always "
        f"{Z} standard errors from zero, and the noise sd is 1. The left panel is for {SHOWN} "
        "points. It shows the log Bayes factor, and the free mean's gain in leave-one-out "
        "cross-validation (LOO). The dashed line marks the prior sd at which the Bayes factor "
        "changes sides, and the grey band joins the estimates on either side of that change. The "
        "right panel shows the log Bayes factor for each number of points n. Its markers are "
        f"estimates by the default method, auto, and its lines are exact. {BARS} {HOLLOW}"
    )
    return Plot("lindley", figure, caption)


STUDY = Study(
    "prior-sensitivity",
    "How far does a Bayes factor depend on the width of the prior?",
    compute,
    report,
    split=True,
)

if __name__ == "__main__":
    STUDY.main()
