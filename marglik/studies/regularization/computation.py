"""Scoring each prior sd: of a ridge regression, whose curve is known, and then of a network."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.engine import predictive
from marglik.models import linear_gaussian
from marglik.studies._networks import HIDDEN, MINIBATCHES, classifier, recorded, tested
from marglik.study import Results, Settings
from marglik.target import Target

N_TERMS, N_ROWS, N_TEST, CORRELATION, TRUE_SD = 10, 40, 1000, 0.7, 0.3
RIDGE_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "exact": ("exact", {}),
    "auto": ("auto", {}),
    "annealed_langevin": ("annealed_langevin", {"max_particles": 512}),
    "laplace": ("laplace", {}),
    "advi": ("advi", {}),
    "advi (fullrank)": ("advi", {"family": "fullrank"}),
    "sgld": ("sgld", {"n_chains": 16}),
    "gd": ("gd", {"n_chains": 32}),
    "loo": ("loo", {}),
    "kfold": ("kfold", {"k": 5}),
}
SLOW = ("annealed_langevin", "advi (fullrank)", "gd", "kfold")  # left out of a quick run

N_FOLDS, N_SEEDS = 3, 2
NETWORK_METHODS: dict[str, dict[str, Any]] = {
    "advi": {"max_steps": 6000},
    "sgld": {"n_chains": 2, "n_steps": 1000},
    "kfold": {"k": N_FOLDS, "fit": "advi", "max_steps": 3000},
}
QUICKER: dict[str, dict[str, Any]] = {
    "advi": {"max_steps": 2000},
    "sgld": {"n_steps": 500},
    "kfold": {"max_steps": 1000},
}


def compute(settings: Settings) -> Results:
    """The ridge regression, then each method's sweep over the network once for each seed."""
    images = settings.images()
    (ridge,) = settings.cells(_ridge, [()])
    runs = settings.cells(_network, list(NETWORK_METHODS))
    network = _by(pd.concat(runs), ["method", "seed", "prior_sd"])
    ridge = ridge.rename({name: f"ridge_{name}" for name in ridge.variables})
    return Results(
        ridge.merge(network.sel({"method": list(NETWORK_METHODS)})).assign_attrs(
            images=images.name,
            n_train=len(images.y),
            n_test=len(images.y_test),
            hidden=HIDDEN,
            options=str({name: _options(settings, name) for name in NETWORK_METHODS}),
            ridge_terms=N_TERMS,
            ridge_rows=N_ROWS,
            ridge_true_sd=TRUE_SD,
        )
    )


def _ridge(settings: Settings) -> xr.Dataset:
    rng = settings.rng("ridge data")
    lags = abs(np.subtract.outer(*[np.arange(N_TERMS)] * 2))
    design = rng.multivariate_normal(np.zeros(N_TERMS), CORRELATION**lags, N_ROWS + N_TEST)
    y = rng.normal(design @ rng.normal(0, TRUE_SD, N_TERMS), 1)
    model = linear_gaussian(design[:N_ROWS], y[:N_ROWS], noise=1.0)
    unseen = Target(linear_gaussian(design[N_ROWS:], y[N_ROWS:], noise=1.0))
    labels = [label for label in RIDGE_METHODS if not (settings.quick and label in SLOW)]
    records = []
    for sd in (0.03, 0.3, 3.0) if settings.quick else (0.03, 0.06, 0.1, 0.2, 0.3, 0.6, 1.0, 3.0):
        pm.set_data({"prior_sd": sd}, model=model)
        for label in labels:
            method, options = RIDGE_METHODS[label]
            seed = settings.rng("ridge", label)  # the same folds at every sd
            result, record = recorded(model, method, seed, target_se=0.05, **options)
            if label == "exact":
                draws = compat.groups(result.idata)["posterior"]["beta"].to_numpy()[0]
                scores, _ = predictive.log_predictive(predictive.pointwise(unseen, draws), 1)
                record["test_score"] = scores.mean()
            records.append({"method": label, "sd": sd, **record})
    return _by(pd.DataFrame(records), ["method", "sd"]).sel({"method": labels})


def _network(settings: Settings, method: str) -> pd.DataFrame:
    images = settings.images()
    model, records = classifier(images), []
    for seed in range(N_SEEDS):
        for sd in (0.1, 0.5, 3.0) if settings.quick else (0.03, 0.1, 0.3, 0.6, 1.5, 5.0):
            pm.set_data({"prior_sd": sd}, model=model)
            rng = settings.rng(method, seed)  # the same folds at every sd
            result, record = recorded(model, method, rng, **_options(settings, method))
            if result.idata is not None:
                record |= tested(model, result.idata, images.x_test, images.y_test)
            records.append({"method": method, "seed": seed, "prior_sd": sd, **record})
            settings.progress(f"{method}, seed {seed}, prior sd {sd:g}: {result.value:.0f} nats")
    return pd.DataFrame(records)


def _options(settings: Settings, method: str) -> dict[str, Any]:
    quicker = QUICKER[method] if settings.quick else {}
    return {"target_se": 20, **MINIBATCHES, **NETWORK_METHODS[method], **quicker}


def _by(records: pd.DataFrame, keys: list[str]) -> xr.Dataset:
    return xr.Dataset.from_dataframe(records.set_index(keys))
