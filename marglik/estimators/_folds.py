"""One fold of a cross-validation: its posterior, and the scores of what it left out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from marglik import compat, routes
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.estimators.advi import advi
from marglik.estimators.gd import gd
from marglik.estimators.sgld import sgld
from marglik.frontend import Target, fidelity
from marglik.frontend.roles import Roles
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics import mixing
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.monte_carlo import effective_size
from marglik.numerics.precision import double_precision
from marglik.results import Check, Estimate

FITS: dict[str, Callable[..., Estimate]] = {"advi": advi, "gd": gd, "sgld": sgld}
# Each evidence that a fold needs is estimated to this standard error.
FIT_SE = 0.03
# With this many effective draws, a group's score is about as precise as a ratio of two evidences,
# so the group needs no refit.
ENOUGH_FOR_GROUP = 200


class Plan(NamedTuple):
    """What every fold shares. `units` numbers each observation's group, or else itself."""

    roles: Roles
    units: Array
    grouped: bool
    fit: str
    options: Mapping[str, Any]
    limits: tuple[int | None, float]  # n_starts and max_seconds


class Fold(NamedTuple):
    """The scores of the units left out, with the error of their sum.

    `carrying` is the fewest draws behind a score, and `doubling` the gain from twice the draws.
    """

    scores: Array
    error: float
    carrying: float
    doubling: float
    checks: tuple[Check, ...]


@double_precision()
def score_fold(
    model: pm.Model, plan: Plan, held: Array, rng: np.random.Generator, *, budget: Budget | None
) -> Fold:
    """Fit to all but the units `held`. With no `budget`, the fold has all of max_seconds."""
    n_starts, seconds = plan.limits
    budget = budget or Budget.starting_now(FIT_SE, seconds, n_starts)
    target, kept = Target(model, *plan.roles), ~np.isin(plan.units, held)
    refits = plan.grouped and plan.fit == "auto" and target.dim > 0
    fitted = _posterior(target.with_rows(kept), plan, rng, budget.share(0.4 if refits else 1))
    checks = fitted.checks
    if 0 in held and target.dim:  # once, as the result has no draws at which `estimate` could look
        checks = (*checks, *fidelity.failures(target, fitted.draws))

    rows = np.flatnonzero(~kept)[np.argsort(plan.units[~kept], kind="stable")]
    each = predictive.pointwise(
        target.density, predictive.thinned(target.density, fitted.draws), rows
    )
    joint = np.add.reduceat(each, np.searchsorted(plan.units[rows], held), axis=1)
    scores, _ = predictive.log_predictive(joint, fitted.n_effective)
    carrying, errors = np.array([effective_size(column) for column in joint.T]), []
    for i in np.argsort(carrying):
        if not refits or carrying[i] >= ENOUGH_FOR_GROUP or budget.expired:
            break
        larger = target.with_rows(kept | (plan.units == held[i])).density
        whole = routes.integrate(larger, rng, budget.with_target(FIT_SE))
        if whole.reliable:
            scores[i], carrying[i] = whole.value - fitted.value, math.inf
            errors.append(whole.se or 0)
    drawn = np.isfinite(carrying)
    error = predictive.log_predictive(joint[:, drawn], fitted.n_effective)[1]
    return Fold(
        scores,
        math.hypot(error, len(errors) * (fitted.se or 0), *errors),
        carrying.min() if target.dim else math.inf,
        predictive.gain_from_doubling(joint) if plan.fit != "auto" else 0.0,
        checks,
    )


def _posterior(training: Target, plan: Plan, rng: np.random.Generator, budget: Budget) -> Integral:
    if (fit := plan.fit) == "auto":
        share = replace(budget, target_se=FIT_SE, n_draws=N_DRAWS // 4)
        return routes.integrate(training.density, rng, share)
    # The fit's own bound is not used, so no time goes on making it precise.
    result = FITS[fit](training, rng=rng, budget=budget.with_target(math.inf), **plan.options)
    if result.idata is None:
        raise EvidenceError(f"{fit!r} diverged on a fold; lower step_size, or use fit='advi'.")
    named = compat.groups(result.idata)["posterior"]
    draws = training.from_named({str(name): np.concatenate(x.values) for name, x in named.items()})
    if fit != "sgld":
        return Integral(math.nan, None, draws, len(draws), result.checks)
    advice = (
        "The chains make different predictions, so they have not converged; raise n_steps, or use "
        "fit='advi'."
    )
    chains = draws.reshape(named.sizes["chain"], -1, training.dim)
    r_hat = max(mixing.r_hats(training.density, chains).values(), default=math.inf)
    mixed = Check.at_most("R-hat of predictions", r_hat, mixing.ROUGH_R_HAT, advice)
    return Integral(math.nan, None, draws, len(chains), (*result.checks, mixed))
