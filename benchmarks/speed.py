"""The default method beside its peers: error, time and memory.  python benchmarks/speed.py

Each pair of method and problem gets a fresh process, and whatever the call imports is timed. Peers
that compile get one untimed process first, so they meet a warm cache; marglik has none.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from contenders import CONTENDERS
from matplotlib.figure import Figure
from problems import PROBLEMS
from scipy import stats

HEADLINE = ["regular", "collinear", "50-dimensional"]
STYLES = {
    "auto": ("#0072B2", "o"),
    "sample_smc": ("#D55E00", "s"),
    "NUTS alone": ("#666666", ""),
    "dynesty": ("#009E73", "^"),
    "nautilus": ("#CC79A7", "D"),
}


def calls(contender: str, problem: str, n_seeds: int, limit: float) -> pd.DataFrame:
    """The calls that a fresh process finished within the time limit."""
    script = Path(__file__).with_name("contenders.py")
    command = [sys.executable, str(script), contender, problem, str(n_seeds)]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, timeout=limit, check=True).stdout
    except subprocess.TimeoutExpired as stopped:
        output = stopped.stdout or b""
    return pd.DataFrame(
        map(json.loads, output.splitlines()), columns=["seconds", "error", "megabytes"]
    )


def measure(
    contender: str, problem: str, n_seeds: int, limit: float, repeats: int
) -> dict[str, object]:
    """One row of the table; empty where not even one call finished."""
    if contender in ("sample_smc", "NUTS alone"):
        calls(contender, problem, 1, limit)
    done = calls(contender, problem, n_seeds, limit)
    n_again = repeats - 1 if len(done) else 0
    runs = [done, *(calls(contender, problem, len(done), limit) for _ in range(n_again))]
    firsts = [run["seconds"][0] if len(run) else np.inf for run in runs]
    return {
        "problem": problem,
        "method": contender,
        "calls": len(done),
        "rms error": np.sqrt((done["error"] ** 2).mean()),
        "first call": np.median(firsts) if len(done) else np.nan,
        "later call": pd.concat(run["seconds"][1:] for run in runs).median(),
        "peak MB": done["megabytes"].max(),
    }


def draw(table: pd.DataFrame, path: Path) -> None:
    """Error against time; a line runs from the later call (filled) to the first (hollow)."""
    problems = table["problem"].unique()
    n_rows = -(-len(problems) // 3)
    figure = Figure(figsize=(10, 3.1 * n_rows), layout="constrained")
    axes = figure.subplots(
        n_rows, -(-len(problems) // n_rows), sharex=True, sharey=True, squeeze=False
    )
    handles = {}
    for ax, problem in zip(axes.flat, problems, strict=False):
        for row in table[(table["problem"] == problem) & (table["calls"] > 0)].to_dict("records"):
            colour, marker = STYLES[row["method"]]
            first, later, error = row["first call"], row["later call"], row["rms error"]
            if not marker:
                handles["NUTS alone (no evidence)"] = ax.axvline(later, color=colour, ls=":")
                continue
            ax.plot([later, first], [error, error], color=colour, marker=marker, mfc="white")
            (handles[row["method"]],) = ax.plot(later, error, marker, color=colour)
            spread = np.sqrt(row["calls"] / stats.chi2.ppf([0.84, 0.16], row["calls"]))
            ax.vlines(first if np.isnan(later) else later, *(error * spread), color=colour, lw=1)
        ax.set(title=problem, xscale="log", yscale="log")
    figure.supxlabel("Time (s): filled, a later call; hollow, the first call", size="medium")
    figure.supylabel("Rms error in log evidence (nats), with 68% interval", size="medium")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print the table and the headline ratios, and save them with the figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    parser.add_argument(
        "--problems", nargs="+", choices=list(PROBLEMS)[:6], default=list(PROBLEMS)[:6]
    )
    parser.add_argument("--seeds", type=int, default=10, help="for auto")
    parser.add_argument("--peer-seeds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=1, help="processes, for median times")
    parser.add_argument("--limit", type=float, default=60, help="seconds a process")
    parser.add_argument("--out", type=Path, default=Path("results/speed"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    rows = []
    for problem in args.problems:
        for method in args.methods:
            seeds = args.seeds if method == "auto" else args.peer_seeds
            rows.append(measure(method, problem, seeds, args.limit, args.repeats))
            print(f"{problem}: {method} done", file=sys.stderr)
            pd.DataFrame(rows).to_csv(args.out / "speed.csv", index=False)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.3g}".format, na_rep="-"))
    draw(table, args.out / "speed.png")

    times = table[table["problem"].isin(HEADLINE)].set_index(["method", "problem"])
    if "auto" in times.index:
        ratios = times[["first call", "later call"]].div(times.loc["auto"], level="problem")
        means = ratios.groupby("method").agg(stats.gmean)[["first call", "later call"]]
        print(f"\nTime over auto's, as a geometric mean on {', '.join(HEADLINE)}:")
        print(means.drop("auto").dropna().to_string(float_format="{:.1f}".format))


if __name__ == "__main__":
    main()
