import html
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik
from marglik.cli import main
from marglik.cli.advice import for_the_command
from marglik.report.tables import as_csv

X = np.linspace(0, 10, 24)
Y = 3 + 2 * X + 0.15 * X**2 + 2 * np.sin(np.arange(24) ** 2)


@pytest.fixture
def run(tmp_path, capsys):
    def runner(x, y, *arguments, names=("x", "y")):
        pd.DataFrame({names[0]: x, names[1]: y}).to_csv(tmp_path / "data.csv", index=False)
        columns = [f"--x={names[0]}", f"--y={names[1]}"]
        status = main(["compare", str(tmp_path / "data.csv"), *columns, *map(str, arguments)])
        return status, *capsys.readouterr()

    return runner


def parsed(out):
    return pd.read_csv(io.StringIO(out), index_col="degree")


def test_the_table_follows_from_the_stated_priors_in_any_units(run):
    status, out, err = run(1e-7 * X + 5, -1e150 * (Y - 40), "--degrees", "1:2", "--format", "csv")
    assert status == 0
    table, s = parsed(out), float(re.search(r"s = (\S+)", err)[1])
    assert list(table.index) == [2, 1]
    for degree, row in table.iterrows():
        basis = np.linalg.qr(np.vander(X, degree + 1))[0] * np.sqrt(len(X))
        truth = stats.multivariate_t(shape=s**2 * np.eye(len(X)) + basis @ basis.T, df=2)
        assert row["exact"] == pytest.approx(truth.logpdf(stats.zscore(Y)), abs=1e-4)
        assert abs(row["log_evidence"] - row["exact"]) < 4 * row["se"]
        assert row["reliable"]


def test_a_small_term_in_precise_data_is_found_and_names_stay_text(run, tmp_path):
    y = np.append(X + 1e-5 * (Y + X**2), np.nan)  # a curvature of 1e-5, with noise of 1.4e-5
    names = ("<b>$x_{$", "=1+1")
    status, out, _ = run(
        np.append(X, 1), y, "--degrees=1,2", "--out", tmp_path / "out", names=names
    )
    assert status == 0
    assert "Degree 2 has the highest evidence" in out
    assert "Left out 1 of 25 rows for a missing value (data rows: 25)" in out
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert html.escape(names[0]) in page
    assert "<b>" not in page
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("report.html", "results.csv", "checks.csv"),
        *("ranking.png", "ranking.svg", "fits.png", "fits.svg"),
    }


def test_advice_names_flags_that_the_command_has(run):
    status, out, _ = run(X, Y, "--degrees=1,2", "--max-seconds=0.001", "--target-se=0.0001")
    assert status == 0
    assert "--max-seconds" in out
    assert "max_seconds" not in out


def test_advice_that_needs_python_says_so():
    assert for_the_command(["Raise max_seconds."]) == ["Raise --max-seconds."]
    for advice in ("raise max_refits, or use method='kfold'.", "widen the prior."):
        assert "marglik.compare" in for_the_command([advice])[-1]


def test_csv_text_is_never_a_formula():
    assert as_csv(pd.DataFrame({"=a": ["=1+1"], "b": [-1.5]})) == "'=a,b\n'=1+1,-1.5\n"


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([1, 2], [1, 3], "too few rows: 2"),
        ([1, 2, 3, 5], [1, 3, 2, 5], "pass --degrees 0:2"),
        ([1, 1, 2, 2] * 3, range(12), "pass --degrees 0:1"),
        (X, np.ones(24), "'y' is constant"),
        ([1, 2, 3], [1, "tall", 2], "'tall' in data row 2"),
    ],
)
def test_bad_data_get_one_sentence_and_status_2(run, x, y, cause):
    status, out, err = run(x, y)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_an_unusable_folder_is_refused_before_the_work(run, tmp_path):
    status, _, err = run(X, Y, "--out", tmp_path / "data.csv")
    assert status == 2
    assert err.startswith("marglik: Cannot write")


@pytest.mark.parametrize("degrees", ["3:1", "0:21", "-1:2", "two", "1:2:3", ""])
def test_bad_degrees_are_refused(run, degrees, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(X, Y, f"--degrees={degrees}")
    assert "argument --degrees" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "absent.csv", "--x", "a", "--y", "b"], "Cannot read absent.csv"),
        (["study", "absent"], "Unknown study 'absent'"),
    ],
)
def test_what_does_not_exist_is_named(arguments, cause, capsys):
    assert main(arguments) == 2
    assert cause in capsys.readouterr().err


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "marglik", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout
    assert "marglik.cli" in imported
    assert imported.isdisjoint({"pymc", "jax", "pandas", "matplotlib", "numpy"})


def test_the_version_is_the_cited_one(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"marglik {marglik.__version__}\n"
    citation = Path(__file__).parents[2] / "CITATION.cff"
    assert f"\nversion: {marglik.__version__}\n" in citation.read_text()
