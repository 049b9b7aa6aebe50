import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

from marglik.cli import main
from marglik.studies.random_effects import exact, report
from marglik.studies.random_effects.computation import STRUCTURES, X, simulate
from marglik.study import Results, Settings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    assert main(["study", "random-effects", "--quick", "--out", str(out)]) == 0
    return out / "random-effects"


@pytest.fixture
def data(folder):
    return xr.load_dataset(folder / "results.nc", engine="h5netcdf")


@pytest.mark.parametrize("n_free", range(4))
def test_the_algebra_matches_dense_normals_and_leaving_each_row_out(n_free):
    y = np.random.default_rng(0).normal(0.5, 1.5, 12)
    design = np.column_stack([np.ones(12), np.tile(X, 3)])
    same_group = np.kron(np.eye(3), np.ones((4, 4)))
    sigma, log_weights = exact.quadrature(n_free, n_nodes=4)
    covs = np.eye(12) + design @ design.T + design @ sigma @ design.T * same_group

    def log_evidence(rows):
        parts = [stats.multivariate_normal.logpdf(y[rows], cov=c[rows][:, rows]) for c in covs]
        return special.logsumexp(parts + log_weights)

    whole = log_evidence(np.arange(12))
    loo = sum(whole - log_evidence(np.arange(12) != i) for i in range(12))
    assert exact.scores(X, y.reshape(1, 3, 4), sigma, log_weights)[0] == pytest.approx([whole, loo])


def test_the_quadrature_has_the_prior_and_has_converged(monkeypatch):
    sigma, log_weights = exact.quadrature(3)
    weights = np.exp(log_weights)
    assert weights.sum() == pytest.approx(stats.halfnorm.cdf(exact.LARGEST_SD) ** 2)
    squared_correlation = sigma[:, 0, 1] ** 2 / (sigma[:, 0, 0] * sigma[:, 1, 1])
    assert np.average(squared_correlation, weights=weights) == pytest.approx(1 / 5)  # of LKJ(2)
    ys = np.array([simulate(Settings(), truth, 0) for truth in STRUCTURES])
    coarse = exact.scores(X, ys, sigma, log_weights)
    monkeypatch.setattr(exact, "LARGEST_SD", 4.0)
    np.testing.assert_allclose(coarse, exact.scores(X, ys, *exact.quadrature(3, 64)), atol=1e-3)


@pytest.mark.slow
def test_the_estimators_meet_the_exact_scores(data):
    truth = data["score"].isel(replicate=0).sel(truth=data["source"], structure=data["fitted"])
    assert (abs(data["fit_value"] - truth) < 4 * data["fit_se"]).all()


@pytest.mark.slow
def test_the_evidence_favours_the_truth_and_charges_more_than_loo_for_spare_effects(data):
    mean = data["score"].mean("replicate")
    assert list(mean.sel(criterion="evidence").idxmax("structure").values) == STRUCTURES
    charge = mean.sel(truth="none", structure="none") - mean.sel(truth="none", structure="slopes")
    assert charge.sel(criterion="evidence") > charge.sel(criterion="LOO") + 1


@pytest.mark.slow
def test_nested_laplace_is_too_low_on_pairs_and_is_flagged(data):
    auto, laplace = (data.sel({"method": method}) for method in ("auto", "laplace"))
    assert (auto["route"] == "auto (collapsed)").all()
    assert (laplace["route"] == "laplace (nested)").all()
    assert auto["reliable"].all()
    error = laplace["value"] - auto["value"]
    assert error.sel(rows=2).mean() < -0.25
    assert not (laplace["reliable"] & (abs(error) > 0.5)).any()


@pytest.mark.slow
def test_the_finding_follows_the_results(folder, data):
    assert {path.stem for path in folder.glob("*.svg")} >= {"selection", "laplace"}
    assert "in doubt" not in report(Results(data)).finding
    data["score"][:] = 0
    data["score"].loc[{"criterion": "LOO", "structure": "slopes"}] = 1
    data["reliable"][:] = False
    data["fit_reliable"][:] = False
    finding = report(Results(data)).finding
    assert "is 'none', the evidence finds it more often" in finding
    assert "is 'slopes', LOO finds it more often" in finding
    assert "is 'intercepts' or 'correlated', these data sets are too few" in finding
    assert "auto, is flagged in 4 runs, so those errors are in doubt" in finding
    assert finding.count("It is flagged in 2 runs") == 2
