"""Regression networks, whose hidden units can be swapped and negated without effect."""

from __future__ import annotations

from functools import partial

import numpy as np
import pymc as pm

from marglik.models import mlp
from marglik.problems.problem import Entry


def wave(width: int) -> pm.Model:
    """One hidden layer of `width` tanh units, on 24 points of a sine wave with known noise."""
    rng = np.random.RandomState(24)
    x = rng.uniform(-2, 2, 24)
    return mlp(x, rng.normal(np.sin(2 * x), 0.4), [width], prior_sd=1.5, noise=0.4)


ENTRIES = (
    Entry(
        name="network_2",
        build=partial(wave, 2),
        n_parameters=7,
        tags=("network",),
        log_evidence=-23.881443,
        uncertainty=0.0001,
        source=(
            "The model is a network of two tanh units on 24 points, and the reference "
            "integrates the output layer exactly and the hidden layer by quadrature."
        ),
    ),
    Entry(
        name="network_8",
        build=partial(wave, 8),
        n_parameters=25,
        tags=("network",),
        log_evidence=-22.5692,
        uncertainty=0.002,
        source=(
            "The model is a network of eight tanh units on 24 points, and the reference "
            "integrates the output layer exactly and the hidden layer by Monte Carlo from its "
            "prior."
        ),
    ),
)
