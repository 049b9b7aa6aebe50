"""The choices that the small models share: priors, rows, and ways to write the same thing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pymc as pm
import pytensor
from scipy import special

from .exact import Family, Rows
from .problem import Prior

Option = TypeVar("Option")


def pick(rng: np.random.Generator, options: Sequence[Option]) -> Option:
    """One of the options, as it is and not as a NumPy scalar."""
    return options[rng.integers(len(options))]


def scale_prior(rng: np.random.Generator, value: float, reaches_zero: bool = True) -> Prior:
    """A prior under which a scale is plausible. A grid filter needs one that keeps it from zero."""
    if reaches_zero and rng.random() < 0.6:
        return Prior("HalfNormal", pick(rng, [1.0, 2.0]))
    return Prior(pick(rng, ["Gamma", "LogNormal"]), value * rng.uniform(0.8, 1.4))


def draw_priors(
    rng: np.random.Generator, truth: Mapping[str, float], reaches_zero: bool = True
) -> dict[str, Prior]:
    """Priors for the first of the parameters, a scale, and usually for one of the others."""
    first, *others = truth
    return {
        name: Prior("Normal", 2.0)
        if name in ("mean", "slope")
        else scale_prior(rng, truth[name], reaches_zero)
        for name in ([first, pick(rng, others)] if rng.random() < 0.75 else [first])
    }


def times(rng: np.random.Generator, n_times: int) -> np.ndarray:
    """Each row's time or site: one row each, or shuffled with some missing and some repeated."""
    return np.arange(n_times) if rng.random() < 0.5 else rng.integers(n_times, size=2 * n_times)


def simulate(
    rng: np.random.Generator, family: Family, predictor: np.ndarray, unit: np.ndarray, n_units: int
) -> Rows:
    """Rows of a family other than the Normal."""
    if family == "Poisson":
        y = rng.poisson(np.exp(predictor))
    elif family == "Bernoulli":
        y = rng.binomial(1, special.expit(predictor))
    else:
        y = rng.normal(0, np.exp(predictor / 2))
    return Rows(family, y, unit, n_units)


def observe(rows: Rows, predictor: Any) -> None:
    """Add rows from `simulate` to the open model."""
    if rows.family == "Poisson":
        pm.Poisson("y", pm.math.exp(predictor), observed=rows.y)
    elif rows.family == "Bernoulli":
        pm.Bernoulli("y", logit_p=predictor, observed=rows.y)
    else:
        pm.Normal("y", 0, pm.math.exp(predictor / 2), observed=rows.y)


def by_row(latent: Any, unit: np.ndarray, n_units: int) -> Any:
    """Each row's latent variable, with no index where the rows are the units."""
    return latent if np.array_equal(unit, np.arange(n_units)) else latent[unit]


def effects(name: str, mean: Any, spread: Any, n_levels: int, form: str) -> Any:
    """Independent Normal effects, "centred" or not."""
    if form == "centred":
        return pm.Normal(name, mean, spread, shape=n_levels)
    return mean + spread * pm.Normal(name, shape=n_levels)


def states(rho: float, step: Any, n_times: int, form: str) -> Any:
    """An autoregression from Normal(0, 1), "centred" or not. At a rho of 1 it is a random walk."""
    if form == "centred":
        start = pm.Normal.dist(0, 1)
        if rho == 1:
            return pm.GaussianRandomWalk("state", sigma=step, init_dist=start, shape=n_times)
        return pm.AR("state", [rho], step, init_dist=start, shape=n_times)
    z = pm.Normal("z", shape=n_times)
    shocks = pm.math.concatenate([z[:1], step * z[1:]])
    if rho == 1:
        return shocks.cumsum()
    return pytensor.scan(
        lambda shock, last: rho * last + shock,
        sequences=shocks,
        outputs_info=np.zeros(()),
        return_updates=False,
    )
