"""Checking an estimator against conjugate evidences, and testing its error bar."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from marglik import inputs, models
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, estimate
from marglik.estimators._approximation import TOLERANCE
from marglik.results import EVIDENCE_KINDS, Check, Estimate
from marglik.results.display import failures_by_advice
from marglik.seeds import Seed, generator

# The chance that a correct estimator fails any one test.
FALSE_ALARM = 1e-3
# The nats of bias that are always forgiven, since they change no Bayes factor by more than 0.5%.
SLACK = 0.005
# The error that is allowed in a result that is called exact.
ROUNDING = 1e-6
# The factor by which an error bar may be too narrow, beyond what chance explains.
NARROWEST = 1.2
# The factor by which an error bar may be too wide. Caution does less harm than confidence.
WIDEST = 3.0


def check_estimator(
    method: Method,
    *,
    n_seeds: int = 10,
    max_evaluations: float = 50_000,
    random_seed: Seed = 0,
    **options: Any,
) -> tuple[Check, ...]:
    """Run an estimator on four conjugate models, and return the checks if all of them pass.

    The models have a Gaussian posterior, a probability, a simplex, and coefficients with an unknown
    noise. So a missing constant or Jacobian shows. Each result is held to what its ``kind`` claims:

    - A consistent estimate must have no bias, and an ``se`` that matches its errors.
    - A lower bound must not be above the evidence.
    - An approximation must be within 0.25 nats where the posterior is Gaussian.
    - An exact result must be exact.

    A run counts whether or not it was flagged. The ``se`` is tested only if no bias is found.

    Parameters
    ----------
    method
        A function or a method's name, as in `estimate`.
    n_seeds
        The number of runs on each model.
    max_evaluations, **options
        Passed to `estimate` in every run.

    Raises
    ------
    EvidenceError
        Naming every check that failed.

    Examples
    --------
    >>> from marglik.testing import check_estimator
    >>> checks = check_estimator("importance", n_seeds=5, max_evaluations=5000)
    >>> checks[0].name, checks[0].passed
    ('bias on a Gaussian posterior', True)
    """
    n_seeds, rng = inputs.whole("n_seeds", n_seeds, 5), generator(random_seed)
    options = {"progressbar": False, **options, "max_evaluations": max_evaluations}
    checks, scores = list[Check](), list[float]()
    for number, (name, model) in enumerate(_models().items()):
        truth = estimate(model, "exact", n_draws=0).value
        with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
            runs = [estimate(model, method, random_seed=rng, **options) for _ in range(n_seeds)]
        checks += _of_kind(name, runs, truth, is_gaussian=number == 0)
        scores += [
            (run.value - truth) / run.se for run in runs if run.kind == "consistent" and run.se
        ]
    # A bias inflates every error, so it would also be blamed on an error bar that is right.
    is_biased = any(check.name.startswith("bias on") and not check.passed for check in checks)
    if scores and not is_biased:
        checks += _of_error_bar(np.array(scores))
    if failed := failures_by_advice(checks):
        raise EvidenceError(f"The estimator is not what its kind claims:\n{failed}")
    return tuple(checks)


def _models() -> dict[str, pm.Model]:
    """Small conjugate models, the Gaussian one first. They have few data, so they are easy."""
    design = np.column_stack([np.ones(6), [-0.5, -0.1, 0.2, 0.5, 0.9, 1.2]])
    y = [-0.4, 0.6, 0.1, 1.3, 0.8, 1.9]
    return {
        "a Gaussian posterior": models.linear_gaussian(design, y, noise=0.8),
        "a probability": models.beta_bernoulli([1, 0, 1, 1, 1, 0, 1, 1], alpha=2, beta=3),
        "a simplex": models.dirichlet_categorical([0, 2, 1, 2, 2, 0, 2, 1, 2], 3),
        "an unknown noise": models.linear_gaussian(design, y, noise="unknown"),
    }


def _of_kind(name: str, runs: list[Estimate], truth: float, is_gaussian: bool) -> Iterator[Check]:
    """Yield the checks that the runs on one model are what their kind claims."""
    for kind in dict.fromkeys(run.kind for run in runs):
        if kind not in EVIDENCE_KINDS:
            raise EvidenceError(f"The method gives a {kind}, which no evidence can test.")
        errors = np.array([run.value - truth for run in runs if run.kind == kind])
        if kind == "exact":
            advice = (
                "The result is called exact, but differs from the known evidence; look for a "
                "missing constant."
            )
            yield Check.at_most(f"error on {name}", float(abs(errors).max()), ROUNDING, advice)
        elif len(errors) > 1 and (kind != "approximation" or is_gaussian):
            quantile = stats.t.isf(FALSE_ALARM / 2, len(errors) - 1)
            allowed = SLACK + quantile * errors.std(ddof=1) / math.sqrt(len(errors))
            yield _of_mean_error(name, kind, errors.mean(), allowed)
        if kind == "consistent":
            n_lacking = sum(not run.se for run in runs if run.kind == kind)
            advice = (
                "Some runs state no standard error; give the Estimate its Monte Carlo standard "
                "error, as se."
            )
            yield Check.at_most(f"runs without an se on {name}", n_lacking, 0, advice)


def _of_mean_error(name: str, kind: str, mean: float, allowed: float) -> Check:
    """Check the mean error on one model, of which chance could explain as much as is `allowed`."""
    advice = (
        "The estimates are off on average from the known evidence; look for a missing constant, "
        "and note that the target's log prior already includes the Jacobians of PyMC's transforms."
    )
    if kind == "lower bound":
        return Check.at_most(f"excess of the bound on {name}", mean, allowed, advice)
    limit = allowed + (TOLERANCE if kind == "approximation" else 0.0)
    return Check.at_most(f"bias on {name}", abs(mean), limit, advice)


def _of_error_bar(scores: np.ndarray) -> list[Check]:
    """Check that errors divided by their standard errors have a root mean square near 1."""
    rms, n = math.sqrt(np.mean(scores**2)), len(scores)
    low, high = np.sqrt(stats.chi2.ppf([FALSE_ALARM, 1 - FALSE_ALARM], n) / n)
    narrow = "The error bar is too narrow, or the estimate biased; allow for correlated draws."
    wide = (
        "The error bar is far too wide; the standard error of a mean is the sd of its terms "
        "divided by the square root of their number."
    )
    return [
        Check.at_most("root mean square of error over se", rms, NARROWEST * high, narrow),
        Check.at_most("width of the se over the errors", 1 / rms, WIDEST / low, wide),
    ]
