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
from marglik.numerics.conjugate.g_priors import GPriors
from marglik.numerics.integral import Integral
from marglik.numerics.optimize.multistart import MAX_DIM, refuse_large
from marglik.results import Estimate
from marglik.results.display import failure
from marglik.routes import from_draws
from marglik.routes.loop import held_against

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
    closed = by_reduction(target, rng, budget) if idata is None else None
    if closed:
        result = _after_reduction(target, *closed, rng, budget)
        return as_estimate(target, result, f"auto ({result.route})")

    usable = idata is not None and 0 < target.dim <= MAX_DIM
    trace = read_trace(target, idata, rng) if usable else None
    tried = from_draws.among_routes(trace) if trace else routes.ROUTES
    result = routes.integrate(target.density, rng, budget, tried)
    chains = trace.points if trace and result.route == from_draws.NAME else None
    found = as_estimate(target, result, f"auto ({result.route})", chains)
    if idata is None or chains is not None or not target.dim:
        return found
    failures = " ".join(map(failure, result.tried.get(from_draws.NAME, ())))
    cause = f". {failures}" if failures else f", as the route {result.route!r} needs none."
    return replace(found, notes=(*found.notes, f"The draws in idata were not used{cause}"))


def _after_reduction(
    target: Target, reduced: GPriors, first: Integral, rng: np.random.Generator, budget: Budget
) -> Integral:
    """Keep the conjugate route's result, unless it is flagged and the other routes do better.

    The conjugate route searches for modes far more widely than the other routes do. So if their
    result is lower and is flagged too, the conjugate result is returned, with its flag.
    """
    if not first.reliable:
        later = held_against(routes.integrate(target.density, rng, budget), [first])
        tried = {**first.tried, **later.tried, later.route: later.failures}
        if later.reliable or not first.value > later.value:
            return replace(later, tried=tried)
        first = replace(first, tried=tried)
    return completed(target, reduced, first, rng)
