"""A file's cells, from its header down. Decompressing, decoding and parsing are pandas'."""

from __future__ import annotations

import csv
import io
import lzma
import re
import sys
import tarfile
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
from pandas.io.common import get_handle

from marglik import extras
from marglik.cli.header import LAYOUT, MAX_ROWS_ABOVE, SEPARATORS, header_line, header_row
from marglik.errors import EvidenceError

MAX_ROWS = 100_000
_MAX_LINES = 10 * MAX_ROWS  # with room for empty ones
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")


def read_cells(
    file: str, names: Sequence[str], sep: str | None, encoding: str, skip_rows: int
) -> pd.DataFrame:
    """The header and the rows below it, as stripped text or as a workbook's typed values."""
    try:
        if Path(file).suffix.lower() in (".xlsx", ".xlsm"):
            cells = _sheet(file, skip_rows)
            start = header_row(cells.values[:MAX_ROWS_ABOVE], names)
            rows, cells = len(cells), cells.iloc[start:]
        else:
            lines = _lines(file, encoding, skip_rows)
            start = header_line(lines[:MAX_ROWS_ABOVE], names, sep)
            rows, cells = len(lines), _split(file, lines[start:], sep, skip_rows + start)
    except OSError as error:
        cause = error.strerror or error
        raise EvidenceError(f"Cannot read {file} ({cause}); check the path.") from error
    if rows > _MAX_LINES:
        raise EvidenceError(f"{file} has over {MAX_ROWS:,} rows, the limit; pass a random sample.")
    return cells.fillna("").map(lambda cell: cell.strip() if isinstance(cell, str) else cell)


def _sheet(file: str, skip_rows: int) -> pd.DataFrame:
    extras.require("openpyxl", "Reading a workbook", "save the sheet as CSV")
    options = {"skiprows": skip_rows, "nrows": _MAX_LINES + 1, "keep_default_na": False}
    try:
        return pd.read_excel(Path(file), engine="openpyxl", header=None, dtype=object, **options)
    except (BadZipFile, KeyError, ValueError, SyntaxError, zlib.error) as error:
        raise EvidenceError(
            f"{file} is not an Excel workbook; save it again, or as CSV."
        ) from error


def _lines(file: str, encoding: str, skip_rows: int) -> list[str]:
    source = sys.stdin.buffer if file == "-" else Path(file)  # a Path is never taken for a URL
    try:
        with get_handle(source, "r", encoding=encoding, compression="infer") as opened:
            start = min(skip_rows, sys.maxsize // 2)
            return list(islice(opened.handle, start, start + _MAX_LINES + 1))
    except (UnicodeError, LookupError) as error:
        raise EvidenceError(
            f"{file} is not text in the encoding {encoding!r}; pass --encoding, such as cp1252 "
            "or utf-16. A workbook must end in .xlsx, and a compressed file in its own suffix."
        ) from error
    except (
        *(EOFError, ValueError, ImportError, RuntimeError),
        *(zlib.error, lzma.LZMAError, tarfile.TarError, BadZipFile),
    ) as error:
        cause = str(error).splitlines()[0].rstrip(".:")
        raise EvidenceError(
            f"Cannot decompress {file} ({cause}); unpack it, and pass the table itself."
        ) from error


def _split(file: str, lines: list[str], sep: str | None, above: int) -> pd.DataFrame:
    """Every cell as text, the header too, so that pandas renames and converts nothing."""
    if not any(map(str.strip, lines)):
        return pd.DataFrame()
    options = {"header": None, "dtype": str, "keep_default_na": False, "skipinitialspace": True}
    # Empty lines stand for those above the header, so that pandas' line numbers are the file's.
    text = io.StringIO("\n" * above + "".join(lines), newline="")
    try:
        cells = pd.read_csv(text, sep=sep, engine="python", skiprows=above, **options)
    except (ValueError, csv.Error) as error:
        cause = str(error).split(". ")[0]
        if re.search("unexpected end of data|expected after|field larger", cause):
            raise _stray_quote(file, lines, above) from error
        raise EvidenceError(f"{file} does not read as a table ({cause}); {LAYOUT}.") from error
    if any(_holds_rows(cell, sep) for cell in cells.values[1:].flat if isinstance(cell, str)):
        raise _stray_quote(file, lines, above)
    return cells


def _holds_rows(cell: str, sep: str | None) -> bool:
    """Two stray quotes parse without an error, and make one cell of the rows between them."""
    if "\n" not in cell and "\r" not in cell:
        return False
    rows = (re.split(f"[{re.escape(sep or SEPARATORS)}]", line) for line in cell.splitlines())
    return any(sum(bool(NUMBER.fullmatch(part)) for part in row) >= 2 for row in rows)


def _stray_quote(file: str, lines: list[str], above: int) -> EvidenceError:
    odd = (f"in line {n}" for n, line in enumerate(lines, above + 1) if line.count('"') % 2)
    return EvidenceError(
        f'{file} has a stray quote (") {next(odd, "inside a cell")}; remove it, or '
        "quote the whole cell and double the quotes inside it."
    )
