"""The studies of the bounds, held to what theory says of their saved results."""

import numpy as np
import pytest
import xarray as xr

from marglik import studies
from marglik.studies.early_stopping import lines
from marglik.studies.estimators import computation


def saved(name, folder):
    studies.load(name).run(folder, quick=True)
    return xr.load_dataset(folder / name / "results.nc", engine="h5netcdf")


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


@pytest.mark.slow
def test_estimators_study(tmp_path, monkeypatch):
    problems = [computation.Problem(axis, 2, 10, 12) for axis in ("dim", "condition")]
    monkeypatch.setattr(
        computation, "problems", lambda quick: [*problems, computation.Problem("rows", 2, 4, 10)]
    )
    data = saved("estimators", tmp_path)
    advi = data.sel({"method": "advi", "problem": [0, 1]})
    assert (
        abs(advi["exact"] - advi["value"] - advi["predicted_gap"]) < 4 * advi["se"] + 0.01
    ).all()
    assert (advi["n_gradients"] > 0).all()
    assert (tmp_path / "estimators" / "results.csv").read_text().count("\n") == 4
