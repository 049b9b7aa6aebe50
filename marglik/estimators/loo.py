"""Leave-one-out cross-validation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from marglik import inputs, routes
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.estimators._shared import (
    by_reduction,
    completed,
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
from marglik.numerics.latent.integrated_loo import ELEMENTS, Tabulated, integrated
from marglik.numerics.leave_one_out import PARETO_K, Reweighted, confining, reweight
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.problem import Problem
from marglik.results import Check, Estimate
from marglik.routes import collapsed
from marglik.routes.conjugate import LEAST_SE

NEEDS_PRIOR_MASS = False
# The standard error of each evidence. A score's error over possible data sets is far larger.
FIT_SE = 0.02
# The fewest and the most draws of a Gaussian formula's variances at which its rows are scored.
CLOSED_DRAWS = (200, 1000)
# The multiplications that this scoring may take in all, which is about half a second.
CLOSED_WORK = 2**32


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
    if exact and idata is None and (given_variances := _given_variances(target, rng, budget)):
        return given_variances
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
    refitted = confined | ~(rows.pareto_k <= PARETO_K)
    refitted &= refitted.sum() <= max_refits
    refits = Integral(0.0)
    if refitted.any():
        whole = posterior if trace is None else routes.solve(problem)
        scores, refits = _refit(density, problem, whole, np.flatnonzero(refitted))
        refitted[refitted] = np.isfinite(scores)  # the other rows keep their reweighted scores
        rows = reweight(scored, draws, refitted)
        rows.scores[refitted] = scores[np.isfinite(scores)]

    error = rows.influence.std() / np.sqrt(min(posterior.n_effective, len(draws)))
    checks = _checks(np.where(refitted, -np.inf, rows.pareto_k), confined & ~refitted, max_refits)
    details = predictive.details(rows.scores, [("pareto_k", rows.pareto_k), ("refitted", refitted)])
    return Estimate(
        value=rows.scores.sum(),
        se=math.hypot(error, refits.se or 0),
        kind="predictive score",
        method="loo (psis)",
        checks=tuple(dict.fromkeys([*checks, *posterior.checks, *refits.checks])),
        notes=(*notes, *refits.notes),
        idata=target.to_idata(points, sampling),
        details=details.merge(route_details(posterior)) if trace is None else details,
    )


def _given_variances(target: Target, rng: np.random.Generator, budget: Budget) -> Estimate | None:
    """Score a Gaussian formula's rows in closed form, and reweight only its variances.

    Returns None for any other model, and wherever a row would have to be refitted.
    """
    closed = by_reduction(target, rng, budget.with_target(max(budget.target_se, FIT_SE)))
    if closed is None or not closed[1].reliable:
        return None
    (reduced, posterior), n_rows = closed, target.n_observations
    work = n_rows * max(reduced.components.cost, 1)
    n = int(np.clip(min(ELEMENTS // n_rows, CLOSED_WORK // work), *CLOSED_DRAWS))
    table = reduced.leave_one_out(rng.permutation(posterior.draws)[:n])
    if not np.isfinite(table).all():
        return None
    rows = reweight(Tabulated(target.density, table), np.arange(n)[:, None])
    if not (rows.pareto_k <= PARETO_K).all():
        return None
    refitted = np.zeros(n_rows, dtype=bool)
    details = predictive.details(rows.scores, [("pareto_k", rows.pareto_k), ("refitted", refitted)])
    return Estimate(
        value=rows.scores.sum(),
        se=max(rows.influence.std() / np.sqrt(min(posterior.n_effective, n)), LEAST_SE),
        kind="predictive score",
        method="loo (psis)",
        checks=(*_checks(rows.pareto_k, refitted, 0), *posterior.checks),
        notes=("LOO integrates out every parameter but the variances of the effects.",),
        idata=target.to_idata(completed(target, reduced, posterior, rng).draws[None], "resampled"),
        details=details.merge(route_details(posterior)),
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


def _refit(
    density: Density, problem: Problem, whole: Integral, rows: Array
) -> tuple[Array, Integral]:
    """Each row's score as a ratio of evidences; and their joint error, failures and note.

    An evidence that failed a check may be far off, as when time ran out halfway through tempering.
    So a row's score is NaN unless both of its evidences are reliable.
    """
    fits = {}
    for done, row in enumerate(rows if whole.reliable else ()):
        without = Masked(density, np.arange(density.n_observations) != row)
        share = problem.budget.share(1 / min(2, len(rows) - done))
        fits[row] = routes.integrate(without, problem.rng, share)
    usable = {row: fit for row, fit in fits.items() if fit.reliable}
    scores = np.array(
        [whole.value - usable[row].value if row in usable else np.nan for row in rows]
    )
    error = math.hypot(len(usable) * (whole.se or 0), *(fit.se or 0 for fit in usable.values()))
    failed = {check.name: check for fit in (whole, *fits.values()) for check in fit.failures}
    note = f"LOO refitted the model for {len(usable)} of its rows, where reweighting fails."
    return scores, Integral(0.0, error).checked(*failed.values(), notes=[note] if usable else [])


def _checks(pareto_k: Array, confined: Array, max_refits: int) -> list[Check]:
    count = np.sum(confined | ~(pareto_k <= PARETO_K))
    remedy = (
        f"pass max_refits={count}, or use method='kfold'."
        if count > max_refits
        else "refitting them failed too, so raise max_seconds, or use method='kfold'."
    )
    advice = (
        f"{count} of {len(confined)} observations move the posterior too much to be left out by "
        f"reweighting; {remedy}"
    )
    return [
        Check.at_most("largest Pareto k", pareto_k.max(), PARETO_K, advice),
        Check.at_most("observations that confine the posterior", confined.sum(), 0, advice),
    ]


def _exact(scores: Array) -> Estimate:
    details = predictive.details(scores.ravel())
    return Estimate(
        value=scores.sum(), kind="predictive score", method="loo (exact)", details=details
    )
