"""Independent pieces of work, run here or on an executor, and saved as they finish."""

from __future__ import annotations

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
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle

from marglik.cells.store import Store
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.provenance import code_version, versions

MAX_PENDING = 512  # cells handed to an executor at a time, which bounds the memory that they hold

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

    if executor is None:
        results = ((number, _attempt(work)) for number, work in unfinished())
    else:
        results = _on_executor(unfinished(), executor)
    with closing(results):
        for number, outcome in results:
            outcomes[number] = outcome
            if store and number in keys and not isinstance(outcome, Failure):
                store.write(keys[number], outcome)
            finished(number, False)
    return [outcomes[number] for number in range(len(outcomes))]


def _attempt(work: Callable[[], Any]) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnreliableWarning)  # results carry their own flags
            return work()
    except Exception as error:
        return Failure.of(error)


def _on_executor(works: Iterator[tuple[int, Callable[[], Any]]], executor: Executor) -> Any:
    """Yield each number with its outcome, as they finish."""
    pending: dict[Future[bytes], int] = {}
    try:
        while True:
            with _TURN:  # making a cell may build a model
                cell = next(works, None)
                if cell:
                    pending[_submit(executor, cell[1])] = cell[0]
            if not pending:
                return
            patient = cell is None or len(pending) >= MAX_PENDING
            for future in wait(pending, None if patient else 0, FIRST_COMPLETED).done:
                yield pending.pop(future), _outcome(future)
    finally:
        for future in pending:
            future.cancel()


def _submit(executor: Executor, work: Callable[[], Any]) -> Future[bytes]:
    """Send a copy, so that lambdas reach processes, and threads share nothing with the caller."""
    # A pool imports this very installation; a cluster's workers may have another.
    expected = None if isinstance(executor, ProcessPoolExecutor) else code_version()
    try:
        return executor.submit(_remotely, cloudpickle.dumps(work), expected)
    except Exception as error:  # a broken pool refuses more work, but what it finished is kept
        refused: Future[bytes] = Future()
        refused.set_exception(error)
        return refused


def _remotely(work: bytes, expected_code: str | None) -> bytes:
    if expected_code and expected_code != code_version():
        raise EvidenceError(
            f"A worker runs other code than this process (it has {versions()}); install the same "
            "versions and the same source of marglik there, and restart it."
        )
    with _TURN:
        return cloudpickle.dumps(_attempt(cloudpickle.loads(work)))


def _outcome(future: Future[bytes]) -> Any:
    try:
        return cloudpickle.loads(future.result())
    except CancelledError:
        return Failure("The executor was shut down, or lost its scheduler; start it again.", "")
    except Exception as error:
        return Failure.of(error)
