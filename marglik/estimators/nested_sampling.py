"""Nested sampling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from marglik import extras
from marglik.errors import EvidenceError
from marglik.estimators._from_draws import Posterior, by_draws
from marglik.estimators._shared import by_route
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS, USE_AUTO, Integral
from marglik.numerics.monte_carlo import effective_size, resample
from marglik.numerics.sampling import nested
from marglik.results import Check, Estimate

SUMS_STATES = True
# The most parameters. The work grows as their cube, and would take hours beyond this.
MOST_PARAMETERS = 100
# The most runs, unless all of max_evaluations is to be spent.
MOST_RUNS = 500
# The evaluations for each dead point and coordinate, by which the work of a run is judged.
PER_DEATH = 15
# The chance that correct runs fail the check on their spread.
FALSE_ALARM = 1e-3


def refuse_at_once(target: Target, options: Mapping[str, Any]) -> None:
    """Refuse a large model, or to run without BlackJAX."""
    extras.require("blackjax", "Nested sampling")
    if target.dim > MOST_PARAMETERS:
        raise EvidenceError(
            f"The model has {target.dim:,} parameters, and nested sampling takes at most "
            f"{MOST_PARAMETERS}; use method='auto'."
        )


def nested_sampling(target: Target, *, rng: np.random.Generator, budget: Budget) -> Estimate:
    """Log evidence as the integral of the likelihood over the prior mass that lies above it.

    Live points are drawn from the prior, and the lowest are replaced again and again by higher
    ones, so the prior mass that they span shrinks at a known rate. It needs no smooth mode, and
    copes with several modes. It follows no gradient, but takes only continuous models that JAX can
    run and differentiate. Its error is about √(H/N), with N live points and H nats of information
    in the data, so it is slow to become precise. Runs of at least 100 live points are merged until
    the error meets ``target_se``. The slice sampler is BlackJAX's, which
    ``pip install 'marglik[nested]'`` installs.

    References
    ----------
    Skilling (2006), Nested sampling for general Bayesian computation. Yallup, Kroupa and Handley
    (2026), arXiv:2601.23252, for the slice sampler.
    """
    if target.dim == 0:
        return by_route(target, "nested_sampling", rng, budget)
    if target.discrete.any() or target.density.traced("float64") is None:
        raise EvidenceError(
            "Nested sampling needs continuous variables, in a model that JAX can run and "
            "differentiate; use method='auto' or 'stepping_stone'."
        )
    target.draw_prior(1, rng)  # refuses a prior that PyMC cannot draw from
    return by_draws(target, "nested_sampling", rng, budget, None, _integrate)


def _integrate(posterior: Posterior) -> Integral:
    """Merge independent runs until the error is small enough."""
    density, rng, budget = posterior.problem.given, posterior.problem.rng, posterior.problem.budget
    loops = density.traced("float64")
    assert loops is not None  # as any other model was refused
    runs = [nested.run(density, loops, rng, budget)]
    cost = len(runs[0].points) * PER_DEATH * density.dim * (density.cost + density.dim)
    per_run = budget.meter.spent  # each further run should take as many evaluations as the first

    def error() -> float:
        budget.report(se=(se := _estimate(runs, rng).se))
        return se or 0.0

    most = budget.or_unlimited(MOST_RUNS)
    for number, _ in enumerate(budget.batches("Nested sampling", error, 1, most, cost=cost)):
        if runs[0].remaining > nested.LAST_SHARE or budget.evaluations_left < per_run:
            break
        # Batch 0 stands for the run that was made above. An unfinished further run is dropped.
        if (
            number
            and (run := nested.run(density, loops, rng, budget)).remaining < nested.LAST_SHARE
        ):
            runs.append(run)
    return _estimate(runs, rng)


def _estimate(runs: list[nested.Dead], rng: np.random.Generator) -> Integral:
    """Return the merged runs' evidence, with a check that they differ only as theory says."""
    merged = nested.Dead.merged(runs)
    value, se, log_weights = merged.quadrature()
    short = "The run ended before it reached the posterior's bulk; raise max_seconds."
    checks = [
        Check.at_most("evidence in the live points", merged.remaining, nested.LAST_SHARE, short)
    ]
    if (df := len(runs) - 1) and se != 0:
        ratio = np.std([run.quadrature()[0] for run in runs], ddof=1) / (se * math.sqrt(len(runs)))
        limit = math.sqrt(scipy.stats.chi2.isf(FALSE_ALARM, df) / df)
        advice = (
            "Independent runs differ by more than their errors, so the slice sampler that replaces "
            f"the live points does not mix; {USE_AUTO}"
        )
        checks.append(Check.at_most("spread of nested runs", ratio, limit, advice))
        se *= max(1.0, ratio)
    draws = merged.points[resample(log_weights, N_DRAWS, rng)]
    return Integral(value, se, draws, min(N_DRAWS, effective_size(log_weights)) / 2, tuple(checks))
