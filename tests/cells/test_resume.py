"""A sweep's checkpoint."""

import pickle
import struct
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pymc as pm
import pytest
import xarray as xr

from marglik import Estimate, EvidenceError, cells, sweep
from marglik.cells.store import Store

GRID = {"sd": [1.0, 2.0, 3.0]}


def build(y=1.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 1.0)), pm.Data("noise", 1.0), observed=y)
    return model


@pytest.fixture
def run(tmp_path, capsys):
    """A saved sweep, and how many of its cells were computed. The file `stop` interrupts it."""

    def lottery(target, rng, offset=0.0):
        if target.data["sd"] == 3 and (tmp_path / "stop").exists():
            raise KeyboardInterrupt
        if target.data["sd"] == 2 and (tmp_path / "fail").exists():
            raise MemoryError
        print("computed")
        return Estimate(value=offset + rng.random(), se=0.1, kind="consistent", method="lottery")

    def run(model=None, grid=GRID, checkpoint=tmp_path / "cells", **options):
        capsys.readouterr()
        model = build() if model is None else model
        curves = sweep(model, grid, [lottery], checkpoint=checkpoint, **options)
        return curves, capsys.readouterr().out.count("computed")

    return run


def test_an_unseeded_sweep_resumes_after_ctrl_c(run, tmp_path):
    (tmp_path / "stop").touch()
    with pytest.raises(KeyboardInterrupt):
        run()
    (tmp_path / "stop").unlink()
    with ThreadPoolExecutor(1) as thread:
        resumed, computed = run(executor=thread)
    assert computed == 1
    whole, _ = run(checkpoint=None, random_seed=int(resumed.attrs["random_seed"]))
    xr.testing.assert_identical(resumed, whole)


def test_only_what_is_new_or_changed_is_computed(run):
    assert run(random_seed=0)[1] == 3
    assert run(random_seed=0)[1] == 0
    assert run(grid={"sd": [4, 3, 2]}, random_seed=0)[1] == 1
    noisier = build()
    pm.set_data({"noise": 2.0}, model=noisier)
    changes = [{"model": noisier}, {"model": build(y=2.0)}, {"offset": 1}, {"target_se": 0.1}]
    for change in [*changes, {"random_seed": 1}]:
        assert run(**{"random_seed": 0} | change)[1] == 3, change


def test_a_new_version_outdates_every_cell(run, monkeypatch):
    run()
    monkeypatch.setattr("marglik.provenance.code_version", lambda: "later")
    assert run()[1] == 3


def test_a_builder_is_judged_by_the_models_that_it_returns(run):
    observed = {1.0: 0.0, 2.0: 0.0, 3.0: 0.0}
    run(lambda sd: build(observed[sd]))
    observed[2.0] = 5.0
    assert run(lambda sd: build(observed[sd]))[1] == 1


def test_failed_and_damaged_cells_are_computed_again(run, tmp_path):
    (tmp_path / "fail").touch()
    assert "MemoryError" in run(random_seed=0)[0]["reason"].sel(sd=2).item()
    (tmp_path / "fail").unlink()
    whole, computed = run(random_seed=0)
    assert computed == 1
    for file in (tmp_path / "cells").iterdir():
        file.write_bytes(file.read_bytes()[:-5])
    again, computed = run(random_seed=0)
    assert computed == 3
    xr.testing.assert_identical(again, whole)


@pytest.mark.parametrize("seed", [0, None])
def test_one_changed_bit_changes_no_result(run, tmp_path, seed):
    whole, _ = run(random_seed=seed)
    for file in (tmp_path / "cells").iterdir():
        content = bytearray(file.read_bytes() or b"0")
        for value in whole["value"].values.flat:  # the pickle stays valid, with another number
            content[content.find(struct.pack(">d", value)) + 1] ^= 1
        file.write_bytes(content)
    again, computed = run(random_seed=seed)
    assert computed == 3
    xr.testing.assert_identical(again, whole)


def test_a_cell_is_not_read_under_another_key_or_without_a_checksum(tmp_path):
    store = Store(tmp_path)
    store.write("a", 1.5)
    (file,) = tmp_path.iterdir()
    assert store.read("a") == (1.5,)
    file.rename(file.with_name("b" + file.name[1:]))
    (tmp_path / "a.v1.pickle").write_bytes(pickle.dumps(1.5))
    assert (store.read("a"), store.read("b")) == (None, None)


def test_a_folder_of_the_first_release_is_computed_again(run, tmp_path):
    (tmp_path / "cells").mkdir()
    (tmp_path / "cells" / "seed.v1.pickle").write_bytes(pickle.dumps(12))
    assert [run()[1], run()[1]] == [3, 0]


def test_an_unwritable_checkpoint_is_refused_before_any_work(run, tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(EvidenceError, match="choose another folder"):
        run(checkpoint=tmp_path / "file")
    assert not capsys.readouterr().out


def test_a_cancelled_cell_says_so(run):
    class Lost(Executor):
        def submit(self, *call):
            (future := Future()).cancel()
            future.set_running_or_notify_cancel()
            return future

    assert "lost its scheduler" in run(executor=Lost())[0]["reason"][0].item()


def test_a_worker_with_other_code_computes_nothing(run, monkeypatch):
    monkeypatch.setattr(cells, "code_version", iter(["here", "there"]).__next__)
    with ThreadPoolExecutor(1) as worker:
        curves, computed = run(grid={"sd": [1]}, executor=worker)
    assert computed == 0
    assert "worker runs other code" in curves["reason"].item()
