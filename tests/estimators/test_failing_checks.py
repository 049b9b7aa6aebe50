"""A check that never fails protects nobody: here is a case for each that other tests leave out."""

import numpy as np
import pymc as pm
from cases import Y, build, failed, run

import marglik
from marglik.models import dirichlet_categorical
from marglik.sweeps import search


def test_a_few_prior_draws_carry_the_sum():
    result = run(
        lambda: pm.Normal("y", pm.Normal("mu", 0, 1000), 1, observed=Y), "prior_mc", n_draws=5000
    )
    assert {"effective sample size", "share of the largest weight"} <= failed(result)


def test_a_held_out_row_that_few_draws_explain():
    y = np.array([0.0, 0.1, -0.1, 14.0])
    result = run(lambda: pm.Normal("y", pm.Normal("mu"), 1, observed=y), "kfold")
    assert failed(result) == {"draws behind a score"}


def test_folds_whose_chains_predict_differently():
    def define():
        pm.Normal("y", pm.Normal("mu", 0, 5), 1, observed=Y)

    result = run(define, "kfold", k=2, fit="sgld", n_steps=200, step_size=1e-7)
    assert "R-hat of predictions" in failed(result)


def test_an_expansion_with_too_few_observations():
    result = run(dirichlet_categorical([0, 1, 2], 12), "mdl", code="fia")
    assert failed(result) == {"distance from NML"}


def test_annealing_whose_steps_are_too_long():
    def define():
        pm.Normal("y", pm.Normal("x", 0, pm.LogNormal("sd", 0, 3)), 1, observed=0.0)

    result = run(define, "annealed_langevin", step_scale=3.0, max_seconds=5)
    assert "shortfall from a lower bound, in se" in failed(result)


def tunable():
    return build(lambda: pm.Normal("y", pm.Normal("x", 0, pm.Data("sd", 1.0)), 1, observed=3.0))


def test_a_tuning_that_runs_out_of_trials(monkeypatch):
    monkeypatch.setattr(search, "TRIALS", 2)
    tuned = marglik.tune(tunable(), {"sd": (0.1, 20)}, random_seed=0)
    assert "search steps" in failed(tuned.estimate)


def test_a_tuning_whose_trials_are_flagged():
    tuned = marglik.tune(tunable(), {"sd": (0.1, 20)}, "prior_mc", n_draws=100, random_seed=0)
    assert "doubtful trials" in failed(tuned.estimate)
