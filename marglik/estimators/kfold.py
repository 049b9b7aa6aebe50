"""K-fold cross-validation."""

from __future__ import annotations

import inspect
import math
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint, Fit
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.estimators._folds import FITS, Plan, score_fold
from marglik.estimators._shared import (
    refuse_dependent_rows,
    refuse_without_observations,
    unscored_notes,
)
from marglik.frontend import Target, digests
from marglik.frontend.joint import joint_variables
from marglik.frontend.series import row_numbers
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.results import Check, Estimate

NEEDS_PRIOR_MASS = False
FEWEST_CARRYING = 10


def kfold(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    k: int | None = None,
    fit: str = "auto",
    groups: Any = None,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **fit_options: Any,
) -> Estimate:
    """The sum of each observation's log predictive density given the other folds.

    Each fold is masked out of the likelihood in turn, and the posterior is found again. The
    folds are shuffled by the seed, so give every model the same one. ``se`` is the Monte Carlo
    error for those folds and fits; ``details`` holds ``elpd_se``, the error over possible data
    sets, ``pointwise`` and ``fold``.

    Parameters
    ----------
    k
        The number of folds: by default 10, or one an observation or group if there are fewer.
    fit
        What finds each fold's posterior. ``"advi"``, ``"gd"`` and ``"sgld"`` serve models too
        large for ``"auto"``; the score is then that of their approximation.
    groups
        A label for each row. A group's rows leave together and are scored jointly, with the group's
        own effects drawn from their prior. Where few draws explain a group, its score is the
        evidence with it over that without it. With `k` groups, it is leave-one-group-out.
    executor, checkpoint
        As in `sweep`. On an executor, each fold has all of ``max_seconds``.
    **fit_options
        The options of that method, such as ``batch_size`` and ``dtype``.
    """
    refuse_without_observations(target, "kfold")
    _refuse_unknown(fit, fit_options)
    refuse_dependent_rows(target, "kfold")
    if budget.meter.is_limiting:
        raise EvidenceError(
            "'kfold' fits each fold separately, and cannot share max_evaluations among the folds; "
            "limit it by max_seconds, or use method='loo'."
        )
    if imputed := [joint.name for joint in joint_variables(target) if joint.is_imputed]:
        raise EvidenceError(
            f"The rows of {quoted(imputed)} hold imputed entries, which would be scored as data; "
            "use method='loo', or drop the incomplete rows."
        )
    (units, labels), batch = _units(target, groups), Batch.of(executor, checkpoint)
    k = _n_folds(k, n := units.max() + 1, "observations" if labels is None else "groups")
    # NumPy has frozen RandomState's stream, so a seed gives the same folds in every release.
    shuffled = np.random.RandomState(rng.integers(2**31)).permutation(n)
    held = [np.sort(fold) for fold in np.array_split(shuffled, k)]
    limits = budget.n_starts, budget.seconds
    plan = Plan(target.roles, units, labels is not None, fit, fit_options, limits)
    fits = (
        Fit(
            score_fold,
            target.model,
            (plan, held[i], own),
            {"budget": None if executor else budget.share(_time_share(k - i, fit))},
        )
        for i, own in enumerate(rng.spawn(k))
    )
    folds = batch.run(fits, k, budget.report)

    order = np.argsort(np.concatenate(held))
    scores = np.concatenate([fold.scores for fold in folds])[order]
    extra = [("fold", np.repeat(np.arange(k), list(map(len, held)))[order])]
    details = predictive.details(scores, extra if labels is None else [*extra, ("group", labels)])
    if labels is not None:
        details.attrs["groups"] = digests.of_order({"groups": units})
    failed = {check.name: check for fold in folds for check in fold.checks if not check.passed}
    carrying, doubling = min(x.carrying for x in folds), sum(x.doubling for x in folds)
    notes = unscored_notes(target, "kfold")
    if fit == "auto":
        advice = (
            "A held-out observation lies so far out that its score rests on a few posterior draws; "
            "use a model that allows for outliers, such as one with Student-t noise."
            if labels is None
            else "The scores of some held-out groups rest on a few posterior draws, and computing "
            "them as ratios of evidences failed too; raise max_seconds."
        )
        enough = Check.at_least("draws behind a score", carrying, FEWEST_CARRYING, advice)
    else:
        notes.append(
            f"The score is that of the approximation that {fit} fits, not the posterior. The "
            "standard error leaves out the variation from one fit to another."
        )
        # A large model affords few draws, and among thousands of rows some always rest on one.
        advice = (
            "Too few draws predict the held-out rows well, so the score is too low; narrow the "
            "prior."
        )
        allowed = float(details["elpd_se"]) / 2
        enough = Check.at_most("gain from doubling the draws", doubling, allowed, advice)
    return Estimate(
        value=scores.sum(),
        se=math.hypot(*(fold.error for fold in folds)) if target.dim else None,
        kind="predictive score",
        method="kfold" if fit == "auto" else f"kfold ({fit})",
        checks=(enough, *failed.values()),
        notes=tuple(notes),
        details=details,
    )


def _time_share(n_left: int, fit: str) -> float:
    """The share of the remaining time that the next of so many folds may take.

    A gradient method uses all that it is given, so those folds share the time equally. ``auto``
    stops when its work is done. It may have more, which the first fold needs for compiling.
    """
    return n_left**-0.5 if fit == "auto" else 1 / n_left


def _n_folds(k: int | None, n: int, what: str) -> int:
    if n == 1:
        raise EvidenceError(
            "The data are one observation or group, or share one joint density, so they have no "
            "folds; use method='loo', or compare by evidence."
        )
    k = min(10, n) if k is None else k
    if not (isinstance(k, int | np.integer) and 2 <= k <= n):
        raise EvidenceError(
            f"k must be a whole number from 2 to the number of {what} ({n}), but is {k!r}."
        )
    return int(k)


def _refuse_unknown(fit: str, options: dict[str, Any]) -> None:
    inputs.choice("fit", fit, ["auto", *FITS])
    parameters = inspect.signature(FITS[fit]).parameters.values() if fit in FITS else ()
    accepted = [p.name for p in parameters if p.default is not p.empty]
    if unknown := [name for name in options if name not in accepted]:
        raise EvidenceError(
            f"Method 'kfold' with fit={fit!r} does not take {quoted(unknown)}; its options are: "
            f"{quoted(['k', 'fit', 'groups', 'executor', 'checkpoint', *accepted])}."
        )


def _units(target: Target, groups: Any) -> tuple[Array, Array | None]:
    """The number of what each observation leaves with, and the groups' labels."""
    if groups is None:
        return np.arange(target.n_observations), None
    labels, rows = np.asarray(groups, dtype=object), row_numbers(target)
    if labels.shape not in ((len(rows),), (rows.max() + 1,)):
        raise EvidenceError(
            f"groups has shape {labels.shape}; pass {rows.max() + 1} labels, one for each row "
            "that has an observed value."
        )
    numbers, distinct = pd.factorize(labels)
    if (numbers < 0).any():
        raise EvidenceError(f"groups has no label for row {numbers.argmin()}; give every row one.")
    return numbers if len(labels) == len(rows) else numbers[rows], np.array(
        list(map(str, distinct))
    )
