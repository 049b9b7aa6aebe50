"""Write a report's files, and the index of several reports."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from marglik.errors import EvidenceError
from marglik.plots.style import paper
from marglik.report import tables
from marglik.report.content import Plot, Report, Table
from marglik.results.drafts import drafting

_PAGES = Environment(
    loader=PackageLoader("marglik.report"), autoescape=True, undefined=StrictUndefined
)

# A table's column is aligned left, as text, if any of its cells has more characters than this.
LONGEST_VALUE = 20


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Make the folder, and turn a failure to write there into a refusal."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise EvidenceError(
            f"Cannot write to {folder} ({error.strerror or error}); make room, or choose another "
            "folder."
        ) from error


def require_writable(folder: Path) -> None:
    """Refuse a folder before the slow work, whose results would be lost after it."""
    with writing_to(folder), TemporaryDirectory(dir=folder):
        pass


def write_report(
    folder: Path, question: str, report: Report, provenance: Mapping[str, object]
) -> Path:
    """Write the figures, the tables and ``report.html``, which needs neither, and return it."""

    def saved(item: Plot | Table | str) -> dict[str, Any]:
        shown = _shown(item)
        if isinstance(item, Table):
            name = "results" if report.tables and item is report.tables[0] else item.name
            (drafts / f"{name}.csv").write_text(tables.as_csv(item.frame), encoding="utf-8")
        if isinstance(item, Plot):
            (drafts / f"{item.name}.png").write_bytes(b64decode(shown["png"]))
            item.figure.savefig(drafts / f"{item.name}.svg", metadata={"Date": None})
        return shown

    with writing_to(folder), drafting(folder) as drafts:
        body = _body(report, saved)
        _render(drafts / "report.html", title=question, provenance=provenance, **body)
    return folder / "report.html"


def as_fragment(report: Report) -> str:
    """Return the report's HTML without the page around it, whose styles would affect a notebook."""
    with paper():
        return _PAGES.get_template("body.html").render(_body(report, _shown))


def _body(report: Report, shown: Callable[[Plot | Table | str], dict[str, Any]]) -> dict[str, Any]:
    """Return what the template ``body.html`` needs, with each item passed through `shown`."""
    parts: dict[str, Sequence[Plot | Table | str]] = {
        "Figures": report.plots,
        "Tables": report.tables,
        "Diagnostics": report.diagnostics,
    }
    sections = {title: list(map(shown, part)) for title, part in parts.items() if part}
    return {
        "finding": report.finding,
        "notes": report.notes,
        "sections": sections,
        "paragraph": report.paragraph,
    }


def _shown(item: Plot | Table | str) -> dict[str, Any]:
    """Return an item as text, as a table's cells, or as a PNG image in base 64."""
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, Table):
        cells = tables.cells(item.frame, item.headings)
        is_text = [any(len(cell) > LONGEST_VALUE for cell in column) for column in cells.values.T]
        return {"caption": item.caption, "cells": cells, "is_text": is_text}
    item.figure.savefig(png := BytesIO(), format="png")
    return {"caption": item.caption, "png": b64encode(png.getvalue()).decode()}


def write_page(path: Path, question: str, report: Report, provenance: Mapping[str, object]) -> Path:
    """Write the report as one file, whole or not at all."""
    with writing_to(path.parent), TemporaryDirectory(dir=path.parent) as drafts:
        return write_report(Path(drafts), question, report, provenance).replace(path)


def write_index(folder: Path, entries: Sequence[Mapping[str, object]]) -> Path:
    """Write ``index.html`` from each study's ``name``, ``question``, ``text`` and ``finished``."""
    with writing_to(folder), drafting(folder) as drafts:
        _render(drafts / "index.html", title="marglik studies", entries=entries)
    return folder / "index.html"


def _render(path: Path, **context: Any) -> None:
    path.write_text(_PAGES.get_template(path.name).render(context), encoding="utf-8")
