"""What every command shares. It imports nothing slow, so that ``--help`` answers at once."""

from __future__ import annotations

import errno
import io
import logging
import os
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from marglik.errors import EvidenceError

MAX_JOBS = 256
# The options that say how a file is written.
READING = ("sep", "decimal", "encoding", "skip_rows", "row_names")
# The options by which a user brings data, a family or methods to a study.
RESEARCH = ("x", "y", "family", "methods")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # A full disk, a quota, or a limit on size.


def whole_number(text: str) -> int:
    """An argument that is 0 or more."""
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, 0 or more, but got {text!r}")
    return int(text)


def add_study_options(parser: ArgumentParser) -> None:
    """The options of ``marglik study`` and of ``python -m marglik.studies.NAME``."""
    add = parser.add_argument
    add("--quick", action="store_true", help="a smaller run, for a first look")
    add(
        "--out",
        type=Path,
        default="results",
        metavar="DIR",
        help="write DIR/NAME/ (default: results)",
    )
    add("--seed", type=whole_number, default=0, metavar="N", help="the random seed (default: 0)")
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="a CSV or .xlsx file, with --x and --y; or a folder of images in IDX files",
    )
    add("--redraw", action="store_true", help="draw again from the results saved in DIR/NAME/")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--jobs", type=_jobs, default=1, metavar="N", help="fit in N processes (default: 1)")
    add("--scheduler", metavar="ADDRESS", help="run the fits on this Dask cluster")
    title = "your own research, for complexity, regularization and misspecification"
    add = parser.add_argument_group(title).add_argument
    add("--x", type=_listed, metavar="COLUMNS", help="the predictors, such as speed or age,dose")
    add("--y", metavar="COLUMN", help="the response")
    add("--family", metavar="MODULE:FUNCTION", help="a function that builds the PyMC model")
    add("--methods", type=_listed, metavar="NAMES", help="such as auto,laplace,loo")
    add_reading_options(parser)


def add_reading_options(parser: ArgumentParser) -> None:
    """The options that `READING` names."""
    add = parser.add_argument_group("reading the file").add_argument
    add(
        "--sep", type=_separator, help=r"the separator, such as ';' or '\t' (default: the header's)"
    )
    add(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help=". or , (default: the one that the numbers show)",
    )
    add("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--skip-rows", type=whole_number, default=0, metavar="N", help="lines to leave unread")
    add("--row-names", action="store_true", help="each row starts with a name that has no title")


def _listed(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _separator(text: str) -> str:
    separator = "\t" if text in (r"\t", "tab") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise ArgumentTypeError(r"expected one character, or '\t' for a tab")
    return separator


def _jobs(text: str) -> int:
    if not 1 <= whole_number(text) <= MAX_JOBS:
        raise ArgumentTypeError(f"expected 1 to {MAX_JOBS} processes, but got {text}")
    return int(text)


def say(message: str) -> None:
    """Tell the user something on stderr, which leaves stdout to the tables."""
    print(message, file=sys.stderr, flush=True)


def exit_status(action: Callable[[], object]) -> int:
    """Run a command: 0 on success, 2 with one sentence on a refusal, 130 on Ctrl-C."""
    logging.getLogger("pymc.sampling.forward").setLevel(logging.WARNING)  # "Sampling: [y]"
    # ArviZ 0.23 announces its successor once a day, when PyMC imports it.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack ± or a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        action()
        sys.stdout.flush()
    except EvidenceError as error:
        say(f"marglik: {error}")
        return 2
    except KeyboardInterrupt:
        say("marglik: interrupted.")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _discard_output()
        return 141
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        _discard_output()
        say(
            f"marglik: Cannot write {error.filename or 'the output'} ({error.strerror}); make "
            "room, and run the command again."
        )
        return 2
    return 0


def _discard_output() -> None:
    """Python would otherwise try once more to write what is buffered, and complain as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
