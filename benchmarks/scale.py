"""Time and memory as rows grow, and over many models.  python benchmarks/scale.py [--models N]"""

from __future__ import annotations

import argparse
import gc
import resource
import time

import numpy as np
import psutil
from problems import logistic, polynomial

import marglik


def rows() -> None:
    """First and later calls of a logistic regression at two sizes."""
    marglik.estimate(logistic().model, random_seed=0)  # so that neither size pays for start-up
    for n_rows in (10_000, 100_000):
        problem, seconds = logistic(n_rows), []
        for seed in range(4):
            start = time.perf_counter()
            result = marglik.estimate(problem.model, random_seed=seed, progressbar=False)
            seconds.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{n_rows:7,} rows: first call {seconds[0]:.2f} s, "
            f"later {np.median(seconds[1:]):.2f} s, "
            f"error {result.value - problem.log_evidence:+.4f}, peak {peak:.0f} MB"
        )


def models(count: int) -> None:
    """Resident memory as models are built, estimated and dropped."""
    for i in range(1, count + 1):
        marglik.estimate(polynomial(i % 4).model, random_seed=i, progressbar=False)
        if i % (count // 6) == 0:
            gc.collect()
            print(f"after {i:4} models: {psutil.Process().memory_info().rss / 2**20:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=300)
    count = parser.parse_args().models
    rows()
    models(max(count, 6))
