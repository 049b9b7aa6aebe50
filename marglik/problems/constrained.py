"""Parameters that are confined to a simplex, to an order, or by an edge that the data set."""

from __future__ import annotations

import numpy as np
import pymc as pm

from marglik.problems.problem import Entry


def simplex() -> pm.Model:
    """The probabilities of eight categories, some of which are never seen in 30 draws."""
    probabilities = [0.4, 0.25, 0.15, 0.1, 0.05, 0.03, 0.01, 0.01]
    y = np.random.RandomState(20).choice(8, 30, p=probabilities)
    with pm.Model(model=None) as model:
        pm.Categorical("y", pm.Dirichlet("p", np.full(8, 0.5)), observed=y)
    return model


def ordered() -> pm.Model:
    """Four sorted normal variables, with a likelihood that ignores their order.

    PyMC's density of this prior has a mass of 1/4!. The reference is for the normalised prior.
    """
    with pm.Model(model=None) as model:
        transform = pm.distributions.transforms.ordered
        x = pm.Normal("x", shape=4, transform=transform, initval=np.arange(4.0))
        pm.Normal("y", x.sum(), 1, observed=1.5)
    return model


def hard_edge() -> pm.Model:
    """The upper limit of uniform data. The likelihood drops from its peak straight to zero."""
    y = np.random.RandomState(21).uniform(0, 3, 20)
    with pm.Model(model=None) as model:
        pm.Uniform("y", 0, pm.Uniform("upper", 0, 10), observed=y)
    return model


ENTRIES = (
    Entry(
        name="simplex",
        build=simplex,
        n_parameters=7,
        tags=("constrained", "conjugate"),
        log_evidence=-53.824690546,
        uncertainty=0.0,
        source=(
            "The model gives eight categories a Dirichlet prior and observes 30 draws, and the "
            "reference is the conjugate closed form."
        ),
    ),
    Entry(
        name="ordered",
        build=ordered,
        n_parameters=4,
        tags=("constrained",),
        log_evidence=-1.948657489,
        uncertainty=0.0,
        source=(
            "The model observes the sum of four ordered normal variables, and the reference is "
            "the closed-form normal density of the observation when the ordered prior is "
            "normalised."
        ),
    ),
    Entry(
        name="hard_edge",
        build=hard_edge,
        n_parameters=1,
        tags=("constrained",),
        log_evidence=-25.551432695,
        uncertainty=0.0,
        source=(
            "The model is the unknown upper limit of 20 uniform observations, and the reference "
            "is the closed-form integral of a power."
        ),
    ),
)
