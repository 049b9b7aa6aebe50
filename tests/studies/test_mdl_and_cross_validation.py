"""The saved results of the two studies obey the identities that they are meant to show."""

import numpy as np
import pytest
import xarray as xr

from marglik import studies


def run(name, folder):
    report = studies.load(name).run(folder, quick=True)
    assert all((folder / name / f"{plot.name}.png").exists() for plot in report.plots)
    return xr.load_dataset(folder / name / "results.nc", engine="h5netcdf"), report.finding


@pytest.mark.slow
def test_mdl_study(tmp_path):
    data, finding = run("mdl", tmp_path)
    gaps = data["gap"].sel(tosses=10_000, sequence=["30% ones", "no ones"])
    np.testing.assert_allclose(gaps, [-0.0053, 0.3413], atol=1e-4)
    assert "-0.0053" in finding
    np.testing.assert_allclose(data["regret"].sel(coin_code="nml"), 2.580971, atol=1e-6)
    assert np.exp(-data["model_cost"]).sum() < 1
    nml = data.sel(code="nml")
    assert (nml["data_cost"].diff("degree") <= 0).all()
    assert (nml["parameter_cost"].diff("degree") > 0).all()


def test_cross_validation_study(tmp_path):
    data, finding = run("cross-validation", tmp_path)
    assert float(data["small_cv"].sel(p=1)) == pytest.approx(-0.856607, abs=1e-6)
    assert finding.count("-9.810226") == 2
    evidence, loo = data["score"].sel(prior_sd=100).values
    np.testing.assert_allclose(data["step"].sum("seen") - evidence, 0, atol=1e-8)
    last = data["step"].isel(seen=-1).to_pandas()
    assert (abs(last.mean() - loo / 40) < 4 * last.sem()).all()
    assert evidence.argmax() != loo.argmax()
