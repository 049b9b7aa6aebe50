"""Rows of totals and means, which a spreadsheet holds among its observations."""

from __future__ import annotations

import numpy as np
import pandas as pd

from marglik.errors import EvidenceError

_WORDS = ("total", "totals", "sum", "mean", "average", "avg", "median")
_LAST_ROWS = 8  # A block of summaries under a table is seldom longer.
_FEWEST_ABOVE = 3  # A sum of fewer numbers too often equals the next one by chance.


def refuse_summaries(values: pd.DataFrame, cells: pd.DataFrame) -> None:
    """Refuse a summary among the complete rows of `values`. `cells` has every column."""
    complete = values.notna().all(axis=1)
    if len(values) > _FEWEST_ABOVE and complete.iloc[-1] and _ends_in_totals(values):
        raise EvidenceError(
            f"Data row {values.index[-1]} is the total of the rows above; delete it, or move it up "
            "if it is an observation."
        )
    labels = _summary_labels(cells)
    if len(labels := labels[complete[labels.index]]):
        raise EvidenceError(
            f"Data row {labels.index[0]} is labelled {labels.iloc[0]!r}, so it seems to sum up "
            "other rows; delete it, or label it otherwise if it is an observation."
        )


def _summary_labels(cells: pd.DataFrame) -> pd.Series:
    """The first filled cell of each row, where that calls the row a summary."""
    first = cells.values[np.arange(len(cells)), (cells.values != "").argmax(axis=1)]
    labels = pd.Series(list(map(str, first)), cells.index, dtype=object)
    words = labels.str.casefold().str.rstrip(": ")
    is_last = labels.index.isin(labels.index[-_LAST_ROWS:])
    # Excel's subtotals are called "Oslo Total" and the like, and stand anywhere.
    named = (words.isin(_WORDS) & is_last) | words.str.endswith(" total")
    # A word that recurs is a level of its column.
    return labels[(named & ~words.duplicated(keep=False)) | (words == "subtotal")]


def _ends_in_totals(values: pd.DataFrame) -> bool:
    """Whether every number in the last row is the sum of its column, and not by chance.

    One sum could be chance, as among zeros and ones. So it takes a second, a new label, or a
    column of varied positive numbers, whose sum is far above any one of them.
    """
    numbers = values.select_dtypes("number")
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    if numbers.empty or not np.allclose(last, above.sum(), rtol=1e-6, atol=0):
        return False
    labels = values.select_dtypes(exclude="number")
    is_new = any(not column.duplicated().iloc[-1] for _, column in labels.items())
    is_varied = ((above.min() >= 0) & (above.nunique() > _FEWEST_ABOVE + 1)).all()
    return len(last) > 1 or is_new or bool(is_varied)
