"""The progress display."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

# Work that ends within these seconds shows no bar.
QUIET_SECONDS = 1.5


class Report(Protocol):
    """Says what is being done, and how far it has come.

    The `route` and the standard error `se` stay on show until there is another route.
    """

    def __call__(
        self, label: str = "", fraction: float = 0, *, route: str = "", se: float | None = None
    ) -> None: ...


def silent(
    label: str = "", fraction: float = 0, *, route: str = "", se: float | None = None
) -> None:
    """The `Report` that shows nothing."""


# The bar that is open in this thread, which any work inside its block shares.
_open_bar: ContextVar[Progress | None] = ContextVar("open_bar", default=None)


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Report]:
    """Yield a `Report`, which draws a bar on a terminal or in a notebook once work proves long.

    Inside another such block, it adds a line to the bar that is already open.
    """
    if enabled and (bar := _open_bar.get()):
        with _line(bar) as report:
            yield report
        return
    console = Console(stderr=True)
    # In a notebook Rich draws with ipywidgets, and without them it warns at every refresh.
    can_draw = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    if not (enabled and can_draw):
        yield silent
        return
    bar = Progress(
        TextColumn("{task.fields[route]}{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[error]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    timer = threading.Timer(QUIET_SECONDS, bar.start)  # so that it shows during a compilation too
    token = _open_bar.set(bar)
    with _line(bar) as report:
        timer.start()
        try:
            yield report
        finally:
            _open_bar.reset(token)
            timer.cancel()
            timer.join()
            if bar.live.is_started:
                bar.stop()


@contextmanager
def _line(bar: Progress) -> Iterator[Report]:
    """Yield the `Report` of a new line of the bar, which is removed afterwards."""
    task = bar.add_task("Reading the model", total=1, route="", error="")

    def report(
        label: str = "", fraction: float = 0, *, route: str = "", se: float | None = None
    ) -> None:
        if route:
            bar.update(task, route=f"Route {route}: ", error="")
        if label:
            bar.update(task, description=label, completed=min(fraction, 0.99))
        if se is not None:
            bar.update(task, error=f"± {se:.2g} nats so far")

    try:
        yield report
    finally:
        bar.remove_task(task)
