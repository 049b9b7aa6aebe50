"""Which columns formulas read. It imports nothing of PyMC, so that a slip is reported at once."""

from __future__ import annotations

from collections.abc import Sequence

from marglik.errors import EvidenceError
from marglik.parsing import parse


def columns_of(formulas: Sequence[str]) -> tuple[list[str], set[str]]:
    """Every column, the response first; and those that are used only as labels."""
    parsed = list(map(parse, formulas))
    if len({(each.response, each.success) for each in parsed}) > 1:
        raise EvidenceError(
            "The formulas have different responses, so their evidences cannot be compared; give "
            "each the same left side."
        )
    uses = {use for each in parsed for use in each.uses()}
    labels, values = ({name for name, as_labels in uses if as_labels is x} for x in (True, False))
    response = parsed[0].columns([parsed[0].response])
    return [*sorted(response), *sorted((values | labels) - response)], labels - values - response
