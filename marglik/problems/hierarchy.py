"""Groups whose effects share a prior with unknown parameters."""

from __future__ import annotations

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.problems.problem import QUADRATURE_ERROR, Entry


def eight_schools(centred: bool) -> pm.Model:
    """The effects of coaching in eight schools, each measured with a known standard error.

    The parameters of the centred form are the effects, and those of the non-centred form are the
    standardised effects. The two forms have the same evidence.
    """
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model(model=None) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            effects = pm.Normal("effects", mu, tau, shape=8)
        else:
            effects = mu + tau * pm.Normal("z", shape=8)
        pm.Normal("y", effects, pm.Data("errors", errors), observed=y)
    return model


def binomial_groups() -> pm.Model:
    """Ten rates of success from a beta distribution of unknown mean and concentration."""
    rng = np.random.RandomState(9)
    trials = rng.randint(10, 40, 10)
    y = rng.binomial(trials, rng.beta(3, 7, 10))
    with pm.Model(model=None) as model:
        mean, concentration = pm.Beta("mean", 2, 2), pm.LogNormal("concentration", 2.5, 0.75)
        rates = pm.Beta("rates", mean * concentration, (1 - mean) * concentration, shape=10)
        pm.Binomial("y", pm.Data("trials", trials), rates, observed=y)
    return model


def poisson_groups() -> pm.Model:
    """Ninety-eight counts, each with its own log-normal rate, in the non-centred form."""
    rng = np.random.RandomState(10)
    y = rng.poisson(rng.lognormal(1, 0.7, 98))
    with pm.Model(model=None) as model:
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
        pm.Poisson("y", pt.exp(mu + tau * pm.Normal("z", shape=98)), observed=y)
    return model


def many_groups() -> pm.Model:
    """The well-measured means of 998 groups, in the centred form."""
    rng = np.random.RandomState(11)
    y = rng.normal(rng.normal(2, 1, 998), 0.5)
    with pm.Model(model=None) as model:
        means = pm.Normal("means", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3), shape=998)
        pm.Normal("y", means, 0.5, observed=y)
    return model


ENTRIES = (
    Entry(
        name="eight_schools",
        build=partial(eight_schools, centred=False),
        n_parameters=10,
        tags=("hierarchy",),
        log_evidence=-31.311347,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is the non-centred normal hierarchy for the eight schools of Rubin "
            "(1981), and the reference integrates the means exactly and their scale by "
            "quadrature."
        ),
    ),
    Entry(
        name="binomial_groups",
        build=binomial_groups,
        n_parameters=12,
        tags=("hierarchy",),
        log_evidence=-30.978599,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model gives ten binomial rates a common beta prior, and the reference "
            "integrates the rates exactly and the prior's two parameters by quadrature."
        ),
    ),
    Entry(
        name="poisson_groups",
        build=poisson_groups,
        n_parameters=100,
        tags=("hierarchy", "large"),
        log_evidence=-235.51174,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model gives each of 98 counts a log-normal rate, and the reference is "
            "quadrature over each rate within quadrature over their mean and scale."
        ),
    ),
    Entry(
        name="many_groups",
        build=many_groups,
        n_parameters=1000,
        tags=("hierarchy", "large"),
        log_evidence=-1547.470216,
        uncertainty=QUADRATURE_ERROR,
        source=(
            "The model is a centred normal hierarchy of 998 well-measured groups, and the "
            "reference integrates the means exactly and their scale by quadrature."
        ),
    ),
)
