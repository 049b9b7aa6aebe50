"""Is PyMC's own density right for a model? Where it is not, marglik does well to decline."""

from __future__ import annotations

import numpy as np
import pytensor
from pymc.logprob.utils import ParameterValueError
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import get_mode

from .recipe import Recipe

TOLERANCE = 0.002  # nats, as for the truth


def density_gap(recipe: Recipe, points: np.ndarray) -> float:
    """The largest difference between PyMC's joint log density and SciPy's at these points.

    Missing rows are given their values back, so this says nothing of how PyMC imputes.
    """
    with np.errstate(all="ignore"), pytensor.config.change_flags(cxx=""):
        log_prior, rows = recipe.log_densities(points)
        expected = log_prior + rows.sum(axis=1)
        # A missing row does not bound the posterior, so its old value may be impossible there.
        possible = np.isfinite(expected)
        fast = get_mode("FAST_COMPILE")
        # PyMC is held to be wrong only if the rewrites that it usually runs do not help.
        for mode in (fast, fast.including("canonicalize", "stabilize", "specialize")):
            found = _pymc_log_density(recipe, points[possible], mode)
            gaps = np.nan_to_num(np.abs(found - expected[possible]), nan=np.inf, posinf=np.inf)
            if gaps.max(initial=0) <= TOLERANCE:
                break
    return float(gaps.max(initial=0))


def _pymc_log_density(recipe: Recipe, points: np.ndarray, mode: object) -> np.ndarray:
    model = recipe.build(complete=True)
    model.rvs_to_initial_values = dict.fromkeys(model.free_RVs)  # or it cannot be copied
    model = remove_value_transforms(model)
    inputs = model.value_vars
    logp = pytensor.function(inputs, model.logp(), mode=mode, on_unused_input="ignore")
    values, found = recipe.values(points), np.full(len(points), -np.inf)
    for i in range(len(points)):
        point = [values[v.name][i].astype(v.dtype).reshape((-1,) * v.ndim) for v in inputs]
        try:
            found[i] = logp(*point)
        except ParameterValueError:
            continue
    return found
