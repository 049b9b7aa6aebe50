"""A user's own data, model family and methods, for the studies that take them."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pymc as pm

from marglik import inputs
from marglik.errors import EvidenceError, quoted
from marglik.reading.columns import left_out
from marglik.reading.table import read_rows
from marglik.results.paths import path_of

Family: TypeAlias = Callable[..., pm.Model]


@dataclass(frozen=True, eq=False)
class Research:
    """What the user brought. Whatever is None is left to the study.

    Attributes
    ----------
    table
        The predictors' columns, followed by the response's. All are numbers.
    methods
        As in `sweep`.
    notes
        What was assumed or left out in reading the data.
    """

    table: pd.DataFrame | None = None
    family: Family | None = None
    methods: Any = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        data: Any,
        x: str | Iterable[str] | None,
        y: str | None,
        family: Family | str | None,
        methods: Any,
        reading: Mapping[str, Any],
    ) -> Research:
        """Check a user's arguments, and read the file that `data` names unless it is a table."""
        family = _imported(family) if isinstance(family, str) else family
        if not (family is None or callable(family)):
            raise EvidenceError(f"family is {family!r}; pass a function that returns a pm.Model.")
        if data is None and x is None and y is None:
            return cls(None, family, methods)
        if data is None or not x or y is None:
            raise EvidenceError(
                "Your own data need all of --data FILE, --x COLUMNS and --y COLUMN; from Python, "
                "pass data, x and y."
            )
        names = [*([x] if isinstance(x, str) else x), y]
        if len(set(names)) < len(names):
            raise EvidenceError(f"The columns {quoted(names)} are not distinct; name each once.")
        table, notes = _complete_rows(data, names, reading)
        for name, column in table.items():
            if not pd.api.types.is_numeric_dtype(column):
                raise EvidenceError(f"Column {name!r} holds labels; code them as numbers first.")
            if column.nunique() < 2:
                raise EvidenceError(f"Column {name!r} is constant; choose one that varies.")
            inputs.finite(str(name), column)
        return cls(table.astype(float), family, methods, tuple(notes))


def _complete_rows(
    data: Any, names: list[str], reading: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows that have a value in each of the named columns, and notes on the reading."""
    if not isinstance(data, pd.DataFrame):
        rows = read_rows(str(path_of("data", data, "cars.csv")), names, (), **reading)
        return rows.frame, [*rows.notes, *left_out(rows.incomplete, len(rows.frame))]
    if unknown := [name for name in names if list(data.columns).count(name) != 1]:
        raise EvidenceError(
            f"The table has no single column {quoted(unknown)}; it has {quoted(data.columns)}."
        )
    table = data[names].reset_index(drop=True)
    complete = table.notna().all(axis=1)
    return table[complete], left_out(list(table.index[~complete] + 1), complete.sum())


def _imported(name: str) -> Any:
    """Import ``MODULE:FUNCTION``, looking in the current folder too, as ``python -m`` would."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise EvidenceError(
            f"Cannot import the family {name!r} ({error}); for the function waves in the file "
            "families.py of this folder, write families:waves."
        ) from error
