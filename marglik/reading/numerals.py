"""The numbers in a column of text, whichever decimal mark it uses."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from marglik.errors import EvidenceError

MISSING = ("", ".", "na", "<na>", "n/a", "#n/a", "nan", "null", "none")
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")

# Typeset minus signs, full-width characters and narrow spaces become their ASCII twins.
_TO_ASCII = str.maketrans("−０１２３４５６７８９－＋．\u00a0\u202f’", "-0123456789-+.  '")
_SWAP_MARKS = str.maketrans(",.", ".,")
# This pattern matches a number whose thousands are separated, such as 1,234,567.8.
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+|(?:'\d{3})+)(?:\.\d*)?"
# Numbers within this factor of each other would have a hundredfold gap if some were thousands.
_SAME_SCALE = 10


def looks_numeric(text: pd.Series) -> pd.Series:
    """Whether each cell is a number under either decimal mark."""
    return _read(text, ".").notna() | _read(text, ",").notna()


def has_decimal_commas(text: pd.Series) -> bool:
    """Whether some cell is a number only if its comma is a decimal mark."""
    text = text[text.str.contains(",", regex=False)]
    return bool((_read(text, ",").notna() & _read(text, ".").isna()).any())


def numbers(column: pd.Series, decimal: str | None, commas_in_file: bool) -> pd.Series:
    """The column as floats, with NaN for a missing value. Anything else is refused.

    Without a `decimal` mark, the column must show its own. `commas_in_file` tells whether any
    column has decimal commas. A workbook's typed numbers have no mark to interpret.
    """
    typed = column.map(type).isin([int, float])
    text = column[~typed].map(str).astype(object)
    text = text[~text.str.casefold().isin(MISSING)]
    mark = decimal or ("," if has_decimal_commas(text) else ".")
    values = _read(text, mark)
    if values.isna().any():
        raise _no_number(text, values.isna().idxmax(), mark, decimal is not None)
    if decimal is None:
        _refuse_ambiguous(text, commas_in_file)
    return column.where(typed, values.reindex(column.index)).astype(float)


def _read(text: pd.Series, mark: str) -> pd.Series:
    """Each cell's finite value under this decimal mark, or NaN. The other mark groups thousands."""
    plain = text.astype(object).str.translate(_TO_ASCII)
    if mark == ",":
        plain = plain.str.translate(_SWAP_MARKS)
    grouped = plain.str.fullmatch(_GROUPED).astype(bool)
    plain = plain.mask(grouped, plain[grouped].str.replace("[, ']", "", regex=True))
    values = pd.to_numeric(plain, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def _refuse_ambiguous(text: pd.Series, commas_in_file: bool) -> None:
    """A column such as 1,200 and 3,450 is numbers under both marks, a thousand times apart."""
    with_point, with_comma = _read(text, "."), _read(text, ",")
    differing = text[with_point != with_comma]
    if with_point.isna().any() or with_comma.isna().any() or differing.empty:
        return
    row, value = differing.index[0], differing.iloc[0]
    # Three decimals after a point are usual, so only a sign of thousands puts them in doubt.
    # A whole number of three digits is one, unless it lies among the others as decimals.
    hundreds = text.str.fullmatch(r"-?\d{3}").astype(bool)
    sizes = with_point[hundreds | (with_point != with_comma)].abs()
    has_outsiders = hundreds.any() and sizes.max() >= _SAME_SCALE * sizes.min()
    if differing.str.contains(",").any() or has_outsiders or commas_in_file:
        raise EvidenceError(
            f"Column {text.name!r} has {value!r} in data row {row}, whose mark may separate "
            "thousands or decimals; pass --decimal . if this file has decimal points, or "
            "--decimal , if it has decimal commas."
        )


def _no_number(text: pd.Series, row: int, mark: str, is_given: bool) -> EvidenceError:
    value, other = text[row], mark.translate(_SWAP_MARKS)
    if _read(text[[row]], other).notna().all():
        way_out = "write the whole column with one decimal mark"
        if is_given:
            way_out = f"leave out --decimal {mark} or {way_out}"
    elif re.search(r"\d", value) and not value.startswith("#"):
        way_out = "write a plain number such as -12.5, and remove any units"
    else:
        way_out = "correct it, empty the cell, or delete the row if it holds units or a remark"
    return EvidenceError(
        f"Column {text.name!r} has {value[:40]!r} in data row {row}, which is not a finite number "
        f"with the decimal mark {mark!r}; {way_out}."
    )
