"""Leave-future-out cross-validation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from marglik import routes
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.estimators._shared import refuse_without_observations, route_details, unscored_notes
from marglik.frontend import Target
from marglik.frontend.series import first_rows, number_of_rows, row_terms
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.integral import Integral
from marglik.numerics.leave_future_out import one_step_scores
from marglik.results import Estimate

NEEDS_PRIOR_MASS = False
# The most posteriors that are fitted for the rows' own scores, beside the two that the sum needs.
MOST_REFITS = 12
# The error that is enough for each of them. It cancels in the sum.
REFIT_SE = 0.05
# The draws at which the rows' terms are held against the two likelihoods.
N_CHECKED = 4
NO_POINTWISE = (
    "The score could not be split into one score for each row within a few refits. The total is "
    "not affected, but a comparison cannot give the paired error of its difference from another "
    "model's. A larger min_rows or max_seconds may help."
)


def lfo(
    target: Target, *, rng: np.random.Generator, budget: Budget, min_rows: int | None = None
) -> Estimate:
    """The sum of each row's log predictive density given the rows before it.

    The sum is log Z(all rows) − log Z(first rows), so it takes only two integrals. It is also
    called the conditional marginal likelihood. Each row's own score is in ``details["pointwise"]``,
    from reweighting the draws of those two and of a few refits between them.

    Rows must be in order of time, along the first axis of every observed variable. The rows of an
    observed time series, such as a ``pm.AR``, are its steps, initial values included.

    Parameters
    ----------
    min_rows
        How many rows are only learnt from, and not scored. It has no default.

    References
    ----------
    Bürkner, Gabry and Vehtari (2020), Approximate leave-future-out cross-validation for Bayesian
    time series models. Fong and Holmes (2020), On the marginal likelihood and cross-validation.
    """
    refuse_without_observations(target, "lfo")
    if min_rows is None:
        raise EvidenceError(
            "'lfo' needs min_rows, the number of first rows that are only learnt from and not "
            "scored; pass enough to fit the model roughly, such as min_rows=10, and the same "
            "number for every model."
        )
    past, each = first_rows(target, min_rows), budget.with_target(budget.target_se / math.sqrt(2))
    first = routes.integrate(past.density, rng, each.share(0.5))
    whole = routes.integrate(target.density, rng, each)
    early = (replace(check, name=f"{check.name}, on the first rows") for check in first.checks)
    with budget.checking():
        scores = _pointwise(
            target, past, {min_rows: first, number_of_rows(target): whole}, rng, budget
        )
    details = route_details(whole).assign(min_rows=min_rows)
    if scores is not None:
        details = details.assign(predictive.details(scores))
    notes = [*unscored_notes(target, "lfo"), *whole.notes, *first.notes]
    return Estimate(
        value=whole.value - first.value,
        se=math.hypot(whole.se or 0, first.se or 0) if target.dim else None,
        kind="predictive score",
        method=f"lfo (after {min_rows} rows)",
        checks=(*whole.checks, *early),
        notes=tuple(dict.fromkeys([*notes, NO_POINTWISE] if scores is None else notes)),
        idata=target.to_idata(whole.draws[None], "resampled"),
        details=details,
    )


def _pointwise(
    target: Target,
    past: Target,
    ends: dict[int, Integral],
    rng: np.random.Generator,
    budget: Budget,
) -> Array | None:
    """The score of each row after those of `past`, or None if they cannot be had."""
    terms, refits = row_terms(target), iter(range(MOST_REFITS))
    draws = ends[max(ends)].draws[:N_CHECKED] if target.dim else np.empty((1, 0))
    later = target.density.log_densities(draws)[1] - past.density.log_densities(draws)[1]
    if not np.allclose(terms(draws)[:, min(ends) :].sum(axis=1), later, rtol=1e-5, atol=1e-3):
        return None

    def refit(n: int) -> Integral | None:
        if next(refits, None) is None or budget.expired:
            return None
        rough = budget.with_target(max(budget.target_se, REFIT_SE))
        shorter = first_rows(target, n)  # A density works only while its target keeps the model.
        found = routes.integrate(shorter.density, rng, rough)
        return found if found.reliable else None

    return one_step_scores(ends, terms, refit)
