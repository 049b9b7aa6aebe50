"""How precise a run should be, how long it may take, and when it has drawn enough."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from marglik.progress import Report, silent
from marglik.results import Check

MARGIN = 1.1  # on the draws that an error calls for, so that one more round usually does
GROWTH = 2.5  # at most, between two looks at the error, since a large error is itself noisy
OVERTIME = 0.25  # share of max_seconds for a last search, though sampling has used all of them


@dataclass(frozen=True)
class Budget:
    """The limits of one run. `report` moves its progress bar."""

    target_se: float = 0.01
    deadline: float = math.inf
    report: Report = silent
    n_starts: int | None = None  # of the search for modes, if the user chose
    n_draws: int = 0  # that are wanted for their own sake, where the error may call for fewer
    seconds: float = math.inf  # that the user allowed in all

    @property
    def expired(self) -> bool:
        """Whether the time is up."""
        return time.monotonic() > self.deadline

    def in_time(self) -> Check:
        """The check that a search which has just ended was not cut short."""
        return Check.at_most("searches cut short", int(self.expired), 0, "Raise max_seconds.")

    def with_overtime(self) -> Budget:
        """A budget for a search that checks a result, and so comes after the sampling."""
        deadline = max(self.deadline, time.monotonic() + OVERTIME * self.seconds)
        return replace(self, deadline=deadline)

    def share(self, fraction: float) -> Budget:
        """A budget for one part of the work, with that fraction of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + fraction * (self.deadline - now))

    def with_target(self, target_se: float) -> Budget:
        """The same clock and bar, with another precision."""
        return replace(self, target_se=target_se)

    def beside(self, error: float) -> Budget:
        """What an independent error leaves of the target; at least half of its variance."""
        return self.with_target(math.sqrt(max(self.target_se**2 - error**2, self.target_se**2 / 2)))

    def batches(
        self, label: str, error: Callable[[], float], fewest: int, most: int, size: int = 1
    ) -> Iterator[int]:
        """Yield how many to draw next, up to `size`, until ``error()`` or the time is met.

        There is always one batch. The error is asked for after `fewest` draws, and then where
        it should have reached the target, since it falls as their square root.
        """
        n, wanted = 0, min(fewest, most)
        while n < wanted and not (n and self.expired):
            yield (count := min(size, wanted - n))
            n += count
            self.report(label, n / wanted)
            if n == wanted < most and not (ratio := error() / self.target_se) <= 1:
                wanted = min(most, math.ceil(n * min(GROWTH, MARGIN * ratio * ratio)))
