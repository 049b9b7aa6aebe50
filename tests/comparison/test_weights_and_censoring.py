"""Weights and censoring are part of the data, and two formulas may be one model."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import build

import marglik
from marglik import EvidenceError

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"random_seed": 0, "progressbar": False}
Y, W = np.array([1.0, 1, 2, 3, 4, 5]), np.array([1.0, 2, 3, 1, 2, 0.5])
FRAME = pd.DataFrame({"y": Y, "w": W, "v": W[::-1], "one": 1.0, "x": [0.0, 1, 0, 2, 1, 3]}).assign(
    right=np.where(Y == 3, "right", "none"),
    left=np.where(Y == 3, "left", "none"),
    floor=np.where(Y == 1, "left", "none"),
    exact="none",
)


def model_of(formula, family="gaussian", frame=FRAME):
    prior = bambi.Prior("Normal", mu=0, sigma=2)
    priors = {"Intercept": prior, "common": prior} | (
        {"sigma": 1.0} if family == "gaussian" else {}
    )
    return bambi.Model(formula, frame, family=family, priors=priors)


def factor(first, second):
    return marglik.bayes_factor(first, second, "laplace", **QUIET)


def by_hand(weights):
    def logp(value, mu):
        return weights * pm.logp(pm.Normal.dist(mu), value)

    return build(lambda: pm.CustomDist("y", pm.Normal("mu", 0, 2), logp=logp, observed=Y))


@pytest.mark.parametrize("other", ["y ~ 1", "weighted(y, v) ~ 1"])
def test_other_weights_are_refused(other, tmp_path):
    models = {"a": model_of("weighted(y, w) ~ 1"), "b": model_of(other)}
    marglik.estimate(models["a"], "laplace", **QUIET).to_netcdf(tmp_path / "a.nc")
    saved = marglik.load(tmp_path / "a.nc")
    for first in (models["a"], models["a"].backend.model, saved, by_hand(W)):
        with pytest.raises(EvidenceError, match="different weights"):
            marglik.compare(models | {"a": first})
        with pytest.raises(EvidenceError, match="different weights"):
            marglik.bayes_factor(first, models["b"])
        with pytest.raises(EvidenceError, match="different weights"):
            marglik.average(models | {"a": first}, {"a": 1, "b": 1})


def test_a_sweep_tells_weights_apart():
    curves = marglik.sweep(lambda _: by_hand(W), {"_": [0]}, "laplace", **QUIET)
    with pytest.raises(EvidenceError, match="different data"):
        marglik.bayes_factors(curves, marglik.estimate(by_hand(W[::-1]), "laplace", **QUIET))


def test_the_same_weights_are_compared():
    weighted = model_of("weighted(y, w) ~ 1")
    for first, second in (
        (weighted, model_of("weighted(y, w) ~ 1", frame=FRAME[::-1])),
        (weighted, by_hand(W)),
        (model_of("weighted(y, one) ~ 1"), model_of("y ~ 1")),
    ):
        found = factor(first, second)
        assert found.reliable
        assert found.log_bf == pytest.approx(0, abs=1e-4)


def test_weighted_counts_against_a_weighted_density_are_flagged():
    found = factor(model_of("weighted(y, w) ~ 1"), model_of("weighted(y, w) ~ 1", "poisson"))
    assert not found.reliable


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "family"),
    [
        ("censored(y, right)", "censored(y, left)", "gaussian"),
        ("censored(y, right)", "censored(y, left)", "poisson"),
        ("censored(y, right)", "y", "poisson"),
        ("censored(y, floor)", "y", "poisson"),
    ],
)
def test_other_censoring_is_flagged(first, second, family):
    found = factor(model_of(f"{first} ~ 1", family), model_of(f"{second} ~ 1", family))
    assert not found.reliable
    assert "censor the same rows" in str(found)


@pytest.mark.slow
def test_the_same_censoring_is_compared():
    tobit = build(
        lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("a", 0, 2)), 1, None, observed=Y)
    )
    assert factor(model_of("censored(y, floor) ~ 1"), tobit).reliable
    assert factor(model_of("censored(y, right) ~ 1"), model_of("censored(y, right) ~ x")).reliable
    assert factor(model_of("censored(y, exact) ~ 1"), model_of("y ~ 1")).reliable
    assert factor(model_of("truncated(y, lb=0) ~ 1"), model_of("y ~ 1")).reliable


def test_two_formulas_of_one_model_are_noticed():
    models = {x: model_of(x) for x in ("y ~ x + w", "y ~ w + x", "y ~ x")}
    notes = marglik.compare(models, "laplace", loo=False, **QUIET).attrs["notes"]
    (note,) = [note for note in notes if "the same model" in note]
    assert note.count("'y ~") == 2
    assert "the same model" in str(factor(models["y ~ x + w"], models["y ~ w + x"]))
    assert "the same model" not in str(factor(models["y ~ x + w"], models["y ~ x"]))


def test_weights_are_seen_inside_a_sum():
    def summed(weights):
        def logp(value, mu):
            return (weights * pm.logp(pm.Normal.dist(mu), value)).sum()

        return build(lambda: pm.CustomDist("y", pm.Normal("mu", 0, 2), logp=logp, observed=Y))

    with pytest.raises(EvidenceError, match="different weights"):
        factor(summed(np.full(6, 3.0)), summed(np.ones(6)))
    assert factor(summed(W), by_hand(W)).log_bf == pytest.approx(0, abs=1e-4)


def test_a_sum_over_components_has_no_weights():
    def logp(value, mu):
        each = pm.logp(pm.Normal.dist(mu.mean(), np.array([1.0, 2.0])), value[:, None])
        return (np.array([1.0, 0.0]) * each).sum(axis=-1)

    model = build(lambda: pm.CustomDist("y", pm.Normal("mu", 0, 2), logp=logp, observed=Y))
    assert factor(model, by_hand(np.ones(6))).log_bf == pytest.approx(0, abs=1e-4)
