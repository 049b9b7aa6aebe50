"""Independent pieces of work, run here or on an executor, and saved as they finish."""

from __future__ import annotations

import pickle
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from dataclasses import dataclass
from typing import Any, NamedTuple

from marglik.cells.pickling import dumps
from marglik.cells.stopping import Stop, insisting_on_ctrl_c
from marglik.cells.store import Store
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.provenance import code_version, versions

# An executor is handed at most this many cells at a time, which bounds the memory that they hold.
MAX_PENDING = 512
# Interrupted cells are given at most this long to end.
STOP_SECONDS = 2.0

# PyTensor's functions and settings are not thread-safe, so the cells of one process take turns.
_TURN = threading.RLock()


class Cell(NamedTuple):
    """A call without arguments, and the key under which its result is saved, if it is."""

    work: Callable[[], Any]
    key: str | None = None


@dataclass(frozen=True)
class Failure:
    """What stands for the result of a cell that raised an error, or whose worker was lost."""

    reason: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """The record of an exception, in plain text so that it can always travel."""
        prefix = "" if isinstance(error, EvidenceError) else f"{type(error).__name__}: "
        return cls(f"{prefix}{error}", "".join(traceback.format_exception(error)))


def run_cells(
    cells: Iterable[Cell],
    executor: Executor | None = None,
    store: Store | None = None,
    finished: Callable[[int, bool], None] = lambda number, resumed: None,
) -> list[Any]:
    """The result or the `Failure` of each cell, in their order.

    Without an executor, each cell runs before the next is asked for. A result in the `store` is
    not computed again; a failure is. ``finished(number, resumed)`` hears of each as it ends.
    Ctrl-C stops the cells in flight, and those that had finished are saved.
    """
    outcomes: dict[int, Any] = {}
    keys: dict[int, str] = {}

    def unfinished() -> Iterator[tuple[int, Callable[[], Any]]]:
        for number, (work, key) in enumerate(cells):
            if store and key:
                keys[number] = key
                if saved := store.read(key):
                    (outcomes[number],) = saved
                    finished(number, True)
                    continue
            yield number, work

    def keep(number: int, outcome: Any) -> None:
        outcomes[number] = outcome
        if store and number in keys and not isinstance(outcome, Failure):
            store.write(keys[number], outcome)
        finished(number, False)

    if executor is None:
        for number, work in unfinished():
            keep(number, _attempt(work))
    else:
        _on_executor(unfinished(), executor, keep)
    return [outcomes[number] for number in range(len(outcomes))]


def _attempt(work: Callable[[], Any]) -> Any:
    with insisting_on_ctrl_c(), warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliableWarning)  # results carry their own flags
        try:
            return work()
        except Exception as error:
            return Failure.of(error)


def _on_executor(
    works: Iterator[tuple[int, Callable[[], Any]]],
    executor: Executor,
    keep: Callable[[int, Any], None],
) -> None:
    """Pass each number with its outcome to `keep`, as they finish."""
    pending: dict[Future[bytes], int] = {}
    stop = Stop()
    try:
        while True:
            with _TURN:  # making a cell may build a model
                cell = next(works, None)
                if cell:
                    pending[_submit(executor, cell[1], stop)] = cell[0]
            if not pending:
                return
            patient = cell is None or len(pending) >= MAX_PENDING
            for future in wait(pending, None if patient else 0, FIRST_COMPLETED).done:
                keep(pending[future], _outcome(future))
                del pending[future]
    except BaseException:
        stop.send()
        started = [future for future in pending if not future.cancel()]
        for future in wait(started, STOP_SECONDS).done:
            if future.exception() is None:
                keep(pending[future], _outcome(future))
        raise


def _submit(executor: Executor, work: Callable[[], Any], stop: Stop) -> Future[bytes]:
    """Send a copy, so that lambdas reach processes, and threads share nothing with the caller."""
    # A pool imports this very installation; a cluster's workers may have another.
    expected = None if isinstance(executor, ProcessPoolExecutor) else code_version()
    try:
        return executor.submit(_remotely, dumps(work), expected, stop)
    except Exception as error:  # a broken pool refuses more work, but what it finished is kept
        refused: Future[bytes] = Future()
        refused.set_exception(error)
        return refused


def _remotely(work: bytes, expected_code: str | None, stop: Stop) -> bytes:
    if expected_code and expected_code != code_version():
        raise EvidenceError(
            f"A worker runs other code than this process (it has {versions()}); install the same "
            "versions and the same source of marglik there, and restart it."
        )
    with _TURN:
        return stop.watch(lambda: dumps(_attempt(pickle.loads(work))))


def _outcome(future: Future[bytes]) -> Any:
    try:
        return pickle.loads(future.result())
    except CancelledError:
        return Failure("The executor was shut down, or lost its scheduler; start it again.", "")
    except Exception as error:
        return Failure.of(error)
