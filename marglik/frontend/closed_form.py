"""Closed forms that a model family attaches to its models.

Every method takes ``data``, the model's current ``pm.Data`` by name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pymc as pm

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.graph.ops import graph_signature
from marglik.numerics.codes.length import Codes
from marglik.numerics.conjugate.g_priors import GPriors

_ATTRIBUTE = "_marglik_closed_form"
_REDUCER = "_marglik_reducer"

# Takes a model's data to the density of its variances alone, or to None if it has none for them.
Reducer: TypeAlias = Callable[[Mapping[str, Array]], GPriors | None]


class ClosedForm(Protocol):
    """The least that a closed form offers."""

    def log_evidence(self, data: Mapping[str, Array]) -> float:
        """The exact log evidence."""


@runtime_checkable
class HasLoo(Protocol):
    """A closed form that knows its leave-one-out scores."""

    def loo(self, data: Mapping[str, Array]) -> Array:
        """The log predictive density of each observation, given all the others."""


@runtime_checkable
class HasPosterior(Protocol):
    """A closed form that can draw from its posterior."""

    def draw_posterior(
        self, data: Mapping[str, Array], n_draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Independent draws of every free variable by name, along the first axis."""


@runtime_checkable
class HasCodes(Protocol):
    """A closed form that knows some of its code lengths."""

    def codes(self, data: Mapping[str, Array]) -> Codes:
        """A function for each code, by name. Its keyword-only parameters are the code's options."""


def attach_closed_form(model: pm.Model, form: ClosedForm) -> pm.Model:
    """Declare that `form` describes the model as it stands now, and return the model.

    `form` has the method ``log_evidence(data)``, and may have ``loo(data)`` and
    ``draw_posterior(data, n_draws, rng)``. Test it with `marglik.testing.check_family`.
    """
    if not callable(getattr(form, "log_evidence", None)):
        raise EvidenceError("The closed form has no log_evidence; give it log_evidence(data).")
    setattr(model, _ATTRIBUTE, (graph_signature(model), form))
    return model


def attach_reducer(model: pm.Model, reducer: Reducer) -> None:
    """Declare that `reducer` integrates out all but the variances of the model as it stands now."""
    setattr(model, _REDUCER, (graph_signature(model), reducer))


def without(model: pm.Model) -> pm.Model:
    """The same model, with any closed form and any reducer taken off."""
    for attribute in (_ATTRIBUTE, _REDUCER):
        vars(model).pop(attribute, None)
    return model


def attached(model: pm.Model) -> ClosedForm | None:
    """The model's closed form, or None if it has none or has changed since."""
    return _unless_changed(model, _ATTRIBUTE)


def reducer_of(model: pm.Model) -> Reducer | None:
    """The model's reducer, or None if it has none or has changed since."""
    return _unless_changed(model, _REDUCER)


def _unless_changed(model: pm.Model, attribute: str) -> Any:
    signature, found = getattr(model, attribute, (None, None))
    return found if signature == graph_signature(model) else None
