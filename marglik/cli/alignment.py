"""Whether the cells of a text file's rows lie under their titles.

A parser fills a row from the left. So a title too many, or one too few, would put every later
column under another column's name.
"""

from __future__ import annotations

from typing import NamedTuple

from marglik.cli.header import LAYOUT
from marglik.errors import EvidenceError


class Record(NamedTuple):
    """A row's first line in the file, its cells, and whether its first cell is in quotes."""

    line: int
    cells: list[str]
    starts_quoted: bool


def aligned(
    file: str, records: list[Record], sep: str, row_names: bool
) -> tuple[list[list[str]], list[str]]:
    """The header and the rows, none longer than the header, and notes on what was assumed."""
    (header, *rows), notes = records, []
    titles = header.cells
    if row_names or _has_quoted_row_names(header, rows):
        _refuse_without_row_names(file, titles, rows)
        titles = ["", *titles]
        notes.append("The first cell of each row was read as the row's name, which has no title.")
    elif _ends_in_separators(titles, rows):
        titles = [*titles, ""]
        notes.append("Every row ends in a separator that the header lacks; it was ignored.")
    _refuse_long_rows(file, titles, rows, sep)
    notes += _on_short_rows(file, titles, rows, sep)
    return [titles, *(row.cells for row in rows)], notes


def _has_quoted_row_names(header: Record, rows: list[Record]) -> bool:
    """R's write.table quotes the titles and the row names, and gives the names no title.

    Without the quotes, such a file cannot be told from one whose last column has no title.
    """
    return (
        all(record.starts_quoted for record in (header, *rows))
        and {len(row.cells) for row in rows} == {len(header.cells) + 1}
        and len({row.cells[0] for row in rows}) == len(rows)
        and not _ends_in_separators(header.cells, rows)
    )


def _ends_in_separators(titles: list[str], rows: list[Record]) -> bool:
    return bool(rows) and all(row.cells[len(titles) :] == [""] for row in rows)


def _refuse_without_row_names(file: str, titles: list[str], rows: list[Record]) -> None:
    if rows and all(len(row.cells) <= len(titles) for row in rows):
        raise EvidenceError(
            f"No row of {file} has more cells than the header, so none starts with an untitled "
            "name; leave out --row-names, or pass --sep for another separator."
        )


def _refuse_long_rows(file: str, titles: list[str], rows: list[Record], sep: str) -> None:
    long = [row for row in rows if len(row.cells) > len(titles)]
    if not long:
        return
    ways = []
    if {len(row.cells) for row in rows} == {len(titles) + 1}:
        ways.append("if each row starts with a name, as R's row names do, pass --row-names")
    if sep == "," and len(titles) == 1:
        ways.append("for decimal commas, pass --decimal ,")
    ways.append(f"give every column a title, and put quotes around any cell that holds {sep!r}")
    ways.append(f"or {LAYOUT}")
    raise EvidenceError(
        f"Line {long[0].line} of {file} has {len(long[0].cells)} cells, but the header has "
        f"{len(titles)}; {'; '.join(ways)}."
    )


def _on_short_rows(file: str, titles: list[str], rows: list[Record], sep: str) -> list[str]:
    """Some programs and many people leave out a row's last cells where those are empty."""
    width = max(i for i, title in enumerate(titles, 1) if title)
    longest = max((len(row.cells) for row in rows), default=len(titles))
    if longest < len(titles) and not any(any(row.cells[width - 1 :]) for row in rows):
        raise EvidenceError(
            f"The header of {file} has {len(titles)} cells, but no row has more than {longest}, so "
            f"titles may stand over the wrong columns; put quotes around any title that holds "
            f"{sep!r}, or delete the titles of columns that have no cells."
        )
    # A row of one cell has nothing to shift. It is a remark, or lacks its values.
    short = [row for row in rows if 1 < len(row.cells) < width]
    if not short:
        return []
    if sep == " ":
        raise EvidenceError(
            f"Line {short[0].line} of {file} has {len(short[0].cells)} cells under {width} titles, "
            "and spaces do not show which are missing; write NA for each missing value."
        )
    return [
        f"{len(short)} of {len(rows)} rows have fewer cells than the header has titles, the first "
        f"in line {short[0].line}. Their last columns were read as empty; check "
        "that no earlier cell is missing, and that no title holds a separator."
    ]
