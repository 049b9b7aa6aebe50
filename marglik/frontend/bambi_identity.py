"""A digest that two Bambi models share if their formulas are two ways to write one model."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from marglik import compat
from marglik.frontend.bambi_terms import is_prior, terms_with_priors


class _UnknownError(Exception):
    """A part of the model is the user's own code, which no digest of numbers can describe."""


def identity(model: Any) -> str | None:
    """A digest of a Bambi model that ignores its terms' names and order.

    It is None for a model that contains a user's own code.
    """
    family, response = model.family, compat.bambi_response(model)
    constant, predicted = compat.bambi_parameters(model)
    links = {name: link.name for name, link in family.link.items()}
    if model.backend.model.potentials or family.likelihood.dist is not None:
        return None
    if not set(links.values()) <= set(model.backend.INVLINKS):
        return None
    is_bounded = response.is_truncated or response.is_constrained
    kinds = [response.is_censored, is_bounded, response.is_weighted]
    try:
        parameters = {part.name: part.prior for part in constant}
        parameters |= {part.name: _of_terms(model, part) for part in predicted}
        likelihood = [type(family).__name__, family.likelihood.name, links, kinds, response.data]
        return _digest([likelihood, parameters])
    except _UnknownError:
        return None


def _of_terms(model: Any, component: Any) -> list[Any]:
    terms = [[_columns(term), term.prior] for term in terms_with_priors(component)]
    terms += [[term.data] for term in component.offset_terms.values()]
    # The name of a Gaussian process term spells out its settings.
    terms += [[term.name, term.data, term.prior] for term in component.hsgp_terms.values()]
    has_centring = model.center_predictors and component.intercept_term and component.common_terms
    return [bool(has_centring), sorted(map(_digest, terms))]


def _columns(term: Any) -> Any:
    """A group term is given by its predictor and its groups, which are smaller than its matrix."""
    return [term.predictor, term.group_index] if hasattr(term, "group_index") else term.data


def _digest(thing: Any) -> str:
    return hashlib.sha256(_content(thing)).hexdigest()[:16]


def _content(thing: Any) -> bytes:
    if thing is None or isinstance(thing, str):
        return repr(thing).encode()
    if is_prior(thing):
        return _content([thing.name, thing.dist, thing.args])
    if isinstance(thing, dict):
        return _content(sorted(map(list, thing.items()), key=lambda item: item[0]))
    if isinstance(thing, list | tuple):
        return " ".join(map(_digest, thing)).encode()
    if type(thing).__name__ == "Ordered" and type(thing).__module__.startswith("pymc."):
        return _content(["ordered", vars(thing)])  # as an ordinal model's thresholds are
    if hasattr(thing, "owner") or (array := np.squeeze(np.asarray(thing))).dtype.kind not in "biuf":
        raise _UnknownError
    # Dropping the last digits hides the order in which Bambi summed the terms for a default prior.
    mantissa, exponent = np.frexp(array.astype(float) + 0.0)
    return repr(array.shape).encode() + mantissa.round(12).tobytes() + exponent.tobytes()
