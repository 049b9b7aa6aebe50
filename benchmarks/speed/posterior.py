"""The evidence of one model, beside PyMC's samplers on the same model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

import marglik
import marglik.problems

from ..applied import kinds
from ..latent import models as latent
from . import written
from .task import OURS, Call, Contender, Facts, Suite

Build = Callable[[], pm.Model]
# The error, in nats, that is asked of a model with many parameters. It is 5% of a Bayes factor.
TARGET_SE = 0.05
# The number of generated models in a run.
N_GENERATED = 20
# The regressions of the catalogue, on which a call is mostly compilation.
REGRESSIONS = ("cubic", "collinear_polynomial", "correlated_predictors", "logistic")
# The calls in one process that show the time of a later call, and the size of the errors.
N_CALLS = 3


def facts_of(result: marglik.Estimate) -> Facts:
    """What the table shows of an estimate."""
    return {"value": result.value, "se": result.se, "reliable": result.reliable}


def _estimate(build: Build, target_se: float | None) -> Call:
    estimate = partial(marglik.estimate, build(), target_se=target_se, progressbar=False)
    return lambda seed: facts_of(estimate(random_seed=seed))


def _sample(build: Build, **options: Any) -> Call:
    """NUTS gives no evidence. Its time is the least that sampling and then bridging could take."""
    model = build()
    sampler = "pymc" if model.discrete_value_vars else "nutpie"  # nutpie takes no discrete ones

    def call(seed: int) -> Facts:
        pm.sample(model=model, nuts_sampler=sampler, random_seed=seed, **options)
        return {}

    return call


def _sample_smc(build: Build, **options: Any) -> Call:
    model = build()

    def call(seed: int) -> Facts:
        trace = pm.sample_smc(model=model, random_seed=seed, **options)
        stages = trace["sample_stats"]["log_marginal_likelihood"].to_numpy().ravel()
        values = np.hstack(list(stages)).astype(float)
        return {"value": float(values[np.isfinite(values)].mean())}

    return call


def contenders(build: Build, target_se: float | None, n_calls: int = 1) -> dict[str, Contender]:
    """marglik and the two samplers, each at its defaults."""
    sample, smc = (partial(x, build, progressbar=False) for x in (_sample, _sample_smc))
    return {
        OURS: Contender(partial(_estimate, build, target_se), None, n_calls),
        "pm.sample": Contender(sample, partial(sample, tune=10, draws=10), n_calls),
        "pm.sample_smc": Contender(smc, partial(smc, draws=100), n_calls),
    }


def regressions(seed: int) -> Suite:
    """Small problems of the catalogue. Their data are fixed, so the seed is unused."""

    def model(name: str) -> pm.Model:
        return marglik.problems.load(name).model

    return {name: contenders(partial(model, name), None, N_CALLS) for name in REGRESSIONS}


def as_written(seed: int) -> Suite:
    """Eleven everyday models, on data that follow from the seed."""
    return {
        name: contenders(partial(case.build, seed), case.target_se)
        for name, case in written.CASES.items()
    }


def generated(seed: int) -> Suite:
    """Models of the kinds that people publish, which are new with every seed."""

    def model(number: int) -> pm.Model:
        return kinds.generate(number).model

    numbers = range(N_GENERATED * seed, N_GENERATED * (seed + 1))
    return {
        f"{i:02}-{kinds.kind_of(n)}": contenders(partial(model, n), TARGET_SE)
        for i, n in enumerate(numbers)
    }


def many_latents(seed: int) -> Suite:
    """Mixed, temporal and spatial models, of up to 100,000 parameters."""
    return {
        f"{name}-{size}": contenders(partial(build, size, seed), TARGET_SE)
        for name, (build, sizes) in latent.MODELS.items()
        for size in sizes
    }
