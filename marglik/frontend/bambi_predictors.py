"""Holding the linear predictors that Bambi built against its own design matrices.

A predictor is linear in its coefficients. It is therefore right everywhere if, term by term, it is
right at arbitrary values of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from marglik import compat
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.bambi_terms import (
    agree,
    function_of,
    name_of,
    terms_with_priors,
    trial_values,
)
from marglik.frontend.graph.ops import Tensor

# With more rows than this, a matrix of rows by rows is too large to compute, and no term needs one.
MOST_SQUARED_ROWS = 2000
# These are what NumPy and PyTensor raise for arrays whose shapes do not fit together.
_MISFITS = (ValueError, IndexError, AssertionError, TypeError)


def refuse_other_predictors(model: Any) -> None:
    """Refuse a built model in which some parameter is not what its formula says."""
    _, predicted = compat.bambi_parameters(model)
    _refuse_other_rows(model, predicted)
    for component in predicted:
        if wrong := _wrong_terms(model, component):
            raise EvidenceError(
                f"Bambi built {quoted(wrong)} differently from its own design matrix, so the "
                "evidence would be that of another model. Compute each such predictor as a "
                "numeric column of the data, as in data['ab'] = data['a'] * data['b'] for "
                "(a:b|g), and name that column in the formula; or write the model in PyMC."
            )


def _refuse_other_rows(model: Any, predicted: list[Any]) -> None:
    """With ``dropna=True``, Bambi drops the incomplete rows of each formula separately."""
    parent, *others = sorted(predicted, key=lambda component: not component.is_parent)
    rows = parent.design.response.data.index
    for component in others:
        design = component.design.common or component.design.group
        has_predictors = len(component.terms) > bool(component.intercept_term)
        if has_predictors and not design.data.index.equals(rows):
            raise EvidenceError(
                f"Bambi dropped other incomplete rows for the formula of {component.name!r} than "
                f"for {model.formula.main!r}, so their rows do not pair up; drop the incomplete "
                "rows from the data yourself, with data.dropna(subset=[...])."
            )


def _wrong_terms(model: Any, component: Any) -> list[str]:
    """The names of the terms whose contribution is not their design matrix times their value."""
    built = model.backend.model
    output = pt.as_tensor(model.backend.components[component.name].output)
    terms = [*terms_with_priors(component), *component.hsgp_terms.values()]
    variables = {built[name_of(term)]: term for term in terms}
    n_rows = len(compat.bambi_response(model).data)
    if n_rows > MOST_SQUARED_ROWS and (squared := _squared(output, variables, n_rows)):
        return squared

    values = trial_values(built, list(variables))
    zeros = {variable: np.zeros_like(value) for variable, value in values.items()}
    predictor = function_of(list(variables), [output])
    offset = sum((_columns(term.data) for term in component.offset_terms.values()), np.zeros(1))

    def is_right(given: Mapping[Tensor, Array]) -> bool:
        try:
            found = np.atleast_1d(predictor({**zeros, **given})[0])
            parts = (_contribution(model, component, variables[v], x) for v, x in given.items())
            return agree(_columns(found), sum(parts, offset))
        except _MISFITS:
            return False

    if not is_right({}):  # no coefficient is to blame, so the fault is in a shape or an offset
        suspects = [*component.group_specific_terms.values(), *component.offset_terms.values()]
        return [name_of(term) for term in suspects or terms]
    # One term at a time, so that a term in large units cannot hide the fault of another.
    return [variable.name for variable, value in values.items() if not is_right({variable: value})]


def _squared(output: Tensor, variables: Mapping[Tensor, Any], n_rows: int) -> list[str]:
    """The names of the terms that the graph spreads over a matrix of rows by rows."""
    steps = ancestors([output], blockers=list(variables))
    squares = [
        step
        for step in steps
        if step.owner and step not in variables and _shape(step).count(n_rows) > 1
    ]
    above = set(ancestors(squares, blockers=list(variables)))
    return [variable.name for variable in variables if variable in above]


def _shape(variable: Tensor) -> tuple[int | None, ...]:
    return tuple(getattr(variable.type, "shape", ()))


def _contribution(model: Any, component: Any, term: Any, value: Array) -> Array:
    """What a term adds to the predictor: a row per observation, and a column per response level."""
    if term is component.intercept_term:
        return value.reshape(1, -1)
    if any(term is smooth for smooth in component.hsgp_terms.values()):
        return _columns(value)  # its variable is the contribution itself
    design = term.data if term.data.ndim == 2 else _columns(term.data)  # which may be sparse
    is_common = any(term is common for common in component.common_terms.values())
    if is_common and component.intercept_term and model.center_predictors:
        design = design - design.mean(axis=0)
    return np.asarray(design @ value.reshape(design.shape[1], -1))


def _columns(values: Any) -> Array:
    array = np.atleast_1d(np.asarray(values))
    return array.reshape(len(array), -1)
