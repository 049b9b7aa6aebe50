"""The checks that need a PyMC model fail, by name, where their faults are present."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from cases import Y, build, failed, observe, run

import marglik
from marglik.comparison.rules import measure_failures
from marglik.models import mlp
from marglik.numerics.gauss_newton import curvature, lanczos


def test_a_method_that_gives_no_finite_number_fails_on_its_value():
    """The data are possible only in the top ten-millionth of the prior, which no draw reaches."""

    def define():
        pm.Uniform("y", 0, pm.Uniform("top", initval=1 - 1e-8), observed=[1 - 1e-7])

    assert "value" in failed(run(define, "prior_mc", n_draws=100))


def test_a_prior_whose_mass_there_was_no_time_to_find_is_flagged():
    def define():
        x = pm.Normal("x", shape=3)
        pm.Potential("narrow", -1e4 * ((x**2).sum() - 4) ** 2)
        observe(x)

    assert "log prior mass" in failed(run(define, prior_potentials=["narrow"], max_seconds=1e-9))


def test_laplace_on_a_network_has_uneven_weights_and_uncounted_symmetries():
    x = np.linspace(-2, 2, 12)
    result = run(mlp(x, np.sin(2 * x), 6, noise=0.1), "laplace", curvature="ggn")
    assert {"sd of the log weights", "symmetries that are not counted"} <= failed(result)


def test_a_log_determinant_from_too_few_lanczos_steps_is_flagged(monkeypatch):
    """Forty distinct eigenvalues need more than ten steps."""
    monkeypatch.setattr(curvature, "MAX_DIM", 0)
    monkeypatch.setattr(lanczos, "MAX_STEPS", 10)
    sd = np.geomspace(0.01, 1, 40)
    model = build(lambda: pm.Normal("y", pm.Normal("w", shape=40), sd, observed=np.zeros(40)))
    result = run(model, "laplace", curvature="ggn", target_se=10)
    assert "quadratures that did not settle" in failed(result)


def test_langevin_steps_that_overshoot_the_posterior_are_flagged():
    options = {"step_scale": 1.5, "n_steps": 20, "max_particles": 256}
    result = run(lambda: observe(pm.Normal("x")), "annealed_langevin", **options)
    assert "share of draws with unstable steps" in failed(result)


def test_a_score_that_still_rises_with_the_draws_is_flagged():
    """Each row has its own mean, so only the few draws that happen to lie near it explain it."""

    def define():
        pm.Normal("y", pm.Normal("mu", shape=200), 0.2, observed=np.full(200, 4.0))

    result = run(define, "kfold", k=2, fit="advi", max_steps=200)
    assert "gain from doubling the draws" in failed(result)


def test_a_sum_that_ignores_a_tie_in_the_posterior_is_flagged():
    def define():
        z, level = pm.Bernoulli("z", 0.5, shape=3), pm.Normal("level")
        pm.Normal("y", pt.switch(level > 30, z.sum(), z), observed=Y)

    target = marglik.Target(build(define))
    states = target.compiled.states
    assert not states.failures(np.zeros((8, 1)))
    (check,) = states.failures(np.full((8, 1), 40.0))
    assert check.name == "wrongly summed variables"


def test_a_tuning_whose_best_value_is_beyond_its_bounds_is_flagged():
    """The evidence is highest where the prior's variance is 3² - 1."""
    model = build(lambda: pm.Normal("y", pm.Normal("x", 0, pm.Data("sd", 1.0)), 1, observed=3.0))
    tuned = marglik.tune(model, {"sd": (0.1, 1)}, random_seed=0)
    assert "gain over the bounds of sd" in failed(tuned.estimate)


def failures_between(*limits):
    """The checks that fail between models of `Y` that are censored at these pairs of limits."""

    def estimate(lower, upper):
        def define():
            pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), lower, upper, observed=Y)

        return run(define, "prior_mc", n_draws=100)

    results = {name: estimate(*pair) for name, pair in zip("ab", limits, strict=True)}
    return [check.name for check in measure_failures(results) if not check.passed]


def test_a_value_that_is_exact_in_one_model_and_censored_in_another_has_two_kinds_of_measure():
    assert failures_between((None, Y.max() + 1), (None, Y.max())) == ["kinds of measure"]


def test_a_value_that_is_censored_on_opposite_sides_has_two_kinds_of_censoring():
    above, below = (None, np.array([9, 9, Y[2]])), (np.array([-9, -9, Y[2]]), None)
    assert failures_between(above, below) == ["kinds of censoring"]
