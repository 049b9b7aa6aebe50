"""ADVI reaches the best Gaussian's bound, whatever the units."""

import numpy as np
import pymc as pm
import pytest
from cases import build, failed, location_evidence, observe, run
from gradient_cases import PARABOLA, assert_near, bowl, mixture, shared_parabola
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from marglik import compat


@pytest.mark.parametrize(("family", "gap"), [("meanfield", 0.385402), ("fullrank", 0)])
@pytest.mark.parametrize("initvals", [None, {"w": [5, -5, 5]}])
def test_gap_on_the_parabola(family, gap, initvals):
    result = run(shared_parabola(), "advi", family=family, initvals=initvals)
    assert result.reliable
    assert result.kind == "lower bound"
    assert result.se <= 0.01
    assert_near(PARABOLA - result.value, result.se, gap, 0.002)
    posterior = compat.groups(result.idata)["posterior"]
    assert posterior["w"].dims == ("chain", "draw", "term")
    assert posterior.attrs["sampling"] == "approximate"


def test_agrees_with_a_converged_pm_fit():
    model = build(lambda: pm.Poisson("y", pm.Exponential("rate", 1), observed=[3]))
    optimiser = pm.adam(learning_rate=0.005)
    fit = pm.fit(12_000, model=model, obj_optimizer=optimiser, random_seed=0, progressbar=False)
    theirs, result = -fit.hist[4000:], run(model, "advi", target_se=0.003)
    assert_near(result.value, np.hypot(result.se, stats.sem(theirs)), theirs.mean(), 0.005)
    draws = np.log(compat.groups(result.idata)["posterior"]["rate"])
    assert float(draws.mean()) == pytest.approx(fit.mean.eval()[0], abs=0.1)


@settings(max_examples=8)
@given(st.lists(st.floats(0, 14), min_size=10, max_size=10))
def test_scales_do_not_matter(exponents):
    model, truth = bowl(10.0 ** np.array(exponents))
    result = run(model, "advi")
    assert result.reliable
    assert_near(result.value, result.se, truth, 0.002)


def test_each_mode_is_a_local_optimum_and_the_heaviest_is_the_default():
    model = mixture([0.3, 0.7], [-2, 2], [0.1, 1])
    tall, default = run(model, "advi", initvals={"w": -2}), run(model, "advi")
    assert_near(tall.value, tall.se, -1.2036, 0.001)
    assert_near(default.value, default.se, -0.3558, 0.001)
    assert any("modes" in note for note in default.notes)


def test_an_unfinished_fit_is_flagged():
    result = run(shared_parabola(), "advi", initvals={"w": 50}, max_steps=50)
    assert failed(result) == {"gain of the last stage"}
    assert result.value < PARABOLA


def test_an_edge_in_the_density_leaves_a_finite_flagged_bound():
    result = run(lambda: observe(pm.HalfNormal("x", default_transform=None)), "advi")
    truth = location_evidence(stats.halfnorm.pdf, 0, 12)
    assert "share of draws with no density" in failed(result)
    assert truth - 0.5 < result.value < truth + 4 * result.se


def test_gaussian_process_gradients_are_right_inside_the_loop():
    def define():
        kernel = pm.HalfNormal("a", 2) ** 2 * pm.gp.cov.ExpQuad(1, ls=pm.Gamma("length", 25, 4))
        x = np.linspace(-10, 10, 11)
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], np.sin(x / 4), 0.5)

    model = build(define)
    result = run(model, "advi", initvals={"a": 1, "length": 2})
    assert result.reliable
    assert result.value == pytest.approx(run(model).value, abs=0.15)
