"""Sparing a call the full passes of Python's garbage collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEVER = 2**30  # passes over the younger generations, between two over the oldest


@contextmanager
def young_only() -> Iterator[None]:
    """Collect only young garbage for now.

    Imports and graphs make many objects that last. As their number grows, the collector walks over
    all of PyMC's objects again and again and frees nothing, for a fifth of a first call.
    """
    before = gc.get_threshold()
    if before[2] == NEVER:  # an outer call, perhaps in another thread, will put it back
        yield
        return
    try:
        gc.set_threshold(*before[:2], NEVER)
        yield
    finally:
        gc.set_threshold(*before)
