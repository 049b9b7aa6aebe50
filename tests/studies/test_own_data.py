"""The studies on a user's own data, family and methods."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from marglik import EvidenceError, studies
from marglik.cli import main
from marglik.research import Research

RNG = np.random.default_rng(0)
X = RNG.uniform(2000, 2020, 24)
TABLE = pd.DataFrame({"<year>": X, "$y$": RNG.normal(0.05 * (X - 2010) ** 2, 0.5)})
COLUMNS = {"x": "<year>", "y": "$y$"}


def constant(x, y):
    with pm.Model() as model:
        pm.Normal("height", pm.Normal("mean", 0, pm.Data("prior_sd", 1.0)), 2, observed=y)
    return model


def evidence_of_constant(y, prior_sd=1.0):
    return stats.multivariate_normal.logpdf(y, cov=4 * np.eye(len(y)) + prior_sd**2)


@pytest.mark.slow
def test_a_file_gets_its_degree_and_the_report_redraws(tmp_path, capsys):
    gap = pd.DataFrame({"<year>": [2001.0]})
    pd.concat([TABLE, gap]).to_csv(file := tmp_path / "a.csv", sep=";", decimal=",", index=False)
    common = ["study", "complexity", "--out", str(tmp_path)]
    own = ["--data", str(file), "--x", "<year>", "--y", "$y$", "--methods", "bic", "--quick"]
    assert main([*common, *own]) == 0
    first, progress = capsys.readouterr()
    assert "done: the scores at degree 3" in progress
    assert "24 rows of a.csv, with $y$ against <year>." in first
    assert "exact evidence peaks at degree 2." in first
    assert "Left out 1 of 25 rows" in first
    data = xr.load_dataset(tmp_path / "complexity" / "results.nc")
    assert data["y_observed"].values == pytest.approx(TABLE["$y$"].to_numpy())
    assert [x.name for x in (tmp_path / "complexity" / "posteriors").iterdir()] == ["posterior.nc"]
    assert data.attrs["sampled_at"] == 2
    assert main([*common, "--redraw"]) == 0
    assert capsys.readouterr().out == first
    page = (tmp_path / "complexity" / "report.html").read_text("utf-8")
    assert "<year>" not in page
    assert "--data a.csv --x " in page
    assert tmp_path.name not in page


@pytest.mark.slow
def test_a_family_s_prior_sd_has_its_exact_curve_by_auto_and_by_the_path(tmp_path):
    study = studies.load("regularization")
    report = study.run(
        tmp_path, quick=True, data=TABLE, family=constant, methods=["path"], **COLUMNS
    )
    data = xr.load_dataset(tmp_path / "regularization" / "results.nc")
    exact = [evidence_of_constant(TABLE["$y$"], sd) for sd in data["prior_sd"].values]
    assert list(data["method"].values) == ["auto", "path"]
    assert (abs(data["value"] - np.array(exact)[:, None]) < 4 * data["se"] + 0.01).all()
    html = report._repr_html_()
    assert "data:image/png" in html
    assert "&lt;year&gt;" in html
    assert "<style>" not in html


@pytest.mark.slow
def test_misspecification_ends_with_all_the_rows_and_checks_their_prediction(tmp_path):
    study = studies.load("misspecification")
    study.run(tmp_path, quick=True, data=TABLE, family=constant, methods=["laplace"], **COLUMNS)
    data = xr.load_dataset(tmp_path / "misspecification" / "results.nc")
    exact = evidence_of_constant(TABLE["$y$"])
    assert data["value"].sel(n_rows=24).values == pytest.approx(exact, abs=0.03)
    assert (tmp_path / "misspecification" / "loo_pit.png").exists()


def test_the_predictors_keep_the_order_in_which_they_were_named():
    table = TABLE.assign(age=X**2, dose=-X)
    research = Research.of(table, ["dose", "age"], "$y$", None, None, {})
    assert list(research.table) == ["dose", "age", "$y$"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("complexity", {"data": TABLE, "x": "<year>"}, "need all of"),
        ("complexity", {"data": TABLE, "x": "yaer", "y": "$y$"}, "no single column 'yaer'"),
        ("complexity", {"data": TABLE, "x": "$y$", "y": "$y$"}, "not distinct"),
        ("complexity", {"data": TABLE.assign(a="u"), "x": "a", "y": "$y$"}, "holds labels"),
        ("complexity", {"data": TABLE.assign(a=1), "x": "a", "y": "$y$"}, "constant"),
        ("complexity", {"data": TABLE.assign(a=X**2), "x": ["a", "<year>"], "y": "$y$"}, "one pre"),
        ("complexity", {"family": "no_such_module:f"}, "Cannot import"),
        ("complexity", {"family": constant}, r"called with \(x, y, degree\)"),
        ("complexity", {"family": lambda x, y, degree: None}, "return a pm.Model"),
        ("complexity", {"methods": ["lapalce"]}, "Unknown method"),
        ("complexity", {"methods": ["path"]}, "continuous axis"),
        ("complexity", {"methods": ["loo"], "redraw": True}, "computes nothing"),
        ("regularization", {"family": lambda x, y: pm.do(constant(x, y), {"mean": 0})}, "prior_sd"),
        ("misspecification", {"methods": ["lapalce"]}, "Unknown method"),
        ("mdl", {"data": TABLE, **COLUMNS}, "use complexity"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, name, options, message):
    with pytest.raises(EvidenceError, match=message):
        studies.load(name).run(tmp_path, **options)
    assert not list(tmp_path.rglob("*.nc"))
