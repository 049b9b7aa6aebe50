"""The evidence beside the posterior alone.  python -m benchmarks.first_call

Each call gets a fresh process. PyMC keeps compiled code on disk and marglik keeps none, so the
second run of this script is the harder test. A call that is stopped counts for the time it had.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
from scipy import stats

from .contenders import METHODS
from .models import CASES

SLOW = 5.0  # seconds, below which a posterior in hand has little to save


def measure(method: str, name: str, seed: int, out: Path, limit: float) -> dict[str, object]:
    """One row of the table, from a process group that is gone by the time this returns."""
    arguments = [method, name, str(seed), str(out.resolve() / f"{name}-{seed}.nc")]
    command = [sys.executable, "-m", f"{__package__}.contenders", *arguments]
    row = {"model": name, "method": method}
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, start_new_session=True
    ) as child:
        try:
            output = child.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            return row | {"seconds": limit, "failed": "stopped"}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return row | ({"failed": "crashed"} if child.returncode else json.loads(output))


def report(table: pd.DataFrame) -> None:
    """Print every call, the median times, and their ratios."""
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    seconds = table.pivot_table("seconds", "model", "method", aggfunc="median", sort=False)
    print(seconds.to_string(float_format="{:.2f}".format))
    seconds = seconds.reindex(columns=list(METHODS))
    ours = seconds["estimate"]
    ratios = {
        "estimate over pm.sample": ours / seconds["pm.sample"],
        "estimate over pm.sample_smc": ours / seconds["pm.sample_smc"],
        f"with idata over without, past {SLOW:g} s": (seconds["estimate with idata"] / ours)[
            ours > SLOW
        ],
    }
    for name, ratio in ratios.items():
        if len(ratio := ratio.dropna()):
            print(
                f"{name}: geometric mean {stats.gmean(ratio):.2f} on {len(ratio)} models, "
                f"largest {ratio.max():.2f} ({ratio.idxmax()})"
            )


def main() -> None:
    """Run each model's methods one after the other, so that they meet the same machine."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_call", description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--models", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seed", type=int, default=0, help="of the data and of the call")
    parser.add_argument("--limit", type=float, default=120, help="seconds a process")
    parser.add_argument("--repeats", type=int, default=1, help="of each call, for a median")
    parser.add_argument("--out", type=Path, default=Path("results/first-call"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    rows = []
    for name in args.models:
        for method in list(args.methods) * args.repeats:
            rows.append(measure(method, name, args.seed, args.out, args.limit))
            print(rows[-1], file=sys.stderr)
            pd.DataFrame(rows).to_csv(args.out / "first-call.csv", index=False)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
