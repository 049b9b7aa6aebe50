"""``marglik study``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from copy import copy

from marglik import studies
from marglik.command import RESEARCH, add_study_options, say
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
    if options.list:
        width = max(map(len, studies.names()))
        for name in studies.names():
            print(f"{name:{width}}  {studies.load(name).question}")
    elif options.name == "all":
        _run_all(options)
    else:
        studies.load(options.name).run_command(options)


def _run_all(options: Namespace) -> None:
    """A study that is refused does not stop the others, and one that is finished is kept."""
    from marglik.report.pages import write_index

    if given := [name for name in RESEARCH if vars(options)[name] is not None]:
        raise EvidenceError(f"--{given[0]} is for one study at a time; name it in place of all.")
    entries = []
    for study in map(studies.load, studies.names()):
        own = copy(options)
        own.data = options.data if study.uses_images else None
        try:
            if study.is_saved(own.out, quick=own.quick, seed=own.seed, data=own.data):
                say(f"{study.name}: drawing from the saved results, which are up to date")
                own.redraw = True
            text, finished = study.run_command(own).finding.split("\n\n")[0], True
        except EvidenceError as error:
            text, finished = str(error), False
            say(f"{study.name}: {text}")
        entries.append(
            {"name": study.name, "question": study.question, "text": text, "finished": finished}
        )
        index = write_index(options.out, entries)
    say(f"The index of all reports is {index.resolve()}")
    if unfinished := [entry["name"] for entry in entries if not entry["finished"]]:
        raise EvidenceError(f"{quoted(unfinished)} did not finish; the reasons are above.")
