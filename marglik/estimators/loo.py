"""Leave-one-out cross-validation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik import inputs, routes
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.estimators._reduced_loo import given_variances
from marglik.estimators._refits import FIT_SE, Refitting, with_refits
from marglik.estimators._shared import (
    refuse_dependent_rows,
    refuse_without_observations,
    route_details,
    unscored_notes,
)
from marglik.frontend import Target
from marglik.frontend.closed_form import HasLoo
from marglik.frontend.joint import Joint, by_entry, joint_variables
from marglik.frontend.trace import read_trace
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Masked, affordable
from marglik.numerics.diagnostics.fringe import fringe
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.latent.integrated_loo import integrated
from marglik.numerics.leave_one_out import Reweighted, confining, reweight
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.problem import Problem
from marglik.results import Estimate
from marglik.routes import collapsed

NEEDS_PRIOR_MASS = False


@np.errstate(all="ignore")
def loo(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    idata: InferenceData | None = None,
    exact: bool = True,
    max_refits: int = 10,
) -> Estimate:
    """The sum of each observation's log predictive density given all the others.

    It is exact for a conjugate family, unless ``exact=False`` or `idata` is given, and otherwise
    comes from ArviZ's Pareto-smoothed importance sampling. An observation that cannot be left out
    by reweighting is scored by the evidence with it over that without it, unless there are more
    than `max_refits` of them. Several observed variables count as one data set, and the entries of
    one joint Normal are each scored given the others. In a large mixed model, the effects of a
    row's group are integrated out. In a Gaussian model from `models.formula`, so is everything but
    the variances, unless ``exact=False``. ``se`` is the Monte Carlo error; ``details``
    holds ``elpd_se``, the error over possible data sets, with ``pointwise``, ``pareto_k`` and
    ``refitted``.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC.
    """
    refuse_without_observations(target, "loo")
    max_refits = inputs.whole("max_refits", max_refits, 0)
    form = target.closed_form
    if exact and idata is None and isinstance(form, HasLoo):
        return _exact(form.loo(target.data))
    if exact and idata is None and (reduced := given_variances(target, rng, budget, max_refits)):
        return reduced
    refuse_dependent_rows(target, "loo")
    joints, notes = _scored_by_entry(target)
    density = by_entry(target, joints)
    if target.dim == 0:
        return replace(_exact(predictive.pointwise(density, np.empty((1, 0)))[0]), notes=notes)

    trace = None
    if idata is not None:
        trace = read_trace(target, idata, rng, by_predictions=bool(target.structure.singular))
    problem = Problem(target.density, rng, budget.with_target(max(budget.target_se, FIT_SE)))
    if not (
        collapsed.ROUTE.applies(target.structure) and problem.layout and problem.layout.has_groups
    ):
        problem = problem.with_budget(replace(problem.budget, n_draws=N_DRAWS))
    if trace is None:
        posterior = routes.solve(problem)
        points, sampling = posterior.draws[None], "resampled"
    else:
        posterior = Integral(np.nan, n_effective=trace.n_effective, checks=trace.checks)
        points, sampling = trace.points, "chains"
    draws = predictive.thinned(density, points.reshape(-1, target.dim))

    is_collapsed = posterior.route == collapsed.ROUTE.name or collapsed.ROUTE.applies(
        target.structure
    )
    layout = problem.layout if is_collapsed and not joints else None
    scored, found = density, layout and integrated(layout, rng.permutation(draws), rng)
    if found:
        scored, draws, check = found
        rows, confined = reweight(scored, draws), np.zeros(density.n_observations, dtype=bool)
        posterior = posterior.checked(check)
        notes += ("LOO integrates out the effects of each row's group.",)
    else:
        rows = reweight(scored, draws)
        rows_are_all = not joints and not target.likelihood_terms
        confined = _confining(density, problem, draws, rows, rows_are_all, bool(layout))

    def whole() -> Integral:
        return posterior if trace is None else routes.solve(problem)

    def without(row: int, share: Budget) -> Integral:
        return routes.integrate(
            Masked(density, np.arange(density.n_observations) != row), rng, share
        )

    refitting = Refitting(whole, without, problem.budget, max_refits)
    result = with_refits(scored, draws, rows, confined, posterior, refitting)
    return replace(
        result,
        notes=(*notes, *result.notes),
        idata=target.to_idata(points, sampling),
        details=result.details.merge(route_details(posterior)) if trace is None else result.details,
    )


def _scored_by_entry(target: Target) -> tuple[list[Joint], tuple[str, ...]]:
    """The joint Normals whose entries are scored one by one, and notes on what is scored."""
    joints, notes = [], unscored_notes(target, "LOO")
    for joint in joint_variables(target):
        if joint.is_whole and joint.is_normal:
            joints.append(joint)
            notes.append(f"LOO scores each entry of {joint.name!r} given its other entries.")
        elif joint.is_imputed or target.n_observations == 1:
            raise EvidenceError(
                f"The entries of {joint.name!r} share one density, from which no observed value "
                "can be left out; write it as a pm.MvNormal or value by value, or compare by "
                "evidence."
            )
        else:
            notes.append(f"LOO leaves out whole vectors of {joint.name!r}, not single entries.")
    return joints, tuple(notes)


def _confining(
    density: Density,
    problem: Problem,
    draws: Array,
    rows: Reweighted,
    rows_are_all: bool,
    is_collapsed: bool,
) -> Array:
    """Look at the posterior's fringe, at the prior's draws, and at every maximum, however low."""
    probes = [fringe(problem.given if is_collapsed else problem.density, draws, problem.rng)]
    if not is_collapsed and density.dim <= MAX_DIM:  # or they would cost far more than the fit
        probes += [problem.survey.points, problem.search.ends]
    some = draws[:: -(-len(draws) // affordable(density, 1000, 100))]
    return confining(density, some, rows, np.concatenate(probes), rows_are_all)


def _exact(scores: Array) -> Estimate:
    details = predictive.details(scores.ravel())
    return Estimate(
        value=scores.sum(), kind="predictive score", method="loo (exact)", details=details
    )
