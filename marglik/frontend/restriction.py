"""`restrict`: one-sided, interval and order hypotheses."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.traversal import ancestors

from marglik.errors import EvidenceError, quoted
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.copies import same_variables, transformed
from marglik.frontend.formula import formula_of, with_formula
from marglik.frontend.graph.dims import plain
from marglik.frontend.graph.ops import is_random
from marglik.frontend.reference_priors import free_of_scales

# The start of the name of each Potential that `restrict` adds.
PREFIX = "marglik_restriction_"


def restrict(model: pm.Model, condition: Any) -> pm.Model:
    """A copy of the model whose prior is cut to where a condition holds, and renormalised.

    The condition becomes a Potential of 0 or -inf, and `estimate` divides by the prior's mass
    within it. A condition with no prior mass is refused there.

    Parameters
    ----------
    model
        A PyMC or Bambi model. The variables of the latter are in ``model.backend.model``.
    condition
        A boolean expression of the model's variables. Join several with ``&``, ``|`` and ``~``.
        Every entry of an array must hold.

    References
    ----------
    Klugkist, Laudy and Hoijtink (2005), Inequality constrained analysis of variance.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0, 1.5])
    >>> positive = marglik.restrict(model, model["mu"] > 0)
    >>> round(marglik.bayes_factor(positive, model, random_seed=0).bf, 1)
    1.9
    """
    if not isinstance(model := as_pymc(model), pm.Model):
        raise EvidenceError(f"Expected a pm.Model, but got {type(model).__name__}.")
    _refuse_unusable(model, condition)
    restricted = with_formula(transformed(model), formula_of(model))
    used = set(ancestors([condition], blockers=list(model.named_vars.values())))
    pairs = {old: new for old, new in same_variables(model, restricted).items() if old in used}
    # On PyMC 5, graph_replace fails where one of these variables is computed from another.
    clones = clone_get_equiv(list(pairs), [condition], False, False, memo=dict(pairs))
    holds = pt.all(free_of_scales(restricted, plain(clones[condition])))
    name = next(f"{PREFIX}{i}" for i in itertools.count() if f"{PREFIX}{i}" not in restricted)
    pm.Potential(name, pt.switch(holds, 0.0, -np.inf), model=restricted)
    return restricted


def is_restriction(name: str) -> bool:
    """Whether `restrict` made the Potential of that name."""
    return PREFIX in name


def _refuse_unusable(model: pm.Model, condition: Any) -> None:
    if not isinstance(condition, Variable) or getattr(condition, "dtype", None) != "bool":
        raise EvidenceError(
            "The condition is no boolean expression of the model's variables; write one such as "
            "(model['a'] > 0) & (model['a'] < model['b']). For a single value, use pm.do."
        )
    read = set(ancestors([condition], blockers=model.basic_RVs))
    if observed := [rv.name for rv in model.observed_RVs if rv in read]:
        raise EvidenceError(
            f"The condition reads the observed variable {quoted(observed)}; restrict only "
            "parameters."
        )
    given = {rv: rv.type() for rv in model.free_RVs if rv in read}
    if not given or is_random(clone_replace(condition, given)):
        raise EvidenceError(
            "The condition is not about this model's own variables; take them from the model "
            "that you pass, as in model['delta'] > 0."
        )
