"""Sweeps over the pm.Data of one model."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from marglik import Estimate, EvidenceError, sweep
from marglik.frontend.backends.jax_backend import JaxBackend

Y = np.array([0.5, 1.0, 1.5])


def build(sd=1.0, mean=0.0):
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Data("mean", mean), pm.Data("sd", sd))
        pm.Normal("y", mu, 1, observed=pm.Data("y_obs", Y), shape=model["y_obs"].shape)
    return model


def exact(sd, y=Y):
    return stats.multivariate_normal(cov=np.eye(len(y)) + sd**2).logpdf(y)


def data(model):
    return {variable.name: variable.get_value().tolist() for variable in model.data_vars}


def test_one_compilation_gives_every_points_evidence(monkeypatch):
    compiled, original = [], JaxBackend.__init__
    monkeypatch.setattr(JaxBackend, "__init__", lambda *a, **b: compiled.append(original(*a, **b)))
    sds = [0.001, 1.0, 1000.0]
    curve = sweep(build(), {"sd": sds}, random_seed=0).squeeze("method")
    assert len(compiled) == 1
    assert curve["reliable"].all()
    np.testing.assert_allclose(curve["value"], [exact(sd) for sd in sds], atol=0.02)


def test_numbers_depend_on_neither_the_order_nor_the_executor_nor_the_compilation():
    methods = {"auto": "auto", "advi": ("advi", {"max_steps": 2000})}
    options = {"methods": methods, "random_seed": 1}
    means = [-30.0, 0.0, 5.0]
    forward = sweep(build(), {"mean": means}, **options)
    assert forward["value"].notnull().all()
    with ThreadPoolExecutor(2) as threads:
        backward = sweep(build(), {"mean": means[::-1]}, executor=threads, **options)
    xr.testing.assert_identical(backward.sortby("mean"), forward)
    fresh = sweep(lambda mean: build(mean=mean), {"mean": [5.0]}, **options)
    xr.testing.assert_equal(fresh, forward.sel(mean=[5.0]))


def test_data_sets_of_any_length_are_numbered_or_labelled():
    model, sets = build(), {"short": [2.0], "long": np.arange(5.0)}
    before = data(model)
    curves = sweep(model, {"y_obs": sets, "sd": [1, 3]}, ["laplace"])
    expected = [[exact(sd, y) for sd in (1, 3)] for y in sets.values()]
    np.testing.assert_allclose(curves["value"].squeeze("method"), expected, atol=1e-4)
    assert curves["y_obs"].values.tolist() == ["short", "long"]
    assert data(model) == before
    listed = sweep(model, {"y_obs": list(sets.values())}, [total])
    assert listed["value"].squeeze("method").to_series().to_dict() == {0: 2, 1: 10}


def total(target):
    return Estimate(value=target.observed["y"].sum(), se=None, kind="exact", method="total")


def test_the_model_has_its_data_and_dims_again_after_ctrl_c():
    with pm.Model() as model:
        model.add_coord("row", length=3)
        y = pm.Data("y_obs", Y, dims="row")
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 2.0)), observed=y, dims="row")
    before = data(model)

    def interrupt(target):
        assert target.model.dim_lengths["row"].get_value() == 7
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(model, {"sd": [9.0], "y_obs": [np.ones(7)]}, [interrupt])
    assert data(model) == before
    assert model.dim_lengths["row"].get_value() == 3


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"sigma": [1]}, "choose among 'mean', 'sd', 'y_obs'"),
        ({"sd": ["wide"]}, "give it numbers"),
        ({"sd": [[1.0, 2.0]]}, r"has shape \(\)"),
        ({"y_obs": [[1.0, np.nan]]}, "without NaN"),
        ({"mean": [0.5]}, "would round these values"),
    ],
)
def test_values_that_the_data_cannot_hold_are_refused(grid, cause):
    with pytest.raises(EvidenceError, match=cause):
        sweep(build(mean=np.array([0])), grid)


def test_what_is_no_safe_executor_is_refused():
    with pytest.raises(EvidenceError, match="get_executor"):
        sweep(build(), {"sd": [1]}, executor=4)
    forking = ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork"))
    with forking, pytest.raises(EvidenceError, match="'spawn'"):
        sweep(build(), {"sd": [1]}, executor=forking)
