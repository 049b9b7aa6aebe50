"""A sweep over a prior scale, beside a fresh model for each point.  python benchmarks/sweep.py

Both sides run `auto` with every check, and pay for building and compiling their models. They take
turns in one process that has already estimated another model, so neither pays for start-up.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import marglik

NOISE = 0.3


def regression(design: np.ndarray, y: np.ndarray, prior_sd: float, as_data: bool) -> pm.Model:
    """Gaussian coefficients, whose scale is data or a constant."""
    with pm.Model() as model:
        scale = pm.Data("prior_sd", prior_sd) if as_data else prior_sd
        beta = pm.Normal("beta", 0, scale, shape=design.shape[1])
        pm.Normal("y", design @ beta, NOISE, observed=y)
    return model


def swept(build: Callable[..., pm.Model], scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's value and whether it is reliable, from one model."""
    model = build(1.0, as_data=True)
    curve = marglik.sweep(model, {"prior_sd": scales}, random_seed=0, progressbar=False)
    return curve["value"].values[:, 0], curve["reliable"].values[:, 0]


def fresh(build: Callable[..., pm.Model], scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same, from a new model at each point."""
    results = [
        marglik.estimate(build(scale, as_data=False), random_seed=seed, progressbar=False)
        for seed, scale in enumerate(scales)
    ]
    return np.array([r.value for r in results]), np.array([r.reliable for r in results])


def measure(design: np.ndarray, scales: np.ndarray) -> pd.DataFrame:
    """Both sides on data drawn for this design, and the ratio of their times."""
    rng = np.random.default_rng(0)
    y = rng.normal(design @ rng.normal(size=design.shape[1]), NOISE)
    noise, signal = NOISE**2 * np.eye(len(y)), design @ design.T
    exact = [stats.multivariate_normal(cov=noise + sd**2 * signal).logpdf(y) for sd in scales]
    rows = {}
    for side in (swept, fresh):
        wall, cpu = time.perf_counter(), time.process_time()
        values, reliable = side(partial(regression, design, y), scales)
        rows[side.__name__] = {
            "seconds": time.perf_counter() - wall,
            "CPU seconds": time.process_time() - cpu,
            "rms error": np.sqrt(np.mean((values - exact) ** 2)),
            "flagged": (~reliable).sum(),
        }
    table = pd.DataFrame(rows).T
    table.loc["ratio"] = (table.loc["swept"] / table.loc["fresh"]).filter(like="seconds")
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=50)
    scales = np.geomspace(0.1, 100, parser.parse_args().points)
    x = np.linspace(-1, 1, 50)
    designs = {
        "cubic": np.vander(x, 4),
        "50 predictors": np.random.default_rng(1).normal(size=(200, 50)),
    }
    marglik.estimate(regression(np.vander(x, 2), x, 1.0, as_data=False), random_seed=0)
    for name, design in designs.items():
        table = measure(design, scales).rename_axis(columns=name)
        print(table.to_string(float_format="{:.3g}".format, na_rep=""), end="\n\n", flush=True)
