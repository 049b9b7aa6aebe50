"""Work is planned by its cost. The clock only stops it, and then the result says so."""

import itertools
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import Y, assert_right, build, gaussian_evidence, normal_mean, observe, run
from pytensor.compile.ops import wrap_py

import marglik
from marglik.numerics import budget
from marglik.numerics.budget import USUAL_WORK, Budget


def set_clock(monkeypatch, step):
    """Make the time advance by `step` whenever it is read."""
    times = itertools.count(0, step)
    monkeypatch.setattr(budget, "clock", lambda: next(times))


def groups():
    effects = pm.Normal("effects", 0, pm.HalfNormal("spread"), shape=120)
    pm.Normal("y", effects, 1, observed=np.resize(3 * Y, 120))


def mirrored():
    pm.Normal("y", pm.Normal("x", 0, 2, shape=3) ** 2, 0.5, observed=[4.0, 5.0, 3.0])


def stepped():
    observe(pt.floor(pm.Normal("x")))


MODELS = {
    "importance": normal_mean,
    "collapsed": groups,
    "folded": mirrored,
    "smc + bridge": stepped,
    "ais": normal_mean,
}


@cache
def model_of(route):
    return build(MODELS[route])


@pytest.mark.parametrize("route", MODELS)
def test_a_seed_gives_one_number_or_the_result_says_that_time_ran_out(monkeypatch, route):
    results = []
    for step in (1e-9, 1e-6, 0.3, 30.0):
        set_clock(monkeypatch, step)
        results.append(run(model_of(route), "ais" if route == "ais" else "auto", target_se=0.05))
    unhurried, *others = results
    assert route in unhurried.method
    assert "max_seconds" not in " ".join(unhurried.notes)
    for result in others:
        assert result.value == unhurried.value or "max_seconds" in " ".join(result.notes)
    assert others[0].value == unhurried.value
    assert "max_seconds" in " ".join(others[-1].notes)


@pytest.mark.parametrize(
    ("target_se", "affordable", "expected"),
    [(None, 1e6, 10_000), (None, 3000, 3000), (None, 10, 1 / 0.045**2), (0.01, 10, 10_000)],
)
def test_the_default_precision_heeds_the_cost(target_se, affordable, expected):
    """Each draw has variance 1, and the usual work pays for `affordable` of them."""
    limits, drawn = Budget.starting_now(target_se, np.inf), [0]
    for count in limits.batches(
        "", lambda: drawn[0] ** -0.5, 64, 10**6, 64, USUAL_WORK / affordable
    ):
        drawn[0] += count
    assert expected <= drawn[0] <= 1.11 * expected


def test_a_slow_black_box_is_stopped_soon_after_max_seconds(monkeypatch):
    calls = []

    @wrap_py([pt.dscalar], [pt.dscalar])
    def simulate(x):
        calls.append(x)
        return x

    model = build(lambda: observe(simulate(pm.Normal("x"))))
    monkeypatch.setattr(budget, "clock", lambda: len(calls))  # each call takes a second
    with pytest.raises(marglik.EvidenceError, match="raise max_seconds"):
        run(model, max_seconds=300)
    assert 300 < len(calls) < 340
    assert_right(run(model, max_seconds=1e9, target_se=0.05), gaussian_evidence(1))
