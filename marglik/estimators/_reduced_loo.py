"""Leave-one-out scores of a Gaussian formula, which are in closed form given its variances.

Only the draws of the variances are reweighted. One row seldom moves them far, even in a group that
has few rows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.estimators._refits import FIT_SE, Refitting, with_refits
from marglik.estimators._shared import by_reduction, completed, route_details
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.conjugate.g_priors import GPriors
from marglik.numerics.density import log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.latent.integrated_loo import ELEMENTS, Tabulated
from marglik.numerics.leave_one_out import reweight
from marglik.numerics.optimize.scales import rays
from marglik.results import Estimate
from marglik.routes import conjugate

# The fewest and the most draws of the variances at which the rows are scored.
DRAWS = (200, 1000)
# The multiplications that the scoring should take, which is about half a second.
USUAL_WORK = 2**32
# The most multiplications that it may take. Beyond this, the general method is quicker.
MOST_WORK = 2**37
# The nats below the typical draw down to which a distant point may hold mass that matters.
SLACK = 6.0
NOTE = "LOO integrates out every parameter but the variances of the effects."


def given_variances(
    target: Target, rng: np.random.Generator, budget: Budget, max_refits: int
) -> Estimate | None:
    """The score of a Gaussian formula, or None if the general method has to be used."""
    budget = budget.with_target(max(budget.target_se, FIT_SE))
    if (closed := by_reduction(target, rng, budget)) is None:
        return None
    (reduced, posterior), n_rows = closed, target.n_observations
    work = n_rows * max(reduced.components.cost, 1)
    n = int(np.clip(min(ELEMENTS // n_rows, USUAL_WORK // work), *DRAWS))
    if not posterior.reliable or n * work > MOST_WORK:
        return None
    draws = rng.permutation(posterior.draws)[:n]
    if not np.isfinite(table := reduced.leave_one_out(draws)).all():
        return None

    def without(row: int, share: Budget) -> Integral:
        return conjugate.integrate(reduced.without(row), rng, share)

    scored, indices = Tabulated(target.density, table), np.arange(n)[:, None]
    confined = _hiding_a_mode(reduced, draws, table)
    refitting = Refitting(lambda: posterior, without, budget, max_refits)
    result = with_refits(scored, indices, reweight(scored, indices), confined, posterior, refitting)
    return replace(
        result,
        se=max(result.se or 0, conjugate.LEAST_SE),
        notes=(NOTE, *result.notes),
        idata=target.to_idata(completed(target, reduced, posterior, rng).draws[None], "resampled"),
        details=result.details.merge(route_details(posterior)),
    )


def _hiding_a_mode(reduced: GPriors, draws: Array, table: Array) -> Array:
    """A mask of the rows without which the posterior has mass where none of the `draws` are.

    No weights can show such mass, so it is sought where the search for modes looks. `table` holds
    each row's score at each draw.
    """
    if not reduced.dim:
        return np.zeros(table.shape[1], dtype=bool)
    logps = log_joint(reduced, draws)
    origins = draws[logps.argmax()], reduced.initial_point
    probes = np.vstack([ray for x in origins for ray in rays(x, reduced.n_variances)])
    at_probes = log_joint(reduced, probes)
    unseen = (at_probes > -np.inf) & (at_probes < logps.min())
    without = at_probes[unseen, None] - reduced.leave_one_out(probes[unseen])
    typical = np.median(logps[:, None] - table, axis=0)
    # A row that merely lengthens a tail lifts these points by little, and its weights show that.
    lifted = without - typical > at_probes[unseen, None] - np.median(logps) + SLACK / 2
    return ((without > typical - SLACK) & lifted).any(axis=0)
