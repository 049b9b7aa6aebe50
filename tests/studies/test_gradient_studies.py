"""The studies of the bounds, held to what theory says of their saved results."""

import numpy as np
import pytest
import xarray as xr

from marglik import studies
from marglik.studies.early_stopping import lines


def saved(name, folder):
    studies.load(name).run(folder, quick=True)
    return xr.load_dataset(folder / name / "results.nc", engine="h5netcdf")


@pytest.mark.slow
def test_multimodal_study(tmp_path):
    data = saved("multimodal", tmp_path)
    np.testing.assert_allclose(data["density"].integrate("w"), 1, atol=0.002)
    error = data["error"]
    assert abs(error.loc[:, "auto"]).max() < 0.04
    assert error.loc["Two equal modes", "laplace"] == pytest.approx(-0.6931, abs=1e-3)
    assert error.loc["Two equal modes", "advi"] == pytest.approx(-0.6888, abs=0.02)


@pytest.mark.slow
def test_early_stopping_study(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "DEGREES", {"Line": 1, "Parabola": 2})
    data = saved("early-stopping", tmp_path).isel(dataset=0)
    assert (data["value"] < data["exact"]).all()
    assert (data["gd_cloud"][-1].std("chain") < 0.01).all()
    assert (data["network_bound"].max() < data["network_ais_value"]).all()
    line = data.sel(model="Line")
    assert abs(line["held_out"].loc["sgld"][-1] - line["exact_held_out"]) < 0.1
