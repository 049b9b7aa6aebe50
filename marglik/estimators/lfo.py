"""Leave-future-out cross-validation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from marglik import routes
from marglik.errors import EvidenceError
from marglik.estimators._shared import refuse_without_observations, route_details, unscored_notes
from marglik.frontend import Target
from marglik.frontend.series import first_rows
from marglik.numerics.budget import Budget
from marglik.results import Estimate

NEEDS_PRIOR_MASS = False


def lfo(
    target: Target, *, rng: np.random.Generator, budget: Budget, min_rows: int | None = None
) -> Estimate:
    """The sum of each row's log predictive density given the rows before it.

    The sum is log Z(all rows) − log Z(first rows), so it takes two integrals and no refits. It is
    also called the conditional marginal likelihood. Rows must be in order of time, along the first
    axis of every observed variable. The rows of an observed time series, such as a ``pm.AR``, are
    its steps, initial values included.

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
    return Estimate(
        value=whole.value - first.value,
        se=math.hypot(whole.se or 0, first.se or 0) if target.dim else None,
        kind="predictive score",
        method=f"lfo (after {min_rows} rows)",
        checks=(*whole.checks, *early),
        notes=tuple(dict.fromkeys([*unscored_notes(target, "lfo"), *whole.notes, *first.notes])),
        idata=target.to_idata(whole.draws[None], "resampled"),
        details=route_details(whole).assign(min_rows=min_rows),
    )
