"""Judge marglik on one seed's model, allowing for the uncertainty of the reference."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import pymc as pm

from ..generated.problem import ATTEMPTS
from ..generated.quadrature import NotConverged
from ..generated.scoring import Score, is_right, score
from .integrals import Answer
from .kinds import generate, kind_of
from .problem import Case

LARGEST_UNCERTAINTY = 0.03  # A sampled answer that is less precise may not have converged at all.


@dataclass(frozen=True)
class Problem:
    """What the judge of the small generated models needs to know about a model.

    These models use only PyMC's common distributions, whose densities are taken to be right.
    """

    seed: int
    description: str
    model: pm.Model
    log_evidence: float
    redraws: int = 0
    density_is_right: bool = True


def solved_case(seed: int) -> tuple[Case, Answer, int]:
    """Return this seed's first model with a precise answer, and how many were redrawn before it."""
    for attempt in range(ATTEMPTS):
        case = generate(seed, attempt)
        answer = case.answer()
        if answer.uncertainty <= LARGEST_UNCERTAINTY:
            return case, answer, attempt
    raise NotConverged(f"none of {ATTEMPTS} models from seed {seed} has a precise answer")


def score_seed(seed: int, options: dict[str, Any]) -> Score:
    """Estimate the evidence of this seed's model with these options, and judge the result."""
    case, answer, redraws = solved_case(seed)
    shapes = case.model.eval_rv_shapes()
    parameters = sum(math.prod(shapes[value.name]) for value in case.model.value_vars)
    description = (
        f"{kind_of(seed)}: {case.form}; {parameters} parameters; "
        f"reference {answer.value:.3f} ± {answer.uncertainty:.3f}"
    )
    found = score(Problem(seed, description, case.model, answer.value, redraws), "auto", **options)
    joint_se = math.hypot(found.se, answer.uncertainty)
    if found.outcome == "WRONG" and is_right(found.kind, "auto", found.error, joint_se):
        return replace(found, outcome="ok")
    return found


def line(found: Score) -> str:
    """Describe one run in one line."""
    verdict = "right" if found.outcome == "ok" else found.outcome
    return (
        f"{found.seed:4} {verdict:7} {found.seconds:5.1f} s  error {found.error:+.3f}  "
        f"se {found.se:.3f}  {found.route}  [{found.detail}]  {found.description}"
    )
