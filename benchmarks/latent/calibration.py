"""Are the error bars honest where latent variables are integrated out?

    python -m benchmarks.latent.calibration --runs 200 --first-seed 0

The seeds take the structures in turn, and a line is printed as each run ends. The figures for the
errors are over the runs that were marked reliable.
"""

from __future__ import annotations

import argparse
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import marglik

from .designs import DESIGNS, generate

TARGET_SE = 0.03
REFERENCE_ERROR = 0.001  # added to each se in quadrature, since an se may be smaller still
RUNS_PER_PROCESS = 20  # compiled code is never freed


@dataclass(frozen=True)
class Run:
    """One estimate. `outcome` is reliable, flagged or failed, and `detail` says why."""

    seed: int
    structure: str
    description: str
    seconds: float
    outcome: str
    detail: str
    route: str = "none"
    error: float = math.nan
    se: float = math.nan

    def __str__(self) -> str:
        return (
            f"{self.seed:4} {self.structure:16} {self.outcome:8} error {self.error:+.4f}  "
            f"se {self.se:.4f} {self.seconds:5.1f} s  {self.route}  {self.detail} | "
            f"{self.description}"
        )


def route_used(result: marglik.Estimate) -> str:
    """The route that gave the result, as its details record it."""
    if "route_used" not in result.details:
        return result.method
    used = result.details["route_used"].to_series()
    return ", ".join(used.index[used]) or result.method


def run(structure: str, seed: int) -> Run:
    """Estimate one model's evidence. A refusal or a crash is recorded, so that the rest go on."""
    warnings.simplefilter("ignore", marglik.UnreliableWarning)
    problem, start = generate(structure, seed), time.perf_counter()
    label = seed, structure, problem.description
    try:
        result = marglik.estimate(
            problem.model, target_se=TARGET_SE, progressbar=False, random_seed=seed
        )
    except Exception as failure:
        return Run(*label, time.perf_counter() - start, "failed", repr(failure)[:200])
    return Run(
        *label,
        seconds=time.perf_counter() - start,
        outcome="reliable" if result.reliable else "flagged",
        detail="; ".join(f"{c.name} {c.value:.3g}" for c in result.checks if not c.passed),
        route=route_used(result),
        error=result.value - problem.log_evidence,
        se=math.nan if result.se is None else result.se,
    )


def run_all(seeds: range, structures: Sequence[str]) -> Iterator[Run]:
    """One run a seed, in a child process that is replaced now and then."""
    for first in range(0, len(seeds), RUNS_PER_PROCESS):
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            for seed in seeds[first : first + RUNS_PER_PROCESS]:
                yield child.submit(run, structures[seed % len(structures)], seed).result()


def summary(runs: pd.DataFrame) -> dict[str, object]:
    """The counts, and the coverage and size of the errors."""
    trusted = runs[runs["outcome"] == "reliable"]
    scores = trusted["error"] / np.hypot(trusted["se"], REFERENCE_ERROR)
    return {
        "runs": len(runs),
        "routes": ", ".join(f"{route} {n}" for route, n in runs["route"].value_counts().items()),
        "flagged": (runs["outcome"] == "flagged").sum(),
        "failed": (runs["outcome"] == "failed").sum(),
        "within 2 se": (scores.abs() <= 2).mean(),
        "rms error/se": np.sqrt((scores**2).mean()),
        "worst error/se": scores.abs().max(),
        "median s": runs["seconds"].median(),
    }


def main() -> None:
    """Print one row a structure, and one for all of them."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.latent.calibration",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--structures", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    parser.add_argument("--csv", type=Path, help="save the runs to this file as they end")
    args = parser.parse_args()
    if args.runs < 1 or args.first_seed < 0:
        parser.error("--runs must be at least 1, and --first-seed at least 0")

    done = []
    for result in run_all(range(args.first_seed, args.first_seed + args.runs), args.structures):
        done.append(result)
        print(result, flush=True)
        if args.csv:
            pd.DataFrame(done).to_csv(args.csv, index=False)
    runs = pd.DataFrame(done)
    rows = {name: summary(part) for name, part in runs.groupby("structure", sort=False)}
    table = pd.DataFrame.from_dict({**rows, "all": summary(runs)}, orient="index")
    print(f"\n{table.to_string(float_format='{:.3g}'.format, na_rep='-')}")


if __name__ == "__main__":
    main()
