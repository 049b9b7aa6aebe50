"""The executors behind ``--jobs`` and ``--scheduler``, and the check on a user's own."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection

from marglik.command import say
from marglik.errors import EvidenceError

CONNECT_SECONDS = 10


def refuse_unusable(executor: object) -> None:
    """Refuse what is no executor, and one that forks, since JAX hangs in a forked process."""
    if executor is not None and not isinstance(executor, Executor):
        raise EvidenceError(
            f"executor is a {type(executor).__name__}; pass a concurrent.futures.Executor, such "
            "as a Dask client's get_executor()."
        )
    context = getattr(executor, "_mp_context", None)
    if context and context.get_start_method() == "fork":
        raise EvidenceError(
            "The executor forks, and JAX hangs in a forked process; make it with "
            "mp_context=multiprocessing.get_context('spawn')."
        )


@contextmanager
def opened(jobs: int = 1, scheduler: str | None = None) -> Iterator[Executor | None]:
    """The Dask cluster at `scheduler`, or `jobs` processes, or None for this process alone."""
    if scheduler is None and jobs == 1:
        yield None
    else:
        with _processes(jobs) if scheduler is None else _cluster(scheduler) as executor:
            yield executor


@contextmanager
def _processes(jobs: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    with lifeline, held, ProcessPoolExecutor(jobs, context, _follow, (lifeline,)) as pool:
        try:
            yield pool
        except BaseException:
            held.close()  # or the pool would wait for cells that nobody will collect
            raise


def _follow(lifeline: Connection) -> None:
    """End this worker when its parent lets go of the pipe, as it also does by being killed."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise EvidenceError("--scheduler needs Dask; install 'marglik[dask]'.") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EvidenceError(
            f"No Dask scheduler answers at {address!r}; start one with `dask scheduler`, and pass "
            "the address that it prints."
        ) from error
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker; start one with `dask worker {address} --nthreads 1`.")
        yield client.get_executor(pure=False)
