"""Each method on each width, for a wave and for noisy XOR."""

from __future__ import annotations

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
from marglik.studies._networks import recorded, table_of
from marglik.studies.complexity.computation import sample
from marglik.study import Results, Settings

N_ROWS = {"wave": 24, "xor": 60}
NOISE_SD, PRIOR_SD = 0.4, 1.5
AXIS = np.linspace(-3, 3, 61)
N_CURVES = 200  # draws kept of each fitted function
METHODS: dict[str, dict[str, Any]] = {
    "auto": {"max_seconds": 60},  # it goes on for minutes where its runs do not mix
    "laplace": {},
    "advi": {},
    "sgld": {"n_chains": 16, "entropy": "hutchinson"},
    "loo": {},
}


def wave(x: Array) -> Array:
    """The regression's true curve."""
    return np.sin(2 * x)


def simulate(settings: Settings, task: str) -> tuple[Array, Array]:
    """The task's inputs and responses."""
    rng = settings.rng("data", task)
    if task == "xor":
        return NoisyXor().sample(N_ROWS[task], rng)
    x = rng.uniform(-2, 2, N_ROWS[task])
    return x, rng.normal(wave(x), NOISE_SD)


def compute(settings: Settings) -> Results:
    """A cell for each task and width; then NUTS on the wave's best network with a hidden layer."""
    widths = [0, 2] if settings.quick else [0, 1, 2, 4, 8]
    keys = [(task, width) for task in N_ROWS for width in widths]
    records, fits = zip(*settings.cells(_width, keys), strict=True)
    data = table_of(pd.concat(records), ["task", "width", "method"]).sel({"method": list(METHODS)})
    for task in N_ROWS:
        x, y = simulate(settings, task)
        own = [fit for key, fit in zip(keys, fits, strict=True) if key[0] == task]
        data[f"{task}_fit"] = xr.concat(own, "width")
        data[f"{task}_x"], data[f"{task}_y"] = (
            ((f"{task}_row", "input")[: x.ndim], x),
            (f"{task}_row", y),
        )
    best = int(data["value"].loc["wave", 1:, "auto"].to_series().idxmax())
    (chains,) = settings.cells(_chains, [best])
    return Results(
        data.assign_attrs(noise_sd=NOISE_SD, prior_sd=PRIOR_SD, sampled_width=best),
        {name: compat.container(groups) for name, groups in chains.items()},
    )


def _build(settings: Settings, task: str, width: int) -> pm.Model:
    output: dict[str, Any] = {"n_classes": 2} if task == "xor" else {"noise": NOISE_SD}
    return mlp(*simulate(settings, task), [width] if width else [], prior_sd=PRIOR_SD, **output)


def _width(settings: Settings, task: str, width: int) -> tuple[pd.DataFrame, xr.DataArray]:
    """Every method's record, and the function fitted by `auto`, whose draws LOO also uses."""
    model, records = _build(settings, task, width), []
    idata: InferenceData | None = None
    quicker = {"auto": {"max_seconds": 5}} if settings.quick else {}
    for method, options in (METHODS | quicker).items():
        rng, reused = settings.rng(task, width, method), idata if method == "loo" else None
        try:
            result, record = recorded(model, method, rng, target_se=0.1, idata=reused, **options)
            idata = result.idata if method == "auto" else idata
        except EvidenceError:
            if method != "laplace":  # which has no answer where the best mode is not a peak
                raise
            record = {"value": np.nan, "reliable": False}
        records.append({"task": task, "width": width, "method": method, **record})
    posterior = compat.groups(idata)["posterior"]
    kept = settings.rng("curves").choice(posterior.sizes["draw"], N_CURVES)
    draws = {str(name): x.to_numpy()[0, kept] for name, x in posterior.items()}
    if task == "wave":
        curves = mlp_predict(model, draws, AXIS).rename(observation="x").assign_coords(x=AXIS)
        return pd.DataFrame(records), curves
    plane = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)
    ones = mlp_predict(model, draws, plane).mean("draw").to_numpy()[:, 1]
    return pd.DataFrame(records), xr.DataArray(
        ones.reshape(len(AXIS), -1), {"x2": AXIS, "x1": AXIS}
    )


def _chains(settings: Settings, width: int) -> dict[str, dict[str, xr.Dataset]]:
    """One NUTS run seen twice: by its weights, and by its log density and predictions."""
    model = _build(settings, "wave", width)
    groups, target, at = sample(model, settings, width), Target(model), np.linspace(-2, 2, 5)
    curve = mlp_predict(model, compat.container(groups), at).rename(observation="at")
    named = {str(name): np.concatenate(x.values) for name, x in groups["posterior"].items()}
    heights = np.add(*target.log_densities(target.from_named(named))).reshape(curve.shape[:2])
    seen = xr.Dataset({"f": curve, "log_density": (("chain", "draw"), heights)}, {"at": at})
    seen = seen.assign_coords({dim: groups["posterior"][dim] for dim in ("chain", "draw")})
    return {"weights": groups, "predictions": groups | {"posterior": seen}}
