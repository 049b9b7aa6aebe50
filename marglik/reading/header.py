"""Where the named columns are. The header is the first row that holds them."""

from __future__ import annotations

import csv
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from marglik.errors import EvidenceError, quoted

MAX_ROWS_ABOVE = 1000  # No title or preamble is longer, and each row above is searched.
SEPARATORS = ",;\t|"
LAYOUT = "pass --sep for another separator, or --skip-rows N to leave N lines unread"


def titles_of(row: Iterable[object], names: Sequence[str]) -> list[str]:
    """The row's cells as text, without a comment mark before a first title that is a name."""
    titles = list(map(str, row))
    if titles and titles[0].startswith("#"):
        bare, wanted = titles[0].lstrip("# "), set(map(loosely, names))
        if loosely(titles[0]) not in wanted and loosely(bare) in wanted - set(map(loosely, titles)):
            titles[0] = bare
    return titles


def n_named(row: Iterable[object], names: Sequence[str]) -> int:
    """How many of the names fill a cell of the row; a title that mentions one does not count."""
    titles = set(map(loosely, titles_of(row, names)))
    return sum(loosely(name) in titles for name in names)


def header_row(rows: Iterable[Sequence[object]], names: Sequence[str]) -> int:
    """The number of the header among rows of cells.

    If no row has every name, it is the nearest one, whose titles a refusal should list.
    """
    scores = [(n_named(row, names), any(map(str, row))) for row in rows]
    return scores.index(max(scores)) if scores else 0


def header_line(lines: Sequence[str], names: Sequence[str], separators: str) -> tuple[int, str]:
    """The number of the line on which the header starts, and the separator that splits it.

    Of `separators` that do equally well, as all do in a file of one column, the first is taken.
    """
    splits = [
        _Split.of(lines, start, sep, names) for start in range(len(lines)) for sep in separators
    ]
    if not splits:
        return 0, separators[0]
    start = max(splits, key=lambda x: x.rank).start
    own = (x for x in splits if x.start == start)
    return start, max(own, key=lambda x: (x.n_named, x.n_titles_shown, x.next_parses)).sep


class _Split(NamedTuple):
    """What a separator makes of the row that starts on one line."""

    start: int
    sep: str
    n_named: int
    n_titles: int
    next_parses: bool
    is_comment: bool

    @property
    def rank(self) -> tuple[int, ...]:
        """The header is the first of the lines that rank highest.

        Spaces also split a sentence above the table into words, so a line that needs them comes
        late. So do comments, among which the one nearest to the rows is taken.
        """
        is_plain = not (self.is_comment and self.n_named)
        among_equals = self.sep != " " if is_plain else self.start
        return self.n_named, self.n_titles > 0, is_plain, among_equals

    @property
    def n_titles_shown(self) -> int:
        """The words of a line are no sign that it holds titles, unless some are the names."""
        return min(self.n_titles, 1) if self.sep == " " and not self.n_named else self.n_titles

    @classmethod
    def of(cls, lines: Sequence[str], start: int, sep: str, names: Sequence[str]) -> _Split:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # Quotes are out of place under a wrong separator.
            rows.extend(islice(split(lines[start:], sep), 2))
        titles = [cell for cell in rows[0] if cell.strip()] if rows else []
        is_comment = lines[start].startswith("#") and (sep == " " or titles[:1] != ["#"])
        return cls(start, sep, n_named(titles, names), len(titles), len(rows) == 2, is_comment)


def split(lines: Iterable[str], sep: str) -> Any:
    """A reader that gives each row's cells as text."""
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)


def position(name: str, header: list[str], layout: str) -> int:
    """Where the column is. Letter case and spacing count only if they tell columns apart."""
    found = [i for i, title in enumerate(header) if title == name]
    found = found or [i for i, title in enumerate(header) if loosely(title) == loosely(name)]
    if len(found) > 1:
        raise EvidenceError(f"{len(found)} columns are named {name!r}; rename all but one.")
    if not found:
        shown = quoted(title[:40] for title in header[:20]) + ", …" * (len(header) > 20)
        raise EvidenceError(
            f"There is no column {name!r} among {shown}; name one of those, or {layout}."
        )
    return found[0]


def loosely(text: str) -> str:
    """Without what only tells how the text was typed: case, spacing and the form of its letters."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().removeprefix("\ufeff").split())
