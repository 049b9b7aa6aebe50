"""Hierarchies whose scale may be near zero, so that the posterior narrows to a neck."""

from __future__ import annotations

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.problems.hierarchy import eight_schools
from marglik.problems.problem import QUADRATURE_ERROR, Entry


def neal_funnel() -> pm.Model:
    """Nine effects whose log variance is normal, each observed once with unit noise."""
    with pm.Model(model=None) as model:
        effects = pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, 3) / 2), shape=9)
        pm.Normal("y", effects, 1, observed=np.full(9, 0.5))
    return model


def similar_groups(centred: bool) -> pm.Model:
    """Thirty group means that the data barely tell apart. Both forms have the same evidence."""
    y = np.random.RandomState(14).normal(2, 1.2, 30)
    with pm.Model(model=None) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3)
        if centred:
            means = pm.Normal("means", mu, tau, shape=30)
        else:
            means = mu + tau * pm.Normal("z", shape=30)
        pm.Normal("y", means, 1, observed=y)
    return model


ENTRIES = (
    Entry(
        name="eight_schools_centred",
        build=partial(eight_schools, centred=True),
        n_parameters=10,
        tags=("funnel",),
        log_evidence=-31.311347,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is the centred normal hierarchy for the eight schools of Rubin (1981), "
            "and the reference integrates the means exactly and their scale by quadrature."
        ),
    ),
    Entry(
        name="neal_funnel",
        build=neal_funnel,
        n_parameters=10,
        tags=("funnel",),
        log_evidence=-10.57887,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model observes each of the nine effects in the funnel of Neal (2003) once, and "
            "the reference integrates the effects exactly and their variance by quadrature."
        ),
    ),
    Entry(
        name="similar_groups",
        build=partial(similar_groups, centred=False),
        n_parameters=32,
        tags=("funnel",),
        log_evidence=-50.058346,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a non-centred normal hierarchy of 30 groups that barely differ, and "
            "the reference integrates the means exactly and their scale by quadrature."
        ),
    ),
    Entry(
        name="similar_groups_centred",
        build=partial(similar_groups, centred=True),
        n_parameters=32,
        tags=("funnel",),
        log_evidence=-50.058346,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a centred normal hierarchy of 30 groups that barely differ, and the "
            "reference integrates the means exactly and their scale by quadrature."
        ),
    ),
)
