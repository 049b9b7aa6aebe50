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

SHRINK = 0.1  # of a prior draw, as the start: off the saddle at zero, with no unit saturated
MAX_STEPS, PRECISION = 20_000, 1e-11  # and the share of the height that a last step may gain


def climb(density: Density, loops: Loops, rng: np.random.Generator, budget: Budget) -> Array:
    """By L-BFGS, in units of the prior's spread, until it stalls or time is up."""
    look, origin = survey(density, rng, most=32), density.initial_point
    spread = np.median(np.abs(look.points - origin), axis=0)
    scale = np.concatenate(
        [np.full(b.size, spread[b.span].mean()) for b in density.structure.blocks]
    )

    def depth(z: Array) -> tuple[float, Array]:
        logp, slope = map(np.asarray, loops.run(_with_gradient, origin + scale * z))
        loops.count(1)
        return -float(or_zero_density(logp)), -scale * or_flat(slope)

    def stop_if_late(_: Array) -> None:
        if budget.expired:
            raise StopIteration

    budget.report("Climbing to a mode", 0)
    start = SHRINK * (look.starts(rng)[0] - origin) / scale
    options = {"maxiter": MAX_STEPS, "maxfun": 2 * MAX_STEPS, "ftol": PRECISION}
    end = minimize(
        depth, start, jac=True, method="L-BFGS-B", callback=stop_if_late, options=options
    )
    return origin + scale * end.x


def _with_gradient(terms: Any, data: Any, point: jax.Array) -> Any:
    return jax.value_and_grad(lambda x: sum(terms(x, data, None)))(point)
