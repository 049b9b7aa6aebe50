"""Normal mixtures, whose posterior has one mode for each labelling of the components."""

from __future__ import annotations

from functools import partial

import numpy as np
import pymc as pm

from marglik.problems.problem import QUADRATURE_ERROR, Entry


def unknown_means(centres: tuple[float, ...]) -> pm.Model:
    """Components of equal weight and unit width, on 100 points drawn around `centres`."""
    rng, k = np.random.RandomState(15), len(centres)
    y = rng.normal(rng.choice(centres, 100))
    with pm.Model(model=None) as model:
        pm.NormalMixture("y", np.ones(k) / k, pm.Normal("mu", 0, 5, shape=k), 1, observed=y)
    return model


def two_components() -> pm.Model:
    """Two components whose weights, means and widths are all unknown."""
    rng = np.random.RandomState(16)
    y = np.concatenate([rng.normal(-2, 0.6, 28), rng.normal(2, 1, 52)])
    with pm.Model(model=None) as model:
        weights = pm.Dirichlet("weights", np.array([2.0, 2.0]))
        mu, sd = pm.Normal("mu", 0, 3, shape=2), pm.LogNormal("sd", 0, 0.5, shape=2)
        pm.NormalMixture("y", weights, mu, sd, observed=y)
    return model


ENTRIES = (
    Entry(
        name="two_means",
        build=partial(unknown_means, (-3.0, 3.0)),
        n_parameters=2,
        tags=("mixture",),
        log_evidence=-218.9437,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a mixture of two well-separated normals with unknown means, and the "
            "reference is quadrature over both labellings."
        ),
    ),
    Entry(
        name="three_means",
        build=partial(unknown_means, (-4.0, 0.0, 2.0)),
        n_parameters=3,
        tags=("mixture",),
        log_evidence=-225.990664,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a mixture of three normals with unknown means, two of which overlap, "
            "and the reference is quadrature over all six labellings."
        ),
    ),
    Entry(
        name="two_components",
        build=two_components,
        n_parameters=5,
        tags=("mixture",),
        log_evidence=-157.1544,
        uncertainty=0.001,
        source=(
            "The model is a mixture of two normals with unknown weights, means and widths, and "
            "the reference is twice the mass of one labelling, by importance sampling from a "
            "fitted Student-t."
        ),
    ),
)
