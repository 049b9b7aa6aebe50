"""Where the named columns are. The header is the first row that holds them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from marglik.errors import EvidenceError, quoted

MAX_ROWS_ABOVE = 1000
SEPARATORS = ",;\t|"
LAYOUT = "pass --sep for another separator, or --skip-rows N to leave N lines unread"


def header_row(rows: Iterable[Iterable[object]], names: Sequence[str]) -> int:
    """The number of the header among rows of cells."""
    titles = [{loosely(str(cell)) for cell in row} - {""} for row in rows]
    return _first_best([(sum(loosely(n) in row for n in names), bool(row)) for row in titles])


def header_line(lines: Sequence[str], names: Sequence[str], sep: str | None) -> int:
    """The number of the line on which the header starts, in text that is not yet split."""
    separators = sep or SEPARATORS
    edge = f"[{re.escape(_folded(separators))}]"
    # A name must fill its cell, so that a title that mentions it is not taken for the header.
    spelled = (r"\s*".join(map(re.escape, loosely(name).replace('"', '""'))) for name in names)
    cells = [re.compile(rf'(^|{edge})[\s"]*{name}[\s"]*($|{edge})') for name in spelled]
    found = _first_best(
        [
            (sum(bool(cell.search(line)) for cell in cells), bool(line.strip(separators + " \r\n")))
            for line in map(_folded, lines)
        ]
    )
    quotes = 0
    for start in reversed(range(min(found + 1, len(lines)))):  # a quoted title may span lines
        quotes += lines[start].count('"')
        if quotes % 2 == 0:
            return start
    return found


def position(name: str, header: list[str]) -> int:
    """Where the column is. Letter case and spacing count only if they tell columns apart."""
    found = [i for i, title in enumerate(header) if title == name]
    found = found or [i for i, title in enumerate(header) if loosely(title) == loosely(name)]
    if len(found) > 1:
        raise EvidenceError(f"{len(found)} columns are named {name!r}; rename all but one.")
    if not found:
        shown = quoted(title[:40] for title in header[:20]) + ", …" * (len(header) > 20)
        raise EvidenceError(
            f"There is no column {name!r} among {shown}; name one of those, or {LAYOUT}."
        )
    return found[0]


def _first_best(scores: list[tuple[int, bool]]) -> int:
    """If no row has every name, the nearest is the one whose titles a refusal should list."""
    return scores.index(max(scores)) if scores else 0


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removeprefix("\ufeff")


def loosely(text: str) -> str:
    """Without what only tells how the text was typed: case, spacing and the form of its letters."""
    return "".join(_folded(text).split())
