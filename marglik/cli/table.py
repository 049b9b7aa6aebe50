"""The columns that formulas name, as numbers or as labels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from marglik.cli.header import loosely
from marglik.cli.reading import MISSING, ends_in_total, numbers, read_named
from marglik.cli.sources import NUMBER
from marglik.errors import EvidenceError

_NO_LABEL = tuple(word for word in MISSING if word != "none")  # which is often a treatment


@dataclass(frozen=True)
class Rows:
    """The complete rows, under the formulas' names, and the numbers of the other data rows."""

    frame: pd.DataFrame
    incomplete: list[int]


def read_rows(
    file: str, names: Sequence[str], labels: Collection[str], *, decimal: str | None, **reading: Any
) -> Rows:
    """A column is numbers if most of its cells are, unless the formulas use it only as `labels`."""
    columns = {}
    for name, cells in zip(names, read_named(file, names, **reading), strict=True):
        text = cells.map(str).astype(object).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        given = text[~text.str.casefold().isin(_NO_LABEL)]
        if name not in labels and 2 * given.str.replace("−", "-").str.fullmatch(
            NUMBER
        ).sum() >= len(given):
            columns[name] = numbers(cells, decimal)
        else:
            _refuse_unlike_labels(given, is_meant=name in labels)
            columns[name] = given.reindex(text.index)
    frame = pd.DataFrame(columns)
    if len(frame) > 3 and _ends_in_totals(frame):
        raise EvidenceError(
            f"Data row {len(frame)} is the total of the rows above; delete it, or move it up if "
            "it is an observation."
        )
    complete = frame.notna().all(axis=1)
    if complete.sum() < 3:
        raise EvidenceError(
            f"Only {complete.sum()} rows have every value, and {frame.count().idxmin()!r} has the "
            "fewest; at least 3 are needed."
        )
    kept = frame[complete].reset_index(drop=True)
    whole = [
        name
        for name in labels
        if name in kept and kept[name].str.fullmatch(r"0|[1-9]\d{0,14}").all()
    ]
    return Rows(kept.astype(dict.fromkeys(whole, int)), list(frame.index[~complete]))


def _refuse_unlike_labels(given: pd.Series, is_meant: bool) -> None:
    levels = given.drop_duplicates()
    same = levels[levels.map(loosely).duplicated(keep=False)]
    if len(same):
        first, second = sorted(same, key=loosely)[:2]
        raise EvidenceError(
            f"Column {given.name!r} has both {first!r} and {second!r}; spell each level one way."
        )
    if not is_meant and (
        2 * len(levels) > len(given) or levels.str.fullmatch(r"\W*[\d.,' ]+\W*").all()
    ):
        raise EvidenceError(
            f"Column {given.name!r} is text such as {levels.iloc[0][:40]!r}, with {len(levels)} "
            "different values; remove any units from numbers, or write C(...) around it in the "
            "formula if those are levels."
        )


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Each sum could be chance, as among zeros and ones; so it takes two, or a new label."""
    sums = [
        ends_in_total(x) for _, x in frame.select_dtypes("number").items() if x.notna().iloc[-1]
    ]
    labels = frame.select_dtypes(exclude="number")
    new = any(not x.duplicated().iloc[-1] for _, x in labels.items())
    return bool(sums) and all(sums) and (len(sums) > 1 or new)
