"""The library's remedies, put so that a user of the command can follow them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marglik.report import Table

_FLAGS = {"max_seconds": "--max-seconds", "target_se": "--target-se"}
# These remedies pass a keyword or change the priors, which the command has no option for.
_ONLY_IN_PYTHON = re.compile(
    r"\b(pass|use|with|set|raise|try|or) `?([a-z_]+=|(max|n)_[a-z]+)"
    r"|\b(widen|narrow|give|set|choose|pass) [^.;]*\bpriors?\b|non-?centre ",
    re.IGNORECASE,
)
_IN_PYTHON = (
    "The command cannot set priors or pass Python's keywords; to follow such advice, build the "
    "model in Python, with marglik.models.formula or marglik.models.polynomial, and call "
    "marglik.compare."
)


def for_the_command(messages: Iterable[str]) -> list[str]:
    """The messages with flags for keywords, and one more if a remedy needs Python."""
    worded = list(map(_flagged, messages))
    return [*worded, _IN_PYTHON] if any(map(_ONLY_IN_PYTHON.search, worded)) else worded


def with_flags(table: Table) -> Table:
    """A table of checks whose advice names the command's flags."""
    return replace(table, frame=table.frame.map(lambda x: _flagged(x) if isinstance(x, str) else x))


def _flagged(message: str) -> str:
    return re.sub(rf"\b({'|'.join(_FLAGS)})\b", lambda found: _FLAGS[found[0]], message)
