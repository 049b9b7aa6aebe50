"""Whatever labels and names a result has, it is saved, and comes back with them."""

import datetime as dt
from decimal import Decimal

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import marglik
from marglik import Estimate, EvidenceError, compat

PAIRS = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["site", "visit"])
DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = {
    "dates": DAYS.date,
    "datetimes": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "times": [dt.time(hour) for hour in (1, 2, 3)],
    "durations": DAYS - DAYS[0],
    "months": pd.period_range("2024-01", periods=3, freq="M"),
    "weeks": pd.period_range("2024-01", periods=3, freq="W"),
    "intervals": pd.cut([5, 25, 70], [0, 18, 65, np.inf]).categories,
    "spans": pd.interval_range(DAYS[0], periods=3, closed="left"),
    "categories": pd.CategoricalIndex(["low", "mid", "high"]),
    "bins": pd.cut([5, 25, 70], [0, 18, 65, 100]),
    "tuples": PAIRS.to_numpy(),
    "dated tuples": pd.MultiIndex.from_product([["a"], DAYS]).to_numpy(),
    "mixed": np.array([1, "1", None], dtype=object),
    "rarer": np.array([Decimal("1.10"), b"\xff", 2**70], dtype=object),
    "nullable": pd.Index([1, 2, 3], dtype="Int64"),
    "text": pd.Index(["a/b", "é", ""]),
    "truths": [True, False, True],
}


def again(path, **fields):
    Estimate(value=-1.5, kind="exact", method="own", **fields).to_netcdf(path)
    return marglik.load(path)


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_as_they_were(kind, tmp_path):
    data = xr.Dataset({"sub::mu": ("sub::group", [0.1, 0.2, 0.3])}, {"sub::group": LABELS[kind]})
    draws = compat.container({"posterior": data.expand_dims(chain=[0], draw=[0])})
    loaded = again(tmp_path / "saved.nc", idata=draws, details=data)
    for group in (loaded.details, loaded.idata["posterior"]):
        assert list(group.indexes["sub::group"]) == list(data.indexes["sub::group"])
        assert group["sub::mu"].values.ravel().tolist() == [0.1, 0.2, 0.3]
    assert az.from_netcdf(tmp_path / "saved.nc")["posterior"]["sub::mu"].shape == (1, 1, 3)


def test_a_multiindex_keeps_its_tuples_and_levels(tmp_path):
    data = xr.Dataset(
        {"mu": ("row", [1, 2, 3])}, xr.Coordinates.from_pandas_multiindex(PAIRS, "row")
    )
    loaded = again(tmp_path / "saved.nc", details=data).details
    assert list(loaded["row"].values) == list(PAIRS)
    assert loaded["visit"].values.tolist() == [1, 2, 1]


def test_numbers_held_as_objects_are_saved_as_numbers(tmp_path):
    data = xr.Dataset({"se": ("row", np.array([1, 2.5], dtype=object))})
    assert again(tmp_path / "saved.nc", details=data).details["se"].dtype == float


def test_names_may_have_a_slash(tmp_path):
    data = xr.Dataset({"a/b": (("km/h", "m/s"), [[1.0], [2.0]])}, {"km/h": DAYS.date[:2]})
    xr.testing.assert_identical(again(tmp_path / "saved.nc", details=data).details, data)


def test_a_changed_bit_in_the_numbers_is_refused(tmp_path):
    path, values = tmp_path / "saved.nc", np.array([0.1, 0.2, 0.3])
    again(path, details=xr.Dataset({"pointwise": ("row", values)}))
    content = bytearray(path.read_bytes())
    content[content.index(values.tobytes()) + 6] ^= 1
    path.write_bytes(content)
    with pytest.raises(EvidenceError, match="not readable"):
        marglik.load(path)


@pytest.mark.parametrize("path", [None, True, 3, ["a.nc"], "a\0.nc", "", "absent/a.nc"])
def test_what_is_no_file_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EvidenceError, match=r"pass a path|choose a file"):
        again(path)
    with pytest.raises(EvidenceError, match=r"pass a path|pass a file"):
        marglik.load(path)


def test_what_netcdf_cannot_hold_is_refused(tmp_path):
    with pytest.raises(EvidenceError, match="attributes to text and numbers"):
        again(tmp_path / "saved.nc", details=xr.Dataset(attrs={"settings": {"a": 1}}))
