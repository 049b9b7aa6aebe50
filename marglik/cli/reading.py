"""Two columns of numbers from a user's file. The parsing is pandas'."""

from __future__ import annotations

import csv
import sys
import unicodedata
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from marglik.errors import EvidenceError, quoted

MAX_ROWS = 100_000
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_LAYOUT = "pass --sep for another separator, or --skip-rows N for N lines above the header"


@dataclass(frozen=True)
class Columns:
    """The complete rows, under the file's own names, and the numbers of the other data rows."""

    x: pd.Series
    y: pd.Series
    incomplete: list[int]


def read_columns(
    file: str,
    x: str,
    y: str,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
) -> Columns:
    """Read the columns `x` and `y` of a text file, an ``.xlsx`` file, or stdin for ``"-"``."""
    cells = _cells(file, sep, encoding, skip_rows).fillna("").map(str.strip)
    if len(cells) > MAX_ROWS + 1:
        raise EvidenceError(f"{file} has over {MAX_ROWS:,} rows, the limit; pass a random sample.")
    cells = cells[(cells != "").any(axis=1)].reset_index(drop=True)
    if len(cells) < 2:
        raise EvidenceError(f"{file} has no rows of data; it needs a header and then the rows.")
    header = list(cells.iloc[0])
    positions = [_position(name, header) for name in (x, y)]
    if positions[0] == positions[1]:
        raise EvidenceError(f"--x and --y are both {x!r}; name two different columns.")
    first, second = (_numbers(cells.iloc[1:, i].rename(header[i]), decimal) for i in positions)
    complete = first.notna() & second.notna()
    if complete.sum() > 3 and all(_ends_in_total(column) for column in (first, second)):
        raise EvidenceError(
            f"Data row {len(first)} is the total of the rows above; delete it, or move it up if "
            "it is an observation."
        )
    return Columns(first[complete], second[complete], list(first.index[~complete]))


def _cells(file: str, sep: str | None, encoding: str, skip_rows: int) -> pd.DataFrame:
    """Every cell as text, the header too, so that pandas renames and converts nothing."""
    options = {"header": None, "dtype": str, "keep_default_na": False, "skiprows": skip_rows}
    options["nrows"] = MAX_ROWS + 2
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as source:
            if Path(file).suffix.lower() == ".xlsx":
                return pd.read_excel(source, engine="openpyxl", **options)
            return pd.read_csv(
                source,
                sep=sep,
                encoding=encoding,
                engine="python",
                skipinitialspace=True,
                **options,
            )
    except OSError as error:
        raise EvidenceError(f"Cannot read {file} ({error.strerror}); check the path.") from error
    except ImportError as error:
        raise EvidenceError("Reading .xlsx needs openpyxl; install 'marglik[xlsx]'.") from error
    except (BadZipFile, KeyError) as error:
        raise EvidenceError(
            f"{file} is not an Excel workbook; save it again, or as CSV."
        ) from error
    except (UnicodeError, LookupError) as error:
        raise EvidenceError(
            f"{file} is not text in the encoding {encoding!r}; pass --encoding, such as cp1252 "
            "or utf-16."
        ) from error
    except (pd.errors.EmptyDataError, StopIteration):
        return pd.DataFrame()
    except (ValueError, csv.Error) as error:
        cause = str(error).split(". ")[0]
        if cause == "Could not determine delimiter":
            cause = "its first line is empty or has no separator"
        raise EvidenceError(f"{file} does not read as a table ({cause}); {_LAYOUT}.") from error


def _position(name: str, header: list[str]) -> int:
    """Where the column is. Letter case and spacing count only if they tell columns apart."""

    def loosely(text: str) -> str:
        return "".join(unicodedata.normalize("NFKC", text).casefold().split())

    found = [i for i, title in enumerate(header) if title == name]
    found = found or [i for i, title in enumerate(header) if loosely(title) == loosely(name)]
    if len(found) > 1:
        raise EvidenceError(f"{len(found)} columns are named {name!r}; rename all but one.")
    if not found:
        shown = quoted(title[:40] for title in header[:20]) + ", …" * (len(header) > 20)
        raise EvidenceError(
            f"There is no column {name!r} among {shown}; name one of those, or {_LAYOUT}."
        )
    return found[0]


def _numbers(text: pd.Series, decimal: str | None) -> pd.Series:
    """The column as floats, with NaN for a missing value. Anything else is refused."""
    plain = text.str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))  # so a point is no number
    numbers = pd.to_numeric(plain, errors="coerce").astype(float)
    wrong = text[~np.isfinite(numbers) & ~text.str.casefold().isin(_MISSING)]
    if len(wrong):
        row, value = wrong.index[0], wrong.iloc[0]
        way_out = "correct it, or leave the cell empty"
        if decimal != "," and "," in value:
            way_out = "pass --decimal , for decimal commas, and remove any thousands separators"
        elif decimal == "," and "." in value:
            way_out = "drop --decimal for decimal points, and remove any thousands separators"
        raise EvidenceError(
            f"Column {text.name!r} has {value[:40]!r} in data row {row}, which is not a finite "
            f"number; {way_out}."
        )
    dotted = text[plain.str.contains(".", regex=False)]
    thousands = len(dotted) and dotted.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all()
    if decimal is None and thousands and plain.str.fullmatch(r"-?\d{3}").any():
        raise EvidenceError(
            f"Column {text.name!r} has {dotted.iloc[0]!r} in data row {dotted.index[0]}, whose "
            "point may separate thousands; remove such points, or pass --decimal . if it does not."
        )
    return numbers


def _ends_in_total(column: pd.Series) -> bool:
    return bool(np.isclose(column.iloc[-1], column.iloc[:-1].sum(), rtol=1e-6, atol=0))
