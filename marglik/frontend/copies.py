"""Copies of a user's model, to change while the original stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping

import pymc as pm
from pymc.model.fgraph import clone_model

from marglik.errors import EvidenceError

# The attributes of a model that a view holds its own copies of.
_LISTS = ("free_RVs", "observed_RVs", "deterministics", "potentials")


def view_of(model: pm.Model) -> pm.Model:
    """Return a shallow copy of a model, with the same variables but its own lists of them."""
    view = object.__new__(pm.Model)
    vars(view).update(vars(model), **{name: copy.copy(getattr(model, name)) for name in _LISTS})
    return view


def transformed(model: pm.Model, change: Callable[[pm.Model], pm.Model] = clone_model) -> pm.Model:
    """Return a copy of the model after `change`, which is one of PyMC's model transformations.

    Initial values are dropped first, because none of those transformations accepts them.
    """
    view = view_of(model)
    view.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    try:
        return change(view)
    except (NotImplementedError, ValueError) as error:
        raise EvidenceError(
            f"PyMC cannot copy this model ({error}); build each variant of it yourself."
        ) from error


def same_variables(model: pm.Model, copied: pm.Model) -> Mapping[object, object]:
    """Map each named variable of a model to the variable of the same name in its copy."""
    return {variable: copied[name] for name, variable in model.named_vars.items() if name in copied}
