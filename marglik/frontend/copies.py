"""Copies of a user's model, to change while the original stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping

import pymc as pm
from pymc.model.fgraph import clone_model

from marglik.errors import EvidenceError

_LISTS = ("free_RVs", "observed_RVs", "deterministics", "potentials")


def view_of(model: pm.Model) -> pm.Model:
    """A model of the very same variables, whose lists of them are its own."""
    view = object.__new__(pm.Model)
    vars(view).update(vars(model), **{name: copy.copy(getattr(model, name)) for name in _LISTS})
    return view


def transformed(model: pm.Model, change: Callable[[pm.Model], pm.Model] = clone_model) -> pm.Model:
    """The model after one of PyMC's transformations, none of which takes initial values."""
    view = view_of(model)
    view.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    try:
        return change(view)
    except (NotImplementedError, ValueError) as error:
        raise EvidenceError(
            f"PyMC cannot copy this model ({error}); build each variant of it yourself."
        ) from error


def same_variables(model: pm.Model, copied: pm.Model) -> Mapping[object, object]:
    """From each named variable of a model to that of its copy."""
    return {variable: copied[name] for name, variable in model.named_vars.items() if name in copied}
