"""Running a method with the discrete variables summed out, and again if a sum proves wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from marglik.frontend import Target
from marglik.frontend.trace import posterior_points
from marglik.results import Estimate

# When a count's cutoff proves too low, it is raised by this factor, once.
WIDENING = 4


def with_checked_sums(
    method: Callable[[Target], Estimate], target: Target, has_time: Callable[[], bool]
) -> tuple[Estimate, Target]:
    """The method's result, and the target that it came from.

    If a check of the sums fails at the posterior draws, the method runs again with higher cutoffs,
    and then with the variables sampled. Once the time is spent, the result keeps the failed check.
    """
    while True:
        result = method(target)
        sums = target.compiled.graph.sums if target.reach else []
        points = posterior_points(target, result.idata) if sums else None
        failures = [] if points is None else target.compiled.states.failures(points)
        if not failures:
            return result, target
        if all(x.keeps_rows for x in sums) or not has_time():
            return replace(result, checks=(*result.checks, *failures)), target
        widens = target.reach < WIDENING and any(x.cutoff is not None for x in sums)
        target = target.with_states_summed(WIDENING if widens else 0)
