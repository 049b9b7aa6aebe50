"""Checking the likelihood that Bambi built against the left side of its formula."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm

from marglik import compat
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.bambi_terms import agree, distribution_of, function_of, name_of, trial_values
from marglik.frontend.graph.distributions import is_discrete
from marglik.frontend.graph.numpy_mode import without_compiler


def refuse_other_likelihood(model: Any) -> None:
    """Refuse a built model that reads its response otherwise than the formula says."""
    built, response = model.backend.model, compat.bambi_response(model)
    rv, table = built[name_of(response)], np.asarray(response.data)
    if response.is_censored and table.shape[1] > 2:
        raise EvidenceError(
            f"Bambi does not build interval censoring: in {response.name!r} it takes the upper "
            "ends for the status. Write censored(y, status) if every status is 'left', 'right' "
            "or 'none'; otherwise write the model in PyMC."
        )
    if table.dtype.kind == "f" and is_discrete(built, rv):
        _refuse_fractions(response, table)
    if response.is_weighted and not _is_weighted_family(model, rv, table):
        raise EvidenceError(
            f"With {response.name!r}, Bambi gives the {model.family.name} family its parameters "
            "in the wrong places, so the evidence would be that of another model; repeat each row "
            "as often as its weight says, or write the model in PyMC."
        )


def _refuse_fractions(response: Any, table: Array) -> None:
    """Refuse counts, and bounds on counts, that are not whole. Weights may be any number."""
    is_bounded = response.is_truncated or response.is_constrained
    counts = table[:, 0] if is_bounded or response.is_weighted else table
    if len(odd := _fractions(counts)):
        raise EvidenceError(
            f"The response has the value {odd[0]:g}, which this family would cut to a whole "
            "number; pass counts, or choose another family."
        )
    if is_bounded and len(odd := _fractions(table[:, 1:])):
        raise EvidenceError(
            f"{response.name!r} has the bound {odd[0]:g}, and PyMC truncates counts rightly only "
            "at whole numbers; give the least and the greatest count that can be observed."
        )


def _fractions(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    return finite[finite % 1 > 0]


def _is_weighted_family(model: Any, rv: Any, table: Array) -> bool:
    """Whether each row's log density is its weight times that of the family."""
    built, family = model.backend.model, model.family
    if (distribution := distribution_of(family.likelihood)) is None:
        return True
    constant, predicted = compat.bambi_parameters(model)
    parameters = {part.name: model.backend.components[part.name].output for part in constant}
    parameters |= {part.name: built[name_of(part)] for part in predicted}
    variables = [value for value in parameters.values() if hasattr(value, "owner")]
    if hasattr(family, "transform_backend_kwargs"):
        parameters = family.transform_backend_kwargs({**parameters, "observed": table})
        del parameters["observed"]
    values, weights = table.T
    with without_compiler():
        plain = distribution.dist(**parameters)
        graphs = [pm.logp(x, values.astype(x.dtype), warn_rvs=False) for x in (rv, plain)]
    found, unweighted = function_of(variables, graphs)(trial_values(built, variables))
    counted = weights > 0
    return agree(found[counted], weights[counted] * unweighted[counted])
