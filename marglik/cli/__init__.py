"""The ``marglik`` command. Slow imports wait until a subcommand needs them."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence

from marglik._version import __version__
from marglik.cli import compare, study
from marglik.command import exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    parser = ArgumentParser(
        prog="marglik", description="Which model do the data support, and can you trust the answer?"
    )
    parser.add_argument("--version", action="version", version=f"marglik {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in {"compare": compare, "study": study}.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    return exit_status(lambda: options.run(options))
