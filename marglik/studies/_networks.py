"""What the studies of networks share: one classifier, and how a method's run is recorded."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes

from marglik.compat import Array, InferenceData
from marglik.datasets import Images
from marglik.estimation import estimate
from marglik.models import mlp, mlp_predict
from marglik.results import Estimate

HIDDEN, N_FOLDS = 50, 3
MINIBATCHES = {"batch_size": 128, "dtype": "float32"}
NO_HURRY = 3600  # seconds: steps end a run, so a busy machine gives the same numbers


def classifier(images: Images) -> pm.Model:
    """One hidden layer of tanh units. Its Data ``prior_sd`` is what the studies choose."""
    return mlp(images.x, images.y, HIDDEN, n_classes=images.n_classes)


def fitting(images: Images, method: str, n_steps: int) -> dict[str, Any]:
    """The options of a run on the classifier. A fold gets as many steps as a fit to all the data.

    `n_steps` is for up to 4,000 images, and grows with the root of their number beyond that.
    """
    n_steps = round(n_steps * max(len(images.y) / 4000, 1) ** 0.5)
    own: dict[str, dict[str, Any]] = {
        "advi": {"max_steps": n_steps},
        "sgld": {"n_chains": 2, "n_steps": n_steps},
        "kfold": {"k": N_FOLDS, "fit": "advi", "max_steps": n_steps},
    }
    return {"target_se": 30, **MINIBATCHES, **own[method]}


def recorded(
    model: pm.Model, method: str, rng: np.random.Generator, **options: Any
) -> tuple[Estimate, dict[str, Any]]:
    """A method's result, and the numbers that a study keeps of it."""
    start = time.process_time()
    options = {"max_seconds": NO_HURRY, **options}
    result = estimate(model, method, random_seed=rng, progressbar=False, **options)
    return result, {
        "value": result.value,
        "se": np.nan if result.se is None else result.se,
        "reliable": result.reliable,
        "cpu_seconds": time.process_time() - start,
    } | ({"reverse": float(result.details["reverse"])} if "reverse" in result.details else {})


def tested(
    model: pm.Model, draws: InferenceData | Mapping[str, Array], x: Array, y: Array
) -> dict[str, float]:
    """The accuracy, and the log score per image, of the draws' mean prediction."""
    by_image = tested_by_image(model, draws, x, y)
    return {str(name): float(each.mean()) for name, each in by_image.items()}


def tested_by_image(
    model: pm.Model, draws: InferenceData | Mapping[str, Array], x: Array, y: Array
) -> xr.Dataset:
    """For each image, whether the draws' mean prediction is right, and its log score."""
    each = mlp_predict(model, draws, x)
    probability = each.mean(each.dims[:-2]).to_numpy()
    with np.errstate(divide="ignore"):
        score = np.log(probability[np.arange(len(y)), y])
    is_right = probability.argmax(axis=1) == y
    return xr.Dataset({"accuracy": ("image", is_right), "test_score": ("image", score)})


def table_of(records: pd.DataFrame, keys: list[str]) -> xr.Dataset:
    """One record a row, as arrays over the columns `keys`."""
    return xr.Dataset.from_dataframe(records.set_index(keys))


def peak(curve: xr.DataArray) -> float:
    """Where a curve over one dim is highest."""
    return float(curve.to_series().idxmax())


def log_axis(ax: Axes, ticks: Array, label: str) -> None:
    """A logarithmic x axis, labelled at `ticks` alone."""
    ax.set(xscale="log", xlabel=label)
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)


def sd_axis(ax: Axes, ticks: Array) -> None:
    """The prior sd below, and the penalty that it amounts to above."""
    log_axis(ax, ticks, "Prior sd")
    top = ax.secondary_xaxis("top")
    penalties = _round_numbers(max(ticks) ** -2.0, min(ticks) ** -2.0)
    top.set_xticks(penalties**-0.5, [f"{penalty:g}" for penalty in penalties])
    top.set_xticks([], minor=True)
    top.set_xlabel("Penalty λ = 1/sd²")


def _round_numbers(low: float, high: float) -> Array:
    """A few powers of ten between the limits. If those are too few, their triples are added."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for candidates in (powers, np.outer(powers, [1, 3]).ravel()):
        inside = candidates[(low <= candidates) & (candidates <= high)]
        if len(inside) >= 3:
            break
    return inside[:: 1 + len(inside) // 5]


def at_edge(choice: float, grid: Array) -> str:
    """A remark for a choice at either end of its grid, beyond which the optimum may lie."""
    return " (the edge of the range)" if choice in (grid[0], grid[-1]) else ""
