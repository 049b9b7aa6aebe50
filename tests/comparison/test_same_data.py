"""Comparisons that mean nothing are flagged, and doubtful ones noted."""

import numpy as np
import pymc as pm
import pytest
from cases import build, run

import marglik

Y = np.array([0.0, 0.0, 1.0, 2.0, 3.0])
MODELS = {
    "plain": lambda: pm.Normal("y", 1, 1, observed=Y),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(1), 0, None, observed=Y),
    "censored out of reach": lambda: pm.Censored("y", pm.Normal.dist(1), -1, None, observed=Y),
    "hurdle": lambda: pm.HurdleGamma("y", 0.5, 2, 1, observed=Y),
    "count": lambda: pm.Poisson("y", 1, observed=Y),
    "censored count": lambda: pm.Censored("y", pm.Poisson.dist(1), None, 3.0, observed=Y),
    "hand-written": lambda: pm.CustomDist("y", logp=lambda y: -y - 1, observed=Y),
    "clipped": lambda: pm.CustomDist(
        "y", dist=lambda size: pm.Normal.dist(size=size).clip(0, 9), observed=Y
    ),
    "reversed": lambda: pm.Normal("y", 1, 1, observed=Y[::-1]),
}


def compared(*names):
    return marglik.compare({name: build(MODELS[name]) for name in names}, progressbar=False)


@pytest.mark.parametrize("other", ["censored", "hurdle", "count", "clipped"])
def test_a_mass_against_a_density_is_flagged(other):
    with pytest.warns(marglik.UnreliableWarning, match="unit picks the winner"):
        assert not compared("plain", other)["reliable"].any()


@pytest.mark.parametrize(
    "pair",
    [
        ("censored", "hurdle"),
        ("censored", "clipped"),
        ("plain", "censored out of reach"),
        ("count", "censored count"),
        ("count", "hand-written"),
    ],
)
def test_like_is_compared_with_like(pair):
    table = compared(*pair)
    assert table["reliable"].all()
    assert "another order" not in str(table)


def test_the_same_values_in_another_order_are_noted():
    table = compared("plain", "reversed")
    assert table["reliable"].all()
    assert "same values in another order" in str(table)


def test_a_saved_estimate_keeps_what_tells_its_data_apart(tmp_path):
    run(MODELS["censored"]).to_netcdf(tmp_path / "censored.nc")
    entries = {"saved": marglik.load(tmp_path / "censored.nc"), "new": build(MODELS["reversed"])}
    table = marglik.compare(entries, progressbar=False)
    assert not table["reliable"].any()
    assert "another order" in str(table)


def test_a_bound_from_auto_is_not_told_to_use_auto():
    bounds = {
        name: marglik.Estimate(value=-1, kind="lower bound", method="auto (ais)") for name in "ab"
    }
    assert "method='auto'" not in str(marglik.compare(bounds))
    with pytest.raises(marglik.EvidenceError, match="advice of the failed checks"):
        marglik.compare(bounds, prior_probabilities={"a": 1, "b": 2})


def test_a_bayes_factor_refuses_in_the_words_of_its_own_arguments():
    done = run(MODELS["plain"])
    with pytest.raises(marglik.EvidenceError, match="put None in its place"):
        marglik.bayes_factor(done, build(MODELS["plain"]), idata=(done.idata, None))
    with pytest.raises(marglik.EvidenceError, match="does not depend on 'loo'"):
        marglik.bayes_factor(done, done, loo=True)
