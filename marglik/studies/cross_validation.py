"""The evidence as a sum of cross-validation scores, and a case where it and LOO disagree."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes

from marglik.compat import Array
from marglik.estimation import estimate
from marglik.models import polynomial
from marglik.plots.style import GREY, INK, PALETTE, new_figure, plot_method
from marglik.studies._wording import counted
from marglik.study import Plot, Report, Results, Settings, Study, Table

N, N_SMALL, NOISE_SD, CURVATURE, WIDE_SD = 40, 8, 0.5, -0.7, 100.0
MODELS = {"line": 1, "parabola": 2}
PRIOR_SDS = 10.0 ** np.arange(-1, 3.1, 0.5)
FIRST = N // 5  # the points that the reported conditional evidence takes as given
CRITERIA = ["exact", "loo"]


def _points(n: int, curvature: float) -> tuple[Array, Array, Array]:
    """x, a parabola, and a wiggle of sd about 0.5 that stands in for noise whatever the seed."""
    x = np.linspace(-1, 1, n)
    return x, 1 + x + curvature * x**2, 0.7 * np.sin(np.arange(n) ** 2)


def _score(model: pm.Model, method: str, **data: Array | float) -> float:
    pm.set_data(data, model=model)
    options: dict[str, Any] = {"n_draws": 0} if method == "exact" else {}
    return estimate(model, method, progressbar=False, **options).value


def compute(settings: Settings) -> Results:
    by_model = xr.concat(
        settings.cells(_one_model, MODELS, described_as="the scores of the {}"), "model"
    )
    (splits,) = settings.cells(_every_split, [()], described_as="cross-validation over every split")
    data = by_model.transpose(..., "model", "seen").assign_coords(
        model=list(MODELS), seen=np.arange(N), prior_sd=PRIOR_SDS, criterion=CRITERIA
    )
    data.attrs = {"n": N, "noise_sd": NOISE_SD, "curvature": CURVATURE, "wide_prior_sd": WIDE_SD}
    return Results(data.merge(splits))


def _one_model(settings: Settings, name: str) -> xr.Dataset:
    """The chain rule in random orders, wider priors and fresh noise; the same for every model."""
    x, curve, wiggle = _points(N, CURVATURE)
    y = curve + wiggle
    model = polynomial(x, y, MODELS[name], basis="orthogonal", noise=NOISE_SD)

    def scores(y: Array, prior_sd: float) -> list[float]:
        return [_score(model, method, x=x, y_obs=y, prior_sd=prior_sd) for method in CRITERIA]

    def chain(order: Array) -> Array:
        pm.set_data({"x": x[order], "y_obs": y[order], "prior_sd": WIDE_SD}, model=model)
        details = estimate(model, "mdl", code="prequential", progressbar=False).details
        return -details["pointwise_cost"].values

    rng = settings.rng("orders")
    orders = [rng.permutation(N) for _ in range(100 if settings.quick else 1000)]
    noises = settings.rng("noise").normal(0, NOISE_SD, (30 if settings.quick else 400, N))
    fresh = [scores(curve + noise, WIDE_SD) for noise in noises]
    return xr.Dataset(
        {
            "step": (("order", "seen"), [chain(order) for order in orders]),
            "score": (("prior_sd", "criterion"), [scores(y, sd) for sd in PRIOR_SDS]),
            "fresh_score": (("replicate", "criterion"), fresh),
        }
    )


def _every_split(settings: Settings) -> xr.Dataset:
    """CV(p) is the mean, over subsets of n − p + 1 points, of their mean leave-one-out score."""
    x, curve, wiggle = _points(N_SMALL, -2)
    y = curve + wiggle
    model = polynomial(x, y, 2, noise=NOISE_SD)
    evidence = _score(model, "exact")

    def mean_loo(rows: Sequence[int]) -> float:
        return _score(model, "loo", x=x.take(rows), y_obs=y.take(rows)) / len(rows)

    left_out = range(1, N_SMALL + 1)
    subsets = (itertools.combinations(range(N_SMALL), N_SMALL - p + 1) for p in left_out)
    scores = [np.mean([mean_loo(rows) for rows in each]) for each in subsets]
    return xr.Dataset({"small_cv": ("p", scores), "small_evidence": evidence}, {"p": left_out})


def _gain(scores: xr.DataArray) -> xr.DataArray:
    return scores.sel(model="parabola", drop=True) - scores.sel(model="line", drop=True)


def _favours(gain: float) -> str:
    return f"the {'parabola' if gain > 0 else 'line'} by {abs(gain):.2f} nats"


def report(results: Results) -> Report:
    data = results.data
    gains = _gain(data["step"]).to_pandas()
    conditional = gains.iloc[:, ::-1].cumsum(axis=1).iloc[:, ::-1]
    wide = data["score"].sel(prior_sd=WIDE_SD, method="nearest")
    log_bf, loo_gain = _gain(wide).values
    for_parabola = (_gain(data["fresh_score"]) > 0).to_pandas()
    split = for_parabola["loo"] & ~for_parabola["exact"]
    reverse = for_parabola["exact"] & ~for_parabola["loo"]
    small = data["small_cv"].to_series().to_frame("CV(p)")
    small["sum so far"] = small["CV(p)"].cumsum()
    finding = (
        "The log evidence is the sum of the leave-p-out cross-validation scores, for p from 1 to "
        "the number of points. "
        f"On {N_SMALL} points those scores sum to {small['CV(p)'].sum():.6f}, and the log evidence "
        f"is {float(data['small_evidence']):.6f}. Leave-one-out cross-validation (LOO) uses only "
        f"the term with p = 1. The LOO score is {N_SMALL} times that term, which is "
        f"{N_SMALL * small['CV(p)'][1]:.3f}.\n\n"
        f"A line and a parabola are then fitted to {N} points from a shallow parabola, with a "
        f"prior standard deviation (sd) of {WIDE_SD:g}. The evidence favours {_favours(log_bf)}, "
        f"and LOO favours {_favours(loo_gain)}. The evidence of the first {FIRST} points alone "
        f"favours {_favours(float(gains.mean()[:FIRST].sum()))}. Given those points, the evidence "
        f"of the rest favours {_favours(conditional[FIRST].mean())}, with a standard error of "
        f"{conditional[FIRST].sem():.2f}.\n\n"
        f"The comparison is repeated on {len(split)} data sets with fresh noise. In {split.sum()} "
        "of them the evidence chooses the line while LOO chooses the parabola. The reverse happens "
        f"in {counted(int(reverse.sum()), 'data set')}."
    )
    labels = {"exact": "log evidence", "loo": "LOO"}
    return Report(
        finding=finding,
        plots=[_plot_chain(data, wide), _plot_disagreement(data, conditional)],
        tables=[
            Table(
                "priors",
                _gain(data["score"]).to_series().unstack().rename(columns=labels),
                "Each entry is the parabola's score minus the line's, in nats. LOO is "
                "leave-one-out cross-validation.",
                {"prior_sd": "prior sd"},
            ),
            Table(
                "splits",
                small,
                f"CV(p) is the leave-p-out cross-validation score of {N_SMALL} points, averaged "
                "over all splits, in nats per point.",
            ),
        ],
    )


def _band(ax: Axes, samples: pd.DataFrame, color: str, label: str | None = None) -> None:
    """The mean over random orders, with ±2 se."""
    mean, error = samples.mean(), 2 * samples.sem()
    ax.fill_between(mean.index, mean - error, mean + error, color=color, alpha=0.3, linewidth=0)
    ax.plot(mean.index, mean, color=color, label=label)


def _plot_chain(data: xr.Dataset, wide: xr.DataArray) -> Plot:
    figure, (left, right) = new_figure(1, 2)
    for name, color, marker in zip(MODELS, PALETTE, "sD", strict=False):
        steps = data["step"].sel(model=name).to_pandas()
        evidence, loo = wide.sel(model=name).values
        paths = np.pad(steps[:6].cumsum(axis=1), [(0, 0), (1, 0)])
        left.plot(paths.T, color=color, linewidth=0.7, alpha=0.7)
        left.plot(N, evidence, marker, color=color, label=f"{name}: log Z = {evidence:.2f}")
        _band(right, steps, color)
        right.plot(N - 1, loo / N, marker, color=color, label=f"{name}: LOO = {loo:.2f}")
    left.set(xlabel="Points predicted", ylabel="Sum of log predictive densities (nats)")
    left.set_title("Every order sums to the evidence")
    right.set(xlabel="Training points, n − p", ylabel="Leave-p-out score (nats per point)")
    right.set_title("LOO is the last step alone")
    left.legend(loc="upper right")
    right.legend(loc="lower right")
    caption = (
        "On the left, each point is predicted from the earlier ones, in six random orders, and the "
        "log predictive densities are added up. On the right, each step is averaged over "
        f"{data.sizes['order']} orders, which gives the leave-p-out scores. The bands are ±2 "
        f"standard errors, and the markers on the right are the exact LOO scores divided by {N}."
    )
    return Plot("chain", figure, caption)


def _plot_disagreement(data: xr.Dataset, conditional: pd.DataFrame) -> Plot:
    figure, (left, right) = new_figure(1, 2, sharey=True)
    gain = _gain(data["score"])
    for method, label in zip(CRITERIA, ["Log evidence", "LOO"], strict=True):
        plot_method(left, data["prior_sd"], gain.sel(criterion=method), method, label=label)
    left.axvline(WIDE_SD, color=GREY, linewidth=0.6, linestyle="--")
    left.set(xscale="log", xlabel="Prior sd of each coefficient", ylabel="Parabola − line (nats)")
    left.set_title("A wide prior costs evidence, but not LOO")
    left.legend(loc="lower left")
    _band(right, conditional, INK)
    right.set_xlabel("Points conditioned on")
    right.set_title(f"Evidence given the first points, prior sd {WIDE_SD:g}")
    for ax in (left, right):
        ax.axhline(0, color=GREY, linewidth=0.6)
    caption = (
        "Values above zero favour the parabola. The left panel shows the exact scores as the prior "
        "widens. The right panel shows the log evidence of the remaining points given the first "
        "ones, averaged over random orders, with a band of ±2 standard errors. That curve starts "
        f"at the log Bayes factor, and ends at the difference in LOO divided by {N}."
    )
    return Plot("disagreement", figure, caption)


STUDY = Study(
    "cross-validation",
    "How are the evidence and cross-validation related, and why can they disagree?",
    compute,
    report,
    split=True,
)

if __name__ == "__main__":
    STUDY.main()
