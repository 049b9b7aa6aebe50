"""A study's posteriors, with the groups that ArviZ's diagnostics and predictive checks need."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.frontend import Target
from marglik.frontend.graph.naming import labelled
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.trace import with_rows

STATISTICS = ("diverging", "energy", "step_size", "tree_depth")


@contextmanager
def quiet_pymc() -> Iterator[None]:
    """Hold back PyMC's routine log lines, such as "Sampling: [y]". Its warnings still show."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)


def nuts_groups(model: pm.Model, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """Four NUTS chains, with the groups that ArviZ needs for LOO and predictive checks."""
    target = Target(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Skipping")  # JAX leaves out shape assertions
        trace = pm.sample(
            draws=500,
            tune=400,
            chains=4,
            cores=1,
            model=model,
            nuts_sampler="pymc",  # PyMC would choose nutpie wherever that happens to be installed.
            # Numba and C sample faster, but take longer to compile than these chains take to run.
            compile_kwargs={"mode": "JAX" if _runs_in_jax(target) else MODE},
            random_seed=rng,
            compute_convergence_checks=False,  # The report has its own table of them.
            quiet=True,
        )
    raw = compat.groups(trace)
    draws = {rv.name: raw["posterior"][rv.name].values for rv in model.free_RVs}
    groups = compat.groups(target.named_to_idata(draws, "chains"))
    # A model whose parameters are all discrete gets another sampler, which has other statistics.
    groups["sample_stats"] = raw["sample_stats"][
        [x for x in STATISTICS if x in raw["sample_stats"]]
    ]
    return groups | predictive_groups(model, groups["posterior"], rng)


def _runs_in_jax(target: Target) -> bool:
    return target.has_gradient and target.fallback is None


@quiet_pymc()
def predictive_groups(
    model: pm.Model, posterior: xr.Dataset, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """``constant_data``, ``posterior_predictive`` and ``log_likelihood`` of these draws."""
    target = Target(model)
    constants = labelled(model, target.data, ())
    # Given observed_data, PyMC 5 would list y twice in the model's observed_RVs.
    predicted = pm.sample_posterior_predictive(
        compat.container({"posterior": posterior, "constant_data": constants}),
        model,
        random_seed=rng,
        progressbar=False,
        compile_kwargs={"mode": MODE},
    )
    simulated = compat.groups(predicted)["posterior_predictive"]
    points = target.from_named({str(k): np.concatenate(v.values) for k, v in posterior.items()})
    rows = compat.groups(with_rows(target, compat.container({"posterior": posterior}), points, rng))
    return {"constant_data": constants, "posterior_predictive": simulated} | {
        name: group for name, group in rows.items() if name == "log_likelihood"
    }
