"""Networks trained on the noisy XOR in two precisions, and their true and training losses."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from marglik.compat import Array
from marglik.divergence import (
    NoisyXor,
    expectation,
    gap_bound,
    log_class_size,
    loss_cap,
    sample_size,
    smoothed,
)
from marglik.divergence.integration import PairFunction
from marglik.studies._xor import Weights, classifier, stacked
from marglik.study import Results, Settings

TRUTH = NoisyXor("B")
PRECISIONS = ["float32", "float16"]
LOSSES = ["error rate", "smoothed log loss"]
ALPHA, DELTA, WANTED_GAP = 0.01, 0.05, 0.05
SIZES = (100, 300, 1000, 4000, 12_000, 40_000, 120_000)
MINIBATCHES = {"rate": 0.1, "steps": 10_000, "batch": 50}  # the batch divides every size
N_FULL_BATCH, RATES = 4000, (0.001, 0.01, 0.1)
N_NODES = 200  # more than usual, since an error rate jumps at the boundary


def compute(settings: Settings) -> Results:
    """Minibatch descent at each size, and full-batch descent at each rate."""
    replicates, runs, epochs = (5, 2, 2000) if settings.quick else (30, 4, 10_000)
    by_size = xr.concat(
        settings.cells(
            at_size,
            SIZES,
            described_as="the networks trained on {:,} points",
            replicates=replicates,
        ),
        "n",
    )
    by_rate = xr.concat(
        settings.cells(
            at_rate,
            RATES,
            described_as="the networks trained at a learning rate of {:g}",
            runs=runs,
            epochs=epochs,
        ),
        "rate",
    )
    by_rate = by_rate.rename({name: f"full_{name}" for name in [*by_rate, "replicate"]})
    best = expectation(TRUTH, partial(_losses, TRUTH.log_conditional), n_nodes=2 * N_NODES)
    data = xr.merge([by_size, by_rate, bounds()], compat="equals", join="exact")
    attrs = {f"minibatch_{name}": value for name, value in MINIBATCHES.items()}
    return Results(
        data.assign(bayes_error=best.value[0]).assign_attrs(
            alpha=ALPHA, delta=DELTA, n_full_batch=N_FULL_BATCH, epochs=epochs, **attrs
        )
    )


def bounds() -> xr.Dataset:
    """Hoeffding's bound at each size, and the size at which it reaches `WANTED_GAP`."""
    n_bytes = [classifier().size * np.dtype(name).itemsize for name in PRECISIONS]
    ranges = [1.0, loss_cap(2, ALPHA)]

    def table(function: Any, argument: Any) -> list[list[Any]]:
        return [
            [function(argument, log_class_size(b), delta=DELTA, loss_range=r) for b in n_bytes]
            for r in ranges
        ]

    return xr.Dataset(
        {
            "n_bytes": ("precision", n_bytes),
            "loss_range": ("loss", ranges),
            "bound": (("loss", "precision", "n"), table(gap_bound, SIZES)),
            "n_needed": (("loss", "precision"), table(sample_size, WANTED_GAP)),
        },
        {"loss": LOSSES, "precision": PRECISIONS, "n": list(SIZES)},
    )


def at_size(settings: Settings, n: int, replicates: int) -> xr.Dataset:
    """The same number of minibatch steps, whatever the size of the training set."""
    rngs = [settings.rng("size", n, replicate) for replicate in range(replicates)]
    return _trained(rngs, n, SIZES[-1], **MINIBATCHES).assign_coords(n=n)


def at_rate(settings: Settings, rate: float, runs: int, epochs: int) -> xr.Dataset:
    """Full-batch descent. Every rate has the same data and starts."""
    rngs, n = [settings.rng("rate", run) for run in range(runs)], N_FULL_BATCH
    return _trained(rngs, n, n, rate=rate, steps=epochs, batch=n).assign_coords(rate=rate)


def _trained(rngs: list[np.random.Generator], n: int, room: int, **how: Any) -> xr.Dataset:
    """One network in each precision for each generator.

    The pairs are padded to `room` rows, so that all sizes share a compiled loop.
    """
    network = classifier()
    ends: list[Weights] = []
    training, stalled = [], []
    for rng in rngs:
        (x, y), start = TRUTH.sample(n, rng), network.start(rng)
        descend = partial(network.descend, x=np.resize(x, (room, 2)), y=np.resize(y, room), n=n)
        for precision in PRECISIONS:
            end = descend([block.astype(precision) for block in start], **how)
            further = descend(end, **(how | {"steps": 1}))
            stalled.append(
                sum(int(np.sum(a == b)) for a, b in zip(end, further, strict=True)) / network.size
            )
            training.append(_losses(network.log_q(stacked(end)), x, y)[:, 0].mean(axis=-1))
            ends.append(end)
    true = expectation(TRUTH, partial(_losses, network.log_q(stacked(*ends))), n_nodes=N_NODES)
    dims, shape = ("loss", "replicate", "precision"), (len(LOSSES), len(rngs), len(PRECISIONS))
    return xr.Dataset(
        {
            "true": (dims, true.value.reshape(shape)),
            "training": (dims, np.transpose(training).reshape(shape)),
            "grid_error": (dims, true.grid_error.reshape(shape)),
            "stalled": (dims[1:], np.reshape(stalled, shape[1:])),
        },
        {"loss": LOSSES, "replicate": range(len(rngs)), "precision": PRECISIONS},
    )


def _losses(log_q: PairFunction, x: Array, y: Array) -> Array:
    """Each of the `LOSSES` at each pair. A tie counts as an error."""
    scores = log_q(x, y)
    return np.array([scores <= np.log(0.5), -smoothed(scores, 2, ALPHA)])
