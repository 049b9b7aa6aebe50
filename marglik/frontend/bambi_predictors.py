"""Checking the linear predictors that Bambi built against its own design matrices.

A predictor is linear in its coefficients. It is therefore right everywhere if, term by term, it is
right at arbitrary values of them.
"""

from __future__ import annotations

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
                "(a:b|g), or as a column of 0 and 1 for each level of a factor, and name those "
                "columns in the formula; or write the model in PyMC."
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
    variables = [built[name_of(term)] for term in terms]
    n_rows = len(compat.bambi_response(model).data)
    if n_rows > MOST_SQUARED_ROWS and (squared := _squared(output, variables, n_rows)):
        return squared

    values = trial_values(built, variables)
    zeros = {variable: np.zeros_like(value) for variable, value in values.items()}
    predictor = function_of(variables, [output])
    offset = sum((_columns(term.data) for term in component.offset_terms.values()), np.zeros(1))
    try:
        baseline = _columns(predictor(zeros)[0])
    except _MISFITS:
        baseline = None
    if baseline is None or not agree(baseline, offset):  # then no single term can be tried
        suspects = [*component.group_specific_terms.values(), *component.offset_terms.values()]
        return [name_of(term) for term in suspects or terms]
    designs = _designs(model, component)

    def is_right(variable: Tensor) -> bool:
        """Terms are tried one at a time, so that one in large units hides no fault of another."""
        value, design = values[variable], designs.get(variable.name)
        try:
            # A Gaussian process has no design matrix: its variable is its contribution.
            expected = value if design is None else design @ value.reshape(design.shape[1], -1)
            found = _columns(predictor(zeros | {variable: value})[0])
            with np.errstate(invalid="ignore"):  # an offset of log(0) leaves nothing to compare
                change = np.where(np.isfinite(baseline), found - baseline, _columns(expected))
        except _MISFITS:
            return False
        return agree(change, _columns(expected))

    return [variable.name for variable in variables if not is_right(variable)]


def _squared(output: Tensor, variables: list[Tensor], n_rows: int) -> list[str]:
    """The names of the terms that the graph spreads over a matrix of rows by rows."""
    steps = ancestors([output], blockers=variables)
    squares = [
        step
        for step in steps
        if step.owner and step not in variables and _shape(step).count(n_rows) > 1
    ]
    above = set(ancestors(squares, blockers=variables))
    return [variable.name for variable in variables if variable in above]


def _shape(variable: Tensor) -> tuple[int | None, ...]:
    return tuple(getattr(variable.type, "shape", ()))


def _designs(model: Any, component: Any) -> dict[str, Any]:
    """Each term's columns of the design matrix, by name. Those of a group term may be sparse."""
    designs = {name_of(term): _columns(term.data) for term in component.common_terms.values()}
    if designs and component.intercept_term and model.center_predictors:
        # As one matrix, float32 columns are rounded just as Bambi rounds them.
        whole = np.column_stack(list(designs.values()))
        ends = np.cumsum([design.shape[1] for design in designs.values()])
        designs = dict(zip(designs, np.hsplit(whole - whole.mean(axis=0), ends[:-1]), strict=True))
    if component.intercept_term:
        designs[name_of(component.intercept_term)] = np.ones((1, 1))
    for term in component.group_specific_terms.values():
        designs[name_of(term)] = term.data if term.data.ndim == 2 else _columns(term.data)
    return designs


def _columns(values: Any) -> Array:
    array = np.atleast_1d(np.asarray(values))
    return array.reshape(len(array), -1)
