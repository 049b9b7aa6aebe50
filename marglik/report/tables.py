"""A table as cells, as text and as CSV."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cells(frame: pd.DataFrame, headings: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Every value as the reader sees it, with `headings` in place of the columns' names."""
    return _flat(frame).astype(object).map(_cell).rename(columns=headings or {})


def as_text(frame: pd.DataFrame, headings: Mapping[str, str] | None = None) -> str:
    """Aligned columns, never cut short."""
    return cells(frame, headings).to_string(index=False)


def as_csv(frame: pd.DataFrame) -> str:
    """All digits. Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    inert = _flat(frame).astype(object).map(_inert).rename(columns=_inert)
    return inert.to_csv(index=False, lineterminator="\n")


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=not any(frame.index.names))


def _cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return "–"
    if isinstance(value, Real):
        number = float(value)
        if number.is_integer() and abs(number) < 1e12:
            return f"{number:.0f}" if number else "0"
        return f"{number:.3f}" if 1e-3 <= abs(number) < 1e9 else f"{number:.1e}"
    return str(value)


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
