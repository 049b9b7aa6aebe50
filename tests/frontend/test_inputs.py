"""Ordinary ways to write a model, and to change one."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from cases import Y, assert_right, build, gaussian_evidence, location_evidence, observe, run
from scipy import stats

import marglik
from marglik import compat

ONES = np.ones((3, 3))


@pytest.mark.parametrize("holder", ["Data", "shared", "logp", "computed in logp"])
def test_a_second_estimate_sees_an_array_changed_in_place(holder):
    noise = np.ones(4)[1:]  # JAX shares the memory of an aligned array, which hides the fault

    def logp(y, mu):
        return pm.logp(pm.Normal.dist(mu, noise if holder == "logp" else noise + 0), y)

    def define():
        mu = pm.Normal("mu")
        if "logp" in holder:
            return pm.CustomDist("y", mu, logp=logp, observed=Y)
        sd = pm.Data("sd", noise) if holder == "Data" else pytensor.shared(noise)
        sd.set_value(noise, borrow=True)
        return pm.Normal("y", mu, sd, observed=Y)

    model = build(define)
    assert_right(run(model), gaussian_evidence(ONES))
    noise[:] = 3
    assert_right(run(model), gaussian_evidence(ONES + 8 * np.eye(3)))


def test_a_constant_changed_in_place_is_refused():
    noise = np.ones(3)
    model = build(lambda: pm.Normal("y", pm.Normal("mu"), noise, observed=Y))
    run(model)
    noise[:] = 3
    with pytest.raises(marglik.EvidenceError, match="changed in place"):
        run(model)


def test_an_unchanged_model_is_compiled_once():
    model = build(lambda: pm.CustomDist("y", pm.Normal("x"), logp=lambda y, x: -x * x, observed=Y))
    assert marglik.Target(model).compiled is marglik.Target(model).compiled


def with_dims(location):
    with pm.Model(coords={"row": range(3), "group": ["a", "b"]}) as model:
        y = pmd.as_xtensor(Y, dims=("row",))
        pmd.Normal("y", location(), 1, observed=y, dims="row")
    return model


def test_a_model_written_with_dims():
    def location():
        group = pmd.Data("group_of", np.array([0, 0, 1]), dims="row")
        effect = pmd.Normal("effect", pmd.Normal("mean"), 1, dims="group")
        return pmd.Deterministic("fitted", effect.isel(group=group))

    model = with_dims(location)
    result, covariance = run(model), ONES + np.equal.outer([0, 0, 1], [0, 0, 1])
    assert_right(result, gaussian_evidence(covariance))
    assert compat.groups(result.idata)["posterior"]["fitted"].dims[2:] == ("row",)
    assert_right(run(model, "prior_mc"), gaussian_evidence(covariance))
    assert run(model, "loo").reliable


def test_priors_written_with_dims_are_audited():
    result = run(with_dims(lambda: pmd.HalfNormal("x", 1)))
    assert_right(result, location_evidence(stats.norm.pdf, 0, 12))
    with pytest.raises(marglik.EvidenceError, match="'x' is improper"):
        run(with_dims(lambda: pmd.Flat("x")))


def test_labels_that_are_tuples(tmp_path):
    labels = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])
    with pm.Model(coords={"row": labels}) as model:
        observe(pm.Normal("mu", dims="row"))
    result = run(model)
    assert_right(result, gaussian_evidence(np.eye(3)))
    assert list(compat.groups(result.idata)["posterior"]["row"].values) == list(labels)
    result.to_netcdf(tmp_path / "saved.nc")
    assert marglik.load(tmp_path / "saved.nc").value == result.value


@pytest.mark.parametrize("option", ["allow_improper", "prior_potentials", "likelihood_potentials"])
def test_slips_in_a_list_of_names(option):
    model = build(lambda: observe(pm.Normal("x")))
    assert_right(run(model, **{option: None}), gaussian_evidence(ONES))
    for slip in (True, 3, [model["x"]]):
        with pytest.raises(marglik.EvidenceError, match=f"{option} is .*list of names"):
            run(model, **{option: slip})


def test_prior_draws_keep_an_observed_parent_at_its_value():
    def define():
        x = pm.Normal("x", pm.Normal("mu"), 1, observed=1.5)
        pm.Normal("y", pm.Uniform("z", x, x + 1), 1, observed=2.5)

    truth = stats.norm.logpdf(1.5, 0, 2**0.5) + np.log(stats.norm.cdf(1) - 0.5)
    assert_right(run(define, "prior_mc"), truth)
