"""A regression that the user wrote has the NML codes of the built-in one."""

import numpy as np
import pymc as pm
import pytest

from marglik import EvidenceError, estimate
from marglik.models import linear_gaussian

RNG = np.random.default_rng(0)
DESIGN = RNG.normal(size=(30, 3)) * [1, 1e3, 1e-3]
Y = RNG.normal(DESIGN @ [1, 1e-3, 1e3], 0.5)
OFFSET = RNG.normal(size=30)


def length(model, code, **limits):
    return estimate(model, "mdl", code=code, random_seed=0, progressbar=False, **limits).value


def own(mean, sd, y=Y):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("beta", 0, 2, shape=3)), sd(), observed=y)
    return model


def unknown():
    return pm.HalfNormal("sd")


@pytest.mark.parametrize(
    ("code", "limits"), [("rnml", {}), ("nml", {"max_signal": 20, "min_variance": 0.01})]
)
@pytest.mark.parametrize(
    "mean",
    [lambda beta: DESIGN @ beta, lambda beta: DESIGN @ (3 + 2 * beta)],
    ids=["centred", "non-centred"],
)
def test_unknown_noise(mean, code, limits):
    expected = length(linear_gaussian(DESIGN, Y), code, **limits)
    assert length(own(mean, unknown), code, **limits) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("code", ["nml", "two_part"])
def test_known_noise(code):
    expected = length(linear_gaussian(DESIGN, Y, noise=0.5), code, max_signal=20)
    found = length(own(lambda beta: DESIGN @ beta, lambda: 0.5), code, max_signal=20)
    assert found == pytest.approx(expected, abs=1e-6)


def test_an_offset_outside_the_design_is_taken_from_the_data():
    offset = OFFSET - DESIGN @ np.linalg.lstsq(DESIGN, OFFSET, rcond=None)[0]
    model = own(lambda beta: offset + DESIGN @ beta, unknown, Y + offset)
    assert length(model, "rnml") == pytest.approx(length(linear_gaussian(DESIGN, Y), "rnml"))


@pytest.mark.parametrize(
    ("mean", "sd"),
    [
        (lambda beta: DESIGN @ pm.math.exp(beta), unknown),
        (lambda beta: DESIGN @ pm.math.maximum(beta, -5), unknown),
        (lambda beta: DESIGN @ beta, lambda: pm.Uniform("sd", 0, 5)),
        (lambda beta: DESIGN @ beta, lambda: unknown() * np.exp(OFFSET)),
    ],
    ids=["positive", "bounded far out", "bounded noise", "unequal noise"],
)
def test_any_other_gaussian_model_is_refused_with_the_way_to_write_one(mean, sd):
    with pytest.raises(EvidenceError, match="design @ beta"):
        length(own(mean, sd), "rnml")
