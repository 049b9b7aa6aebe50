"""Which columns a formula reads. It imports nothing of PyMC, so that a slip is reported at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from marglik import extras
from marglik.errors import EvidenceError

_AS_LABELS = ("C", "S", "T")  # formulae's functions that make levels of a column
_NO_COLUMNS = ("", "Sum", "Treatment")  # what it calls a number, and its codings


def columns_of(formulas: Sequence[str]) -> tuple[list[str], set[str]]:
    """Every column, the response first; and those that are used only as labels."""
    models = [described(formula) for formula in formulas]
    if len({model.response.term.name for model in models}) > 1:
        raise EvidenceError(
            "The formulas have different responses, so their evidences cannot be compared; give "
            "each the same left side."
        )
    values, labels = set[str](), set[str]()
    for model in models:
        parts = [term.expr for term in model.group_terms] + model.common_terms
        for part in (x for term in parts for x in getattr(term, "components", ())):
            callee = getattr(getattr(part, "call", None), "callee", None)
            (labels if callee in _AS_LABELS else values).update(part.var_names)
        labels.update(*(term.factor.var_names for term in model.group_terms))
    response = models[0].response.var_names
    every = [*sorted(response), *sorted((values | labels) - response)]
    columns = [name for name in every if name not in _NO_COLUMNS and not name.startswith("np.")]
    return columns, labels - values - response


def described(formula: str) -> Any:
    """Its response and terms, as the package formulae parses them."""
    extras.require("bambi", "--formula")
    from formulae import model_description

    way_out = "write it like 'y ~ x + (1|g)', with `backticks` around a name that is not one word"
    try:
        model = model_description(formula)
    except Exception as error:  # the parser has no common class of error
        raise EvidenceError(f"Cannot read the formula {formula!r} ({error}); {way_out}.") from error
    if getattr(model, "response", None) is None:
        raise EvidenceError(f"The formula {formula!r} has no response; {way_out}.")
    return model
