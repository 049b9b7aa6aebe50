"""Is marglik right, or does it say so, on models of the kinds that people publish?

    python -m benchmarks.applied --seeds 0:60
    python -m benchmarks.applied --seeds 7 21 35 --max-seconds 40

The seeds take the kinds in turn, and a line is printed as each run ends. The exit status is 0 only
if every criterion in the summary is met.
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

from ..generated.scoring import Score
from ..generated.summary import summarise
from .scoring import line, score_seed

MODELS_PER_PROCESS = 7  # Compiled code is never freed, so the child process is replaced.


def run(seeds: Sequence[int], options: dict[str, Any]) -> Iterator[Score]:
    """Score the seeds one at a time in a child process, and go on if that process dies."""
    done = 0
    while done < len(seeds):
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            for seed in seeds[done : done + MODELS_PER_PROCESS]:
                done += 1
                try:
                    yield child.submit(score_seed, seed, options).result()
                except BrokenProcessPool:
                    yield Score(seed, "auto", "CRASH", detail="process died")
                    break


def seed_range(text: str) -> range:
    """Read one seed, or FIRST:STOP for the seeds from FIRST up to but not including STOP."""
    first, colon, stop = text.partition(":")
    seeds = range(int(first), int(stop) if colon else int(first) + 1)
    if not seeds or seeds.start < 0:
        raise argparse.ArgumentTypeError(f"{text} must hold at least one seed, and none below 0")
    return seeds


def main() -> int:
    """Print a line for each seed, and then the summary."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.applied",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seeds", type=seed_range, nargs="+", default=[range(60)])
    parser.add_argument("--max-seconds", type=float, help="for each estimate")
    parser.add_argument("--target-se", type=float, help="for each estimate")
    parser.add_argument("--csv", type=Path, help="append every result to this file")
    arguments = parser.parse_args()
    given = {"max_seconds": arguments.max_seconds, "target_se": arguments.target_se}
    options = {name: value for name, value in given.items() if value is not None}
    scores = []
    for score in run([seed for seeds in arguments.seeds for seed in seeds], options):
        scores.append(score)
        print(line(score), flush=True)
        if arguments.csv:
            with arguments.csv.open("a", newline="") as file:
                pd.DataFrame([score]).to_csv(file, header=file.tell() == 0, index=False)
    report, met = summarise(pd.DataFrame(scores))
    print(report)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
