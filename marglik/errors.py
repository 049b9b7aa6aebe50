"""The one error and the one warning that marglik raises."""

from collections.abc import Iterable


class EvidenceError(ValueError):
    """A refusal. The message names the variable or input at fault, and the way out."""


class UnreliableWarning(UserWarning):
    """A result failed a check. The message carries the advice."""


def quoted(names: Iterable[object]) -> str:
    """List names for a message: ``'a', 'b'``."""
    return ", ".join(repr(name) for name in names)
