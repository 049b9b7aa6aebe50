"""The default method, which needs no tuning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from marglik import routes
from marglik.compat import InferenceData
from marglik.estimators._shared import as_estimate, by_reduction, completed
from marglik.frontend import Target
from marglik.frontend.trace import read_trace
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.multistart import MAX_DIM, refuse_large
from marglik.results import Check, Estimate
from marglik.results.display import failure
from marglik.routes import from_draws

SUMS_STATES = True


def refuse_at_once(target: Target, options: Mapping[str, Any]) -> None:
    """Refuse a large model that no route applies to."""
    if not any(route.applies(target.structure) for route in routes.ROUTES):
        refuse_large(target.dim, unstructured=True)


def auto(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence by the cheapest route whose checks pass.

    A Gaussian model from `models.formula` is integrated in closed form over all but its variances.
    The latent variables of any other mixed, temporal or spatial model are integrated out for each
    value of the other parameters. A network, or a large model with no such structure, is annealed
    as by ``ais``. Otherwise it searches for modes from dispersed starts and tries adaptive
    importance sampling. If that fails a check it tempers from the prior, builds a bridge from the
    particles, and requires the two to agree. With `idata`, a bridge from those draws comes before
    importance sampling. It never uses the closed form of ``exact``. ``details`` has ``route_used``
    and ``route_failures`` for each route that was tried.
    """
    failed: Mapping[str, tuple[Check, ...]] = {}
    if idata is None and (closed := by_reduction(target, rng, budget)):
        reduced, result = closed
        if result.reliable:
            whole = completed(target, reduced, result, rng)
            return as_estimate(target, whole, f"auto ({result.route})")
        failed = result.tried

    usable = idata is not None and 0 < target.dim <= MAX_DIM
    trace = read_trace(target, idata, rng) if usable else None
    tried = from_draws.among_routes(trace) if trace else routes.ROUTES
    result = routes.integrate(target.density, rng, budget, tried)
    result = replace(result, tried={**failed, **result.tried})
    chains = trace.points if trace and result.route == from_draws.NAME else None
    found = as_estimate(target, result, f"auto ({result.route})", chains)
    if idata is None or chains is not None or not target.dim:
        return found
    failures = " ".join(map(failure, result.tried.get(from_draws.NAME, ())))
    cause = f". {failures}" if failures else f", as the route {result.route!r} needs none."
    return replace(found, notes=(*found.notes, f"The draws in idata were not used{cause}"))
