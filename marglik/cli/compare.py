"""``marglik compare``."""

from __future__ import annotations

import math
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from marglik.cli.advice import for_the_command
from marglik.command import READING, add_reading_options, say, whole_number
from marglik.errors import EvidenceError, UnreliableWarning

SUMMARY = "Rank formulas, their terms, or the degrees of a polynomial, for your own file."
MAX_DEGREE = 20  # Higher polynomials only follow the noise, and take long to score.
DEGREES = "0:6"  # The default reaches well past the curves that are usually in question.
_EFFORT = ("max_seconds", "target_se")
_COMMON_SCALES = ("fixed_scale", "covariate_scale")


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("file", metavar="FILE", help="a CSV file, compressed or not, an .xlsx file, or - for stdin")
    add(
        "--format",
        choices=("table", "csv"),
        default="table",
        help="the format in which the results are printed (default: table)",
    )
    add(
        "--report",
        type=Path,
        metavar="FILE.html",
        help="also write a report, as one self-contained HTML page",
    )
    add("--out", type=Path, metavar="DIR", help="also write figures and report.html in this folder")
    add("--seed", type=whole_number, default=0, metavar="N", help="the random seed (default: 0)")
    add("--max-seconds", type=_positive, metavar="S", help="the time limit for each model")
    add(
        "--target-se",
        type=_positive,
        metavar="NATS",
        help="the Monte Carlo standard error to aim for in each log evidence",
    )
    add = parser.add_argument_group("formulas").add_argument
    add(
        "--formula",
        action="append",
        help="a model, such as 'y ~ x + (1|g)'; give this option once for each model",
    )
    add(
        "--family",
        help="the response's distribution, such as lognormal, bernoulli, poisson or t (default: "
        "gaussian)",
    )
    add(
        "--scale",
        type=_scale,
        action="append",
        metavar="R",
        help="the prior scale of every common term (fixed effect); or NAME=R to set one scale, "
        "such as random_scale=0.5",
    )
    add(
        "--inclusion",
        action="store_true",
        help="give a Bayes factor for including each term of one formula",
    )
    add = parser.add_argument_group("polynomials").add_argument
    add("--x", metavar="COLUMN", help="the predictor")
    add("--y", metavar="COLUMN", help="the response")
    add(
        "--degrees",
        type=_degrees,
        default=DEGREES,
        metavar="LOW:HIGH",
        help="the degrees to compare: a range with both ends included, or a list such as 1,3; at "
        f"most {MAX_DEGREE} (default: 0:6)",
    )
    add_reading_options(parser)


def run(options: Namespace) -> None:
    """Read the file, score the models, print the table and write the reports."""
    _refuse_mixed(options)
    reading = {name: vars(options)[name] for name in READING}
    effort = {name: vars(options)[name] for name in _EFFORT if vars(options)[name]}
    score = (_formulas if options.formula else _polynomials)(options, reading)

    # Only now, so that a slip in the file is reported without waiting for PyMC.
    from marglik.plots.style import paper
    from marglik.provenance import versions
    from marglik.report import pages, tables

    for folder in filter(None, (options.out, options.report and options.report.parent)):
        pages.require_writable(folder)
    try:
        with warnings.catch_warnings(action="ignore", category=UnreliableWarning):  # See the notes.
            answer = score({"random_seed": options.seed, **effort})
    except EvidenceError as error:
        raise EvidenceError(" ".join(for_the_command([str(error)]))) from error
    notes = "\n".join(f"Note: {note}" for note in answer.notes)
    if options.format == "csv":
        print(tables.as_csv(answer.table), end="")
        say(notes)
    else:
        print(f"{tables.as_text(answer.table)}\n\n{answer.finding}\n\n{notes}")
    own = ("formula", "family", "scale", "inclusion") if options.formula else ("degrees",)
    settings = reading | effort | {name: vars(options)[name] for name in own}
    provenance = {
        "File": Path(options.file).name,
        "Seed": options.seed,
        "Settings": "; ".join(f"{name} = {value!r}" for name, value in settings.items() if value),
        "Versions": versions(),
    }
    if not (options.out or options.report):
        return
    with paper(), warnings.catch_warnings(action="ignore", category=UnreliableWarning):
        report = answer.report()
        for path, write in ((options.out, pages.write_report), (options.report, pages.write_page)):
            if path:
                say(f"The report is {write(path, answer.question, report, provenance).resolve()}")


def _refuse_mixed(options: Namespace) -> None:
    if options.formula and (options.x or options.y or options.degrees != _degrees(DEGREES)):
        raise EvidenceError(
            "--x, --y and --degrees are for polynomials; leave them out, or leave out --formula."
        )
    if not options.formula and (options.family or options.scale or options.inclusion):
        raise EvidenceError(
            "--family, --scale and --inclusion need a --formula, such as 'y ~ a + b'."
        )
    if not options.formula and (options.x is None or options.y is None):
        raise EvidenceError("Pass --formula for each model, or --x and --y for polynomials.")
    if options.inclusion and len(options.formula) > 1:
        raise EvidenceError("--inclusion weighs the terms of one formula; pass only the largest.")
    if options.report and (
        options.report.suffix.lower() not in (".html", ".htm") or options.report.is_dir()
    ):
        raise EvidenceError(f"--report is {options.report}; name a file that ends in .html.")


def _polynomials(options: Namespace, reading: dict[str, Any]) -> Callable[..., Any]:
    from marglik.reading.columns import read_columns

    columns = read_columns(options.file, options.x, options.y, **reading)
    from marglik.cli.degrees import Ranking

    return partial(Ranking, columns, options.degrees)


def _formulas(options: Namespace, reading: dict[str, Any]) -> Callable[..., Any]:
    from marglik.cli.parsing import columns_of
    from marglik.reading.table import read_rows

    formulas, family = list(dict.fromkeys(options.formula)), options.family or "gaussian"
    rows = read_rows(options.file, *columns_of(formulas), **reading)
    from marglik.cli.building import build
    from marglik.cli.formulas import Formulas, Terms

    scales = {name: r for given in options.scale or () for name, r in given.items()}
    built = build(formulas, rows.frame, family, scales)
    return partial(Terms if options.inclusion else Formulas, rows, family, built)


def _scale(text: str) -> dict[str, float]:
    name, _, number = text.rpartition("=")
    if name and name not in (known := (*_COMMON_SCALES, "random_scale")):
        raise ArgumentTypeError(f"expected one of {', '.join(known)} before =, but got {name!r}")
    return dict.fromkeys([name] if name else _COMMON_SCALES, _positive(number))


def _degrees(text: str) -> list[int]:
    ends = text.split(":")
    numbers = [whole_number(part.strip()) for part in (ends if len(ends) == 2 else text.split(","))]
    if max(numbers) > MAX_DEGREE:
        raise ArgumentTypeError(f"the highest degree allowed is {MAX_DEGREE}")
    if len(ends) == 2 and numbers[0] > numbers[1]:
        raise ArgumentTypeError("put the lower degree first, as in 0:6")
    return list(range(numbers[0], numbers[1] + 1)) if len(ends) == 2 else sorted(set(numbers))


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"expected a number above 0, but got {text!r}")
