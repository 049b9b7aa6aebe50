"""Two columns of numbers from a user's file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marglik.cli.header import position
from marglik.cli.sources import MAX_ROWS, read_cells
from marglik.errors import EvidenceError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")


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
    cells = read_cells(file, (x, y), sep, encoding, skip_rows)
    cells = cells[(cells != "").any(axis=1)].reset_index(drop=True)
    if len(cells) > MAX_ROWS + 1:
        raise EvidenceError(f"{file} has over {MAX_ROWS:,} rows, the limit; pass a random sample.")
    if len(cells) < 2:
        raise EvidenceError(f"{file} has no rows of data; it needs a header and then the rows.")
    header = list(map(str, cells.iloc[0]))
    positions = [position(name, header) for name in (x, y)]
    if positions[0] == positions[1]:
        raise EvidenceError(f"--x and --y are both {x!r}; name two different columns.")
    first, second = (_numbers(cells.iloc[1:, i].rename(header[i]), decimal) for i in positions)
    complete = first.notna() & second.notna()
    if complete.sum() > 3 and all(_ends_in_total(column) for column in (first, second)):
        raise EvidenceError(
            f"Data row {len(first)} is the total of the rows above; delete it, or move it up if "
            "it is an observation."
        )
    return Columns(first[complete], second[complete], list(first.index[~complete]))


def _numbers(column: pd.Series, decimal: str | None) -> pd.Series:
    """The column as floats. A workbook's typed numbers have no decimal mark to interpret."""
    typed = column.map(type).isin([int, float])
    return column.where(typed, _parsed(column[~typed].map(str).astype(str), decimal)).astype(float)


def _parsed(text: pd.Series, decimal: str | None) -> pd.Series:
    """Text as floats, with NaN for a missing value. Anything else is refused."""
    plain = text.str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))  # so a point is no number
    numbers = pd.to_numeric(plain, errors="coerce").astype(float)
    wrong = text[~np.isfinite(numbers) & ~text.str.casefold().isin(_MISSING)]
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
    return numbers


def _ends_in_total(column: pd.Series) -> bool:
    return bool(np.isclose(column.iloc[-1], column.iloc[:-1].sum(), rtol=1e-6, atol=0))
