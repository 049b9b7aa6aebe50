"""The default method, which needs no tuning."""

from __future__ import annotations

import numpy as np

from marglik import routes
from marglik.compat import InferenceData
from marglik.estimators._shared import as_estimate, by_draws
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.results import Estimate


def auto(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence by the cheapest route whose checks pass.

    It searches for modes from dispersed starts and tries adaptive importance sampling. If that
    fails a check it tempers from the prior, builds a bridge from the particles, and requires the
    two to agree. With `idata` it bridges from those draws. It never uses a closed form.
    ``details`` lists each route that was tried, and why it was left.
    """
    if idata is not None and target.dim:
        return by_draws(target, "auto (bridge from idata)", rng, budget, idata)
    result = routes.integrate(target.density, rng, budget)
    return as_estimate(target, result, f"auto ({result.route})")
