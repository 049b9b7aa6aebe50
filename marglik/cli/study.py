"""``marglik study``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from marglik import studies
from marglik.command import add_study_options, say
from marglik.errors import EvidenceError, quoted

SUMMARY = "Run a built-in study, and write its figures and report."


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "name", nargs="?", metavar="NAME", help=f"{', '.join(studies.names())}, or all"
    )
    which.add_argument("--list", action="store_true", help="list the studies and their questions")
    add_study_options(parser)


def run(options: Namespace) -> None:
    """List the studies, or run one or all."""
    settings = {"quick": options.quick, "seed": options.seed, "redraw": options.redraw}
    if options.list:
        width = max(map(len, studies.names()))
        for name in studies.names():
            print(f"{name:{width}}  {studies.load(name).question}")
    elif options.name == "all":
        _run_all(options.out, options.data, settings)
    else:
        studies.load(options.name).run(options.out, data=options.data, **settings)


def _run_all(out: Path, data: Path | None, settings: dict[str, Any]) -> None:
    """A study that is refused does not stop the others."""
    from marglik.report.pages import write_index

    entries = []
    for study in map(studies.load, studies.names()):
        try:
            report = study.run(out, data=data if study.uses_images else None, **settings)
            text, finished = report.finding.split("\n\n")[0], True
        except EvidenceError as error:
            text, finished = str(error), False
            say(f"{study.name}: {text}")
        entries.append(
            {"name": study.name, "question": study.question, "text": text, "finished": finished}
        )
        index = write_index(out, entries)
    say(f"The index of all reports is {index.resolve()}")
    if unfinished := [entry["name"] for entry in entries if not entry["finished"]]:
        raise EvidenceError(f"{quoted(unfinished)} did not finish; the reasons are above.")
