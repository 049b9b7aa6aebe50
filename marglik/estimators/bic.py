"""The Bayesian information criterion, on the scale of a log evidence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from marglik.estimators._approximation import accuracy_checks, labelled, with_plain_search
from marglik.estimators._shared import (
    by_route,
    refuse_unless_continuous,
    refuse_without_observations,
)
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import Tempered
from marglik.numerics.optimize.multistart import find_modes, refuse_large
from marglik.results import Check, Estimate


def refuse_at_once(target: Target, options: Mapping[str, Any]) -> None:
    """Refuse a model too large for dense matrices."""
    refuse_large(target.dim)


def bic(target: Target, *, rng: np.random.Generator, budget: Budget) -> Estimate:
    """The maximised log likelihood less ``(d/2) log n``, which is −BIC/2.

    It ignores the prior, and so differs from the log evidence by a constant that more data do
    not remove; a check measures it. Where parameters are not identified, as in mixtures and
    networks, it is only a heuristic. ``details`` holds ``max_log_likelihood``.

    References
    ----------
    Schwarz (1978), Estimating the dimension of a model.
    """
    refuse_without_observations(target, "bic")
    if target.dim == 0:
        return by_route(target, "bic", rng, budget)
    refuse_unless_continuous(target, "bic")
    problem = with_plain_search(target, rng, budget)
    fits = find_modes(Tempered(problem.density, prior_power=0), problem.survey, rng, problem.budget)
    best = max((fits.best, *fits.modes), key=lambda mode: mode.log_density)
    value = best.log_density - target.dim / 2 * np.log(target.n_observations)
    regular = Check.at_least(
        "regular maximum",
        best.regular,
        1,
        "The likelihood has no smooth interior maximum, so BIC is a heuristic; use method='auto'.",
    )
    return Estimate(
        value=value,
        kind="approximation",
        checks=(regular, *accuracy_checks(problem, value)),
        details=xr.Dataset({"max_log_likelihood": best.log_density}),
        **labelled(target, "bic"),
    )
