"""``marglik compare``."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from marglik.command import say, whole_number

SUMMARY = "Rank the degrees of a polynomial for two columns of your own file."
MAX_DEGREE = 20


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("file", metavar="FILE", help="a CSV file, compressed or not, an .xlsx file, or - for stdin")
    add("--x", required=True, metavar="COLUMN", help="the predictor")
    add("--y", required=True, metavar="COLUMN", help="the response")
    add(
        "--degrees",
        type=_degrees,
        default="0:6",
        metavar="LOW:HIGH",
        help=f"both ends included, or a list such as 1,3; at most {MAX_DEGREE} (default: 0:6)",
    )
    add("--format", choices=("table", "csv"), default="table", help="of standard output")
    add("--out", type=Path, metavar="DIR", help="also write figures and report.html there")
    add("--seed", type=whole_number, default=0, metavar="N", help="the random seed (default: 0)")
    add = parser.add_argument_group("reading the file").add_argument
    add(
        "--sep", type=_separator, help=r"the separator, such as ';' or '\t' (default: the header's)"
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . (default) or ,")
    add("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", type=whole_number, default=0, metavar="N", help="lines to leave unread")


def run(options: Namespace) -> None:
    """Read the file, rank the degrees, print the table and write the report."""
    from marglik.cli.reading import read_columns

    reading = {name: vars(options)[name] for name in ("sep", "decimal", "encoding", "skip_rows")}
    columns = read_columns(options.file, options.x, options.y, **reading)

    # Only now, so that a slip in the file is reported without waiting for PyMC.
    from marglik.cli.degrees import Ranking
    from marglik.plots.style import paper
    from marglik.provenance import versions
    from marglik.report import pages, tables

    if options.out:
        pages.require_writable(options.out)
    ranking = Ranking(columns, options.degrees, options.seed)
    notes = "\n".join(f"Note: {note}" for note in ranking.notes)
    if options.format == "csv":
        print(tables.as_csv(ranking.table), end="")
        say(notes)
    else:
        print(f"{tables.as_text(ranking.table)}\n\n{ranking.finding}\n\n{notes}")
    if options.out:
        provenance = {
            "File": Path(options.file).name,
            "Seed": options.seed,
            "Settings": "; ".join(f"{k} = {v!r}" for k, v in reading.items() if v)
            + f"; degrees = {options.degrees}",
            "Versions": versions(),
        }
        with paper():
            page = pages.write_report(options.out, ranking.question, ranking.report(), provenance)
        say(f"The report is {page.resolve()}")


def _degrees(text: str) -> list[int]:
    ends = text.split(":")
    numbers = [whole_number(part.strip()) for part in (ends if len(ends) == 2 else text.split(","))]
    if max(numbers) > MAX_DEGREE:
        raise ArgumentTypeError(f"the highest degree allowed is {MAX_DEGREE}")
    if len(ends) == 2 and numbers[0] > numbers[1]:
        raise ArgumentTypeError("put the lower degree first, as in 0:6")
    return list(range(numbers[0], numbers[1] + 1)) if len(ends) == 2 else sorted(set(numbers))


def _separator(text: str) -> str:
    separator = "\t" if text in (r"\t", "tab") else text
    if len(separator) != 1:
        raise ArgumentTypeError(r"expected one character, or '\t' for a tab")
    return separator
