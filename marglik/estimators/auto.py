"""The default method, which needs no tuning."""

from __future__ import annotations

import numpy as np

from marglik.compat import InferenceData
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.results import Estimate
from marglik.routes.from_draws import estimate_from_trace
from marglik.routes.smc_bridge import integrate

NEEDS_DENSE_MATRICES = True


def auto(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence by the cheapest route whose checks pass.

    It searches for modes from dispersed starts and tries adaptive importance sampling. If that
    fails a check it tempers from the prior, builds a bridge from the particles, and requires the
    two to agree. With `idata` it bridges from those draws. It never uses a closed form.
    """
    if idata is not None and target.dim:
        return estimate_from_trace(target, idata, "auto (bridge from idata)", rng, budget)
    result = integrate(target, rng, budget)
    return result.as_estimate(target, f"auto ({result.route})")
