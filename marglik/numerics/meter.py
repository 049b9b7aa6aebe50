"""Counting a call's evaluations of the density, and holding them to ``max_evaluations``.

A gradient counts as one evaluation. What a method spends on checking itself is counted apart, and
has no limit, so that a method is not charged for being careful.
"""

from __future__ import annotations

import math
import time
from collections import Counter, deque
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
    is_checking
        Whether evaluations are now being counted as checks.
    seconds, check_seconds
        The time for the estimate, and for the checks that the method made before it `finished`.
        They are only reported, and no plan depends on them.
    parent
        The meter from which this call was started, and which is charged too.
    calls
        Holds the meter that `for_call` made last, from which `benchmark` reads a call's costs.
    """

    limit: float = math.inf
    work: Counter[str] = field(default_factory=Counter)
    spent: int = 0
    on_checks: int = 0
    is_checking: bool = False
    seconds: float = 0.0
    check_seconds: float = 0.0
    calls: deque[Meter] = field(default_factory=lambda: deque(maxlen=1))
    parent: Meter | None = None
    _started: float = field(default_factory=time.perf_counter)

    def for_call(self, limit: float) -> Meter:
        """Return a meter that counts one call from zero, and adds to the same `work`."""
        self.calls.append(meter := Meter(limit, self.work, parent=self))
        return meter

    def finished(self) -> None:
        """Note that the estimate is made. All that follows only checks and labels it."""
        self.seconds = time.perf_counter() - self._started - self.check_seconds
        self.is_checking = True

    @property
    def is_limiting(self) -> bool:
        """Whether the work that is being done now is held to a limit."""
        return self.limit < math.inf and not self.is_checking

    def charge(self, kind: str, count: int) -> None:
        """Count evaluations of one kind, or abandon the call if they would overdraw the limit."""
        if self.is_limiting and self.spent + count > OVERDRAFT * self.limit:
            raise EvidenceError(
                f"The method needs more than {self.limit:,.0f} evaluations to give any estimate "
                "for this model; raise max_evaluations, or let an estimator of your own spend less."
            )
        if self.parent:
            self.parent.charge(kind, count)
        with _LOCK:  # several threads may evaluate at once
            if not self.parent:
                self.work[kind] += count
            if self.is_checking:
                self.on_checks += count
            else:
                self.spent += count

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Within this block, evaluations count as checks."""
        if self.is_checking:
            yield
            return
        self.is_checking, start = True, time.perf_counter()
        try:
            yield
        finally:
            self.is_checking = False
            self.check_seconds += time.perf_counter() - start
