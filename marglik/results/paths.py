"""The check on a path that a user passes."""

from __future__ import annotations

import os
import reprlib
from pathlib import Path

from marglik.errors import EvidenceError


def path_of(argument: str, given: object, example: str) -> Path:
    """The path, with ``~`` expanded."""
    text = os.fsdecode(given) if isinstance(given, str | bytes | os.PathLike) else None
    if text is None or "\0" in text:
        raise EvidenceError(
            f"{argument} is {reprlib.repr(given)}; pass a path, such as {example!r}."
        )
    return Path(os.path.expanduser(text))
