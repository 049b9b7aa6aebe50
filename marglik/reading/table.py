"""The columns that formulas name, as numbers or as labels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from marglik.errors import EvidenceError
from marglik.reading.columns import read_named
from marglik.reading.header import loosely
from marglik.reading.numerals import MISSING, looks_numeric
from marglik.reading.sources import Options
from marglik.reading.summaries import refuse_summaries

# These words mark a missing label. The word "none" does not, since it is often a treatment.
_NO_LABEL = tuple(word for word in MISSING if word != "none")


@dataclass(frozen=True)
class Rows:
    """The complete rows under the formulas' names, the other rows' numbers, and any assumptions."""

    frame: pd.DataFrame
    incomplete: list[int]
    notes: list[str]


def read_rows(file: str, names: Sequence[str], labels: Collection[str], **options: Any) -> Rows:
    """A column is numbers if most of its cells are, unless the formulas use it only as `labels`."""
    named, columns = read_named(file, names, Options(**options)), {}
    for name, cells in zip(names, named.columns, strict=True):
        text = cells.map(str).astype(object).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        given = text[~text.str.casefold().isin(_NO_LABEL)]
        if name not in labels and 2 * looks_numeric(given).sum() >= len(given):
            columns[name] = named.numbers(cells)
        else:
            _refuse_unlike_labels(given, is_meant=name in labels)
            columns[name] = given.reindex(text.index)
    frame = pd.DataFrame(columns)
    refuse_summaries(frame, named.body, named.after_blank)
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
    return Rows(kept.astype(dict.fromkeys(whole, int)), list(frame.index[~complete]), named.notes)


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
