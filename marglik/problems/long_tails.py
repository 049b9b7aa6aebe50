"""Posteriors whose tails fall much more slowly than a Gaussian's."""

from __future__ import annotations

import numpy as np
import pymc as pm

from marglik.problems.problem import QUADRATURE_ERROR, Entry


def cauchy_conflict() -> pm.Model:
    """Two Cauchy locations, each observed once and far from the centre of its Cauchy prior."""
    with pm.Model(model=None) as model:
        pm.Cauchy("y", pm.Cauchy("x", 0, 1, shape=2), 1, observed=np.array([10.0, 20.0]))
    return model


def no_events() -> pm.Model:
    """A Poisson rate after 20 counts of zero, which leave its logarithm a long left tail."""
    with pm.Model(model=None) as model:
        pm.Poisson("y", pm.Gamma("rate", 0.2, 0.2), observed=np.zeros(20, dtype=int))
    return model


def horseshoe() -> pm.Model:
    """Six means, of which one is far from zero, under a non-centred horseshoe prior."""
    y = np.random.RandomState(19).normal([6.0, 0, 0, 0, 0, 0])
    with pm.Model(model=None) as model:
        scales = pm.HalfCauchy("global_scale", 1) * pm.HalfCauchy("local_scales", 1, shape=6)
        pm.Normal("y", scales * pm.Normal("z", shape=6), 1, observed=y)
    return model


ENTRIES = (
    Entry(
        name="cauchy_conflict",
        build=cauchy_conflict,
        n_parameters=2,
        tags=("long tails",),
        log_evidence=-11.548971188,
        uncertainty=0.0,
        source=(
            "The model has two Cauchy observations that conflict with their locations' Cauchy "
            "priors, and the reference is the closed-form Cauchy density of the data."
        ),
    ),
    Entry(
        name="no_events",
        build=no_events,
        n_parameters=1,
        tags=("long tails", "conjugate"),
        log_evidence=-0.923024103,
        uncertainty=0.0,
        source=(
            "The model is a Poisson rate with a vague gamma prior and 20 counts of zero, and "
            "the reference is the conjugate closed form."
        ),
    ),
    Entry(
        name="horseshoe",
        build=horseshoe,
        n_parameters=13,
        tags=("long tails",),
        log_evidence=-12.528375,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model gives six normal means the horseshoe prior of Carvalho, Polson and Scott "
            "(2010), and the reference integrates the means exactly and the scales by nested "
            "quadrature."
        ),
    ),
)
