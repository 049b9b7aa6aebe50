"""Paragraphs and a table as plain text, Markdown or LaTeX. All that goes in stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import pandas as pd

from marglik.report import latex


def as_text(paragraphs: Sequence[str], table: pd.DataFrame | None) -> str:
    """Aligned columns."""
    return _joined(paragraphs, str, table is not None and table.to_string(index=False))


def as_markdown(paragraphs: Sequence[str], table: pd.DataFrame | None) -> str:
    """With a pipe table."""

    def escaped(text: str) -> str:
        # A line break in a name could start a list or a heading.
        return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", " ".join(text.split()))

    rows = [] if table is None else _rows(table, escaped, " | ")
    if table is not None:
        rows.insert(1, " | ".join([":--", *["--:"] * (table.shape[1] - 1)]))
    return _joined(paragraphs, escaped, "\n".join(f"| {row} |" for row in rows))


def as_latex(paragraphs: Sequence[str], table: pd.DataFrame | None) -> str:
    """With a ``tabular`` that needs no package."""
    escaped = latex.escaped
    if table is None:
        return _joined(paragraphs, escaped, "")
    header, *rows = (rf"{row} \\" for row in _rows(table, escaped, " & "))
    begin = rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}"
    lines = [begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return _joined(paragraphs, escaped, "\n".join(lines))


STYLES = {"text": as_text, "markdown": as_markdown, "latex": as_latex}


def _rows(table: pd.DataFrame, escaped: Callable[[str], str], separator: str) -> list[str]:
    rows = [table.columns, *table.to_numpy()]
    return [separator.join(escaped(" ".join(str(cell).split())) for cell in row) for row in rows]


def _joined(paragraphs: Sequence[str], escaped: Callable[[str], str], table: str | bool) -> str:
    first, *rest = map(escaped, paragraphs)
    return "\n\n".join([first, *([str(table)] if table else []), *rest])
