import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from marglik import compat
from marglik.cli import main
from marglik.frontend import Target
from marglik.studies.complexity.computation import build, criteria

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    assert main(["study", "complexity", "--quick", "--out", str(out)]) == 0
    return out / "complexity"


@pytest.fixture(scope="module")
def data(folder):
    return xr.load_dataset(folder / "results.nc", engine="h5netcdf")


def basis(data, degree):
    x = data["x_observed"].values
    return np.linalg.qr(np.vander(x, degree + 1))[0] * np.sqrt(len(x))


def test_the_exact_curve_and_the_best_fit_match_scipy(data):
    y, shape, scale = data["y_observed"].values, data.noise_shape, data.noise_scale
    for degree in data["degree"].values:
        columns = basis(data, degree)
        spread = scale / shape * (np.eye(len(y)) + data.prior_sd**2 * columns @ columns.T)
        truth = stats.multivariate_t(shape=spread, df=2 * shape).logpdf(y)
        assert data["value"].sel({"degree": degree, "method": "exact"}) == pytest.approx(truth)
        residuals = y - columns @ columns.T @ y / len(y)
        best = stats.norm(0, np.sqrt(np.mean(residuals**2))).logpdf(residuals).sum()
        assert data["best_fit"].sel(degree=degree) == pytest.approx(best)


def test_estimators_keep_their_promises(data):
    assert data["value"].notnull().all()
    excess = (data["value"] - data["value"].sel({"method": "exact"})) / data["se"]
    assert (abs(excess.sel({"method": "auto"})) < 4).all()
    assert (excess.sel({"method": ["advi (meanfield)", "advi (fullrank)", "sgld"]}) < 4).all()
    assert not data["reliable"].sel({"method": "prior_mc", "degree": 9})


def test_the_replicates_use_the_same_criteria_as_the_estimators(data):
    x, y = data["x_observed"].values, data["y_observed"].values
    closed = criteria(Target(build(x, np.zeros_like(y), 3)), y)
    for method in ("exact", "bic", "mdl (rnml)", "loo"):
        assert closed[method] == pytest.approx(
            data["value"].sel({"degree": 3, "method": method}).item(), abs=1e-4
        )


def test_the_evidence_finds_the_cubic_and_the_training_fit_never_does(data):
    assert (data["pick"].sel(criterion="best fit") == 9).all()
    assert (data["pick"].sel(criterion="exact", n=300) == 3).mean() > 0.75


def test_the_saved_chains_follow_the_conjugate_posterior(folder, data):
    groups = compat.groups(compat.arviz().from_netcdf(folder / "posteriors" / "degree_3.nc"))
    y, columns = data["y_observed"].values, basis(data, 3)
    fitted = columns @ columns.T @ y / (len(y) + data.prior_sd**-2)
    predicted = groups["posterior_predictive"]["y"].mean(["chain", "draw"])
    np.testing.assert_allclose(predicted, fitted, atol=0.05)
    chains = pd.read_csv(folder / "chains.csv").iloc[0]
    assert chains["largest_r_hat"] < 1.02
    assert chains["least_ess_bulk"] > 400


def test_the_report_states_what_came_out(folder, data):
    page = (folder / "report.html").read_text(encoding="utf-8")
    best = int(data["value"].sel({"method": "exact"}).idxmax())
    assert f"the evidence peaks at degree {best}," in page
    drawn = {"curves", "occam", "fits", "selection", "ranks", "predictive", "pareto_k"}
    assert {path.stem for path in folder.glob("*.svg")} == drawn
    assert page.count("<img") == len(drawn)
