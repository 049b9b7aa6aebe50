"""K-fold cross-validation."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import KFold

from marglik import compat, inputs, routes
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.estimators._shared import refuse_without_observations, unscored_notes
from marglik.estimators.advi import advi
from marglik.estimators.gd import gd
from marglik.estimators.sgld import sgld
from marglik.frontend import Target, fidelity
from marglik.frontend.joint import joint_variables
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics import mixing
from marglik.numerics.integral import N_DRAWS
from marglik.results import Check, Estimate

NEEDS_PRIOR_MASS = False
FEWEST_CARRYING = 10
FITS: dict[str, Callable[..., Estimate]] = {"advi": advi, "gd": gd, "sgld": sgld}


def kfold(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    k: int | None = None,
    fit: str = "auto",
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
        The number of folds: by default 10, or one an observation if there are fewer.
    fit
        What finds each fold's posterior. ``"advi"``, ``"gd"`` and ``"sgld"`` serve models too
        large for ``"auto"``; the score is then that of their approximation.
    **fit_options
        The options of that method, such as ``batch_size`` and ``dtype``.
    """
    refuse_without_observations(target, "kfold")
    _refuse_unknown(fit, fit_options)
    if imputed := [joint.name for joint in joint_variables(target) if joint.is_imputed]:
        raise EvidenceError(
            f"The rows of {quoted(imputed)} hold imputed entries, which would be scored as data; "
            "use method='loo', or drop the incomplete rows."
        )
    if (n := target.n_observations) == 1:
        raise EvidenceError(
            "The data are one observation, or share one joint density, so they have no folds; "
            "use method='loo', or compare by evidence."
        )
    k = min(10, n) if k is None else k
    if not (isinstance(k, int | np.integer) and 2 <= k <= n):
        raise EvidenceError(
            f"k must be a whole number from 2 to the number of observations ({n}), but is {k!r}."
        )
    scores, folds, errors = np.empty(n), np.empty(n, dtype=int), []
    carrying, doubling = math.inf, 0.0
    failed: dict[str, Check] = {}
    splits = KFold(k, shuffle=True, random_state=int(rng.integers(2**31))).split(scores)
    for fold, (_, held) in enumerate(splits):
        training = target.with_rows(~np.isin(np.arange(n), held))
        share = budget.share(1 / (k - fold))
        draws, n_effective, checks = _posterior(training, fit, fit_options, rng, share)
        if fold == 0 and target.dim:  # as the result has no draws at which `estimate` could look
            checks = (*checks, *fidelity.failures(target, draws))
        failed |= {check.name: check for check in checks if not check.passed}
        log_likelihood = predictive.pointwise(
            target.density, predictive.thinned(target.density, draws), held
        )
        scores[held], error = predictive.log_predictive(log_likelihood, n_effective)
        folds[held] = fold
        errors.append(error)
        if fit != "auto":
            doubling += predictive.gain_from_doubling(log_likelihood)
        elif target.dim:
            carrying = min(carrying, predictive.fewest_carrying(log_likelihood))

    details = predictive.details(scores, [("fold", folds)])
    notes = unscored_notes(target, "kfold")
    if fit == "auto":
        advice = (
            "A held-out observation lies so far out that few draws explain it; use a wider model."
        )
        enough = Check.at_least("draws behind a score", carrying, FEWEST_CARRYING, advice)
    else:
        notes.append(f"It scores what {fit} fits, not the posterior; se leaves out how fits vary.")
        # A large model affords few draws, and among thousands of rows some always rest on one.
        advice = "Too few draws explain the held-out rows, so the score is low; narrow the prior."
        allowed = float(details["elpd_se"]) / 2
        enough = Check.at_most("gain from doubling the draws", doubling, allowed, advice)
    return Estimate(
        value=scores.sum(),
        se=math.hypot(*errors) if target.dim else None,
        kind="predictive score",
        method="kfold" if fit == "auto" else f"kfold ({fit})",
        checks=(enough, *failed.values()),
        notes=tuple(notes),
        details=details,
    )


def _refuse_unknown(fit: str, options: dict[str, Any]) -> None:
    inputs.choice("fit", fit, ["auto", *FITS])
    parameters = inspect.signature(FITS[fit]).parameters.values() if fit in FITS else ()
    accepted = [p.name for p in parameters if p.default is not p.empty]
    if unknown := [name for name in options if name not in accepted]:
        raise EvidenceError(
            f"Method 'kfold' with fit={fit!r} does not take {quoted(unknown)}; its options are: "
            f"{quoted(['k', 'fit', *accepted])}."
        )


def _posterior(
    training: Target, fit: str, options: dict[str, Any], rng: np.random.Generator, budget: Budget
) -> tuple[Array, float, tuple[Check, ...]]:
    """One fold's draws, their effective number, and the checks of the fit."""
    if fit == "auto":
        posterior = routes.integrate(
            training.density, rng, replace(budget, target_se=0.03, n_draws=N_DRAWS // 4)
        )
        return posterior.draws, posterior.n_effective, posterior.checks
    # The fit's own bound is not used, so no time goes on making it precise.
    result = FITS[fit](training, rng=rng, budget=budget.with_target(math.inf), **options)
    if result.idata is None:
        raise EvidenceError(f"{fit!r} diverged on a fold; lower step_size, or use fit='advi'.")
    named = compat.groups(result.idata)["posterior"]
    draws = training.from_named({str(name): np.concatenate(x.values) for name, x in named.items()})
    if fit != "sgld":
        return draws, len(draws), result.checks
    advice = "The chains predict differently; raise n_steps, or use fit='advi'."
    chains = draws.reshape(named.sizes["chain"], -1, training.dim)
    r_hat = max(mixing.r_hats(training.density, chains).values(), default=math.inf)
    mixed = Check.at_most("R-hat of predictions", r_hat, mixing.ROUGH_R_HAT, advice)
    return draws, len(chains), (*result.checks, mixed)
