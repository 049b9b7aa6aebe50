"""After Ctrl-C no cell goes on, finished ones are kept, and the user's executor still works."""

import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

import pytest

from marglik.cells import Cell, run_cells
from marglik.cells.store import Store

POOLS = {
    "threads": partial(ThreadPoolExecutor, 3),
    "processes": partial(ProcessPoolExecutor, 1, get_context("spawn")),
}


@pytest.mark.parametrize("catches", [False, True])
@pytest.mark.parametrize("kind", POOLS)
def test_ctrl_c_stops_running_and_queued_cells(kind, catches, tmp_path):
    store, caller = Store(tmp_path / "cells"), os.getpid()

    def work(number):
        (tmp_path / f"{number}.started").touch()
        if len(list(tmp_path.glob("*.started"))) == 3:
            time.sleep(0.2)  # for the caller to hand out more
            os.kill(caller, signal.SIGINT)
            with suppress(*[KeyboardInterrupt] * catches):  # as a sampler does
                for _ in range(3000):
                    time.sleep(0.01)
                (tmp_path / "went on").touch()
        return number

    with POOLS[kind]() as pool:
        with pytest.raises(KeyboardInterrupt):
            run_cells([Cell(partial(work, n), str(n)) for n in range(8)], pool, store)
        assert run_cells([Cell(lambda: "again")], pool) == ["again"]
    assert not (tmp_path / "went on").exists()
    assert len(list(tmp_path.glob("*.started"))) == 3
    assert len([n for n in range(8) if store.read(str(n)) == (n,)]) == 2


def test_cells_that_finished_unnoticed_are_kept(tmp_path):
    store = Store(tmp_path)

    def cells():
        yield Cell(lambda: "done", "first")
        raise KeyboardInterrupt

    class Late(ThreadPoolExecutor):
        """Its futures end only once the caller tries to cancel them."""

        def submit(self, function, *arguments):
            result, started, cancelled = function(*arguments), threading.Event(), threading.Event()
            future = super().submit(lambda: started.set() or (cancelled.wait() and result))
            future.cancel = cancelled.set
            started.wait()
            return future

    with Late(1) as pool, pytest.raises(KeyboardInterrupt):
        run_cells(cells(), pool, store)
    assert store.read("first") == ("done",)


@pytest.mark.parametrize("replacement", [None, RuntimeError])
def test_a_cell_that_hides_ctrl_c_is_no_result_and_ends_the_run(replacement, tmp_path):
    def sampler():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if replacement:
            raise replacement
        return "half of the draws"

    store = Store(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run_cells([Cell(sampler, "a"), Cell(lambda: 1, "b")], store=store)
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
