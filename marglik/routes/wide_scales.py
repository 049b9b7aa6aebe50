"""A second opinion on a mixed model in which huge effects may cancel at a far mode.

A sampler of all the parameters cannot follow the narrow, curved valley to such a mode. So every
effect is integrated out, and the few scales that remain are searched as by the collapsed route.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.numerics.diagnostics.cancellation import effects_may_cancel
from marglik.numerics.integral import Integral
from marglik.numerics.latent.layout import layout_of_effects
from marglik.numerics.optimize.scales import WIDE_LEVELS
from marglik.numerics.problem import Problem
from marglik.results import Check
from marglik.routes import collapsed
from marglik.routes.loop import held_against, with_precision

ADVICE = (
    "The data suggest a second mode, at which a huge slope and huge group effects cancel, and it "
    "could not be measured; give a covariate's group means and its deviations from them a slope "
    "each."
)


def examined(problem: Problem, result: Integral, may_replace: bool) -> Integral:
    """Return the result, flagged if the second opinion finds more mass, or finds no mode.

    If it finds more mass and `may_replace` the result, the second opinion is returned instead.
    """
    density, structure, rng = problem.given, problem.given.structure, problem.rng
    is_suited = not (
        structure.singular or structure.discrete.any() or structure.dim > collapsed.WIDEST
    )
    could_be_rescued = may_replace and np.isfinite(result.value) and not problem.budget.expired
    if not (is_suited and (result.reliable or could_be_rescued)):
        return result
    if not (
        effects_may_cancel(density, result.draws) and (layout := layout_of_effects(density, rng))
    ):
        return result

    budget = problem.budget.with_overtime()
    second = collapsed.with_layout(layout, rng, budget, WIDE_LEVELS)
    if isinstance(second, Check):
        # The far mode needs a slope, effects and their scale. One vector and one other parameter
        # are a plain regression, whose collinear coefficients can defeat the search by rounding.
        is_plain = len(layout.latent) == 1 and np.sum(~layout.is_latent) <= 1
        return result if is_plain else result.checked(replace(second, advice=ADVICE))
    second = replace(with_precision(second, budget), route=collapsed.ROUTE.name)
    held = held_against(result, [second])
    if held is result or not may_replace:
        return held
    tried = {**result.tried, result.route: held.failures, second.route: second.failures}
    return replace(second, tried=tried)
