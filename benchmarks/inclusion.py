"""`inclusion` over 8 terms of a logistic regression, beside a fresh model for each submodel.

python benchmarks/inclusion.py [--terms 8] [--rows 500] [--fresh 256]

With fewer `--fresh` than there are submodels, a random sample of them is timed and scaled up.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Mapping

import numpy as np
import pymc as pm
from scipy.special import expit

import marglik
from marglik.compat import Array

QUIET = {"random_seed": 0, "progressbar": False}


def logistic(columns: Mapping[str, Array], y: Array) -> pm.Model:
    """With a standard Normal prior on each coefficient."""
    with pm.Model() as model:
        logit = pm.Normal("intercept") + sum(pm.Normal(name) * x for name, x in columns.items())
        pm.Bernoulli("y", logit_p=logit, observed=y)
    return model


def main() -> None:
    """Print both times, their ratio, and how far the two sets of evidences differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"terms": 8, "rows": 500, "fresh": 256}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    design = rng.standard_normal((args.terms, args.rows))
    y = rng.random(args.rows) < expit(np.resize([0.8, 0, 0.3, 0], args.terms) @ design)
    columns = {f"x{i}": x for i, x in enumerate(design)}
    marglik.estimate(logistic({}, y), **QUIET)  # so that neither pays for the imports

    start = time.perf_counter()
    found = marglik.inclusion(logistic(columns, y), list(columns), **QUIET)
    ours = time.perf_counter() - start

    masks = rng.permutation(list(itertools.product([False, True], repeat=args.terms)))
    start, gaps = time.perf_counter(), []
    for mask in masks[: args.fresh]:
        chosen = dict(itertools.compress(columns.items(), mask))
        fresh = marglik.estimate(logistic(chosen, y), log_likelihood=False, **QUIET)
        gaps.append(fresh.value - found.estimates[" + ".join(chosen) or "(none)"].value)
    theirs = (time.perf_counter() - start) * len(masks) / len(gaps)
    print(found)
    print(f"inclusion {ours:.0f} s, fresh models {theirs:.0f} s, ratio {ours / theirs:.2f}")
    print(f"largest gap between the evidences {np.abs(gaps).max():.3f} nats")


if __name__ == "__main__":
    main()
