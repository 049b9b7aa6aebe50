"""The evidence beside nutpie's posterior, at real size.  python -m benchmarks.latent.speed

Each method, model and size gets a fresh process; imports and building the model are not timed,
and compilation is. A call that is stopped counts for the time it had, so nutpie's time is then a
lower bound. Rows are merged with those already in `--out`, so the methods can be run separately.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from scipy import stats

from .contenders import CONTENDERS, READY
from .models import MODELS

KEY = ["model", "size", "method"]
COSTS = ["seconds", "peak MB", "added MB"]
COLUMNS = [*KEY, "status", *COSTS, "log evidence", "se", "reliable", "route"]
SIZES = sorted({size for _, sizes in MODELS.values() for size in sizes})
POLL_SECONDS = 0.05


def megabytes(pid: int) -> float:
    """The resident memory of a process and its descendants, such as a compiler."""
    total = 0
    with suppress(psutil.Error):  # any of them may end meanwhile
        process = psutil.Process(pid)
        total = process.memory_info().rss
        total += sum(child.memory_info().rss for child in process.children(recursive=True))
    return total / 1e6


def watch(child: subprocess.Popen[str], limit: float, most_mb: float) -> dict[str, object]:
    """Follow a call until it ends or passes a limit. Added memory is above that at its start."""
    assert child.stdout is not None
    if READY not in map(str.strip, child.stdout):
        return {"status": "failed"}
    start, at_start = time.perf_counter(), megabytes(child.pid)
    peak, seconds = at_start, 0.0
    while child.poll() is None and seconds < limit and peak < most_mb:
        time.sleep(POLL_SECONDS)
        peak, seconds = max(peak, megabytes(child.pid)), time.perf_counter() - start
    memory = {"peak MB": peak, "added MB": peak - at_start}
    if child.poll() is None:
        status = "time limit" if seconds >= limit else "memory limit"
        return {"status": status, "seconds": min(seconds, limit), **memory}
    if child.returncode:
        return {"status": "failed", **memory}
    return {"status": "done", **memory, **json.loads(child.stdout.read().splitlines()[-1])}


def measure(method: str, model: str, size: int, limit: float, most_mb: float) -> dict[str, object]:
    """One row of the table, from a process group that is gone by the time this returns."""
    command = [sys.executable, "-m", f"{__package__}.contenders", method, model, str(size)]
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        command, cwd=root, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        try:
            return {"model": model, "size": size, "method": method, **watch(child, limit, most_mb)}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def save(row: dict[str, object], path: Path) -> None:
    """Add a row to the file, in place of any earlier one for the same call."""
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    table = pd.DataFrame([*rows, row], columns=COLUMNS).drop_duplicates(KEY, keep="last")
    table.sort_values(KEY).to_csv(path, index=False)


def ratios(table: pd.DataFrame) -> pd.Series:
    """nutpie's time over marglik's, wherever marglik finished and nutpie did not fail."""
    counted = table[(table["status"] == "done") | (table["method"] == "nutpie")]
    seconds = counted.pivot(index=["model", "size"], columns="method", values="seconds")
    seconds = seconds.reindex(columns=list(CONTENDERS))
    return (seconds["nutpie"] / seconds["marglik"]).dropna()


def growth(table: pd.DataFrame) -> pd.DataFrame:
    """Each finished call's costs over those of the same call at a tenth of the size."""
    costs = table[table["status"] == "done"].set_index(KEY)[COSTS]
    return (costs / costs.rename(index=lambda size: 10 * size, level="size")).dropna()


def report(table: pd.DataFrame) -> None:
    """Print the table, the ratios of time, and the growth with size."""
    digits = {"float_format": "{:.1f}".format, "na_rep": "-"}
    print(table.to_string(index=False, formatters={"se": "{:.3f}".format}, **digits))
    if len(ratio := ratios(table)):
        print(f"\nnutpie's time over marglik's:\n{ratio.to_string(**digits)}")
        n_models = len(table.drop_duplicates(["model", "size"]))
        print(f"Geometric mean, on {len(ratio)} of {n_models} models: {stats.gmean(ratio):.1f}")
    if len(factors := growth(table)):
        print(f"\nCost over that at a tenth of the size:\n{factors.to_string(**digits)}")


def main() -> None:
    """Run the calls from the smallest size up, and report on all the rows saved so far."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latent.speed", description=__doc__)
    parser.add_argument(
        "--methods",
        nargs="*",
        choices=list(CONTENDERS),
        default=list(CONTENDERS),
        help="give none to report on the saved rows",
    )
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES)
    parser.add_argument("--limit", type=float, default=300, help="seconds a call")
    parser.add_argument(
        "--memory",
        type=float,
        default=psutil.virtual_memory().total / 2e6,
        help="MB a call; half the machine's by default",
    )
    parser.add_argument("--out", type=Path, default=Path("results/latent"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "speed.csv"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the call is stopped too

    for size in sorted(args.sizes):
        for model in (model for model in args.models if size in MODELS[model][1]):
            for method in args.methods:
                row = measure(method, model, size, args.limit, args.memory)
                save(row, path)
                print(f"{model} at {size:,}, {method}: {row['status']}", file=sys.stderr)
    if not path.exists():
        parser.error(f"nothing was chosen to run, and there is no {path}")
    report(pd.read_csv(path))


if __name__ == "__main__":
    main()
