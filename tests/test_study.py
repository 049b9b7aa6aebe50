import logging
import runpy
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from marglik import EvidenceError, compat, studies
from marglik.cli import main
from marglik.results import netcdf
from marglik.studies._predictions import predictive_groups
from marglik.study import FORMAT_VERSION, Report, Results, Settings


@pytest.fixture
def script(tmp_path):
    """The example in the package's docstring, as a user's own file."""
    example = studies.__doc__.split("::\n")[1].split("\n``compute``")[0]
    (tmp_path / "coins.py").write_text(textwrap.dedent(example))
    return str(tmp_path / "coins.py")


@pytest.fixture
def coins(script):
    return runpy.run_path(script)["STUDY"]


def broken(settings):
    raise EvidenceError("No <coin> was found.")


def test_a_study_runs_as_a_script(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--quick", "--seed", "7", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(script, run_name="__main__")
    out, err = capsys.readouterr()
    assert "The last five tosses." in out
    assert "tossing coins" in err
    assert "tossing coins" not in out

    folder = tmp_path / "coins"
    files = {path.name for path in folder.iterdir()}
    assert files == {"results.nc", "results.csv", "share.png", "share.svg", "report.html"}
    data = xr.load_dataset(folder / "results.nc", engine="h5netcdf")
    assert data.attrs["format_version"] == FORMAT_VERSION
    np.testing.assert_allclose(pd.read_csv(folder / "results.csv")["share"], data["share"][-5:])
    page = (folder / "report.html").read_text(encoding="utf-8")
    parts = ["<h1>Does the share", f"ends at {data['share'][-1]:.3f}", "data:image/png", "<table>"]
    places = [page.index(part) for part in [*parts, "<dd>7</dd>", "p = 0.5", "pymc "]]
    assert places == sorted(places)
    assert "href=" not in page


def test_the_seed_decides_the_results(coins, tmp_path):
    first, again, other = (coins.run(tmp_path, seed=seed).finding for seed in (1, 1, 2))
    assert first == again != other


def test_redrawing_computes_nothing_and_a_failed_run_spares_the_results(coins, tmp_path):
    coins.run(tmp_path, seed=3)
    page = tmp_path / "coins" / "report.html"
    before = page.read_bytes()
    page.unlink()
    unsavable = Results(xr.Dataset(attrs={"bad": {}}))
    with pytest.raises(TypeError):
        replace(coins, compute=lambda settings: unsavable).run(tmp_path)
    replace(coins, compute=broken).run(tmp_path, redraw=True)
    assert page.read_bytes() == before


def test_missing_and_newer_results_are_refused(coins, tmp_path):
    with pytest.raises(EvidenceError, match="without --redraw"):
        coins.run(tmp_path, redraw=True)
    (tmp_path / "coins").mkdir()
    newer = xr.Dataset(attrs={"format_version": FORMAT_VERSION + 1})
    newer.to_netcdf(tmp_path / "coins" / "results.nc", engine="h5netcdf")
    with pytest.raises(EvidenceError, match="upgrade marglik"):
        coins.run(tmp_path, redraw=True)


def reopened(study, data, version, out):
    """The data that the report receives from a file of this format version."""
    path = out / study.name / "results.nc"
    replace(study, compute=lambda settings: Results(data), report=lambda _: Report(finding="")).run(
        out
    )
    saved = netcdf.read(path)[netcdf.ROOT].assign_attrs(format_version=version)
    netcdf.write(path, {netcdf.ROOT: saved})
    before, received = path.read_bytes(), []

    def report(results):
        received.append(results.data)
        return Report(finding="")

    replace(study, report=report).run(out, redraw=True)
    assert path.read_bytes() == before
    return received[0]


@pytest.mark.parametrize(("version", "steps"), [(1, "12"), (2, "2"), (FORMAT_VERSION, "")])
def test_older_results_pass_through_each_later_conversion_in_order(coins, tmp_path, version, steps):
    def note(results):
        attrs = results.data.attrs
        return Results(
            results.data.assign_attrs(steps=f"{attrs['steps']}{attrs['format_version']}")
        )

    study = replace(coins, upgrades={2: note, 1: note})
    data = reopened(study, xr.Dataset(attrs={"steps": "from "}), version, tmp_path)
    assert (data.attrs["steps"], data.attrs["format_version"]) == (f"from {steps}", FORMAT_VERSION)


def test_the_nested_route_is_renamed_and_other_uses_of_the_word_are_not(coins, tmp_path):
    def labelled(name):
        return xr.Dataset(
            {"value": ("method", [1.0, 2.0]), "best": f"auto ({name})"},
            {
                "method": [f"auto ({name})", "laplace (nested)"],
                "route": [name, "smc"],
                "fit_route": ("route", [f"auto ({name})", "laplace (nested)"]),
                "model": ["nested", "crossed"],
            },
        )

    xr.testing.assert_equal(reopened(coins, labelled("nested"), 2, tmp_path), labelled("collapsed"))


def test_posteriors_open_in_arviz(coins, tmp_path):
    draws = xr.Dataset({"p": (("chain", "draw"), [[0.1, 0.2]])}, {"chain": [0], "draw": [0, 1]})

    def compute(settings):
        return Results(coins.compute(settings).data, {"p": compat.container({"posterior": draws})})

    replace(coins, compute=compute).run(tmp_path)
    opened = compat.arviz().from_netcdf(tmp_path / "coins" / "posteriors" / "p.nc")
    xr.testing.assert_equal(compat.groups(opened)["posterior"], draws)


def test_all_links_every_report_and_goes_on_past_a_refusal(coins, tmp_path, monkeypatch):
    known = {"lost": replace(coins, name="lost", compute=broken), "coins": coins}
    monkeypatch.setattr(studies, "names", lambda: list(known))
    monkeypatch.setattr(studies, "load", known.get)
    assert main(["study", "all", "--quick", "--out", str(tmp_path)]) == 2
    index = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert 'href="coins/report.html"' in index
    assert "lost/report.html" not in index
    assert "No &lt;coin&gt; was found." in index


def test_all_computes_again_only_what_is_out_of_date(coins, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(studies, "names", lambda: ["coins"])
    monkeypatch.setattr(studies, "load", lambda name: coins)
    for seed, computed in [("0", True), ("0", False), ("1", True)]:
        assert main(["study", "all", "--seed", seed, "--out", str(tmp_path)]) == 0
        assert ("tossing coins" in capsys.readouterr().err) == computed


def test_a_failing_cell_spares_the_others_and_alone_runs_again(coins, tmp_path, capsys):
    def toss(settings, n):
        if n == 2 and not (tmp_path / "mended").exists():
            raise ZeroDivisionError("bent")
        return settings.rng(n).random()

    def compute(settings):
        return Results(xr.Dataset({"share": ("n", settings.cells(toss, [1, 2, 3]))}))

    study = replace(coins, compute=compute, split=True)
    with pytest.raises(EvidenceError, match=r"1 of 3 cells failed.* toss, with n 2 .*bent"):
        study.run(tmp_path)
    assert "Traceback" in (tmp_path / "coins" / "cells" / "failures.txt").read_text()
    (tmp_path / "mended").touch()
    resumed = study.run(tmp_path)
    assert capsys.readouterr().err.count("saved earlier") == 2
    assert not (tmp_path / "coins" / "cells").exists()
    assert resumed.tables[0].frame.equals(study.run(tmp_path / "anew").tables[0].frame)


def test_progress_lines_are_in_words(capsys):
    def toss_coins(settings, n_coins, replicate):
        return n_coins

    Settings().cells(toss_coins, [(1000, 0)])
    Settings().cells(toss_coins, [(1000, 0)], described_as="{:,} tosses")
    assert capsys.readouterr().err.splitlines() == [
        "  1 of 1 done: toss coins, with n coins 1000 and replicate 0",
        "  1 of 1 done: 1,000 tosses",
    ]
    with pytest.raises(EvidenceError, match="does not fit the key"):
        Settings().cells(toss_coins, [(1000, 0)], described_as="{n} tosses")


def test_predictions_do_not_log_and_leave_the_log_as_it_was(caplog):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=[0.5, 1.0])
    posterior = xr.Dataset(
        {"mu": (("chain", "draw"), [[0.0, 1.0]])}, {"chain": [0], "draw": [0, 1]}
    )
    with caplog.at_level(logging.INFO, "pymc"):
        predictive_groups(model, posterior, np.random.default_rng(0))
        assert logging.getLogger("pymc").level == logging.INFO
    assert "Sampling" not in caplog.text


def test_every_built_in_study_is_listed_under_its_modules_name(capsys):
    assert main(["study", "--list"]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert listed == [studies.load(name).name for name in studies.names()]
    assert "complexity" in listed
