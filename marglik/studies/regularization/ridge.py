"""A ridge regression, where every method can be held against the exact curve."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.compat import Array
from marglik.frontend import Target
from marglik.models import linear_gaussian
from marglik.numerics import predictive
from marglik.studies._networks import recorded
from marglik.studies.regularization import small_models
from marglik.study import Settings

N_TERMS = 10
N_ROWS = 40
N_TEST = 1000
# The correlation between neighbouring predictors.
CORRELATION = 0.7
TRUE_SD = 0.3
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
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


def simulate(n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Correlated predictors, and responses whose coefficients have the sd `TRUE_SD`."""
    lags = abs(np.subtract.outer(*[np.arange(N_TERMS)] * 2))
    design = rng.multivariate_normal(np.zeros(N_TERMS), CORRELATION**lags, n_rows)
    return design, rng.normal(design @ rng.normal(0, TRUE_SD, N_TERMS), 1)


def example(rng: np.random.Generator) -> pd.DataFrame:
    """Such data as a table, for a user who brings only a family or methods."""
    design, y = simulate(N_ROWS, rng)
    return pd.DataFrame(design).add_prefix("x").assign(y=y)


def compute(settings: Settings) -> xr.Dataset:
    """Every method at every prior sd, under names that begin with ``ridge_``."""
    design, y = simulate(N_ROWS + N_TEST, settings.rng("ridge data"))
    model = linear_gaussian(design[:N_ROWS], y[:N_ROWS], noise=1.0)
    unseen = Target(linear_gaussian(design[N_ROWS:], y[N_ROWS:], noise=1.0))
    labels = [label for label in METHODS if not (settings.quick and label in SLOW)]
    records = []
    for sd in (0.03, 0.3, 3.0) if settings.quick else (0.03, 0.1, 0.2, 0.3, 0.6, 1.0, 3.0):
        pm.set_data({"prior_sd": sd}, model=model)
        for label in labels:
            method, options = METHODS[label]
            seed = settings.rng("ridge", label)  # the same folds at every sd
            result, record = recorded(model, method, seed, target_se=0.05, **options)
            if label == "exact":
                draws = compat.groups(result.idata)["posterior"]["beta"].to_numpy()[0]
                scores, _ = predictive.log_predictive(
                    predictive.pointwise(unseen.density, draws), 1
                )
                record["test_score"] = scores.mean()
            records.append({"method": label, "sd": sd, **record})
    data = small_models.gathered(pd.DataFrame(records), "ridge")
    return data.assign_attrs(ridge_terms=N_TERMS, ridge_rows=N_ROWS, ridge_true_sd=TRUE_SD)
