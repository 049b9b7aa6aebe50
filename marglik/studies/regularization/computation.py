"""Scoring each prior sd: of a ridge regression, whose curve is known, and then of a network."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.frontend import Target
from marglik.models import linear_gaussian
from marglik.numerics import predictive
from marglik.studies._networks import HIDDEN, classifier, fitting, peak, recorded, table_of, tested
from marglik.study import Results, Settings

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

N_SEEDS = 2
STEPS = {"advi": 4500, "sgld": 1000, "kfold": 4500}
QUICK_STEPS = {"advi": 1000, "sgld": 400, "kfold": 1000}


def compute(settings: Settings) -> Results:
    """The ridge regression, then each method's sweep over the network once for each seed."""
    images, steps = settings.images(), QUICK_STEPS if settings.quick else STEPS
    (ridge,) = settings.cells(_ridge, [()])
    runs = settings.cells(_network, list(steps.items()))
    network = table_of(pd.concat(runs), ["method", "seed", "prior_sd"]).sel({"method": list(steps)})
    chosen = peak(network["value"].sel({"method": "advi"}).mean("seed"))
    (longer,) = settings.cells(_longer, [(chosen, (4 if settings.quick else 12) * steps["advi"])])
    ridge = ridge.rename({name: f"ridge_{name}" for name in ridge.variables})
    return Results(
        ridge.merge(network)
        .assign({f"longer_{name}": value for name, value in longer.items()})
        .assign_attrs(
            images=images.name,
            n_train=len(images.y),
            n_test=len(images.y_test),
            hidden=HIDDEN,
            options=str({name: fitting(images, name, count) for name, count in steps.items()}),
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
    for sd in (0.03, 0.3, 3.0) if settings.quick else (0.03, 0.1, 0.2, 0.3, 0.6, 1.0, 3.0):
        pm.set_data({"prior_sd": sd}, model=model)
        for label in labels:
            method, options = RIDGE_METHODS[label]
            seed = settings.rng("ridge", label)  # the same folds at every sd
            result, record = recorded(model, method, seed, target_se=0.05, **options)
            if label == "exact":
                draws = compat.groups(result.idata)["posterior"]["beta"].to_numpy()[0]
                scores, _ = predictive.log_predictive(
                    predictive.pointwise(unseen.density, draws), 1
                )
                record["test_score"] = scores.mean()
            records.append({"method": label, "sd": sd, **record})
    return table_of(pd.DataFrame(records), ["method", "sd"]).sel({"method": labels})


def _network(settings: Settings, method: str, n_steps: int) -> pd.DataFrame:
    images = settings.images()
    model, records = classifier(images), []
    for seed in range(1 if settings.quick else N_SEEDS):
        for sd in (0.1, 0.5, 3.0) if settings.quick else (0.03, 0.1, 0.3, 0.6, 1.5, 5.0):
            pm.set_data({"prior_sd": sd}, model=model)
            rng = settings.rng(method, seed)  # the same folds at every sd
            result, record = recorded(model, method, rng, **fitting(images, method, n_steps))
            if result.idata is not None:
                record |= tested(model, result.idata, images.x_test, images.y_test)
            records.append({"method": method, "seed": seed, "prior_sd": sd, **record})
            settings.progress(f"{method}, seed {seed}, prior sd {sd:g}: {result.value:.0f} nats")
    return pd.DataFrame(records)


def _longer(settings: Settings, prior_sd: float, n_steps: int) -> dict[str, Any]:
    """ADVI with room to converge, which shows how much the sweep's short runs leave out."""
    images = settings.images()
    model, options = classifier(images), fitting(images, "advi", n_steps) | {"target_se": 10}
    pm.set_data({"prior_sd": prior_sd}, model=model)
    result, record = recorded(model, "advi", settings.rng("longer"), **options)
    steps = {"steps": int(result.details["step"][-1])}
    return record | steps | tested(model, result.idata, images.x_test, images.y_test)
