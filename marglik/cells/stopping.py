"""Ctrl-C reaches every cell, wherever it runs, and no cell that it cut short counts as finished.

An executor cannot cancel a call that has started, nor a process pool those that it has queued. So
the caller creates a file, for which its cells watch. The executor itself is left alone.
"""

from __future__ import annotations

import atexit
import ctypes
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from os.path import exists
from pathlib import Path
from types import FrameType
from typing import TypeVar

POLL_SECONDS = 0.05
# A cell that is still running this long after an interrupt is interrupted again.
CLEANUP_SECONDS = 1.0

T = TypeVar("T")


class Stop:
    """A signal from one run to its cells, in any thread or process of this machine."""

    def __init__(self) -> None:
        self._file = Path(tempfile.gettempdir(), f"marglik-stop-{uuid.uuid4().hex}")

    def send(self) -> None:
        """Stop the running cells, and those that have yet to start."""
        with suppress(OSError):
            self._file.touch()
            atexit.register(self._file.unlink, missing_ok=True)  # queued cells may look late

    def watch(self, work: Callable[[], T]) -> T:
        """Do the work, or raise `CancelledError` if the signal comes before its end."""
        running = threading.Lock()
        watcher = threading.Thread(
            target=self._interrupt, args=(threading.get_ident(), running), daemon=True
        )
        try:
            try:
                with running:
                    if exists(self._file):
                        raise CancelledError
                    watcher.start()
                    result = work()
            finally:
                if watcher.is_alive():
                    watcher.join()  # so that no interrupt lands in the executor's own code
        except KeyboardInterrupt:
            if not exists(self._file):
                raise
        if exists(self._file):  # the work may have caught the interrupt, and returned half done
            raise CancelledError
        return result

    def _interrupt(self, thread: int, running: threading.Lock) -> None:
        pause = POLL_SECONDS
        while not running.acquire(timeout=pause):
            if exists(self._file):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
                )
                pause = CLEANUP_SECONDS


@contextmanager
def insisting_on_ctrl_c() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on leaving if one was lost inside.

    Samplers catch it and return the draws so far, and JAX's callbacks turn it into other errors.
    """
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = False

    def remember(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt
