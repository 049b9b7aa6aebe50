"""Each interface that users call, on an input and on one that is about ten times as large."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import marglik
from marglik.models import formula

from .posterior import facts_of
from .task import OURS, Call, Contender, Facts, Suite

QUIET = {"progressbar": False}
METHODS = ("auto", "laplace", "importance", "smc", "advi", "loo", "kfold")
ROWS = (500, 5000)
PRIOR_SDS = np.geomspace(0.1, 10, 20)


def _table(n_rows: int, n_columns: int, rng: np.random.Generator) -> pd.DataFrame:
    """Correlated covariates, of which every other one has an effect on y and on the binary z."""
    x = rng.normal(size=(n_rows, n_columns)) + 0.5 * rng.normal(size=(n_rows, 1))
    signal = x[:, ::2] @ rng.normal(0, 0.3, len(x.T[::2]))
    table = pd.DataFrame(x, columns=[f"x{i}" for i in range(n_columns)])
    return table.assign(y=rng.normal(signal), z=rng.binomial(1, expit(signal)))


def _logistic(table: pd.DataFrame, n_columns: int = 8) -> pm.Model:
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, pm.Data("prior_sd", 1.0), shape=n_columns)
        logit = pm.Normal("intercept", 0, 2.5) + table.iloc[:, :n_columns].to_numpy() @ beta
        pm.Bernoulli("z", logit_p=logit, observed=table["z"])
    return model


def _all_reliable(table: Any) -> Facts:
    return {"reliable": bool(table["reliable"].all())}


def _estimate(method: str, n_rows: int, rng: np.random.Generator) -> Call:
    model = _logistic(_table(n_rows, 8, rng))
    return lambda seed: facts_of(marglik.estimate(model, method, random_seed=seed, **QUIET))


def _compare(n_rows: int, rng: np.random.Generator) -> Call:
    table = _table(n_rows, 8, rng)
    models = {n: _logistic(table, n) for n in (2, 4, 8)}
    return lambda seed: _all_reliable(marglik.compare(models, random_seed=seed, **QUIET))


def _along_prior_sd(function: Callable[..., Any], n_rows: int, rng: np.random.Generator) -> Call:
    model, grid = _logistic(_table(n_rows, 8, rng)), {"prior_sd": PRIOR_SDS}
    return lambda seed: _all_reliable(function(model, grid, random_seed=seed, **QUIET))


def _inclusion(n_columns: int, rng: np.random.Generator) -> Call:
    table = _table(ROWS[0], n_columns, rng)
    model = formula(f"y ~ {' + '.join(table.columns[:n_columns])}", table)
    return lambda seed: _all_reliable(marglik.inclusion(model, random_seed=seed, **QUIET).terms)


def _simulate(n_datasets: int, rng: np.random.Generator) -> Call:
    """A t-test on two groups of 30. Half of the data sets come from each model."""
    table = pd.DataFrame({"group": ["a", "b"] * 30, "y": rng.normal(size=60)})
    models = {"effect": formula("y ~ group", table), "null": formula("y ~ 1", table)}
    simulate = partial(marglik.simulate, models, n_datasets // 2, **QUIET)
    return lambda seed: _all_reliable(simulate(random_seed=seed).data)


def _command(n_rows: int, rng: np.random.Generator) -> Call:
    """Two formulas on a CSV file. The time includes starting Python, and every import."""
    text = _table(n_rows, 3, rng).to_csv(index=False)

    def call(seed: int) -> Facts:
        with TemporaryDirectory() as folder:
            (file := Path(folder, "data.csv")).write_text(text)
            formulas = ["--formula", "y ~ x0 + x1", "--formula", "y ~ x0 + x1 + x2"]
            command = ["-m", "marglik", "compare", str(file), *formulas, "--seed", str(seed)]
            done = subprocess.run([sys.executable, *command], capture_output=True, check=True)
        return {"reliable": b"False" not in done.stdout}

    return call


def interfaces(seed: int) -> Suite:
    """A task's name ends with its number of rows, covariates or data sets."""
    sized = {
        **{method: (partial(_estimate, method), ROWS) for method in METHODS},
        "compare": (_compare, ROWS),
        "sweep": (partial(_along_prior_sd, marglik.sweep), ROWS),
        "evidence_path": (partial(_along_prior_sd, marglik.evidence_path), ROWS),
        "command": (_command, ROWS),
        "inclusion": (_inclusion, (7, 10)),
        "simulate": (_simulate, (100, 1000)),
    }
    return {
        f"{name}-{size}": {OURS: Contender(partial(prepare, size, np.random.default_rng(seed)))}
        for name, (prepare, sizes) in sized.items()
        for size in sizes
    }
