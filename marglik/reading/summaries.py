"""Rows of totals and means, which a spreadsheet holds among its observations."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.reading.numerals import NUMBER

# These labels are enough by themselves. "Average" is also a grade, and "SD" also a state.
_WORDS = ("total", "totals", "sum", "mean", "avg", "median")
_GRADES = r"^(?:poor|bad|fair|good|excellent|low|high|small|large|(?:above|below) average)$"
_LAST_ROWS = 8  # A block of summaries under a table is seldom longer.
_ROWS_COMPARED = 200  # So many rows show what a column's cells look like.
_ROUNDING = 1e-9  # Two programs' sums of the same numbers differ by less than this share.
_FEWEST_ABOVE = 3  # A sum of fewer numbers too often equals the next one by chance.

# Each statistic of a column, with the words that announce it.
_STATISTICS: dict[str, tuple[Callable[..., Any], str]] = {
    "mean": (np.mean, "mean|average|avg"),
    "total": (np.sum, "sum|total"),
    "standard deviation": (partial(np.std, ddof=1), "sd|std|stdev|stddev|deviation"),
    "population standard deviation": (np.std, "sd|std|stdev|stddev|deviation"),
    "standard error": (stats.sem, "se|sem|error"),
    "variance": (partial(np.var, ddof=1), "var|variance"),
    "median": (np.median, "median"),
    "minimum": (np.min, "min|minimum"),
    "maximum": (np.max, "max|maximum"),
}
_OBSERVABLE = ("median", "minimum", "maximum")  # Observations often equal these.
# A row that equals a statistic is refused if an observation would seldom do so by chance.
# This limit applies if the row's place or its looks set it apart from the others.
_CHANCE_IF_APART = 0.05
# This limit applies if the row is the last one and has a name of its own, as all rows may.
_CHANCE_IF_NAMED = 0.003
# This limit applies if nothing but the row's numbers suggests a summary.
_CHANCE_OTHERWISE = 1e-5


def refuse_summaries(values: pd.DataFrame, cells: pd.DataFrame, after_blank: Sequence[int]) -> None:
    """Refuse a summary among the complete rows of `values`.

    `cells` has every column, and `after_blank` has the rows that follow an empty one.
    """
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
    for row, statistic in _statistics(values[complete].select_dtypes("number"), cells, after_blank):
        raise EvidenceError(
            f"Data row {row} is the {statistic} of the rows above; delete it, or move it to the "
            "top if it is an observation."
        )


def _statistics(
    numbers: pd.DataFrame, cells: pd.DataFrame, after_blank: Sequence[int]
) -> Iterator[tuple[int, str]]:
    """The last rows whose numbers are all one statistic of their columns, with its name."""
    if numbers.empty:
        return
    table, n = numbers.to_numpy(float), len(numbers)
    texts = cells.loc[numbers.index].astype(str).to_numpy(object)
    # Blank lines between all rows or between many groups set nothing apart.
    gaps = [row for row in after_blank if row > 1]
    under_gap = numbers.index >= (gaps[0] if 0 < len(gaps) <= 2 else np.inf)
    end = None  # of the observations, once a row has been set apart from them
    for i in range(max(n - _LAST_ROWS, 2), n):
        words = " ".join(filter(_is_label, texts[i])).casefold()
        is_apart = under_gap[i] or _looks_different(texts[: end or i], texts[i])
        if is_apart:
            most = _CHANCE_IF_APART
        else:
            is_named = any(_is_label(x) and x not in texts[:i, j] for j, x in enumerate(texts[i]))
            most = _CHANCE_IF_NAMED / (n - i) ** 2 if is_named else _CHANCE_OTHERWISE
        for name, (statistic, announcing) in _STATISTICS.items():
            is_announced = re.search(rf"\b({announcing})\b", words) and not any(
                _is_label(x) and x in texts[:i, j] for j, x in enumerate(texts[i])
            )
            if is_announced or (name not in _OBSERVABLE and (is_apart or i >= _FEWEST_ABOVE)):
                chance = min(_chance(table[:k], table[i], statistic) for k in {end or i, i})
                if chance <= (1 if is_announced else most):
                    yield numbers.index[i], name
        end = (end or i) if is_apart else None


def _is_label(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not NUMBER.fullmatch(cell)


def _looks_different(above: Array, row: Array) -> bool:
    """Whether some cell is of a sort that its column does not otherwise hold."""
    for column, cell in zip(above[-_ROWS_COMPARED:].T, row, strict=True):
        if cell in column:
            continue
        labels = list(filter(_is_label, column))
        if not cell and len(labels) == len(column):
            return True
        # A label stands out among numbers, among levels that recur, and among far shorter names.
        if _is_label(cell) and (
            2 * len(set(labels)) <= len(labels) or len(cell) > 2 * max(map(len, labels))
        ):
            return True
    return False


def _chance(above: Array, row: Array, statistic: Callable[..., Array]) -> float:
    """Roughly how often an observation would come as close to the statistic in every column.

    It is infinite unless each number is the statistic, rounded to the digits that the number shows.
    """
    gaps, units = np.abs(row - statistic(above, axis=0)), _last_digits(row)
    spreads = above.std(axis=0, ddof=1)
    if not spreads.any() or np.any(gaps > units / 2 + _ROUNDING * np.abs(row)):
        return np.inf
    # A mean of rounded numbers moves in steps, so it hits a number exactly with some chance.
    steps = _last_digits(above[-_ROWS_COMPARED:]).min(axis=0)
    windows = np.maximum(2 * gaps, np.minimum(steps, units) / len(above))
    varied = spreads > 0
    return float(np.minimum(windows[varied] / (np.sqrt(2 * np.pi) * spreads[varied]), 1).prod())


def _last_digits(numbers: Array) -> Array:
    """The place value of each number's last decimal, or 1 for a whole number."""
    decimals = [len(np.format_float_positional(x).partition(".")[2]) for x in numbers.flat]
    return 10.0 ** -np.reshape(decimals, numbers.shape)


def _summary_labels(cells: pd.DataFrame) -> pd.Series:
    """The first filled cell of each row, where that calls the row a summary."""
    first = cells.values[np.arange(len(cells)), (cells.values != "").argmax(axis=1)]
    labels = pd.Series(list(map(str, first)), cells.index, dtype=object)
    words = labels.str.casefold().str.rstrip(": ")
    is_last = labels.index.isin(labels.index[-_LAST_ROWS:])
    # Excel's subtotals are called "Oslo Total" and the like, and stand anywhere.
    # "Average" is an observation's grade if other grades stand beside it, or if it is in the midst
    # of labelled rows. Its numbers may still show it to be a mean.
    is_grade = words.str.contains(_GRADES).any() or (
        _is_label(labels.iloc[0]) and words.iloc[-1] != "average"
    )
    named = (
        words.isin(_WORDS if is_grade else (*_WORDS, "average")) & is_last
    ) | words.str.endswith(" total")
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
