"""The simulated data sets, their exact scores, and the estimators' runs."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import expit

from marglik import compat
from marglik.compat import Array
from marglik.models import mixed
from marglik.studies._predictions import nuts_groups
from marglik.studies.random_effects import exact
from marglik.study import Results, Settings
from marglik.sweeps import sweep

STRUCTURES = ["none", "intercepts", "slopes", "correlated"]  # each frees one more of `SPREAD`
SPREAD = (0.6, 0.4, 0.7)  # the intercepts' sd, the slopes' sd, and their correlation
FIXED = (0.5, 0.5)
N_GROUPS = 50
X = np.array([-3, -1, 1, 3]) / np.sqrt(5)  # in every group; mean 0 and variance 1
ESTIMATORS = {"evidence": "auto", "LOO": "loo"}

LAPLACE_GROUPS = 120  # `laplace` is nested only above 100 parameters
LAPLACE_SD = 1.0
TARGET_SE = 0.05
# The structure whose posterior is saved.
SAMPLED = "intercepts"
COLUMNS = ["value", "se", "reliable", "route", "reason"]


def compute(settings: Settings) -> Results:
    """Score many data sets exactly and a few by the estimators; then measure Laplace's error."""
    quick = settings.quick
    scores = settings.cells(
        exact_scores,
        STRUCTURES,
        described_as="the exact scores when the true structure is '{}'",
        replicates=20 if quick else 200,
    )
    fitted, truths = (STRUCTURES[:2], STRUCTURES[1:2]) if quick else (STRUCTURES, STRUCTURES)
    fits = settings.cells(
        estimated_scores,
        fitted,
        described_as="the estimated scores of the structure '{}'",
        truths=truths,
    )
    responses = ["bernoulli"] if quick else ["bernoulli", "poisson"]
    keys = list(product(responses, [2, 5] if quick else [2, 5, 15, 50]))
    runs = settings.cells(
        laplace_and_auto,
        keys,
        described_as="the {} response with {} rows in each group",
        replicates=2 if quick else 5,
    )
    data = xr.merge(
        [
            xr.concat(scores, "truth"),
            xr.concat(fits, "fitted").rename({name: f"fit_{name}" for name in COLUMNS}),
            xr.combine_by_coords(runs, combine_attrs="drop"),
        ]
    )
    data.attrs = {"groups": N_GROUPS, "x": X, "fixed": FIXED, "spread": SPREAD, **exact.PRIOR}
    data.attrs |= {"laplace_groups": LAPLACE_GROUPS, "laplace_sd": LAPLACE_SD}
    (groups,) = settings.cells(
        posterior, [SAMPLED], described_as="the posterior draws of the structure '{}'"
    )
    return Results(data, {SAMPLED: compat.container(groups)})


def simulate(settings: Settings, truth: str, replicate: int) -> Array:
    """Normal responses from one structure, shaped (group, row)."""
    rng = settings.rng("normal", truth, replicate)
    intercept_sd, slope_sd, rho = np.where(np.arange(3) < STRUCTURES.index(truth), SPREAD, 0)
    first, second = rng.standard_normal((2, N_GROUPS, 1))
    intercepts = FIXED[0] + intercept_sd * first
    slopes = FIXED[1] + slope_sd * (rho * first + np.sqrt(1 - rho**2) * second)
    return rng.normal(intercepts + slopes * X, exact.PRIOR["noise"])


def exact_scores(settings: Settings, truth: str, replicates: int) -> xr.DataArray:
    """Both criteria for every structure, on data sets from one."""
    ys = np.array([simulate(settings, truth, i) for i in range(replicates)])
    values = [exact.scores(X, ys, *exact.quadrature(k)) for k in range(len(STRUCTURES))]
    coords = {"truth": truth, "structure": STRUCTURES, "criterion": list(ESTIMATORS)}
    return xr.DataArray(values, coords, ("structure", "replicate", "criterion"), "score")


def estimated_scores(settings: Settings, structure: str, truths: list[str]) -> xr.Dataset:
    """The estimators' scores for one structure, on the first data set from each of `truths`."""
    ys = {truth: simulate(settings, truth, 0).ravel() for truth in truths}
    model = _model(ys[truths[0]], structure)
    runs = _sweep(model, ys, ESTIMATORS, settings.rng("estimates", structure))
    return runs.rename(y_obs="source", method="criterion").assign_coords(fitted=structure)


def posterior(settings: Settings, structure: str) -> dict[str, xr.Dataset]:
    """The groups of a posterior from NUTS, on the first data set from its own structure."""
    y = simulate(settings, structure, 0).ravel()
    return nuts_groups(_model(y, structure), settings.rng("nuts"))


def _model(y: Array, structure: str) -> pm.Model:
    group = np.repeat(np.arange(N_GROUPS), len(X))
    return mixed(np.tile(X, N_GROUPS), y, group, structure, **exact.PRIOR)


def laplace_and_auto(settings: Settings, response: str, rows: int, replicates: int) -> xr.Dataset:
    """Both methods on data sets with random intercepts and this many rows in each group."""
    group = np.repeat(np.arange(LAPLACE_GROUPS), rows)

    def draw(rng: np.random.Generator) -> Array:
        effect = rng.normal(0, LAPLACE_SD, LAPLACE_GROUPS)[group]
        is_binary = response == "bernoulli"
        return rng.binomial(1, expit(effect)) if is_binary else rng.poisson(np.exp(effect))

    ys = {i: draw(settings.rng(response, rows, i)) for i in range(replicates)}
    model = mixed(None, ys[0], group, response=response)
    runs = _sweep(model, ys, ["auto", "laplace"], settings.rng("laplace", response, rows))
    return runs.rename(y_obs="data_set").expand_dims(response=[response], rows=[rows])


def _sweep(
    model: pm.Model, ys: dict[Any, Array], methods: Any, rng: np.random.Generator
) -> xr.Dataset:
    grid = {"y_obs": ys}
    runs = sweep(model, grid, methods, random_seed=rng, progressbar=False, target_se=TARGET_SE)
    return runs[COLUMNS]
