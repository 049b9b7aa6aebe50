"""Explaining why Bambi's default priors, which it scales by the data, are sometimes undefined."""

from __future__ import annotations

from typing import Any

import numpy as np

from marglik import compat
from marglik.errors import EvidenceError, quoted
from marglik.frontend.bambi_terms import is_prior, parts_with_priors


def refuse_undefined_priors(model: Any) -> None:
    """Refuse priors whose mean or scale is NaN or infinite, or whose scale is 0, with the cause."""
    if not (undefined := [part for part in parts_with_priors(model) if _is_undefined(part.prior)]):
        return
    names = quoted(part.name for part in undefined)
    causes = [_in_response(model), *map(_in_columns, undefined)] if model.auto_scale else []
    if cause := next(filter(None, causes), None):
        raise EvidenceError(
            f"Bambi scales its default priors by the data, and those of {names} came out NaN, "
            f"infinite or of no width, because {cause} give those priors yourself with "
            "bambi.Model(..., priors=...)."
        )
    raise EvidenceError(
        f"The prior of {names} has a mean or a scale that is NaN or infinite, or a scale that is "
        "not positive; give finite numbers in bambi.Model(..., priors=...)."
    )


def _is_undefined(prior: Any) -> bool:
    numbers = {key: x for key, x in prior.args.items() if isinstance(x, np.ndarray)}
    mean, scale = numbers.get("mu", 0.0), numbers.get("sigma", 1.0)
    is_defined = np.isfinite(mean).all() and np.isfinite(scale).all() and np.all(scale > 0)
    return not is_defined or any(map(_is_undefined, filter(is_prior, prior.args.values())))


def _in_response(model: Any) -> str | None:
    """If Bambi found no mean and sd of the response, the cause and a remedy, as text.

    The caller ends the sentence with the remedy that always applies, which is to give the priors.
    """
    response = compat.bambi_response(model)
    if np.isfinite(model.scaler.response_std) and model.scaler.response_std > 0:
        return None
    values = np.asarray(response.data, dtype=float).reshape(len(response.data), -1)
    if not np.isfinite(values[:, 0]).all():
        return f"the response {response.name!r} has values that are not finite; drop those rows, or"
    if np.isfinite(values).all():
        return f"the response {response.name!r} is constant; check that it is the right column, or"
    # A second bound is no remedy, since Bambi would scale the priors by the bounds.
    return (
        f"{response.name!r} is truncated on one side only, and Bambi takes its infinite bound for "
        "data;"
    )


def _in_columns(part: Any) -> str | None:
    """The cause and its remedy, if Bambi found no sd of one of a term's columns."""
    if getattr(part, "kind", "intercept") == "intercept":
        return None
    term = getattr(part.term, "expr", part.term)  # of a group term, what is left of the bar
    columns = np.asarray(term.data, dtype=float).reshape(len(term.data), -1).T
    labels = term.labels if len(term.labels or ()) == len(columns) else [term.name] * len(columns)
    for label, column in zip(labels, columns, strict=True):
        if not np.isfinite(column).all():
            return f"{label!r} has values that are not finite; drop those rows, or"
        if part.categorical and not column.any():
            return (
                f"the cell {label!r} is empty: no row has that level or combination of levels; "
                f"merge or drop levels, leave {part.name!r} out of the formula, or"
            )
        if column.min() == column.max():
            return f"the column {label!r} is constant; leave {part.name!r} out of the formula, or"
    return None
