"""Completing a leave-one-out score, by fitting again without the rows that reweighting fails on."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density
from marglik.numerics.integral import Integral
from marglik.numerics.leave_one_out import PARETO_K, Reweighted, reweight
from marglik.results import Check, Estimate

# The standard error of each evidence. A score's error over possible data sets is far larger.
FIT_SE = 0.02


class Refitting(NamedTuple):
    """How to get the evidence of all the rows, and that of all but one, for at `most` so many."""

    whole: Callable[[], Integral]
    without: Callable[[int, Budget], Integral]
    budget: Budget
    most: int


def with_refits(
    scored: Density,
    draws: Array,
    rows: Reweighted,
    confined: Array,
    posterior: Integral,
    refitting: Refitting,
) -> Estimate:
    """The total score, given the `rows` that reweighting the `draws` of the density `scored` gave.

    A row is refitted if its weights have a heavy tail, or if it is in the mask `confined`.
    """
    refitted = confined | ~(rows.pareto_k <= PARETO_K)
    refitted &= refitted.sum() <= refitting.most
    refits = Integral(0.0)
    if refitted.any():
        scores, refits = _refit(refitting, np.flatnonzero(refitted))
        refitted[refitted] = np.isfinite(scores)  # The other rows keep their reweighted scores.
        rows = reweight(scored, draws, refitted)
        rows.scores[refitted] = scores[np.isfinite(scores)]

    error = rows.influence.std() / np.sqrt(min(posterior.n_effective, len(draws)))
    pareto_k = np.where(refitted, -np.inf, rows.pareto_k)
    checks = _checks(pareto_k, confined & ~refitted, refitting.most)
    details = predictive.details(rows.scores, [("pareto_k", rows.pareto_k), ("refitted", refitted)])
    return Estimate(
        value=rows.scores.sum(),
        se=math.hypot(error, refits.se or 0),
        kind="predictive score",
        method="loo (psis)",
        checks=tuple(dict.fromkeys([*checks, *posterior.checks, *refits.checks])),
        notes=refits.notes,
        details=details,
    )


def _refit(refitting: Refitting, rows: Array) -> tuple[Array, Integral]:
    """Return each row's score as a ratio of evidences, and their error, failures and note.

    An evidence that failed a check may be far off, as when time ran out halfway through tempering.
    So a row's score is NaN unless both of its evidences are reliable.
    """
    whole, fits = refitting.whole(), {}
    for done, row in enumerate(rows if whole.reliable else ()):
        fits[row] = refitting.without(row, refitting.budget.share(1 / min(2, len(rows) - done)))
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
