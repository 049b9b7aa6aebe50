"""Each method on each width, for a wave and for noisy XOR."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.divergence import NoisyXor
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.models import mlp, mlp_predict
from marglik.studies import _wave
from marglik.studies._networks import recorded, table_of
from marglik.studies._predictions import nuts_groups
from marglik.study import Results, Settings

N_ROWS = {"wave": _wave.N_ROWS, "xor": 60}
WIDTHS, QUICK_WIDTHS = (0, 2, 4, 8, 16, 64, 256), (0, 2)
TRUE_WIDTHS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)
N_DATASETS, N_TRUE_DATASETS = 2, 20  # that the methods meet, and whose true evidence is computed
PRIORS = ("fixed", "scaled")
SAMPLED_WIDTH = 8
AXIS = np.linspace(-3, 3, 61)
N_CURVES = 200  # draws kept of each fitted function
METHODS: dict[str, dict[str, Any]] = {
    "auto": {"target_se": 0.2, "max_seconds": 90},
    "laplace": {"max_seconds": 5},
    "advi": {"target_se": 0.3},
    "sgld": {"n_chains": 16, "entropy": "hutchinson", "target_se": 0.3, "max_seconds": 20},
    "loo": {},
}
QUICK_METHODS = {
    "auto": {"target_se": 0.4, "max_seconds": 6},
    "advi": {"target_se": 0.3},
    "loo": {},
}


def simulate(settings: Settings, task: str, dataset: int = 0) -> tuple[Array, Array]:
    """The task's inputs and responses."""
    rng = settings.rng("data", task, dataset)
    return NoisyXor().sample(N_ROWS[task], rng) if task == "xor" else _wave.simulate(rng)


def compute(settings: Settings) -> Results:
    """A cell for each data set's truth, and for each task, data set and width; then NUTS."""
    quick = settings.quick
    truths = settings.cells(
        _truth,
        range(2 if quick else N_TRUE_DATASETS),
        described_as="the true evidence of data set {}",
    )
    widths = QUICK_WIDTHS if quick else WIDTHS
    keys = list(product(N_ROWS, widths, range(1 if quick else N_DATASETS)))
    records, fits = zip(
        *settings.cells(
            _width, keys, described_as="the {} task with {} hidden units, on data set {}"
        ),
        strict=True,
    )
    data = table_of(pd.concat(records), ["task", "dataset", "width", "method"])
    data = data.sel({"method": list(QUICK_METHODS if quick else METHODS)}).merge(
        xr.concat(truths, "true_dataset")
    )
    fitted = dict(zip(keys, fits, strict=True))
    for task in N_ROWS:
        x, y = simulate(settings, task)
        data[f"{task}_fit"] = xr.concat([fitted[task, width, 0] for width in widths], "width")
        data[f"{task}_x"] = (f"{task}_row", "input")[: x.ndim], x
        data[f"{task}_y"] = f"{task}_row", y
    (chains,) = settings.cells(
        _chains,
        [sampled := min(SAMPLED_WIDTH, widths[-1])],
        described_as="the posterior draws with {} hidden units",
    )
    return Results(
        data.assign_attrs(noise_sd=_wave.NOISE_SD, prior_sd=_wave.PRIOR_SD, sampled_width=sampled),
        {name: compat.container(groups) for name, groups in chains.items()},
    )


def _truth(settings: Settings, dataset: int) -> xr.Dataset:
    """The wave's evidence under both priors, and in the limit of the scaled one."""
    (x, y), rng = simulate(settings, "wave", dataset), settings.rng("truth", dataset)
    widths = (*QUICK_WIDTHS, 16) if settings.quick else TRUE_WIDTHS
    found = [
        [_wave.log_evidence(x, y, width, rng, prior == "scaled") for width in widths]
        for prior in PRIORS
    ]
    dims, (value, se) = ("prior", "true_width"), np.moveaxis(np.array(found), -1, 0)
    return xr.Dataset(
        {"truth": (dims, value), "truth_se": (dims, se), "limit": _wave.limit(x, y, rng)},
        {"prior": list(PRIORS), "true_width": list(widths)},
    )


def _build(settings: Settings, task: str, width: int, dataset: int = 0) -> pm.Model:
    x, y = simulate(settings, task, dataset)
    if task == "wave":
        return _wave.network(x, y, width)
    return mlp(x, y, [width] if width else [], prior_sd=_wave.PRIOR_SD, n_classes=2)


def _width(
    settings: Settings, task: str, width: int, dataset: int
) -> tuple[pd.DataFrame, xr.DataArray | None]:
    """Every method's record, and the function fitted by `auto`, whose draws LOO also uses."""
    model, records = _build(settings, task, width, dataset), []
    idata: InferenceData | None = None
    key = {"task": task, "dataset": dataset, "width": width}
    for method, options in (QUICK_METHODS if settings.quick else METHODS).items():
        rng, reused = settings.rng(*key.values(), method), idata if method == "loo" else None
        if method == "loo" and width:  # each refit would anneal again
            options = {"max_refits": 0}
        try:
            result, record = recorded(model, method, rng, idata=reused, **options)
            idata = result.idata if method == "auto" else idata
        except EvidenceError:
            if method not in ("laplace", "loo"):  # for want of a peak, or of draws
                raise
            record = {"value": np.nan, "reliable": False}
        record.setdefault("reverse", np.nan)  # Only a run that anneals has a reverse estimate.
        records.append({**key, "method": method, **record})
    posterior = compat.groups(idata)["posterior"]
    kept = settings.rng("curves").choice(posterior.sizes["draw"], N_CURVES)
    draws = {str(name): x.to_numpy()[0, kept] for name, x in posterior.items()}
    return pd.DataFrame(records), None if dataset else _fitted(model, task, draws)


def _fitted(model: pm.Model, task: str, draws: dict[str, Array]) -> xr.DataArray:
    if task == "wave":
        return mlp_predict(model, draws, AXIS).rename(observation="x").assign_coords(x=AXIS)
    plane = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)
    ones = mlp_predict(model, draws, plane).mean("draw").to_numpy()[:, 1]
    return xr.DataArray(ones.reshape(len(AXIS), -1), {"x2": AXIS, "x1": AXIS})


def _chains(settings: Settings, width: int) -> dict[str, dict[str, xr.Dataset]]:
    """One NUTS run seen twice: by its weights, and by its log density and predictions."""
    model = _build(settings, "wave", width)
    groups = nuts_groups(model, settings.rng("nuts", width))
    target, at = Target(model), np.linspace(-2, 2, 5)
    curve = mlp_predict(model, compat.container(groups), at).rename(observation="at")
    named = {str(name): np.concatenate(x.values) for name, x in groups["posterior"].items()}
    heights = np.add(*target.log_densities(target.from_named(named))).reshape(curve.shape[:2])
    seen = xr.Dataset({"f": curve, "log_density": (("chain", "draw"), heights)}, {"at": at})
    seen = seen.assign_coords({dim: groups["posterior"][dim] for dim in ("chain", "draw")})
    return {"weights": groups, "predictions": groups | {"posterior": seen}}
