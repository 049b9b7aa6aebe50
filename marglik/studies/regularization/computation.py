"""The classifier's true evidence curve, and each criterion at each prior sd, for each seed."""

from __future__ import annotations

import time
from itertools import product
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

from marglik.datasets import Images
from marglik.studies._networks import (
    HIDDEN,
    classifier,
    fitting,
    peak,
    recorded,
    table_of,
    tested,
    tested_by_image,
)
from marglik.studies._true_curve import TrueCurve, prior_sds, true_curve
from marglik.studies.regularization import ridge, wave
from marglik.study import Results, Settings

# The criteria that stand in for the evidence, slowest first.
METHODS = ("kfold", "laplace (ggn)", "advi", "laplace (kfac)", "sgld")
N_SEEDS = 2
# The most steps of each method that takes minibatches. A fit stops sooner once it has converged.
STEPS = {"advi": 60_000, "sgld": 1000, "kfold": 60_000}
# A quick run has only these methods.
QUICK_STEPS = {"advi": 1000}
# The time limit of each form of Laplace's approximation, of which the climb to the mode takes half.
LAPLACE_SECONDS = {"ggn": 40, "kfac": 20}


def compute(settings: Settings) -> Results:
    """The true curve, a cell for each criterion and seed, and the two small models."""
    images, start = settings.images(), time.monotonic()
    truth = true_curve(settings)
    path = _with_test_images(truth, images).assign(seconds=time.monotonic() - start)
    path = path.rename({name: f"path_{name}" for name in path})

    labels = [label for label in METHODS if not settings.quick or label in QUICK_STEPS]
    keys = product(labels, range(1 if settings.quick else N_SEEDS))
    runs = pd.concat(
        settings.cells(_sweep, keys, described_as="every prior sd by {}, with seed {}")
    )
    network = table_of(runs, ["method", "seed", "prior_sd"])
    small = settings.cells(
        _small_model,
        ["ridge"] if settings.quick else ["wave", "ridge"],
        described_as="every method on the {} model",
    )
    data = xr.merge(
        [*small, network, path], compat="equals", join="exact", combine_attrs="no_conflicts"
    )
    data = data.assign_attrs(
        images=images.name,
        n_train=len(images.y),
        n_test=len(images.y_test),
        hidden=HIDDEN,
        predictor="path",
    )
    return Results(data, {"network": truth.posterior(peak(truth.curve["relative"]))})


def _with_test_images(truth: TrueCurve, images: Images) -> xr.Dataset:
    """Return the curve, with how the draws at each prior sd predict each test image."""
    model, test = truth.target.model, (images.x_test, images.y_test)
    scores = [tested_by_image(model, truth.posterior(sd), *test) for sd in truth.draws]
    return truth.curve.merge(xr.concat(scores, truth.curve["prior_sd"]))


def _small_model(settings: Settings, name: str) -> xr.Dataset:
    return {"ridge": ridge, "wave": wave}[name].compute(settings)


def _sweep(settings: Settings, label: str, seed: int) -> pd.DataFrame:
    images = settings.images()
    model, records = classifier(images), []
    for sd in prior_sds(settings):
        pm.set_data({"prior_sd": sd}, model=model)
        rng = settings.rng(label, seed)  # This gives the same folds at every sd.
        method, options = _method(label, images, settings.quick)
        result, record = recorded(model, method, rng, **options)
        if result.idata is not None:
            record |= tested(model, result.idata, images.x_test, images.y_test)
        records.append({"method": label, "seed": seed, "prior_sd": sd, **record})
        settings.progress(
            f"{label} gives {result.value:,.0f} nats at a prior sd of {sd:g}, with seed {seed}"
        )
    return pd.DataFrame(records)


def _method(label: str, images: Images, quick: bool) -> tuple[str, dict[str, Any]]:
    method, _, curvature = label.removesuffix(")").partition(" (")
    if method == "laplace":
        seconds = LAPLACE_SECONDS[curvature]
        return method, {"curvature": curvature, "max_seconds": seconds, "target_se": 10}
    return method, fitting(images, method, (QUICK_STEPS if quick else STEPS)[method])
