"""What several estimators share: their refusals, and the way from a route to an Estimate."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from marglik import routes
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.dependence import sharing_a_density, with_dependent_rows
from marglik.numerics.budget import Budget
from marglik.numerics.conjugate.g_priors import GPriors
from marglik.numerics.integral import Integral
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.variational.elbo import DRAW_ELEMENTS, Fit, fresh_bound
from marglik.results import Estimate
from marglik.results.display import shortfall
from marglik.routes import conjugate, no_parameters
from marglik.routes.route import Route


def by_route(
    target: Target, method: str, rng: np.random.Generator, budget: Budget, *route: Route
) -> Estimate:
    """The evidence by one route, which a model without parameters does not need."""
    result = routes.integrate(target.density, rng, budget, [no_parameters.ROUTE, *route])
    return as_estimate(target, result, method)


def by_reduction(
    target: Target, rng: np.random.Generator, budget: Budget
) -> tuple[GPriors, Integral] | None:
    """A Gaussian formula's density of its variances with its integral, or None for other models.

    It is also None under max_evaluations, which counts evaluations of the model's own density.
    """
    if budget.meter.is_limiting or not target.reducer:
        return None
    reduced = target.reducer(target.data)
    return None if reduced is None else (reduced, conjugate.integrate(reduced, rng, budget))


def completed(
    target: Target, reduced: GPriors, result: Integral, rng: np.random.Generator
) -> Integral:
    """The result of `by_reduction`, with draws of the whole model."""
    return replace(result, draws=target.from_named(conjugate.completed(reduced, result, rng)))


def as_estimate(
    target: Target, result: Integral, method: str, chains: Array | None = None
) -> Estimate:
    """What a user sees of an integral; with the user's own `chains`, if it rests on them."""
    draws, sampling = (result.draws[None], "resampled") if chains is None else (chains, "chains")
    details = route_details(result)
    if result.reverse:
        reverse, se = result.reverse
        details = details.assign(forward=result.value, reverse=reverse, reverse_se=se)
    return Estimate(
        value=result.value,
        se=result.se,
        kind="lower bound" if result.only_bound else "consistent" if target.dim else "exact",
        method=method,
        checks=result.checks,
        notes=result.notes,
        idata=target.to_idata(draws, sampling),
        details=details,
    )


def route_details(result: Integral) -> xr.Dataset:
    """Each route that was tried: whether it gave the result, and the checks that it failed."""
    columns = {
        "route_used": ("route", [name == result.route for name in result.tried]),
        "route_failures": ("route", ["; ".join(map(shortfall, x)) for x in result.tried.values()]),
    }
    return xr.Dataset(columns, {"route": list(result.tried)})


def by_gaussian(
    target: Target, method: str, fit: Fit[Any], q: Affine, rng: np.random.Generator, budget: Budget
) -> Estimate:
    """The bound of the Gaussian that a fit ended with, from fresh draws."""
    bound = fresh_bound(target.density, q, rng, budget)
    n_draws = max(min(1000, DRAW_ELEMENTS // target.dim), 16)
    return Estimate(
        value=bound.value,
        se=bound.se if np.isfinite(bound.se) else None,
        kind="lower bound",
        method=method,
        checks=fit.checks(bound),
        idata=target.to_idata(q.to_x(rng.standard_normal((1, n_draws, target.dim))), "approximate"),
        details=fit.curves(),
    )


def refuse_without_observations(target: Target, method: str) -> None:
    """Refuse a model whose data cannot be left out one by one."""
    if not target.model.observed_RVs:
        raise EvidenceError(
            f"{method!r} needs observed variables, and this model's data enter only through "
            "Potentials; use pm.CustomDist with observed=, or compare by evidence."
        )
    if sharing := sharing_a_density(target.model):
        raise EvidenceError(
            f"The variables {quoted(sharing)} share one density, so {method!r} cannot score their "
            "rows; pass the model as it was before you marginalised it, or compare by evidence."
        )


def refuse_dependent_rows(target: Target, method: str) -> None:
    """Refuse a model in which dropping a row's term would not leave that row out."""
    if dependent := with_dependent_rows(target):
        raise EvidenceError(
            f"The density of each row of {quoted(dependent)} is computed from other rows, as in a "
            f"state space model, so {method!r} cannot leave a row out; compare by evidence, or "
            "use method='lfo' with min_rows=N, which predicts each row after the first N from the "
            "earlier ones."
        )


def unscored_notes(target: Target, method: str) -> list[str]:
    """Notes on the data that cross-validation cannot score, or can score only together."""
    notes = [
        f"{method} scores each row of {quoted(summed.sources)} as one observation, since they "
        f"share an entry of {summed.rv.name!r}."
        for summed in target.compiled.graph.sums
        if len(summed.sources) > 1
    ]
    if target.likelihood_terms:
        notes.append(
            f"{method} does not score any rows in {quoted(target.likelihood_terms)}, which stays "
            "in every fit; observe them with pm.Censored or pm.CustomDist to have them left out "
            "too."
        )
    return notes


def refuse_unless_continuous(target: Target, method: str) -> None:
    """Refuse a model that gradient steps cannot explore."""
    if discrete := [block.name for block in target.structure.blocks if block.discrete]:
        raise EvidenceError(
            f"{method!r} follows gradients, which cannot move the discrete variable "
            f"{quoted(discrete)}; use method='auto'."
        )
    if target.dim == 0:
        raise EvidenceError(
            f"{method!r} has no continuous variable to integrate over; use method='auto'."
        )
