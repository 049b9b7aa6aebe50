"""Counting a call's evaluations of the density, and holding them to ``max_evaluations``.

A gradient counts as one evaluation. What a method spends on checking itself is counted apart, and
has no limit, so that a method is not charged for being careful.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock

from marglik.errors import EvidenceError

# The multiple of the limit at which a call is abandoned. Work stops only between batches, so the
# last batch may run a little over.
OVERDRAFT = 1.1

_LOCK = Lock()


@dataclass(eq=False)
class Meter:
    """The evaluations of one call.

    Attributes
    ----------
    limit
        The most evaluations that the estimate itself may take.
    work
        A running count of ``"values"`` and ``"gradients"``, which may outlive the call.
    spent, on_checks
        The evaluations so far for the estimate, and for its checks.
    """

    limit: float = math.inf
    work: Counter[str] = field(default_factory=Counter)
    spent: int = 0
    on_checks: int = 0
    is_checking: bool = False

    @property
    def is_limiting(self) -> bool:
        """Whether the work that is being done now is held to a limit."""
        return self.limit < math.inf and not self.is_checking

    def charge(self, kind: str, count: int) -> None:
        """Count evaluations of one kind, or abandon the call if they would overdraw the limit."""
        if self.is_limiting and self.spent + count > OVERDRAFT * self.limit:
            raise EvidenceError(
                f"The method needs more than {self.limit:,.0f} evaluations to give any estimate "
                "for this model; raise max_evaluations."
            )
        with _LOCK:  # several threads may evaluate at once
            self.work[kind] += count
            if self.is_checking:
                self.on_checks += count
            else:
                self.spent += count

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Within this block, evaluations count as checks."""
        before, self.is_checking = self.is_checking, True
        try:
            yield
        finally:
            self.is_checking = before
