"""Leave-one-out cross-validation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from marglik import inputs, routes
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.estimators._shared import refuse_without_observations, route_details, unscored_notes
from marglik.frontend import Target
from marglik.frontend.closed_form import HasLoo
from marglik.frontend.joint import Joint, conditional_log_likelihood, joint_variables
from marglik.frontend.trace import read_trace
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.density import Masked, affordable
from marglik.numerics.diagnostics.fringe import fringe
from marglik.numerics.integral import Integral
from marglik.numerics.leave_one_out import PARETO_K, Reweighted, confining, reweight, smoothed
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.problem import Problem
from marglik.results import Check, Estimate

NEEDS_PRIOR_MASS = False
FIT_SE = 0.02  # of each evidence; a score's sampling error is far larger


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
    one joint Normal are each scored given the others. ``se`` is the Monte Carlo error; ``details``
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
    by_entry, notes = _by_entry(target)
    kept = np.ones(target.n_observations, dtype=bool)
    for joint in by_entry:
        kept[joint.rows] = False
    if target.dim == 0:
        point = np.empty((1, 0))
        given = (conditional_log_likelihood(target, joint, point)[0] for joint in by_entry)
        scores = np.concatenate([predictive.pointwise(target.density, point)[0, kept], *given])
        return replace(_exact(scores), notes=notes)

    trace = None
    if idata is not None:
        trace = read_trace(target, idata, rng, by_predictions=bool(target.structure.singular))
    problem = Problem.of(target.density, rng, budget.with_target(max(budget.target_se, FIT_SE)))
    if trace is None:
        posterior = routes.solve(problem)
        points, sampling = posterior.draws[None], "resampled"
    else:
        posterior = Integral(np.nan, n_effective=trace.n_effective, checks=trace.checks)
        points, sampling = trace.points, "chains"
    draws = predictive.thinned(target.density, points.reshape(-1, target.dim))

    rows = reweight(target.density, draws, ~kept)
    confined = _confining(target, problem, draws, rows) & kept
    wanting = confined | (~(rows.pareto_k <= PARETO_K) & kept)
    refitted = wanting & (wanting.sum() <= max_refits)
    refits = Integral(0.0)
    if refitted.any():
        rows = reweight(target.density, draws, refitted | ~kept)
        whole = posterior if trace is None else routes.solve(problem)
        rows.scores[refitted], refits = _refit(problem, whole, np.flatnonzero(refitted))

    entries = [smoothed(conditional_log_likelihood(target, joint, draws)) for joint in by_entry]
    scores = np.concatenate([rows.scores[kept], *(each.scores for each in entries)])
    pareto_k = np.concatenate([rows.pareto_k[kept], *(each.pareto_k for each in entries)])
    influence = sum((each.influence for each in entries), rows.influence)
    error = influence.std() / np.sqrt(min(posterior.n_effective, len(draws)))
    checks = _checks(pareto_k, refitted[kept], int((confined & ~refitted).sum()))
    columns = [("pareto_k", pareto_k), ("refitted", _padded(refitted[kept], len(scores)))]
    return Estimate(
        value=scores.sum(),
        se=math.hypot(error, refits.se or 0),
        kind="predictive score",
        method="loo (psis)",
        checks=tuple(dict.fromkeys([*checks, *posterior.checks, *refits.checks])),
        notes=(*notes, *refits.notes),
        idata=target.to_idata(points, sampling),
        details=predictive.details(scores, columns).merge(
            route_details(posterior) if trace is None else {}
        ),
    )


def _by_entry(target: Target) -> tuple[list[Joint], tuple[str, ...]]:
    """The joint Normals whose entries are scored one by one, and notes on what is scored."""
    by_entry, notes = [], unscored_notes(target, "LOO")
    for joint in joint_variables(target):
        if joint.is_whole and joint.is_normal:
            by_entry.append(joint)
            notes.append(f"LOO scores each entry of {joint.name!r} given its other entries.")
        elif joint.is_imputed or target.n_observations == 1:
            raise EvidenceError(
                f"The entries of {joint.name!r} share one density, from which no observed value "
                "can be left out; write it as a pm.MvNormal or value by value, or compare by "
                "evidence."
            )
        else:
            notes.append(f"LOO leaves out whole vectors of {joint.name!r}, not single entries.")
    return by_entry, tuple(notes)


def _confining(target: Target, problem: Problem, draws: Array, rows: Reweighted) -> Array:
    """Look at the posterior's fringe, at the prior's draws, and at every maximum, however low."""
    density = problem.density
    probes = [fringe(density, draws, problem.rng), problem.survey.points]
    if density.dim <= MAX_DIM:
        probes.append(problem.search.ends)
    has_potentials = len(target.model.potentials) > len(target.prior_potentials)
    some = draws[:: -(-len(draws) // affordable(density, 1000, 100))]
    return confining(density, some, rows, np.concatenate(probes), has_potentials)


def _refit(problem: Problem, whole: Integral, rows: Array) -> tuple[Array, Integral]:
    """Each row's score as a ratio of evidences; and their joint error, failures and note."""
    everything, fits = np.arange(problem.density.n_observations), []
    for done, row in enumerate(rows):
        share = problem.budget.share(1 / min(2, len(rows) - done))
        fits.append(
            routes.integrate(Masked(problem.density, everything != row), problem.rng, share)
        )
    error = math.hypot(len(rows) * (whole.se or 0), *(fit.se or 0 for fit in fits))
    failed = {check.name: check for fit in (whole, *fits) for check in fit.failures}
    note = f"LOO refitted the model for {len(rows)} observations, as reweighting fails for them."
    summary = Integral(0.0, error).checked(*failed.values(), notes=[note])
    return whole.value - np.array([fit.value for fit in fits]), summary


def _checks(pareto_k: Array, refitted: Array, n_confining: int) -> list[Check]:
    left = np.where(_padded(refitted, len(pareto_k)), -np.inf, pareto_k)
    advice = (
        f"{max(n_confining, np.sum(~(left <= PARETO_K)))} of {len(left)} observations move the "
        "posterior too much to be left out by reweighting; raise max_refits, or use method='kfold'."
    )
    return [
        Check.at_most("largest Pareto k", left.max(), PARETO_K, advice),
        Check.at_most("observations that confine the posterior", n_confining, 0, advice),
    ]


def _padded(mask: Array, size: int) -> Array:
    return np.pad(mask, (0, size - len(mask)))


def _exact(scores: Array) -> Estimate:
    details = predictive.details(scores.ravel())
    return Estimate(
        value=scores.sum(), kind="predictive score", method="loo (exact)", details=details
    )
