"""The progress bar."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

QUIET_SECONDS = 1.5  # work that ends sooner shows no bar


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
