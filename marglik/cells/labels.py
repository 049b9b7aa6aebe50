"""What a study's progress lines and refusals call a cell."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from marglik.errors import EvidenceError


def label_of(function: Callable[..., Any], key: Sequence[Any], template: str | None) -> str:
    """The `template` with the key's values in its braces.

    With no template, the label is made from the names of the function and of its parameters, as in
    "toss, with n 10 and replicate 2". The function's first parameter takes the settings.
    """
    if template is not None:
        try:
            return template.format(*key)
        except (LookupError, TypeError, ValueError) as error:
            raise EvidenceError(
                f"described_as={template!r} does not fit the key {tuple(key)!r} ({error}); write "
                "{} for each value of the key, in order."
            ) from error
    task = _spaced(getattr(function, "__name__", "cell"))
    names = list(inspect.signature(function).parameters)[1:]
    names += [""] * (len(key) - len(names))  # A parameter such as *key takes several values.
    values = [f"{_spaced(name)} {value}".strip() for name, value in zip(names, key, strict=False)]
    return f"{task}, with {' and '.join(values)}" if values else task


def _spaced(name: str) -> str:
    return name.strip("_").replace("_", " ")
