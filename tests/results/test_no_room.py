"""With no room, every writer refuses clearly, keeps the old files and leaves no others."""

import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import xarray as xr

from marglik import Estimate, EvidenceError
from marglik.cells.store import Store
from marglik.plots.style import new_figure
from marglik.report import Plot, Report, pages
from marglik.study import Results, Study

ROOM = 3000  # bytes in one file, which is less than any writer below needs


@contextmanager
def little_room():
    """Python ignores the signal for an oversized file, so a write fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def data(seed):
    return xr.Dataset({"x": ("n", np.random.default_rng(seed).normal(size=5000))})


def report(seed):
    figure, ax = new_figure()
    ax.plot(data(seed)["x"][:9])
    return Report(finding=str(seed), plots=[Plot("line", figure, "A line.")])


def estimate(folder, seed):
    result = Estimate(value=-1.0, se=0.1, kind="consistent", method="any", details=data(seed))
    result.to_netcdf(folder / "estimate.nc")


def study(folder, seed):
    Study("noise", "?", lambda _: Results(data(seed)), lambda _: Report(finding="None.")).run(
        folder
    )


WRITERS = {
    "estimate": estimate,
    "study": study,
    "checkpoint": lambda folder, seed: Store(folder).write("key", data(seed)),
    "report": lambda folder, seed: pages.write_report(folder, "?", report(seed), {}),
    "page": lambda folder, seed: pages.write_page(folder / "a.html", "?", report(seed), {}),
    "index": lambda folder, seed: pages.write_index(
        folder, [{"name": "a", "question": "?", "text": str(seed) * ROOM, "finished": True}]
    ),
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", WRITERS)
def test_the_old_files_stay(name, tmp_path, capsys):  # capsys keeps what is printed off the disk.
    WRITERS[name](tmp_path, 0)
    before = contents(tmp_path)
    with pytest.raises(EvidenceError, match=r"File too large.* room"), little_room():
        WRITERS[name](tmp_path, 1)
    assert contents(tmp_path) == before


PRINTING = """
import resource, sys
from marglik.command import exit_status
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
sys.exit(exit_status(lambda: print("a table" * 9)))
"""


def test_a_table_that_does_not_fit_gets_one_sentence(tmp_path):
    with (tmp_path / "table.csv").open("w") as out:
        command = [sys.executable, "-c", PRINTING]
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "make room" in done.stderr
