"""A file's cells, from its header down. Libraries decompress, decode and parse it."""

from __future__ import annotations

import csv
import lzma
import sys
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
from pandas.io.common import get_handle

from marglik import extras
from marglik.errors import EvidenceError
from marglik.reading.alignment import Record, aligned
from marglik.reading.header import (
    LAYOUT,
    MAX_ROWS_ABOVE,
    SEPARATORS,
    header_line,
    header_row,
    n_named,
    split,
)
from marglik.reading.numerals import NUMBER

MAX_ROWS = 100_000  # More rows would take the command too long to score.
_MAX_LINES = 10 * MAX_ROWS  # This leaves room for empty lines.


@dataclass(frozen=True)
class Options:
    """How the user says that the file is written."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    row_names: bool = False


@dataclass(frozen=True)
class Cells:
    """The header and the rows below it, as stripped text or as a workbook's typed values.

    The `notes` say what was assumed, and `layout` is the way out if the header is wrong.
    `after_blank` has the numbers of the rows that follow an empty one.
    """

    frame: pd.DataFrame
    notes: list[str]
    layout: str
    after_blank: tuple[int, ...] = ()


def read_cells(file: str, names: Sequence[str], options: Options) -> Cells:
    """The table that holds the named columns, without its empty rows."""
    suffix = Path(file).suffix.lower()
    try:
        cells = (_workbook if suffix in (".xlsx", ".xlsm") else _text)(file, names, options)
    except OSError as error:
        cause = error.strerror or error
        raise EvidenceError(f"Cannot read {file} ({cause}); check the path.") from error
    frame = cells.frame.fillna("").map(lambda x: x.strip() if isinstance(x, str) else x)
    frame = frame[(frame != "").any(axis=1)]
    _refuse_long(file, len(frame), MAX_ROWS + 1)
    if len(frame) < 2:
        raise EvidenceError(f"{file} has no rows of data; it needs a header and then the rows.")
    gaps = tuple(i for i, (a, b) in enumerate(pairwise(frame.index), 1) if b > a + 1)
    return Cells(frame.reset_index(drop=True), cells.notes, cells.layout, gaps)


def _refuse_long(file: str, length: int, limit: int) -> None:
    if length > limit:
        raise EvidenceError(f"{file} has over {MAX_ROWS:,} rows, the limit; pass a random sample.")


def _workbook(file: str, names: Sequence[str], options: Options) -> Cells:
    """The first sheet that holds the named columns."""
    extras.require("openpyxl", "Reading a workbook", "save the sheet as CSV")
    if options.sep or options.row_names:
        raise EvidenceError("--sep and --row-names are for text files; leave them out.")
    limits = {"skiprows": options.skip_rows, "nrows": _MAX_LINES + 1}
    try:
        sheets = pd.read_excel(
            Path(file),
            None,
            engine="openpyxl",
            header=None,
            dtype=object,
            na_filter=False,
            **limits,
        )
    except (BadZipFile, KeyError, ValueError, SyntaxError, zlib.error) as error:
        raise EvidenceError(
            f"{file} is not an Excel workbook; save it again, or as CSV."
        ) from error
    starts = {x: header_row(sheet.values[:MAX_ROWS_ABOVE], names) for x, sheet in sheets.items()}
    tables = {x: sheet.iloc[starts[x] :] for x, sheet in sheets.items()}
    name = max(
        tables, key=lambda x: (n_named(tables[x].values[:1].flat, names), tables[x].size > 0)
    )
    _refuse_long(file, len(sheets[name]), _MAX_LINES)
    notes = [f"The data are those of the sheet {name!r}."] if len(sheets) > 1 else []
    return Cells(tables[name], notes, "pass --skip-rows N to leave N rows unread")


def _text(file: str, names: Sequence[str], options: Options) -> Cells:
    lines = _lines(file, options.encoding, options.skip_rows)
    _refuse_long(file, len(lines), _MAX_LINES)
    # A header of one title shows no separator, and then the decimal mark must not be taken for one.
    usual = "".join(sorted(SEPARATORS, key=lambda sep: sep == options.decimal))
    start, sep = header_line(lines[:MAX_ROWS_ABOVE], names, options.sep or usual + " ")
    records = _records(file, lines[start:], sep, options.skip_rows + start)
    if not records or n_named(records[0].cells, names) < len(names):
        # The missing column is the first thing to say, and needs only the titles.
        return Cells(pd.DataFrame([record.cells for record in records[:2]]), [], LAYOUT)
    rows, notes = aligned(file, records, sep, options.row_names)
    rows = [row + [""] * (len(rows[0]) - len(row)) for row in rows]
    return Cells(pd.DataFrame(rows, [x.line for x in records], dtype=object), notes, LAYOUT)


def _lines(file: str, encoding: str, skip_rows: int) -> list[str]:
    source = sys.stdin.buffer if file == "-" else Path(file)  # a Path is never taken for a URL
    try:
        with get_handle(source, "r", encoding=encoding, compression="infer") as opened:
            start = min(skip_rows, sys.maxsize // 2)
            return list(islice(opened.handle, start, start + _MAX_LINES + 1))
    except (UnicodeError, LookupError) as error:
        raise EvidenceError(
            f"{file} is not text in the encoding {encoding!r}; pass --encoding, such as cp1252 "
            "or utf-16. A workbook must be saved as .xlsx, and a compressed file have its suffix."
        ) from error
    except (
        *(EOFError, ValueError, ImportError, RuntimeError),
        *(zlib.error, lzma.LZMAError, tarfile.TarError, BadZipFile),
    ) as error:
        cause = str(error).splitlines()[0].rstrip(".:")
        raise EvidenceError(
            f"Cannot decompress {file} ({cause}); unpack it, and pass the table itself."
        ) from error


def _records(file: str, lines: list[str], sep: str, above: int) -> list[Record]:
    """The rows that are not empty. `above` is the number of the file's lines before `lines`."""
    reader, records, start = split(lines, sep), [], 0
    try:
        for cells in reader:
            if sep == " " and cells[-1:] == [""]:
                cells.pop()  # Spaces at the end of a line make no cell.
            if any(map(str.strip, cells)):
                text = "".join(lines[start : reader.line_num])
                records.append(Record(above + start + 1, list(map(str.strip, cells)), text))
            start = reader.line_num
    except csv.Error as error:
        raise _stray_quote(file, lines[start:], above + start) from error
    if any(_holds_rows(cell, sep) for record in records[1:] for cell in record.cells):
        raise _stray_quote(file, lines, above)
    return records


def _holds_rows(cell: str, sep: str) -> bool:
    """Two stray quotes parse without an error, and make one cell of the rows between them."""
    if "\n" not in cell and "\r" not in cell:
        return False
    rows = (line.split(sep) for line in cell.splitlines())
    return any(sum(bool(NUMBER.fullmatch(part)) for part in row) >= 2 for row in rows)


def _stray_quote(file: str, lines: list[str], above: int) -> EvidenceError:
    odd = (n for n, line in enumerate(lines, above + 1) if line.count('"') % 2)
    return EvidenceError(
        f'{file} has a stray quote (") in line {next(odd, above + 1)}; remove it, or '
        "quote the whole cell and double the quotes inside it."
    )
