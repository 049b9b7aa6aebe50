"""K-fold cross-validation."""

from __future__ import annotations

import math

import numpy as np
from sklearn.model_selection import KFold

from marglik.engine import predictive
from marglik.engine.budget import Budget
from marglik.engine.ladder import integrate
from marglik.errors import EvidenceError
from marglik.results import Check, Estimate
from marglik.target import Target

NEEDS_PRIOR_MASS = False
FEWEST_CARRYING = 10


def kfold(
    target: Target, *, rng: np.random.Generator, budget: Budget, k: int | None = None
) -> Estimate:
    """The sum of each observation's log predictive density given the other folds.

    Each of the `k` folds (by default 10, or one an observation if there are fewer) is masked out
    of the likelihood in turn, and the posterior is found again. The folds are shuffled by the
    seed, so give every model the same one. ``se`` is the Monte Carlo error for those folds;
    ``details`` holds ``elpd_se``, the error over possible data sets, ``pointwise`` and ``fold``.
    """
    predictive.refuse_without_observations(target, "kfold")
    n = target.n_observations
    k = min(10, n) if k is None else k
    if not (isinstance(k, int | np.integer) and 2 <= k <= n):
        raise EvidenceError(
            f"k must be a whole number from 2 to the number of observations ({n}), but is {k!r}."
        )
    scores, folds, errors = np.empty(n), np.empty(n, dtype=int), []
    carrying, failed = math.inf, {}
    splits = KFold(k, shuffle=True, random_state=int(rng.integers(2**31))).split(scores)
    for fold, (_, held) in enumerate(splits):
        training = target.with_rows(~np.isin(np.arange(n), held))
        posterior = integrate(training, rng, budget.share(1 / (k - fold)).with_target(0.03))
        failed |= {check.name: check for check in posterior.checks if not check.passed}
        log_likelihood = predictive.pointwise(target, posterior.draws)[:, held]
        scores[held], error = predictive.log_predictive(log_likelihood, posterior.n_effective)
        folds[held] = fold
        errors.append(error)
        if target.dim:
            carrying = min(carrying, predictive.fewest_carrying(log_likelihood))

    advice = "A held-out observation lies so far out that few draws explain it; use a wider model."
    return Estimate(
        value=scores.sum(),
        se=math.hypot(*errors) if target.dim else None,
        kind="predictive score",
        method="kfold",
        checks=(
            Check.at_least("draws behind a score", carrying, FEWEST_CARRYING, advice),
            *failed.values(),
        ),
        details=predictive.details(scores, [("fold", folds)]),
    )
