"""Time marglik's interfaces beside their peers, each in a fresh process.

    python -m benchmarks.speed                      the core
    python -m benchmarks.speed 'written/*' 'latent/*-1000'
    python -m benchmarks.speed 'regressions/*' --peers pm.sample_smc
    python -m benchmarks.speed --list

A peer that keeps compiled code on disk first gets an untimed run, so that its cache is warm.
marglik's cache is empty. With --rerun it is timed again, in a new process with the cache it left.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from scipy import stats

from .task import OURS, Facts
from .worker import SUITES, Job, in_new_process

# The tasks that run by default: half of the generated models, two designs, and each interface once.
CORE = (
    "generated/0*",
    "designs/repeated_measures",
    "designs/crossed",
    "interfaces/*-500",
    "interfaces/inclusion-7",
    "interfaces/simulate-100",
)
PEERS = ("pm.sample", "pm.sample_smc", "BayesFactor", "lme4")
# The name of marglik's second run, which finds the code that its first run compiled.
RERUN = "marglik rerun"
# pm.sample_smc takes minutes on a model of many parameters, so it runs only when it is named.
USUAL_PEERS = tuple(peer for peer in PEERS if peer != "pm.sample_smc")


def measure(
    patterns: Sequence[str], peers: Sequence[str], seed: int, limit: int, reruns: bool = False
) -> Iterator[Facts]:
    """Yield a row for each call. A task's contenders run in turn, so they meet the same machine."""
    for suite, tasks in SUITES.items():
        for task, contenders in tasks(seed).items():
            if not any(fnmatch(f"{suite}/{task}", pattern) for pattern in patterns):
                continue
            for name in (name for name in contenders if name in (OURS, *peers)):
                job = Job(suite, task, name, seed, limit)
                with TemporaryDirectory() as cache:
                    if contenders[name].warm_up:
                        in_new_process(job._replace(is_warm_up=True), cache)
                    for label in (OURS, RERUN) if name == OURS and reruns else (name,):
                        for row in in_new_process(job, cache):
                            yield {"suite": suite, "task": task, "contender": label, **row}


def report(calls: pd.DataFrame) -> Iterator[str]:
    """For each suite, the seconds of first and later calls, and marglik's time over each peer's."""
    for suite, rows in calls.groupby("suite", sort=False):
        for is_later, own in rows.groupby(rows["call"] > 0):
            seconds = own.pivot_table("seconds", "task", "contender", "median", sort=False)
            yield f"\n{suite}: seconds for {'a later' if is_later else 'the first'} call"
            yield seconds.to_string(float_format="{:.3g}".format, na_rep="")
            for ours, peer in product((OURS, RERUN), PEERS):
                if {ours, peer} <= set(seconds) and len(
                    ratios := (seconds[ours] / seconds[peer]).dropna()
                ):
                    yield (
                        f"The time of {ours} over that of {peer} has the geometric mean "
                        f"{stats.gmean(ratios):.2f}, and is largest on {ratios.idxmax()}, at "
                        f"{ratios.max():.2f}."
                    )
    marks = calls.reindex(columns=["reliable", "failure"])
    if len(amiss := calls[marks["reliable"].eq(False) | marks["failure"].notna()]):
        yield "\nThese calls were flagged, were stopped, or crashed:"
        yield amiss.dropna(axis=1, how="all").to_string(index=False)


def main() -> None:
    """Run the chosen tasks, save every call in a CSV file, and print the tables."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("patterns", nargs="*", default=CORE, metavar="SUITE/TASK")
    parser.add_argument("--list", action="store_true", help="name the tasks, and run none")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=USUAL_PEERS)
    parser.add_argument("--rerun", action="store_true", help="time marglik with a warm cache too")
    parser.add_argument("--seed", type=int, default=0, help="of the models, data and calls")
    parser.add_argument("--limit", type=int, default=120, help="the seconds for one process")
    parser.add_argument("--out", type=Path, default=Path("results/speed.csv"))
    args = parser.parse_args()
    if args.list:
        print(*(f"{x}/{task}" for x in SUITES for task in SUITES[x](args.seed)), sep="\n")
        return

    args.out.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for row in measure(args.patterns, args.peers, args.seed, args.limit, args.rerun):
        rows.append(row)
        print(*row.values(), file=sys.stderr)
        pd.DataFrame(rows).to_csv(args.out, index=False)
    if not rows:
        parser.error("no task matches; --list names them all")
    print(*report(pd.DataFrame(rows)), sep="\n")


if __name__ == "__main__":
    main()
