"""The benchmark of every method, and each method's choice among polynomials."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from marglik import extras, problems
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.estimation import estimate
from marglik.models import polynomial
from marglik.studies.estimators import baseline
from marglik.study import Results, Settings
from marglik.sweeps.benchmarking import benchmark

# One problem of each kind in the catalogue.
PROBLEMS = (
    "cubic",
    "logistic",
    "binomial_groups",
    "eight_schools_centred",
    "three_means",
    "ripples",
    "bananas",
    "cauchy_conflict",
    "simplex",
    "autoregression",
    "network_2",
)
QUICK_PROBLEMS = ("cubic", "two_means")
BUDGETS = (10_000, 30_000, 100_000)
QUICK_BUDGETS = (5_000, 10_000)
N_SEEDS = 10
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("auto", {}),
    "importance": ("importance", {}),
    "bridge": ("bridge", {}),
    "chib": ("chib", {}),
    "thames": ("thames", {}),
    "harmonic_mean": ("harmonic_mean", {}),
    "prior_mc": ("prior_mc", {}),
    "smc": ("smc", {}),
    "stepping_stone": ("stepping_stone", {}),
    "stepping_stone (generalised)": ("stepping_stone", {"reference": "posterior"}),
    "thermodynamic": ("thermodynamic", {}),
    "nested_sampling": ("nested_sampling", {}),
    "laplace": ("laplace", {}),
    "laplace (draws)": ("laplace", {"curvature": "draws"}),
    "bic": ("bic", {}),
    "wbic": ("wbic", {}),
    "advi": ("advi", {}),
    "sgld": ("sgld", {}),
}
# A quick run leaves out the methods that compile a loop for every model, and PyMC's sampler.
COMPILING = ("nested_sampling", "advi", "sgld")
# Other scores than the evidence, which only choose among the polynomials.
OTHER_SCORES: dict[str, tuple[str, dict[str, Any]]] = {
    "loo": ("loo", {}),
    "waic": ("waic", {}),
    "mdl": ("mdl", {"code": "rnml"}),
}
# The coefficients of 1, x, x² and x³. The last is small enough that the choice is often close.
TRUE_COEFFICIENTS = (0.5, -1.0, -0.8, 1.1)
NOISE_SD = 0.4
X = np.linspace(-1, 1, 30)
DEGREES = (2, 3, 4)
N_DATASETS = 20


def compute(settings: Settings) -> Results:
    """Run the benchmark and the choices, one method on one model at a time."""
    labels = [label for label in METHODS if not (settings.quick and label in COMPILING)]
    if not settings.quick:
        extras.require("blackjax", "The full study", "pass --quick")
    names = QUICK_PROBLEMS if settings.quick else PROBLEMS
    budgets, n_seeds = (QUICK_BUDGETS, 2) if settings.quick else (BUDGETS, N_SEEDS)
    measured = labels if settings.quick else [*labels, baseline.LABEL]
    keys = [(name, label) for name in names for label in measured]
    cells = iter(
        settings.cells(
            on_problem, keys, described_as="the problem {}, by {}", budgets=budgets, n_seeds=n_seeds
        )
    )
    rows = [xr.concat([next(cells) for _ in measured], "method", coords="minimal") for _ in names]
    runs = xr.concat(rows, "problem").drop_attrs()

    degrees, n_datasets = (DEGREES[:2], 2) if settings.quick else (DEGREES, N_DATASETS)
    criteria = ["exact", *labels, *OTHER_SCORES]
    pairs = [(degree, label) for degree in degrees for label in criteria]
    scores = np.reshape(
        settings.cells(
            on_polynomial,
            pairs,
            described_as="the polynomial of degree {}, by {}",
            budget=budgets[1],
            n_datasets=n_datasets,
        ),
        (len(degrees), len(criteria), -1),
    )
    coords = {"degree": list(degrees), "criterion": criteria}
    data = runs.assign(score=xr.DataArray(scores, coords, ("degree", "criterion", "dataset")))
    return Results(data.assign_attrs(budget_of_a_choice=budgets[1]))


def on_problem(
    settings: Settings, name: str, label: str, budgets: tuple[int, ...], n_seeds: int
) -> xr.Dataset:
    """One method's runs on one problem."""
    problem = _problem(name)
    if label == baseline.LABEL:
        return baseline.runs(problem, budgets, n_seeds, settings.rng(label, name))
    return benchmark(
        {label: METHODS[label]},
        [problem],
        budgets=budgets,
        n_seeds=n_seeds,
        random_seed=settings.seed,
        progressbar=False,
    )


def on_polynomial(
    settings: Settings, degree: int, label: str, budget: int, n_datasets: int
) -> Array:
    """One method's score of one degree on each data set, or NaN where it is refused."""
    method, options = (METHODS | OTHER_SCORES | {"exact": ("exact", {"n_draws": 0})})[label]
    options = {**options, "max_evaluations": budget, "log_likelihood": False}
    model, scores = _polynomial(degree), np.full(n_datasets, np.nan)
    curve = np.polynomial.polynomial.polyval(X, TRUE_COEFFICIENTS)
    for dataset in range(n_datasets):
        pm.set_data({"y_obs": settings.rng("data", dataset).normal(curve, NOISE_SD)}, model=model)
        rng = settings.rng(label, degree, dataset)
        try:
            result = estimate(model, method, random_seed=rng, progressbar=False, **options)
        except EvidenceError:
            continue
        scores[dataset] = result.value
    return scores


@lru_cache(maxsize=1)
def _problem(name: str) -> problems.Problem:
    """The problem, which is kept so that neighbouring cells share its compiled functions."""
    return problems.load(name)


@lru_cache(maxsize=1)
def _polynomial(degree: int) -> pm.Model:
    """The conjugate polynomial with unknown noise, which is kept for the same reason."""
    return polynomial(X, np.cos(X), degree, basis="orthogonal", noise="unknown", prior_sd=2.0)
