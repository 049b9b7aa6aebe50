"""The groups that ArviZ's predictive checks need, for a model whose observed variable is ``y``."""

from __future__ import annotations

import numpy as np
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.frontend import Target
from marglik.frontend.graph.naming import labelled
from marglik.frontend.graph.numpy_mode import MODE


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
    pointwise = target.pointwise_log_likelihood(points).reshape(simulated["y"].shape)
    return {
        "constant_data": constants,
        "posterior_predictive": simulated,
        "log_likelihood": simulated["y"].copy(data=pointwise).to_dataset(),
    }
