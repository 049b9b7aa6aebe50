"""What a long call shows, and that Ctrl-C ends it."""

import io
import os
import signal
import sys
import threading
import time
from functools import partial

import pytest
from cases import build, normal_mean, run
from rich.console import Console

import marglik
from marglik import progress
from marglik.numerics.parallel import in_threads


@pytest.fixture
def screen(monkeypatch):
    text = io.StringIO()
    terminal = partial(Console, file=text, force_terminal=True, force_interactive=True, width=120)
    monkeypatch.setattr(progress, "Console", terminal)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    return text


def test_the_bar_names_the_route_and_the_error_so_far(screen):
    result = run(normal_mean, progressbar=True)
    assert "Route importance: " in screen.getvalue()
    assert f"± {result.se:.2g} nats so far" in screen.getvalue()


def test_a_comparison_counts_its_fits_however_short_each_is(screen):
    models = {name: build(normal_mean) for name in "ab"}
    marglik.compare(models, random_seed=0, loo=False)
    assert "2 of 2 fits" in screen.getvalue()


def test_nothing_is_shown_unless_wanted(screen):
    run(normal_mean, progressbar=False)
    assert screen.getvalue() == ""


def test_a_notebook_without_ipywidgets_gets_no_warning(monkeypatch, recwarn):
    monkeypatch.setattr(progress, "Console", partial(Console, force_jupyter=True))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with progress.progress_bar(True) as report:
        assert report is progress.silent
    assert not recwarn


def test_an_interrupted_model_gives_the_same_number_afterwards(monkeypatch):
    model = build(normal_mean)
    expected = run(model).value
    monkeypatch.setattr("marglik.estimation.Budget.expired", property(press_ctrl_c))
    with pytest.raises(KeyboardInterrupt):
        run(model)
    monkeypatch.undo()
    assert run(model).value == expected


def test_ctrl_c_does_not_wait_for_a_thread():
    released, finished = threading.Event(), []

    def work(number):
        time.sleep(0.1)
        press_ctrl_c()
        released.wait(30)
        finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        in_threads(work, [0])
    assert finished == []
    released.set()


def press_ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)
