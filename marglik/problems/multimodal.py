"""Posteriors with separate modes that no relabelling of components explains."""

from __future__ import annotations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.problems.problem import QUADRATURE_ERROR, Entry


def eggbox() -> pm.Model:
    """Eighteen sharp peaks in a square, ten of which are cut by its edges."""
    with pm.Model(model=None) as model:
        x = pm.Uniform("x", 0, 10 * np.pi, shape=2)
        pm.Potential("peaks", (2 + pt.cos(x[0] / 2) * pt.cos(x[1] / 2)) ** 5)
    return model


def ripples() -> pm.Model:
    """Sixteen narrow peaks in a square, from a separable likelihood."""
    with pm.Model(model=None) as model:
        x = pm.Uniform("x", 0, 8 * np.pi, shape=2)
        pm.Potential("ripples", (40 * pt.sin(x)).sum())
    return model


def aliased_frequency() -> pm.Model:
    """A sinusoid seen at nearly regular times, so that two aliases fit almost as well."""
    rng = np.random.RandomState(17)
    times = rng.normal(np.arange(30) - 14.5, 0.02)
    y = rng.normal(np.sin(2 * times + 0.5), 0.5)
    with pm.Model(model=None) as model:
        phase = pm.Uniform("frequency", 0, 10) * pm.Data("times", times)
        amplitudes = pm.Normal("amplitudes", shape=2)
        signal = amplitudes[0] * pt.sin(phase) + amplitudes[1] * pt.cos(phase)
        pm.Normal("y", signal, 0.5, observed=y)
    return model


ENTRIES = (
    Entry(
        name="eggbox",
        build=eggbox,
        n_parameters=2,
        tags=("multimodal",),
        log_evidence=235.85594,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The likelihood is the egg-box function of Feroz, Hobson and Bridges (2009), and "
            "the reference is quadrature."
        ),
    ),
    Entry(
        name="ripples",
        build=ripples,
        n_parameters=2,
        tags=("multimodal",),
        log_evidence=74.479573723,
        uncertainty=0.0,
        source=(
            "The likelihood has sixteen equal narrow peaks in a square, and the reference is a "
            "closed form in a Bessel function."
        ),
    ),
    Entry(
        name="aliased_frequency",
        build=aliased_frequency,
        n_parameters=3,
        tags=("multimodal",),
        log_evidence=-30.035091,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a sinusoid whose frequency has three narrow modes of unequal mass, "
            "and the reference integrates the amplitudes exactly and the frequency by "
            "quadrature."
        ),
    ),
)
