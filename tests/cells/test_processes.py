"""Real processes, killed midway. Every socket here is on loopback and this file's own."""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pymc as pm
import pytest
import xarray as xr
from distributed import Client

from marglik import estimate, sweep
from marglik.cells import executors
from marglik.cli import main

SCRIPT = """
import time
from pathlib import Path

import pymc as pm
import xarray as xr

import marglik
from marglik.study import Report, Results, Study


def evidence(settings, sd, hold):
    while sd == 3 and Path(hold).exists():
        time.sleep(0.05)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, sd), observed=1.0)
    return marglik.estimate(model, random_seed=settings.rng(sd)).value


def compute(settings):
    values = settings.cells(evidence, [1, 2, 3], hold=__file__ + ".hold")
    return Results(xr.Dataset({"value": ("sd", values)}))


def report(results):
    return Report(finding=repr(results.data["value"].values.tolist()))


STUDY = Study("widths", "Which width?", compute, report, split=True)

if __name__ == "__main__":
    STUDY.main()
"""
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def start():
    """Starts Python, and ends at last whatever is still running."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = subprocess.Popen([sys.executable, *map(str, arguments)], **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="module")
def widths(tmp_path_factory):
    """The script, its study, and every digit of an uninterrupted run."""
    script = tmp_path_factory.mktemp("study") / "widths.py"
    script.write_text(SCRIPT)
    study = runpy.run_path(str(script))["STUDY"]
    return script, study, study.run(script.parent).finding


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_study_leaves_no_workers_and_resumes_to_the_same_numbers(
    sent, status, widths, start, tmp_path, capsys
):
    script, study, uninterrupted = widths
    (hold := script.with_suffix(".py.hold")).touch()
    try:
        process = start(script, "--jobs", 2, "--out", tmp_path)
        saved = tmp_path / "widths" / "cells"
        wait_until(lambda: len(list(saved.glob("*.pickle"))) == 2 or process.poll() is not None)
        workers = psutil.Process(process.pid).children()
        process.send_signal(sent)
        assert process.wait(30) == status
        assert len(workers) >= 2
        wait_until(lambda: all(map(has_ended, workers)))
    finally:
        hold.unlink()
    assert not (tmp_path / "widths" / "results.nc").exists()
    assert study.run(tmp_path).finding == uninterrupted
    assert capsys.readouterr().err.count("saved earlier") == 2


@pytest.mark.slow
def test_a_killed_dask_worker_changes_no_number(widths, start, tmp_path, monkeypatch, capsys):
    file, killed = tmp_path / "scheduler.json", tmp_path / "killed"
    start("-m", "dask", "scheduler", *ON_LOOPBACK, "--port", 0, "--scheduler-file", file)
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    options = [address, *ON_LOOPBACK, "--nthreads", 1, "--no-nanny"]
    workers = [start("-m", "dask", "worker", *options) for _ in range(2)]

    def fatal_once(target, rng):
        if target.data["sd"] == 3 and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return estimate(target, random_seed=rng)

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 1.0)), observed=1.0)
    arguments = model, {"sd": range(1, 7)}, [fatal_once]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=300)
        curves = sweep(*arguments, random_seed=0, executor=client.get_executor())
    assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert curves["reliable"].all()
    xr.testing.assert_identical(curves, sweep(*arguments, random_seed=0))

    script, study, uninterrupted = widths
    monkeypatch.setattr(sys, "argv", [str(script), "--scheduler", address, "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="0"):
        study.main()
    assert uninterrupted in capsys.readouterr().out


def test_a_scheduler_that_does_not_answer_is_one_sentence(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert main(["study", "mdl", "--scheduler", address, "--out", str(tmp_path)]) == 2
    assert "No Dask scheduler answers" in capsys.readouterr().err


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "marglik", "study", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--scheduler" in done.stdout
    assert "argparse" in imported
    assert imported.isdisjoint(["numpy", "pandas", "pymc", "jax", "matplotlib", "rich"])
