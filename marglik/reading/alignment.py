"""Whether the cells of a text file's rows lie under their titles.

A parser fills a row from the left. So a title too many, or one too few, would put every later
column under another column's name.
"""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

from marglik.errors import EvidenceError
from marglik.reading.header import LAYOUT


class Record(NamedTuple):
    """A row's first line in the file, its cells, and its text as it was written."""

    line: int
    cells: list[str]
    text: str

    @property
    def starts_quoted(self) -> bool:
        """Whether the first cell is in quotes."""
        return self.text.lstrip().startswith('"')

    @property
    def is_all_quoted(self) -> bool:
        """Whether every filled cell is in quotes."""
        return all(f'"{cell}"' in self.text for cell in self.cells if cell) and (
            self.text.count('"') >= 2 * sum(map(bool, self.cells))
        )


def aligned(
    file: str, records: list[Record], sep: str, row_names: bool
) -> tuple[list[list[str]], list[str]]:
    """The header and the rows, none longer than the header, and notes on what was assumed."""
    (header, *rows), notes = records, []
    titles = header.cells
    if titles[0] == "#" and _is_comment_mark(file, titles, rows, sep):
        titles = titles[1:]
    if row_names or _has_quoted_row_names(file, header, rows):
        _refuse_without_row_names(file, titles, rows)
        titles = ["", *titles]
        notes.append("The first cell of each row was read as the row's name, which has no title.")
    elif _ends_in_separators(titles, rows):
        titles = [*titles, ""]
        notes.append(
            "Every row ends in a separator that the header lacks; it was ignored. If each row "
            "starts with an untitled name and its last column is empty, pass --row-names."
        )
    _refuse_long_rows(file, titles, rows, sep)
    notes += _on_short_rows(file, titles, rows, sep)
    _refuse_split_title(file, header, rows, sep)
    if sep == "\t":
        _refuse_doubled_tabs(file, titles, rows)
    return [titles, *(row.cells for row in rows)], notes


def _is_comment_mark(file: str, titles: list[str], rows: list[Record], sep: str) -> bool:
    """Whether a lone "#" marks the header, as NumPy's savetxt does, or titles the rows' numbers."""
    if all(len(row.cells) < len(titles) for row in rows):
        return True
    if sep == " " and not _are_numbered(rows):
        raise EvidenceError(
            f"The header of {file} starts with '#', which may be a comment mark or the title of "
            "the first column; delete it, and give every column a title."
        )
    return False


def _are_numbered(rows: list[Record]) -> bool:
    """Whether the first cells are whole numbers that rise."""
    firsts = [row.cells[0] for row in rows]
    return all(map(str.isdecimal, firsts)) and all(float(a) < float(b) for a, b in pairwise(firsts))


def _has_quoted_row_names(file: str, header: Record, rows: list[Record]) -> bool:
    """R's write.table quotes the titles and the row names, and gives the names no title.

    Without the quotes, such a file cannot be told from one whose last column has no title.
    If the last column is empty, the rows also look as if they ended in a spare separator. But R
    leaves numbers bare, so a row's number in quotes beside them is its name.
    """
    has_shape = (
        all(record.starts_quoted for record in (header, *rows))
        and {len(row.cells) for row in rows} == {len(header.cells) + 1}
        and len({row.cells[0] for row in rows}) == len(rows)
    )
    if not (has_shape and _ends_in_separators(header.cells, rows)):
        return has_shape
    if all(row.is_all_quoted for row in rows):
        return False
    if all(row.cells[0].isdecimal() for row in rows):
        return True
    raise EvidenceError(
        f"Each row of {file} has one cell more than the header, and its last cell is empty. If the "
        "rows start with untitled names, as R's row names do, pass --row-names; if they only end "
        "in a spare separator, end the header in one too."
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


def _refuse_split_title(file: str, header: Record, rows: list[Record], sep: str) -> None:
    """A title such as ``site, town`` makes a column too many, which a row's last separator fills.

    The sign of it is a space after only some of the header's separators.
    """
    later = [x for x in re.sub('"[^"]*"', '""', header.text).split(sep)[1:] if x.strip()]
    spaced = [title.strip() for title in later if title.startswith(" ")]
    last = max(i for i, title in enumerate(header.cells) if title)
    is_empty = bool(rows) and not any(any(row.cells[last:]) for row in rows)
    if sep in ",;" and 0 < len(spaced) < len(later) and is_empty:
        raise EvidenceError(
            f"The last column of {file} is empty, and the {sep!r} before {spaced[0]!r} seems to be "
            "part of a title, so titles may stand over the wrong columns; put quotes around that "
            f"title, or delete the space after the {sep!r} if it separates two titles."
        )


def _refuse_doubled_tabs(file: str, titles: list[str], rows: list[Record]) -> None:
    """People double a tab to line titles up, which moves the later ones by a column."""
    for before, after in pairwise(i for i, title in enumerate(titles) if title):
        if any(any(row.cells[before + 1 : after]) for row in rows):
            raise EvidenceError(
                f"The header of {file} has several tabs between {titles[before]!r} and "
                f"{titles[after]!r} where the rows have values, so titles may stand over the wrong "
                "columns; give every column a title, with one tab between two titles."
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
