"""Is marglik right, or does it say so, on models that it has never met?

    python -m benchmarks.generated --first-seed 0 --models 50 --csv scores.csv
    python -m benchmarks.generated --models 50 --methods others
    python -m benchmarks.generated --summarise scores.csv more.csv

A line is printed for each result that is not plainly right. The exit status is 0 only if every
criterion in the summary is met.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from .scoring import OTHER_METHODS, Score, score_seed
from .summary import summarise

MODELS_PER_PROCESS = 25


def run(seeds: range, methods: Sequence[str], options: dict[str, Any]) -> Iterator[Score]:
    """Score in a child process that is replaced now and then, as compiled code is never freed."""
    done = 0
    while done < len(seeds):
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            for seed in seeds[done : done + MODELS_PER_PROCESS]:
                done += 1
                try:
                    yield from child.submit(score_seed, seed, methods, options).result()
                except BrokenProcessPool:
                    yield from (Score(seed, m, "CRASH", detail="process died") for m in methods)
                    break


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.generated",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["auto", "loo"],
        choices=["auto", "loo", *OTHER_METHODS, "others"],
        metavar="METHOD",
        help=f"auto and loo by default; 'others' stands for {', '.join(OTHER_METHODS)}",
    )
    parser.add_argument("--max-seconds", type=float, help="for each estimate")
    parser.add_argument("--all", action="store_true", help="print the right results too")
    parser.add_argument("--csv", type=Path, help="append every result to this file")
    parser.add_argument("--summarise", type=Path, nargs="+", metavar="CSV", help="and run nothing")
    arguments = parser.parse_args()
    if arguments.models < 1 or arguments.first_seed < 0:
        parser.error("--models must be at least 1, and --first-seed at least 0")
    return arguments


def collect(arguments: argparse.Namespace) -> pd.DataFrame:
    """Run the models, printing and saving as they finish."""
    methods = [m for name in arguments.methods for m in {"others": OTHER_METHODS}.get(name, [name])]
    options = {} if arguments.max_seconds is None else {"max_seconds": arguments.max_seconds}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.models)
    scores = []
    for score in run(seeds, methods, options):
        scores.append(score)
        if arguments.all or score.outcome != "ok":
            print(score, flush=True)
        if arguments.csv:
            with arguments.csv.open("a", newline="") as file:
                pd.DataFrame([score]).to_csv(file, header=file.tell() == 0, index=False)
    return pd.DataFrame(scores)


def main() -> int:
    arguments = parse_arguments()
    if arguments.summarise:
        scores = pd.concat(map(pd.read_csv, arguments.summarise), ignore_index=True)
    else:
        scores = collect(arguments)
    report, met = summarise(scores)
    print(report)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
