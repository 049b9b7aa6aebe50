"""A slip in an argument is refused with its name."""

import numpy as np
import pymc as pm
import pytest

from marglik import Estimate, EvidenceError, bayes_factors, sweep, tune


def peaked(target):
    return Estimate(value=-((target.data["sd"] - 1) ** 2), kind="exact", method="peaked")


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 2.0)), observed=1.0)
    return model


@pytest.mark.parametrize("pair", [{1, 2}, iter([1, 2]), np.array(1.0), "12", None])
def test_bounds_that_are_no_pair(model, pair):
    with pytest.raises(EvidenceError, match="bounds of 'sd'"):
        tune(model, {"sd": pair}, peaked)


def test_bounds_may_be_an_array(model):
    best = tune(model, {"sd": np.array([0.5, 3])}, peaked, random_seed=0).best
    assert best["sd"] == pytest.approx(1, abs=0.05)


def test_tune_takes_one_method(model):
    with pytest.raises(EvidenceError, match="method is a list"):
        tune(model, {"sd": (1, 2)}, ["auto"])


def test_bayes_factors_names_the_argument_at_fault(model):
    curves = sweep(model, {"sd": [1.0, 2.0]}, [peaked])
    with pytest.raises(EvidenceError, match="against has no cells"):
        bayes_factors(curves, curves.sel(sd=slice(5, 9)))
    with pytest.raises(EvidenceError, match="along must be"):
        bayes_factors(curves, curves, along=curves["sd"])
    with pytest.raises(EvidenceError, match="'crossing' is reserved"):
        bayes_factors(curves.rename(sd="crossing"), curves)
