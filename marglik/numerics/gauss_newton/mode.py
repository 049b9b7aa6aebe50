"""One mode of a density with too many parameters for a search."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from scipy.optimize import minimize

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, or_flat, or_zero_density
from marglik.numerics.optimize.survey import survey
from marglik.numerics.terms import Loops

# The start is a prior draw shrunk by this factor. It lies off the saddle at zero, and saturates no
# unit of a network.
SHRINK = 0.1
# The most steps of L-BFGS.
MAX_STEPS = 20_000
# The climb stops once a step gains less than this fraction of the log density.
PRECISION = 1e-11


def climb(density: Density, loops: Loops, rng: np.random.Generator, budget: Budget) -> Array:
    """Return the point at which L-BFGS stalls, or has got to when the time is up.

    The steps are in units of the prior's spread.
    """
    survey_draws, origin = survey(density, rng, most=32), density.initial_point
    spread = np.median(np.abs(survey_draws.points - origin), axis=0)
    scale = np.concatenate(
        [np.full(b.size, spread[b.span].mean()) for b in density.structure.blocks]
    )

    def objective(z: Array) -> tuple[float, Array]:
        logp, gradient = map(np.asarray, loops.run(_with_gradient, origin + scale * z))
        loops.count(1)
        return -float(or_zero_density(logp)), -scale * or_flat(gradient)

    def stop_if_late(_: Array) -> None:
        if budget.expired:
            raise StopIteration

    budget.report("Climbing to a mode", 0)
    start = SHRINK * (survey_draws.starts(rng)[0] - origin) / scale
    options = {"maxiter": MAX_STEPS, "maxfun": 2 * MAX_STEPS, "ftol": PRECISION}
    end = minimize(
        objective, start, jac=True, method="L-BFGS-B", callback=stop_if_late, options=options
    )
    return origin + scale * end.x


def _with_gradient(terms: Any, data: Any, point: jax.Array) -> Any:
    return jax.value_and_grad(lambda x: sum(terms(x, data, None)))(point)
