"""Annealed importance sampling, forward and in reverse."""

from __future__ import annotations

from functools import partial

import numpy as np

from marglik import inputs
from marglik.estimators._shared import by_route, refuse_unless_continuous
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.results import Estimate
from marglik.routes import ais as route
from marglik.routes.route import Route

SUMS_STATES = True


def ais(
    target: Target, *, rng: np.random.Generator, budget: Budget, dtype: str | None = None
) -> Estimate:
    """Log evidence by annealing from the prior to the posterior, and back, with Hamiltonian moves.

    The runs are lengthened until the two directions agree, and then repeated until the error meets
    ``target_se``. If time is up first, the result is a flagged lower bound. ``details`` has
    ``forward`` and ``reverse``. The reverse runs start where the forward ones ended, so they cannot
    show a region that both missed. `dtype` is ``"float32"`` for a network, and else ``"float64"``.

    References
    ----------
    Neal (2001), Annealed importance sampling. Grosse, Ghahramani and Adams (2015), Sandwiching the
    marginal likelihood using bidirectional Monte Carlo.
    """
    if dtype is not None:
        inputs.choice("dtype", dtype, ("float64", "float32"))
    if target.dim == 0:
        return by_route(target, "ais", rng, budget)
    refuse_unless_continuous(target, "ais")
    target.traceable()
    integrate, joint = partial(route.integrate, dtype=dtype), not route.applies(target.structure)
    return by_route(target, "ais", rng, budget, Route("ais", integrate, lambda _: True, joint))
