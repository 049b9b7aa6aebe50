"""Seeds that belong to a named piece of work, and not to its place in a queue."""

from __future__ import annotations

import hashlib
from numbers import Integral
from typing import TypeAlias

import numpy as np

from marglik.errors import EvidenceError

Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """The generator of a user's ``random_seed``."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise EvidenceError(
            f"random_seed is {seed!r}; pass a whole number, 0 or more, or a NumPy Generator."
        ) from error


def root_seed(seed: Seed) -> int:
    """The integer from which every keyed generator follows; a fresh one for None."""
    rng = generator(seed)
    return int(seed) if isinstance(seed, Integral) else int(rng.integers(2**63))


def keyed_rng(root: int, *key: object) -> np.random.Generator:
    """The generator of the work named by `key`. Equal numbers, such as 2 and 2.0, are one key."""
    digest = hashlib.sha256(repr([_word(part) for part in key]).encode()).digest()
    return np.random.default_rng([root, int.from_bytes(digest)])


def _word(part: object) -> str:
    whole = isinstance(part, float | np.floating) and part.is_integer()
    return f"{part:.0f}" if whole else str(part)
