"""Named columns from a user's file, and the numbers in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from marglik.cli.header import position
from marglik.cli.sources import MAX_ROWS, read_cells
from marglik.errors import EvidenceError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")


@dataclass(frozen=True)
class Columns:
    """The complete rows, under the file's own names, and the numbers of the other data rows."""

    x: pd.Series
    y: pd.Series
    incomplete: list[int]


def read_columns(
    file: str,
    x: str,
    y: str,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
) -> Columns:
    """Read the columns `x` and `y` of a text file, an ``.xlsx`` file, or stdin for ``"-"``."""
    cells = read_named(file, (x, y), sep=sep, encoding=encoding, skip_rows=skip_rows)
    if cells[0].name == cells[1].name:
        raise EvidenceError(f"--x and --y are both {x!r}; name two different columns.")
    first, second = (numbers(column, decimal) for column in cells)
    complete = first.notna() & second.notna()
    if complete.sum() > 3 and all(ends_in_total(column) for column in (first, second)):
        raise EvidenceError(
            f"Data row {len(first)} is the total of the rows above; delete it, or move it up if "
            "it is an observation."
        )
    return Columns(first[complete], second[complete], list(first.index[~complete]))


def read_named(
    file: str, names: Sequence[str], *, sep: str | None, encoding: str, skip_rows: int
) -> list[pd.Series]:
    """Each column's cells under the file's own title for it, by the number of the data row."""
    cells = read_cells(file, names, sep, encoding, skip_rows)
    cells = cells[(cells != "").any(axis=1)].reset_index(drop=True)
    if len(cells) > MAX_ROWS + 1:
        raise EvidenceError(f"{file} has over {MAX_ROWS:,} rows, the limit; pass a random sample.")
    if len(cells) < 2:
        raise EvidenceError(f"{file} has no rows of data; it needs a header and then the rows.")
    header = list(map(str, cells.iloc[0]))
    return [cells.iloc[1:, i].rename(header[i]) for i in (position(name, header) for name in names)]


def left_out(incomplete: Sequence[int], n_kept: int) -> list[str]:
    """A note on the rows that lack a value, if there are any."""
    listed = ", ".join(map(str, incomplete[:10])) + ", …" * (len(incomplete) > 10)
    note = (
        f"Left out {len(incomplete)} of {len(incomplete) + n_kept} rows for a missing value "
        f"(data rows: {listed})."
    )
    return [note] if incomplete else []


def numbers(column: pd.Series, decimal: str | None) -> pd.Series:
    """The column as floats. A workbook's typed numbers have no decimal mark to interpret."""
    typed = column.map(type).isin([int, float])
    return column.where(typed, _parsed(column[~typed].map(str).astype(str), decimal)).astype(float)


def _parsed(text: pd.Series, decimal: str | None) -> pd.Series:
    """Text as floats, with NaN for a missing value. Anything else is refused."""
    plain = text.str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))  # so a point is no number
    values = pd.to_numeric(plain, errors="coerce").astype(float)
    wrong = text[~np.isfinite(values) & ~text.str.casefold().isin(MISSING)]
    if len(wrong):
        row, value = wrong.index[0], wrong.iloc[0]
        way_out = "correct it, or leave the cell empty"
        if decimal != "," and "," in value:
            way_out = "pass --decimal , for decimal commas, and remove any thousands separators"
        elif decimal == "," and "." in value:
            way_out = "drop --decimal for decimal points, and remove any thousands separators"
        raise EvidenceError(
            f"Column {text.name!r} has {value[:40]!r} in data row {row}, which is not a finite "
            f"number; {way_out}."
        )
    dotted = text[plain.str.contains(".", regex=False)]
    thousands = len(dotted) and dotted.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all()
    if decimal is None and thousands and plain.str.fullmatch(r"-?\d{3}").any():
        raise EvidenceError(
            f"Column {text.name!r} has {dotted.iloc[0]!r} in data row {dotted.index[0]}, whose "
            "point may separate thousands; remove such points, or pass --decimal . if it does not."
        )
    return values


def ends_in_total(column: pd.Series) -> bool:
    """Whether the last number is the sum of the others."""
    return bool(np.isclose(column.iloc[-1], column.iloc[:-1].sum(), rtol=1e-6, atol=0))
