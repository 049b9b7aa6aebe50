"""Compiled code is kept on disk, and is never mistaken for another function's."""

import os
import signal
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import marglik
from marglik.numerics import compilation
from marglik.numerics.compilation import Jitted

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MARGLIK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one whenever XLA is asked to compile."""
    made, compile_now = [], jax.stages.Lowered.compile

    def counted(lowered, options):
        made.append(options)
        return compile_now(lowered, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", counted)
    return made


def squares(data, x):
    return data * x**2


def test_an_equal_function_loads_the_stored_code(folder, compilations):
    assert Jitted(squares)(X, X).tolist() == [0, 1, 8]
    assert Jitted(squares)(X + 1, X).tolist() == [0, 2, 12]
    assert len(compilations) == 1
    (path,) = folder.iterdir()
    assert path.stat().st_mode & 0o077 == folder.stat().st_mode & 0o077 == 0


def test_functions_that_differ_slightly_keep_their_own_code(folder):
    near_one = np.nextafter(np.float32(1), np.float32(2))
    long = np.ones(5000, dtype=np.float32)
    changed = np.where(np.arange(5000) == 2500, 3, long)
    for function, wanted in [
        (lambda data, a, b: a.sum(), 3),
        (lambda data, a, b: b.sum(), 6),
        (lambda data, a, b: a[1] * np.float32(1), 1),
        (lambda data, a, b: a[1] * near_one, near_one),
        (lambda data, a, b: (a[1] * long).sum(), 5000),
        (lambda data, a, b: (a[1] * changed).sum(), 5002),
    ]:
        assert Jitted(function)(None, X, 2 * X) == wanted


def test_each_shape_and_each_static_value_has_its_own_code(folder):
    power = Jitted(lambda data, x, exponent: x**exponent)
    assert power(None, X, exponent=2).tolist() == [0, 1, 4]
    assert power(None, X, exponent=3).tolist() == [0, 1, 8]
    assert power(None, X[1:], exponent=3).tolist() == [1, 8]


def test_an_option_that_xla_does_not_know_is_dropped(folder):
    assert Jitted(squares, xla_retired_option=True)(X, X).tolist() == [0, 1, 8]


@pytest.mark.parametrize("options", [compilation.OPTIMISED, compilation.UNOPTIMISED])
def test_our_options_leave_the_special_functions_right(folder, options):
    pairs = []
    for name in ("arctan", "arcsin", "arctanh", "sin", "tanh", "exp", "expm1", "log", "log1p"):
        pairs.append((getattr(jnp, name), getattr(np, name)))
    for name in ("erf", "erfc", "erfinv", "gammaln", "digamma", "expit", "log_ndtr", "i0e"):
        pairs.append((getattr(jax.scipy.special, name), getattr(special, name)))
    x = np.random.default_rng(0).uniform(size=(128, 19))
    with jax.enable_x64(True):
        found = Jitted(lambda data, x: [f(x).sum(axis=1) for f, _ in pairs], **options)(None, x)
    np.testing.assert_allclose(found, [f(x).sum(axis=1) for _, f in pairs], rtol=1e-12)


def test_ctrl_c_does_not_wait_for_the_compiler(folder, monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def slowly(lowered, options):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(30)
        finished.set()

    monkeypatch.setattr(compilation, "_by_xla", slowly)
    with pytest.raises(KeyboardInterrupt):
        Jitted(squares)(X, X)
    assert not finished.is_set()
    released.set()


def test_a_damaged_file_is_written_anew(folder, compilations):
    Jitted(squares)(X, X)
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    for _ in range(2):
        assert Jitted(squares)(X, X).tolist() == [0, 1, 8]
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("This file is in the way.")
    assert Jitted(squares)(X, X).tolist() == [0, 1, 8]
    assert folder.read_text() == "This file is in the way."


def test_an_empty_setting_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MARGLIK_CACHE", "")
    assert Jitted(squares)(X, X).tolist() == [0, 1, 8]
    assert not list(tmp_path.iterdir())


def test_code_that_calls_python_is_not_stored(folder):
    for function in (np.negative, np.square):
        called = Jitted(lambda data, x, f=function: jax.pure_callback(f, x, x))
        assert called(None, X).tolist() == function(X).tolist()
    assert not folder.exists()


def test_only_our_stale_files_are_deleted(folder, monkeypatch):
    monkeypatch.setattr(compilation, "MOST_BYTES", 100)
    folder.mkdir()
    for age, name in enumerate(
        ["notes.txt", "old.compiled", *(x * 64 + ".marglik" for x in "abc")]
    ):
        (folder / name).touch()
        os.utime(folder / name, (age, age))
    Jitted(lambda data, x: jnp.sin(x))(None, X)
    names = {path.name for path in folder.iterdir()}
    assert len(names) == 4
    assert {"notes.txt", "old.compiled", "c" * 64 + ".marglik"} < names


def test_other_data_of_the_same_shape_need_no_compilation(folder, compilations):
    counts = []
    for seed in range(2):
        rng = np.random.default_rng(seed)
        x, group, y = rng.normal(size=30), rng.integers(3, size=30), rng.poisson(2, 30)
        with pm.Model() as model:
            pm.Poisson("y", pm.math.exp(pm.Normal("b", shape=3)[group] * x), observed=y)
        b = rng.normal(size=3)
        likelihood = marglik.Target(model).gradients(b[None])[1]
        assert likelihood == pytest.approx(stats.poisson.logpmf(y, np.exp(b[group] * x)).sum())
        counts.append(len(compilations))
    assert counts[0] == counts[1] > 0


@pytest.mark.slow
def test_a_second_process_gets_the_same_number_from_the_stored_code(folder):
    script = (
        "import marglik, marglik.problems as p;"
        "print(marglik.estimate(p.load('logistic').model, random_seed=0).value)"
    )
    runs = []
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        runs.append((done.stdout, {path.name: path.stat().st_ino for path in folder.iterdir()}))
    assert runs[0] == runs[1]
    assert runs[0][1]
