"""The problems, and a run of each method on each."""

from __future__ import annotations

import time
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.estimation import estimate
from marglik.frontend import Target
from marglik.models import linear_gaussian
from marglik.studies import _wave
from marglik.study import Results, Settings

Gaps = dict[str, float]

TARGET_SE = 0.03
LEAST_CURVATURE = 10.0
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("auto", {}),
    "importance": ("importance", {}),
    "bridge": ("bridge", {}),
    "smc": ("smc", {}),
    "annealed_langevin": ("annealed_langevin", {"n_steps": 1000, "max_particles": 512}),
    "ais": ("ais", {"max_seconds": 6}),
    "prior_mc": ("prior_mc", {"n_draws": 50_000}),
    "laplace": ("laplace", {}),
    "bic": ("bic", {}),
    "advi": ("advi", {}),
    "advi fullrank": ("advi", {"family": "fullrank"}),
    "sgld": ("sgld", {"n_steps": 200}),
    "sgld unwhitened": ("sgld", {"n_steps": 200, "whiten": False, "start": "fitted"}),
    "gd": ("gd", {"n_steps": 200}),
}

QUICKER: dict[str, dict[str, Any]] = {
    "annealed_langevin": {"n_steps": 200, "step_scale": 0.15},
    "smc": {"max_runs": 2},
    "gd": {"n_chains": 32},
    "sgld": {"n_chains": 32},
}
NETWORK_SECONDS = 12  # as several methods go on for minutes where their runs do not mix


class Problem(NamedTuple):
    """A regression. Along the axis "rows" the noise is unknown, so the posterior is skewed.

    Along "width" it is a network on a wave, and `dim` counts its weights.
    """

    axis: str
    dim: int
    condition: float
    rows: int

    @property
    def level(self) -> float:
        """The value of what varies along the axis."""
        return (self.dim - 1) // 3 if self.axis == "width" else getattr(self, self.axis)

    @property
    def curvatures(self) -> Array:
        """The eigenvalues of the posterior precision, at a noise sd of 1."""
        least = self.rows / self.condition if self.axis == "rows" else LEAST_CURVATURE
        return least * np.geomspace(1, self.condition, self.dim)


def problems(quick: bool) -> list[Problem]:
    """Four axes. Problems of one shape are adjacent, so that they share a compiled model."""
    dims = (2, 10) if quick else (2, 50, 200, 10)
    conditions = (10_000,) if quick else (1, 100, 10_000)
    rows = (10,) if quick else (10, 100, 1000)
    return [
        *(Problem("dim", dim, 10, dim + 10) for dim in dims),
        *(Problem("condition", 10, condition, 20) for condition in conditions),
        *(Problem("rows", 5, 4, n) for n in rows),
        *(Problem("width", 3 * n + 1, 1, _wave.N_ROWS) for n in (() if quick else (2, 16))),
    ]


def compute(settings: Settings) -> Results:
    """Run every method on fresh data for each replicate of each problem."""
    methods = {
        label: (method, options | (QUICKER.get(method, {}) if settings.quick else {}))
        for label, (method, options) in METHODS.items()
        if not (settings.quick and method == "ais")  # which compiles a loop for every problem
    }
    described = problems(settings.quick)
    runs = settings.cells(_problem, described, methods=methods)
    table = pd.concat(runs, keys=range(len(runs)), names=["problem"])
    data = xr.Dataset.from_dataframe(table)
    data = data.sel({"method": list(methods)}).assign_coords(
        axis=("problem", [problem.axis for problem in described]),
        level=("problem", [float(problem.level) for problem in described]),
    )
    options = "; ".join(f"{label} {given}" for label, (_, given) in methods.items() if given)
    return Results(data.assign_attrs(target_se=TARGET_SE, options=options))


def _problem(settings: Settings, *fields: Any, methods: dict[str, Any]) -> pd.DataFrame:
    """One cell, so that only the first replicate's time includes compiling."""
    problem, records = Problem(*fields), []
    prepare = _network if problem.axis == "width" else _regression
    for replicate in range(2 if settings.quick else 3):
        model, exact, gaps = prepare(problem, settings.rng("data", *problem, replicate))
        for label, (method, options) in methods.items():
            if problem.axis == "width":
                options = options | {"max_seconds": NETWORK_SECONDS}
            run = _run(model, method, options, settings.rng(label, *problem, replicate))
            known = {"exact": exact, "predicted_gap": gaps.get(label, np.nan)}
            records.append({"replicate": replicate, "method": label, **run, **known})
    return pd.DataFrame(records).set_index(["replicate", "method"])


def _regression(problem: Problem, rng: np.random.Generator) -> tuple[pm.Model, float, Gaps]:
    model = _model(problem.rows, problem.dim, "unknown" if problem.axis == "rows" else 1.0)
    design, y = _simulate(problem, rng)
    pm.set_data({"design": design, "y_obs": y}, model=model)
    gaps = _predicted_gaps(design) if problem.axis != "rows" else {}
    return model, estimate(model, "exact", n_draws=0).value, gaps


def _network(problem: Problem, rng: np.random.Generator) -> tuple[pm.Model, float, Gaps]:
    (x, y), model = _wave.simulate(rng), _network_model(width := int(problem.level))
    pm.set_data({"x": x[:, None], "y_obs": y}, model=model)
    return model, _wave.log_evidence(x, y, width, rng)[0], {}


@lru_cache(maxsize=1)
def _network_model(width: int) -> pm.Model:
    return _wave.network(*_wave.simulate(np.random.default_rng(0)), width)


@lru_cache(maxsize=1)
def _model(rows: int, dim: int, noise: float | str) -> pm.Model:
    return linear_gaussian(np.eye(rows, dim), np.arange(rows), noise=noise)


def _simulate(problem: Problem, rng: np.random.Generator) -> tuple[Array, Array]:
    """A design with the problem's curvatures along random axes, and data drawn from the model."""
    left = np.linalg.qr(rng.standard_normal((problem.rows, problem.dim)))[0]
    right = np.linalg.qr(rng.standard_normal((problem.dim, problem.dim)))[0]
    design = (left * np.sqrt(problem.curvatures - 1)) @ right
    return design, design @ rng.standard_normal(problem.dim) + rng.standard_normal(problem.rows)


def _predicted_gaps(design: Array) -> Gaps:
    """The gaps that theory gives for a Gaussian posterior; SGLD's is that of vanishing steps."""
    precision = design.T @ design + np.eye(dim := design.shape[1])
    log_det = np.linalg.slogdet(precision)[1]
    return {
        "advi": (np.log(np.diag(precision)).sum() - log_det) / 2,
        "sgld unwhitened": (dim * np.log(np.trace(precision) / dim) - log_det) / 2,
    }


def _run(
    model: pm.Model, method: str, options: dict[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    target, start = Target(model), time.process_time()
    outcome: dict[str, Any]
    try:
        result = estimate(
            target, method, random_seed=rng, progressbar=False, target_se=TARGET_SE, **options
        )
        outcome = {"value": result.value, "se": result.se or np.nan, "kind": result.kind}
        outcome["reliable"] = result.reliable
    except EvidenceError:
        outcome = {"value": np.nan, "se": np.nan, "kind": "refused", "reliable": False}
    work = {name: target.work[name] for name in ("values", "gradients")}
    return {
        **outcome,
        **{f"n_{k}": n for k, n in work.items()},
        "seconds": time.process_time() - start,
    }
