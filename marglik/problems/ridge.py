"""Posteriors that lie along thin curves, which no single Gaussian follows."""

from __future__ import annotations

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.problems.problem import QUADRATURE_ERROR, Entry


def bananas() -> pm.Model:
    """Four independent pairs of parameters, each of which the data confine to a parabola."""
    with pm.Model(model=None) as model:
        a, b = pm.Normal("a", shape=4), pm.Normal("b", shape=4)
        pm.Normal("y", b - a**2, 0.2, observed=np.array([-1.0, -0.5, 0.0, 0.5]))
    return model


def product() -> pm.Model:
    """A mean that is the product of two parameters, which the data confine to a hyperbola."""
    y = np.random.RandomState(18).normal(0.5, 1, 50)
    with pm.Model(model=None) as model:
        pm.Normal("y", pm.Normal("a", 0, 2) * pm.Normal("b", 0, 2), 1, observed=y)
    return model


def shells() -> pm.Model:
    """Two rings of radius 2 and width 0.1 in a square."""
    with pm.Model(model=None) as model:
        offsets = pm.Uniform("x", -6, 6, shape=2) - np.array([[-3.5, 0], [3.5, 0]])
        radii = pt.sqrt((offsets**2).sum(axis=1))
        pm.Potential("shells", pt.logsumexp(pm.logp(pm.Normal.dist(2, 0.1), radii)))
    return model


ENTRIES = (
    Entry(
        name="bananas",
        build=bananas,
        n_parameters=8,
        tags=("ridge",),
        log_evidence=-5.373986,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model confines each of four pairs of parameters to a parabola, and the "
            "reference integrates one parameter of a pair exactly and the other by quadrature."
        ),
    ),
    Entry(
        name="product",
        build=product,
        n_parameters=2,
        tags=("ridge",),
        log_evidence=-71.792024,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a normal mean written as the product of two parameters, and the "
            "reference integrates one factor exactly and the other by quadrature."
        ),
    ),
    Entry(
        name="shells",
        build=shells,
        n_parameters=2,
        tags=("ridge",),
        log_evidence=-1.745642,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The likelihood is the pair of Gaussian shells of Feroz and Hobson (2008), and the "
            "reference is quadrature."
        ),
    ),
)
