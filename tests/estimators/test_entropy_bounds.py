"""Gradient descent and SGLD against values from exact Gaussian recursions and quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import failed, observe, run
from gradient_cases import (
    PARABOLA,
    assert_at_step,
    assert_near,
    bowl,
    conditioned,
    mixture,
    shared_parabola,
    with_density,
)
from scipy import special

from marglik import compat
from marglik.frontend import Target
from marglik.frontend.kinks import count_kinks

PLAIN = {"whiten": False, "step_size": 0.001}


@pytest.mark.parametrize(("entropy", "change"), [("exact", -0.275215), ("hutchinson", -0.291191)])
def test_entropy_lost_in_a_step(entropy, change):
    result = run(shared_parabola(), "gd", n_steps=100, entropy=entropy, **PLAIN)
    changes = result.details["entropy"].diff("step").to_numpy()
    assert_near(changes.mean(), changes.std() / 10, change, 1e-6)


def test_descent_curve():
    result = run(shared_parabola(), "gd", n_steps=100, n_chains=1024, **PLAIN)
    for step, bound in {0: -216.303283, 48: -50.408727, 100: -57.785093}.items():
        assert_at_step(result, step, bound)
    assert abs(result.details["last_step"] - 48) <= 4
    assert_near(result.value, result.se, -50.408727)


def test_sgld_curve():
    result = run(shared_parabola(), "sgld", n_steps=1000, **PLAIN)
    assert_at_step(result, 100, -38.449727)
    assert_near(result.value, result.se, -36.670949)


def test_defaults_on_the_parabola():
    sgld, gd = (run(shared_parabola(), method) for method in ("sgld", "gd"))
    assert all(r.reliable and r.kind == "lower bound" for r in (sgld, gd))
    assert PARABOLA - 0.3 < sgld.value < PARABOLA + 4 * sgld.se
    assert PARABOLA - 20 < gd.value < PARABOLA
    posterior = compat.groups(sgld.idata)["posterior"]
    assert posterior.attrs["sampling"] == "chains"
    assert compat.rhat(posterior["w"].isel(term=0).to_numpy()) < 1.1


def test_error_bars_match_the_spread_over_seeds():
    results = [run(shared_parabola(), "sgld", n_steps=100, random_seed=s) for s in range(20)]
    scores = np.array([(r.value - PARABOLA) / r.se for r in results])
    assert scores.max() < 4
    assert 0.6 < scores.std() < 1.5


@pytest.mark.parametrize(
    ("condition", "gaps"),
    [(1, (0.007, 0.2)), (100, (4.645, 4.783)), (10_000, (13.891, 14.051))],
)
def test_sgld_gap_grows_with_conditioning_unless_whitened(condition, gaps):
    model, truth = conditioned(condition)
    plain = {"whiten": False, "start": "fitted", "step_size": 0.01 / condition, "n_steps": 500}
    for entropy, gap in zip(("exact", "hutchinson"), gaps, strict=True):
        result = run(model, "sgld", entropy=entropy, **plain)
        assert_near(truth - result.value, result.se, gap)
    whitened = run(model, "sgld", n_steps=200)
    assert_near(truth - whitened.value, whitened.se, 0.007)


@pytest.mark.parametrize(("condition", "gap"), [(1, 0.001), (10, 6.28), (100, 35.9)])
def test_descent_gap_grows_with_conditioning(condition, gap):
    model, truth = conditioned(condition)
    result = run(model, "gd", step_size=0.01 / condition, n_steps=120)
    assert_near(truth - result.value, result.se, gap, 0.05)


@pytest.mark.parametrize(
    ("whiten", "batch_size", "scale", "gap"),
    [
        (False, 10, 0.1, 0.82),
        (False, 4, 0.1, 1.02),
        (False, 4, 0.02, 0.74),
        (True, 10, 0.1, 0.24),
        (True, 4, 0.02, 0.13),
    ],
)
def test_minibatch_gaps(whiten, batch_size, scale, gap):
    options = {"whiten": whiten, "batch_size": batch_size, "start": "fitted"}
    step_size = scale if whiten else scale / 182.506872
    result = run(shared_parabola(), "sgld", step_size=step_size, **options)
    assert result.kind == "lower bound"
    assert_near(PARABOLA - result.value, np.hypot(result.se, 0.021), gap)


def test_decreasing_steps_narrow_the_minibatch_gap():
    options = {"batch_size": 4, "step_size": 0.1}
    constant, falling = (run(shared_parabola(), "sgld", decay=d, **options) for d in (0, 1))
    assert_near(PARABOLA - constant.value, np.hypot(constant.se, 0.021), 0.76)
    assert constant.value + 0.3 < falling.value < PARABOLA


def test_whitening_does_not_repair_shape():
    options = {"whiten": False, "start": 1.0, "n_steps": 3000}
    quartic = run(with_density(lambda w: -(w**4) / 4), "sgld", step_size=0.005, **options)
    assert_near(np.log(special.gamma(0.25) / np.sqrt(2)) - quartic.value, quartic.se, 0.13, 0.005)
    two = run(mixture([0.5, 0.5], [-2, 2], [1, 1]), "sgld", step_size=0.02, **options)
    assert_near(-two.value, two.se, 0.47, 0.02)


def test_a_long_step_forfeits_the_bound():
    model, truth = bowl([100])
    result = run(model, "gd", step_size=0.009, entropy="hutchinson", n_steps=5)
    assert_near(result.value - truth, result.se, 0.593, 0.001)
    assert result.kind == "approximation"
    assert failed(result) == {"step size times curvature"}
    assert run(model, "gd", step_size=0.009, n_steps=5).kind == "lower bound"


@pytest.mark.parametrize("method", ["gd", "sgld"])
def test_a_kink_forfeits_the_bound(method):
    result = run(with_density(lambda w: -abs(w)), method, whiten=False, step_size=0.05)
    assert result.kind == "approximation"
    assert "kinks in the gradient" in failed(result)


@pytest.mark.parametrize(
    ("location", "kinked"),
    [
        (lambda: pm.Laplace("x", 3, 1), True),
        (lambda: pt.maximum(pm.Normal("x", shape=3), 0), True),
        (lambda: pt.switch((x := pm.Normal("x")) > 0, x, 0.1 * x), True),
        (lambda: pm.Normal("x", shape=3).max(), True),
        (lambda: pt.switch((x := pm.Normal("x")) > 0, x, pt.expm1(x)), False),
        (lambda: pm.Dirichlet("x", np.ones(3)) + abs(pm.HalfNormal("s")), False),
    ],
)
def test_kinks_are_told_from_harmless_branches(location, kinked):
    with pm.Model() as model:
        observe(location())
    target = Target(model)
    points = np.random.default_rng(0).normal(0, 3, (32, target.dim))
    assert (count_kinks(target, points) > 0) == kinked


def test_diverging_chains_are_reported():
    result = run(shared_parabola(), "sgld", whiten=False, step_size=1.0)
    assert {"diverged chains", "step size times curvature"} <= failed(result)
    assert (result.value, result.se, result.kind) == (-np.inf, None, "approximation")


@pytest.mark.parametrize(
    ("method", "check"), [("gd", "steps seen beyond the peak"), ("sgld", "rise of the bound")]
)
def test_a_short_run_is_a_bound_but_flagged(method, check):
    result = run(shared_parabola(), method, n_steps=10, **PLAIN)
    assert result.kind == "lower bound"
    assert failed(result) == {check}
