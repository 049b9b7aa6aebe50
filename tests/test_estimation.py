"""`estimate` as a user meets it: refusals, warnings, printouts and saved files."""

import gc
import json

import arviz as az
import h5netcdf
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from cases import build, normal_mean, run

import marglik
from marglik import Check, Estimate, EvidenceError, compat, garbage

FLAGGED = Estimate(
    value=-12.34567,
    se=0.0234,
    kind="consistent",
    method="importance",
    checks=[
        Check.at_most("Pareto k", 0.91, 0.7, "Use <auto>."),
        Check.at_least("ESS", 500, 400, ""),
    ],
    notes=["A note on <b>x</b>."],
)


@pytest.fixture(scope="module")
def model():
    return build(normal_mean)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: pm.Normal("x"), "neither observed data nor a likelihood Potential"),
        (lambda: pm.Exponential("y", pm.HalfNormal("x"), observed=-1.0), "'y' is NaN or infinite"),
        (lambda: pm.Normal("y", pm.Normal("x") * np.nan, observed=1.0), "'y' is NaN or infinite"),
        (
            lambda: pm.Normal("y", pm.Poisson("x", 1, shape=2001).sum(), observed=2000),
            "at most 2,000",
        ),
    ],
)
def test_bad_models_are_refused(define, message):
    with pytest.raises(EvidenceError, match=message):
        run(define)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lapalce"}, "Unknown method 'lapalce'.*'laplace'"),
        ({"method": "laplace", "steps": 3}, "does not take 'steps'"),
        ({"method": "kfold", "k": 4}, r"number of observations \(3\)"),
        ({"target_se": 0}, "target_se must be a positive number"),
        ({"max_seconds": "soon"}, "max_seconds must be a positive number"),
        ({"random_seed": -1}, "random_seed"),
        ({"method": lambda target: 1.0}, "return an Estimate"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(EvidenceError, match=message):
        run(model, **options)


def test_a_method_of_ones_own(model):
    def grid(target, *, n):
        points, step = np.linspace(-8, 8, n, retstep=True)
        joint = np.exp(sum(target.log_densities(points[:, None])))
        return Estimate(value=np.log(joint.sum() * step), kind="approximation", method="grid")

    assert run(model, grid, n=101).log_evidence == pytest.approx(-4.0750, abs=1e-4)


def test_an_unreliable_result_warns_once_with_the_advice(model):
    with pytest.warns(marglik.UnreliableWarning, match="Pareto k is 0.91.*Use <auto>") as caught:
        run(model, lambda target: FLAGGED)
    assert len(caught) == 1


def test_the_warning_names_the_callers_line(model):
    with pytest.warns(marglik.UnreliableWarning) as caught:
        marglik.estimate(model, lambda target: FLAGGED)
    assert [warning.filename for warning in caught] == [__file__]


def test_full_collections_wait_for_the_outermost_call_even_if_it_fails(model):
    before, during = gc.get_threshold(), []

    def method(target):
        run(model, "laplace")
        during.append(gc.get_threshold())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(model, method)
    assert during == [(*before[:2], garbage.NEVER)]
    assert gc.get_threshold() == before


def test_a_value_that_is_no_number_is_never_reliable(model):
    assert not run(model, lambda target: Estimate(value=np.nan, kind="exact", method="x")).reliable


def test_printout():
    assert str(FLAGGED) == (
        "Log evidence: -12.346 ± 0.023 nats\n"
        "Method: importance. Kind: consistent. NOT RELIABLE: 1 of 2 checks failed.\n"
        "Failed: Pareto k is 0.91 (threshold 0.7). Use <auto>. See docs/checks.md#pareto-k.\n"
        "Note: A note on <b>x</b>."
    )
    code = Estimate(value=-8 * np.log(2), kind="code length", method="mdl (nml)")
    assert str(code).startswith("Code length: 5.5452 nats (8.0000 bits)")


def test_text_stays_text_in_the_notebook_view():
    html = FLAGGED._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert "&lt;auto&gt;" in html


@pytest.mark.parametrize("method", ["auto", "laplace", "loo", "bic"])
def test_round_trip(model, method, tmp_path):
    saved = run(model, method)
    saved.to_netcdf(tmp_path / "result.nc")
    loaded = marglik.load(tmp_path / "result.nc")
    for name in ("value", "se", "kind", "method", "checks", "notes", "data_id", "allow_improper"):
        assert getattr(loaded, name) == getattr(saved, name)
    xr.testing.assert_identical(loaded.details, saved.details)
    if saved.idata is None:
        assert loaded.idata is None
        return
    assert type(loaded.idata) is type(saved.idata)
    for opened in (loaded.idata, az.from_netcdf(tmp_path / "result.nc")):
        xr.testing.assert_identical(*(compat.groups(x)["posterior"] for x in (opened, saved.idata)))


def test_files_that_cannot_be_loaded(tmp_path):
    path = tmp_path / "result.nc"
    with pytest.raises(EvidenceError, match="does not exist"):
        marglik.load(path)
    path.write_text(json.dumps({"value": 1}))
    with pytest.raises(EvidenceError, match="not readable netCDF"):
        marglik.load(path)
    FLAGGED.to_netcdf(path)
    with h5netcdf.File(path, "a") as file:
        file["marglik"].attrs["format_version"] = 99
    with pytest.raises(EvidenceError, match="format version 99"):
        marglik.load(path)
    with pytest.raises(EvidenceError, match="existing folder"):
        FLAGGED.to_netcdf(tmp_path / "missing" / "result.nc")
