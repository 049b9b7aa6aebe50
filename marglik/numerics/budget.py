"""How precise a run should be, how long it may take, and how far it has come."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

QUIET_SECONDS = 1.5  # work that ends sooner shows no bar


@dataclass(frozen=True)
class Budget:
    """The limits of one run. ``report(label, fraction)`` moves its progress bar."""

    target_se: float = 0.01
    deadline: float = float("inf")
    report: Callable[[str, float], None] = lambda label, fraction: None

    @property
    def expired(self) -> bool:
        """Whether the time is up."""
        return time.monotonic() > self.deadline

    def share(self, fraction: float) -> Budget:
        """A budget for one part of the work, with that fraction of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + fraction * (self.deadline - now))

    def with_target(self, target_se: float) -> Budget:
        """The same clock and bar, with another precision."""
        return replace(self, target_se=target_se)


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Callable[[str, float], None]]:
    """Yield ``report(label, fraction)``, which draws a bar on stderr once work proves long."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    visible = enabled and (console.is_terminal or console.is_jupyter)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task, start = bar.add_task("", total=1), time.monotonic()

    def report(label: str, fraction: float) -> None:
        if visible and time.monotonic() - start > QUIET_SECONDS:
            bar.update(task, description=label, completed=min(fraction, 0.99))
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
