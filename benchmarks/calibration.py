"""Are the default method's error bars honest?  python benchmarks/calibration.py [--seeds N]"""

from __future__ import annotations

import argparse
import warnings

import numpy as np
import pandas as pd
from problems import PROBLEMS

import marglik


def summary(runs: pd.DataFrame) -> pd.Series:
    """Coverage and size of the errors, over the runs that were marked reliable."""
    trusted = runs[runs["reliable"]]
    scores = trusted["error"] / trusted["se"]
    return pd.Series(
        {
            "flagged": (~runs["reliable"]).sum(),
            "rms error": np.sqrt((trusted["error"] ** 2).mean()),
            "within 2 se": (scores.abs() <= 2).mean(),
            "rms error/se": np.sqrt((scores**2).mean()),
            "worst error/se": scores.abs().max(),
        }
    )


def main() -> None:
    """Print one row a problem, and one for all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore", marglik.UnreliableWarning)
    rows = []
    for name, make in PROBLEMS.items():
        problem = make()
        for seed in seeds:
            result = marglik.estimate(problem.model, random_seed=seed)
            rows.append((name, result.value - problem.log_evidence, result.se, result.reliable))
    runs = pd.DataFrame(rows, columns=["problem", "error", "se", "reliable"])
    table = runs.groupby("problem", sort=False).apply(summary)
    table.loc["all"] = summary(runs)
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
