import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from marglik import Estimate, EvidenceError, UnreliableWarning, sweep
from marglik.models import polynomial

X, Y = np.array([-1.0, 0.0, 1.0]), np.array([0.5, 1.0, 1.5])


def build(degree, sd=1.0):
    return polynomial(X, Y, degree, basis="orthogonal", noise=1.0, prior_sd=sd)


def lottery(target, rng, offset=0.0):
    return Estimate(value=offset + rng.random(), se=0.1, kind="lower bound", method="lottery")


def test_every_cell_holds_its_own_answer():
    curves = sweep(build, {"degree": range(2), "sd": [0.5, 1.0, 3.0]}, ["exact", "loo"])
    assert curves["value"].dims == ("degree", "sd", "method")
    for degree, sd in [(0, 0.5), (1, 3.0)]:
        covariance = np.eye(3) + sd**2 * (1 + degree * np.outer(X, X) / np.mean(X**2))
        cell = curves.sel({"degree": degree, "sd": sd, "method": "exact"})
        assert cell["value"] == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(Y))
    assert curves["value"].sel({"degree": 0, "sd": 1, "method": "loo"}) == pytest.approx(
        -3.6467, abs=1e-4
    )
    assert list(curves["kind"].values[0, 0]) == ["exact", "predictive score"]
    assert curves["se"].isnull().all()
    assert curves["reliable"].all()


def test_seeds_belong_to_cells():
    def run(grid, labels, seed=3):
        return sweep(build, grid, dict.fromkeys(labels, lottery), random_seed=seed)["value"]

    whole = run({"degree": [0, 1], "sd": [1, 2]}, "ab")
    part = run({"sd": np.array([2.0, 1.0]), "degree": [1]}, "b")
    xr.testing.assert_equal(part.transpose(*whole.dims), whole.sel(part.coords))
    assert len(np.unique(whole)) == whole.size
    assert run({"degree": [0], "sd": [1]}, "a", seed=4).item() != whole[0, 0, 0]


def test_the_stored_seed_repeats_an_unseeded_sweep():
    first = sweep(build, {"degree": [0]}, [lottery])
    again = sweep(build, {"degree": [0]}, [lottery], random_seed=int(first.attrs["random_seed"]))
    xr.testing.assert_identical(first, again)


def test_labels_carry_options_which_beat_the_common_ones():
    methods = {"common": lottery, "pair": (lottery, {"offset": 20})}
    methods["dict"] = {"method": lottery, "offset": 30}
    curves = sweep(build, {"degree": [0]}, methods, offset=10)
    assert np.floor(curves["value"][0]).values.tolist() == [10, 20, 30]
    assert set(curves["route"].values.flat) == {"lottery"}


def test_one_model_may_be_reused_through_its_data():
    model = build(0)

    def reuse(sd):
        pm.set_data({"prior_sd": sd}, model=model)
        return model

    grid = {"sd": [0.5, 3.0]}
    fresh = sweep(lambda sd: build(0, sd), grid, ["exact"])
    np.testing.assert_allclose(sweep(reuse, grid, ["exact"])["value"], fresh["value"])


def test_cells_without_a_result_keep_their_reason_and_warn_once(tmp_path):
    def brittle(target):
        raise ZeroDivisionError("oops")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        curves = sweep(build, {"degree": [5, 0]}, ["exact", brittle])
    (warning,) = caught
    assert warning.category is UnreliableWarning
    assert "Of 4 cells, 3 gave no result" in str(warning.message)
    assert curves["reliable"].values.tolist() == [[False, False], [True, False]]
    assert curves["value"].notnull().equals(curves["reliable"])
    assert "distinct values of x" in curves["reason"].sel({"degree": 5, "method": "exact"}).item()
    assert curves["reason"].sel({"degree": 0, "method": "brittle"}) == "ZeroDivisionError: oops"
    curves.to_netcdf(tmp_path / "sweep.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc", engine="h5netcdf"), curves)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (pd.date_range("2024-03-01", periods=2).date, ["2024-03-01", "2024-03-02"]),
        (pd.date_range("2024-03-01", periods=1), ["2024-03-01 00:00:00"]),
        (pd.period_range("2024-01", periods=2, freq="M"), ["2024-01", "2024-02"]),
        (pd.cut([5, 25], [0, 18, 65]), ["(0, 18]", "(18, 65]"]),
        (pd.MultiIndex.from_product([["a"], [1, 2]]), ["(a, 1)", "(a, 2)"]),
        ([1.5, "unknown", None], ["1.5", "unknown", "None"]),
        ([Fraction(1, 2), 2**70], [0.5, 2.0**70]),
    ],
)
def test_a_sweep_is_saved_whatever_its_labels(values, labels, tmp_path):
    given = []
    curves = sweep(
        lambda **point: given.append(point["a::b"]) or build(0), {"a::b": values}, [lottery]
    )
    assert given == list(values)
    assert curves["a::b"].values.tolist() == labels
    curves.to_netcdf(tmp_path / "sweep.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc"), curves)


@pytest.mark.parametrize("checkpoint", [True, False, 3, ["cells"]])
def test_a_checkpoint_is_a_path(checkpoint):
    with pytest.raises(EvidenceError, match=r"checkpoint is .*; pass a path"):
        sweep(build, {"degree": [0]}, checkpoint=checkpoint)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("model", {"degree": [0]}), "pass a pm.Model, or a function"),
        ((pm.Model(), {"degree": [0]}), "no pm.Data named 'degree'"),
        ((build, [0, 1]), "grid must map"),
        ((build, {"degree": []}), "'degree' must list"),
        ((build, {"degree": 3}), "'degree' must list"),
        ((build, {"degree": [1, 1]}), "'degree' must list"),
        ((build, {"degree": [[1], [2]]}), "'degree' must list"),
        ((build, {"degree": [1, np.nan]}), "'degree' must list"),
        ((build, {"degree": [0]}, {"auto": {"random_seed": 1}}), "own seed"),
        ((build, {"order": [1]}), "as keywords"),
        ((build, {"method": [1]}), "rename it"),
        ((build, {"degree": range(2000), "sd": range(2000)}), "4,000,000 cells"),
        ((build, {"degree": [0]}, ["exakt"]), "Unknown method 'exakt'"),
        ((build, {"degree": [0]}, ["exact", "exact"]), "does not label one method"),
        ((build, {"degree": [0]}, []), "methods is empty"),
        ((build, {"degree": [0]}, None), "method is a NoneType"),
        ((build, {"degree": [0]}, pm.Model()), "method is a Model"),
        ((build, {"degree": [1, "1"]}), "'degree' must list"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(EvidenceError, match=cause):
        sweep(*arguments)
