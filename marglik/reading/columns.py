"""Named columns from a user's file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from marglik.errors import EvidenceError
from marglik.reading import numerals
from marglik.reading.header import position, titles_of
from marglik.reading.sources import Options, read_cells
from marglik.reading.summaries import refuse_summaries

_ROWS_SEARCHED = 1000  # A file with decimal commas shows one well within this many rows.


@dataclass(frozen=True)
class Columns:
    """The complete rows under the file's titles, the other rows' numbers, and any assumptions."""

    x: pd.Series
    y: pd.Series
    incomplete: list[int]
    notes: list[str]


@dataclass(frozen=True)
class Named:
    """The named `columns` under the file's own titles, and the `body` of all its columns.

    Both are indexed by the number of the data row, as are the rows `after_blank` ones.
    """

    columns: list[pd.Series]
    body: pd.DataFrame
    notes: list[str]
    decimal: str | None
    after_blank: tuple[int, ...]

    def numbers(self, column: pd.Series) -> pd.Series:
        """One of the columns as floats, with NaN for a missing value."""
        return numerals.numbers(column, self.decimal, self._has_decimal_commas)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        cells = self.body.values[:_ROWS_SEARCHED].flat
        with_commas = {x for x in cells if isinstance(x, str) and "," in x}
        return numerals.has_decimal_commas(pd.Series(list(with_commas), dtype=object))


def read_columns(file: str, x: str, y: str, **options: Any) -> Columns:
    """Read the columns `x` and `y` of a text file, an ``.xlsx`` file, or stdin for ``"-"``."""
    named = read_named(file, (x, y), Options(**options))
    if named.columns[0].name == named.columns[1].name:
        raise EvidenceError(f"--x and --y are both {x!r}; name two different columns.")
    first, second = map(named.numbers, named.columns)
    refuse_summaries(pd.concat([first, second], axis=1), named.body, named.after_blank)
    complete = first.notna() & second.notna()
    return Columns(first[complete], second[complete], list(first.index[~complete]), named.notes)


def read_named(file: str, names: Sequence[str], options: Options) -> Named:
    """The cells of the named columns, without the remarks under the table."""
    cells = read_cells(file, names, options)
    header = titles_of(cells.frame.iloc[0], names)
    body, notes = cells.frame.iloc[1:], cells.notes
    places = [position(name, header, cells.layout) for name in names]
    end = len(body)
    while end > 1 and sum(map(bool, header)) > 1 and _is_remark(body.iloc[end - 1]):
        end -= 1
    if end < len(body):
        first = "".join(body.iloc[end])[:40]
        notes = [*notes, f"The text under the table, from {first!r} on, was left unread."]
    body = body.iloc[:end]
    columns = [body.iloc[:, i].rename(header[i]) for i in places]
    return Named(columns, body, notes, options.decimal, cells.after_blank)


def left_out(incomplete: Sequence[int], n_kept: int) -> list[str]:
    """A note on the rows that lack a value, if there are any."""
    listed = ", ".join(map(str, incomplete[:10])) + ", …" * (len(incomplete) > 10)
    note = (
        f"Left out {len(incomplete)} of {len(incomplete) + n_kept} rows for a missing value "
        f"(data rows: {listed})."
    )
    return [note] if incomplete else []


def _is_remark(row: pd.Series) -> bool:
    """Whether the row has only one cell, which is text that is no number."""
    filled = row[row != ""]
    is_text = len(filled) == 1 and isinstance(filled.iloc[0], str)
    return is_text and not numerals.looks_numeric(filled).any()
