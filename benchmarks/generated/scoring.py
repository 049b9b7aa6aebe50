"""Run marglik on a generated model, and judge the result against the truth."""

from __future__ import annotations

import math
import time
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pymc as pm

import marglik

from .problem import Problem, generate

OTHER_METHODS = (
    *("laplace", "bic", "importance", "smc", "bridge"),
    *("prior_mc", "advi", "gd", "sgld", "annealed_langevin", "ais"),
)
SLACK = 0.01  # nats forgiven beyond 4 se
LOO_SLACK = 0.1
APPROXIMATION_SLACK = 0.25 + 0.15


@dataclass(frozen=True)
class Score:
    """One method on one model.

    `outcome` is ok, flagged, refused, WRONG (and marked reliable) or CRASH. `density` says whether
    PyMC's own is right or wrong, and is left empty where the outcome is ok.
    """

    seed: int
    method: str
    outcome: str
    error: float = math.nan
    se: float = math.nan
    seconds: float = math.nan
    kind: str = ""
    route: str = ""
    density: str = ""
    detail: str = ""
    truth: float = math.nan
    redraws: int = 0
    description: str = ""
    pymc: str = pm.__version__

    def __str__(self) -> str:
        detail = self.detail + "  (PyMC's density is wrong)" * (self.density == "wrong")
        return (
            f"{self.seed:4} {self.method:8} {self.outcome:8} error {self.error:+.4f}  "
            f"se {self.se:.4f}  {self.seconds:5.1f} s  {self.route}  {detail}  | {self.description}"
        )


def is_right(kind: str, method: str, error: float, se: float) -> bool:
    """Whether a result keeps the promise of its kind. NaN never does."""
    if method == "loo":
        return abs(error) <= 4 * se + LOO_SLACK
    if kind == "lower bound":
        return error <= 4 * se + SLACK
    if kind == "approximation":
        return abs(error) <= APPROXIMATION_SLACK
    return abs(error) <= 4 * se + SLACK


def score(problem: Problem, method: str, **options: Any) -> Score:
    """Judge `marglik.estimate`, which is given the model's own seed and these options."""
    model = problem.model
    truth = problem.loo if method == "loo" else problem.log_evidence
    start = time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", marglik.UnreliableWarning)
            result = marglik.estimate(
                model, method, random_seed=problem.seed, progressbar=False, **options
            )
    except marglik.EvidenceError as refusal:
        found = Score(problem.seed, method, "refused", detail=str(refusal))
    except Exception as failure:
        frame = traceback.extract_tb(failure.__traceback__)[-1]
        detail = f"{repr(failure)[:200]} at {Path(frame.filename).name}:{frame.lineno}"
        found = Score(problem.seed, method, "CRASH", detail=detail)
    else:
        found = _judged(problem.seed, method, result, truth)
    seconds = time.perf_counter() - start
    if found.outcome != "ok":
        found = replace(found, density="right" if problem.density_is_right else "wrong")
    return replace(
        found,
        seconds=seconds,
        detail=" ".join(found.detail.split()),
        truth=truth,
        redraws=problem.redraws,
        description=problem.description,
    )


def score_seed(seed: int, methods: Sequence[str], options: dict[str, Any]) -> list[Score]:
    problem = generate(seed)
    return [score(problem, method, **options) for method in methods]


def _judged(seed: int, method: str, result: marglik.Estimate, truth: float) -> Score:
    error, se = float(result.value - truth), float(result.se or 0.0)
    outcome = "ok" if is_right(result.kind, method, error, se) else "WRONG"
    failed = [f"{check.name} {check.value:.3g}" for check in result.checks if not check.passed]
    return Score(
        seed,
        method,
        outcome if result.reliable else "flagged",
        error,
        se,
        kind=result.kind,
        route=result.method,
        detail="; ".join(failed),
    )
