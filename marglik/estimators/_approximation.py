"""What the Laplace approximation and the BIC share: a smooth maximum, and a test of the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.structure.singular import singular_form
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics import floating_point as blind_spots
from marglik.numerics.optimize.multistart import ModeSearch
from marglik.numerics.sampling import importance as adaptive
from marglik.results import Check

TOLERANCE = 0.25  # nats, or a factor of 1.3 in a Bayes factor


def refuse_discrete(target: Target, method: str) -> None:
    """Refuse variables that have no curvature."""
    discrete = [block.name for block in target.compiled.graph.blocks if block.discrete]
    if discrete:
        raise EvidenceError(
            f"{method!r} needs continuous variables, and {quoted(discrete)} is discrete; "
            "use method='auto'."
        )


def labelled(target: Target, method: str, *notes: str) -> dict[str, Any]:
    """An Estimate's ``method`` and ``notes``, which call it a heuristic on a singular model."""
    if (form := singular_form(target.model)) is None:
        return {"method": method, "notes": notes}
    warning = (
        f"The parameters of a {form} are not identified, so {method} is a heuristic here: it "
        "need not approach the log evidence as the data grow."
    )
    return {"method": f"{method} (heuristic)", "notes": (warning, *notes)}


@np.errstate(all="ignore")
def accuracy_checks(
    target: Target, search: ModeSearch, value: float, rng: np.random.Generator, budget: Budget
) -> list[Check]:
    """Test an approximate log evidence against a short run of importance sampling."""
    budget = budget.with_target(TOLERANCE / 5)
    proposal, _ = adaptive.adapt(target, search, rng, budget)
    # A rough answer will do, so the weights may have a heavier tail than usual.
    sampled = adaptive.sample(target, search, proposal, rng, budget, pareto_k=1.0)
    sampled = blind_spots.inspect(target, search.survey, sampled, rng)
    advice = "The approximation is poor for this posterior; use method='auto'."
    error = Check.at_most(
        "gap to importance sampling", abs(value - sampled.value), TOLERANCE, advice
    )
    return [error, *sampled.checks]
