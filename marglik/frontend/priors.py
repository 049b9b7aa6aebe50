"""A model's priors in words, for a report."""

from __future__ import annotations

import pymc as pm
from pymc.printing import str_for_dist
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.printing import pprint

from marglik.frontend.graph.ops import Tensor
from marglik.frontend.restriction import is_restriction
from marglik.frontend.structure.margins import condition_of


def in_words(model: pm.Model) -> tuple[str, ...]:
    """As in ``"mu ~ Normal(0, 2)"`` for each free variable, and then each restriction."""
    restrictions = (p for p in model.potentials if is_restriction(p.name))
    conditions = (condition for p in restrictions if (condition := condition_of(p)) is not None)
    return (
        *(f"{rv.name} ~ {str_for_dist(rv).rpartition(' ~ ')[2]}" for rv in model.free_RVs),
        *(f"restricted to {_written(model, condition)}" for condition in conditions),
    )


def _written(model: pm.Model, condition: Tensor) -> str:
    named = list(model.named_vars.values())
    used = set(ancestors([condition], blockers=named))
    letters = {variable: variable.type(variable.name) for variable in named if variable in used}
    return pprint(clone_replace(condition, letters))
