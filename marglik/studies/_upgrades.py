"""Conversions that give older saved results the shape that today's reports expect.

Each function takes a study's results in the format version that its name gives, and returns them
in the next version. A study lists its conversions in ``Study(upgrades=...)``.

A conversion never invents a number. A quantity that the older version did not compute becomes
NaN, and a method that it did not run stays absent.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from marglik.study import Results, Table


def early_stopping_from_1(results: Results) -> Results:
    """Version 1 had one data set and one split of the rows, and did not anneal the network."""
    data = results.data
    unknown = ("value", "se", "reliable", "cpu_seconds", "reverse", "held_out")
    data = data.assign({f"network_ais_{name}": np.nan for name in unknown})
    curves = [name for name in data if "model" in data[name].dims]
    network = [name for name in data if str(name).startswith("network_")]
    data = _as_only_repeat(data, curves, "dataset")
    return replace(results, data=_as_only_repeat(data, network, "network_split"))


def network_size_from_1(results: Results) -> Results:
    """Version 1 had one data set for each task, and did not compute the true evidence."""
    data = results.data
    runs = ["value", "se", "reliable", "cpu_seconds"]
    data = _as_only_repeat(data, runs, "dataset", axis=1).assign_coords(dataset=[0])
    coords = {"prior": ["fixed", "scaled"], "true_width": data["width"].to_numpy()}
    unknown = xr.DataArray(np.nan, coords, list(coords)).expand_dims("true_dataset")
    data = data.assign(truth=unknown, truth_se=unknown, limit=("true_dataset", [np.nan]))
    return replace(results, data=data)


def network_size_from_2(results: Results) -> Results:
    """Version 2 saved the reverse estimates only if at least one run had annealed."""
    if "reverse" in results.data:
        return results
    return replace(results, data=_with_unknown_reverse(results.data))


def regularization_from_1(results: Results) -> Results:
    """Version 1 did not anneal, and it had one longer run of ADVI, which is no longer made."""
    data = results.data
    longer = {name: data[name].item() for name in data if str(name).startswith("longer_")}
    table = Table(
        "longer",
        pd.DataFrame([longer]),
        "This longer run of variational inference (ADVI) was left to converge.",
    )
    data = _with_unknown_reverse(data.drop_vars(list(longer)))
    return replace(results, data=data, retired=(table,))


def regularization_from_2(results: Results) -> Results:
    """Version 2 traced no path. Its test figures are those of ais if that ran, or else of advi."""
    data = results.data
    unknown = xr.full_like(data["prior_sd"], np.nan, float)
    data = data.assign(path_value=unknown, path_relative=unknown)
    return replace(
        results, data=data.assign_attrs(predictor="ais" if "ais" in data["method"] else "advi")
    )


def robustness_from_2(results: Results) -> Results:
    """Up to version 2, ADVI's bound stood for the evidence."""
    return replace(results, data=results.data.assign_attrs(evidence_by="ADVI's bound"))


def vae_from_1(results: Results) -> Results:
    """Version 1 fitted each model from one seed."""
    runs = ["value", "se", "reliable", "cpu_seconds", "in_use"]
    return replace(results, data=_as_only_repeat(results.data, runs, "seed"))


def _as_only_repeat(
    data: xr.Dataset, names: Iterable[Hashable], dim: str, axis: int = 0
) -> xr.Dataset:
    """Give the named variables a dim of length 1, along which later versions repeat the run."""
    return data.assign({name: data[name].expand_dims(dim, axis) for name in names})


def _with_unknown_reverse(data: xr.Dataset) -> xr.Dataset:
    """Add annealing's reverse estimate, as NaN for every run."""
    return data.assign(reverse=xr.full_like(data["value"], np.nan))


def estimators_from_2(results: Results) -> Results:
    """Up to version 2 each run went on to a target error, and no method chose among models.

    Such runs had no budget, which is marked as 0, and their checks were not counted apart.
    """
    old = results.data
    names = [
        f"{axis} {level:,.0f}"
        for axis, level in zip(old["axis"].values, old["level"].values, strict=True)
    ]
    runs = xr.Dataset(
        {
            "error": old["value"] - old["exact"],
            "se": old["se"],
            "reliable": old["reliable"].astype(bool),
            "kind": old["kind"].where(old["kind"] != "refused", ""),
            "evaluations": old["n_values"] + old["n_gradients"],
            "seconds": old["seconds"],
        },
        attrs=old.attrs,
    )
    runs = runs.rename(replicate="seed", axis="tags").drop_vars("level").expand_dims(budget=[0])
    runs = runs.assign_coords(problem=names, uncertainty=("problem", np.zeros(len(names))))
    table = Table("summary", old.to_dataframe(), "The table lists every run as it was saved.")
    data = runs.transpose("problem", "method", "budget", "seed")
    return replace(results, data=data, retired=(table,))
