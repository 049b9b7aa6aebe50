"""Pictures of what `simulate` and `sequential` return."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv, softmax

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.plots.results import new_axes
from marglik.plots.style import GREY, PALETTE, literal, log_beyond, plot_method

# The edges of the bins of probability in which calibration is shown.
EDGES = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1])
# The axis of log Bayes factors is linear within this many nats, and logarithmic beyond.
LINEAR_WITHIN = 5.0
LINESTYLES = ("-", "--", "-.", ":")


def plot_simulation(data: xr.Dataset, axes: Any, threshold: float) -> Any:
    """Draw the distribution of Bayes factors and, if the truths are the models, the calibration."""
    n_panels = 1 + int(data.attrs["truths_are_models"])
    axes = new_axes(4.8 * n_panels, 3.8, n_panels) if axes is None else axes
    if np.size(axes) != n_panels:
        raise EvidenceError(f"This simulation has {n_panels} panels; pass as many axes, or none.")
    log_evidence = data["log_evidence"].transpose("truth", "dataset", "model")
    _draw_factors(np.ravel(axes)[0], log_evidence, threshold)
    if n_panels == 2:
        _draw_calibration(np.ravel(axes)[1], log_evidence)
    return axes


def plot_sequential(
    found: xr.Dataset, ax: Axes | None = None, *, against: str | None = None
) -> Axes:
    """Draw each model's log Bayes factor as the rows come in.

    Bars are ±2 Monte Carlo standard errors, and a hollow marker has failed a check.

    Parameters
    ----------
    found
        What `sequential` returned for two or more models.
    ax
        Where to draw. The default is a new pyplot figure.
    against
        The model in the denominator; by default the last.
    """
    if not isinstance(found, xr.Dataset) or not {"n_rows", "model"} <= set(found.dims):
        raise EvidenceError("plot_sequential draws what sequential returns; pass that.")
    names = found["model"].values.tolist()
    against = names[-1] if against is None else str(against)
    if against not in names or len(names) < 2:
        raise EvidenceError(f"against must be one of two or more models, among {quoted(names)}.")
    ax, below = ax or new_axes(6.4, 4.0), found.sel(model=against)
    ax.axhline(0, color=GREY, linewidth=0.8)
    others = (name for name in names if name != against)
    for name, color, linestyle in zip(others, cycle(PALETTE), cycle(LINESTYLES)):
        above = found.sel(model=name)
        plot_method(
            ax,
            found["n_rows"].values,
            (above["log_evidence"] - below["log_evidence"]).values,
            "",
            se=np.hypot(above["se"].fillna(0), below["se"].fillna(0)),
            reliable=above["reliable"] & below["reliable"],
            label=literal(name),
            color=color,
            linestyle=linestyle,
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Number of rows", ylabel=f"Log Bayes factor against {literal(against)} (nats)")
    ax.legend()
    return ax


def compress(axis: XAxis | YAxis, log_factors: Array) -> None:
    """Make an axis logarithmic beyond `LINEAR_WITHIN`, if some factors would dwarf the others."""
    shown = log_factors[np.isfinite(log_factors)]
    if (largest := np.abs(shown).max(initial=0)) <= 2 * LINEAR_WITHIN:
        return
    n_decades, name = np.log10(largest / LINEAR_WITHIN), axis.axis_name
    log_beyond(axis, LINEAR_WITHIN, linscale=max(0.5, n_decades / 2))
    ticks = np.geomspace(LINEAR_WITHIN, largest, 1 + int(np.clip(2 * n_decades, 1, 3)))
    rounded = np.array([float(f"{tick:.1g}") for tick in ticks])
    axis.set_ticks([*-rounded, 0, *rounded])
    ends = axis.get_transform().transform([shown.min(), shown.max()])
    limits = (
        axis.get_transform().inverted().transform(ends + np.ptp(ends) * np.array([-0.05, 0.05]))
    )
    axis.axes.set(**{f"{name}lim": limits})


def _draw_factors(ax: Axes, log_evidence: xr.DataArray, threshold: float) -> None:
    """The first model against the best of the others, with the undecided range in grey."""
    first, *others = map(literal, log_evidence["model"].values)
    with np.errstate(invalid="ignore"):
        factors = log_evidence.values[..., 0] - log_evidence.values[..., 1:].max(axis=-1)
    styles = zip(log_evidence["truth"].values, factors, cycle(PALETTE), cycle(LINESTYLES))
    for truth, own, color, linestyle in styles:
        if len(finite := own[np.isfinite(own)]):
            ax.ecdf(finite, color=color, linestyle=linestyle, label=literal(truth))
    ax.axvspan(-np.log(threshold), np.log(threshold), color=GREY, alpha=0.15, linewidth=0)
    compress(ax.xaxis, np.append(factors, [-np.log(threshold), np.log(threshold)]))
    rival = others[0] if len(others) == 1 else "the best other model"
    ax.set_xlabel(f"Log Bayes factor for {first} against {rival} (nats)")
    ax.set_ylabel("Share of data sets below")
    ax.set_title(f"Grey: a Bayes factor within 1/{threshold:g} to {threshold:g}", fontsize="medium")
    ax.legend(title="Truth", loc="lower right")


def _draw_calibration(ax: Axes, log_evidence: xr.DataArray) -> None:
    """How often a model was true, by its probability. Of two models, the first says it all."""
    with np.errstate(invalid="ignore"):
        probabilities = softmax(log_evidence.values, axis=-1)
    names = log_evidence["model"].values
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for i, color in zip(range(len(names) if len(names) > 2 else 1), cycle(PALETTE)):
        p = probabilities[..., i]
        is_true = np.broadcast_to(np.arange(len(names))[:, None] == i, p.shape)[np.isfinite(p)]
        p = p[np.isfinite(p)]
        counts, hits, total = (
            np.histogram(p, EDGES, weights=x)[0] for x in (None, 1.0 * is_true, p)
        )
        counts, hits, total = counts[counts > 0], hits[counts > 0], total[counts > 0]
        share = hits / counts
        low, high = (betaincinv(hits + 0.5, counts - hits + 0.5, q) for q in (0.025, 0.975))
        error = np.maximum([share - low, high - share], 0)
        ax.errorbar(total / counts, share, error, fmt="o", color=color, label=literal(names[i]))
    ax.set(xlabel="Posterior probability of the model", ylabel="Share in which it was the truth")
    ax.set_title("Calibration, with 95% intervals", fontsize="medium")
    ax.legend(title="Model", loc="lower right")
