"""``max_evaluations`` is a budget that every method keeps to, with its checks counted apart."""

from functools import cache

import numpy as np
import pytest
from cases import assert_right, build, failed, normal_mean, run

import marglik
from marglik import problems

load = cache(problems.load)
SAMPLERS = ["auto", "importance", "bridge", "prior_mc", "thames", "chib", "stepping_stone", "advi"]


def spent(result):
    return result.details.attrs["evaluations"]


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("limit", [10_000, 40_000])
def test_a_sampler_spends_most_of_its_budget_and_no_more(method, limit):
    target = marglik.Target(load("logistic").model)
    result = marglik.estimate(target, method, max_evaluations=limit, random_seed=0)
    assert 0.5 * limit < spent(result) <= 1.1 * limit
    assert sum(target.work.values()) == spent(result) + result.details.attrs["check_evaluations"]


def test_a_target_se_stops_a_run_before_its_budget_does():
    assert spent(run(load("logistic").model, max_evaluations=1e6, target_se=0.05)) < 50_000


def test_the_terms_of_a_collapsed_density_are_counted():
    problem = load("poisson_groups")
    result = run(problem.model, "laplace", max_evaluations=50_000)
    assert 100 < spent(result) <= 55_000


def test_laplace_is_charged_for_its_maximum_and_not_for_its_check():
    plain = run(load("logistic").model, "laplace", max_evaluations=1e6)
    assert spent(plain) < 500 < plain.details.attrs["check_evaluations"]
    assert plain.value == pytest.approx(run(load("logistic").model, "laplace").value, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_modes_that_a_thin_search_misses_are_found_by_the_checks(seed):
    problem = load("three_means")
    result = run(problem.model, "importance", max_evaluations=2500, random_seed=seed)
    assert not result.reliable or abs(result.value - problem.log_evidence) < 4 * result.se


def test_the_remedy_names_the_limit_that_was_met():
    result = run(load("cubic").model, "advi", max_evaluations=5000)
    assert failed(result)
    assert "max_evaluations" in repr(result)
    assert "max_seconds" not in repr(result)


def test_a_user_s_estimator_is_given_the_budget_and_held_to_it():
    def from_prior(target, *, rng, max_evaluations, factor=1):
        n = factor * max_evaluations
        weights = np.exp(target.log_densities(target.draw_prior(n, rng))[1])
        se = weights.std() / weights.mean() / n**0.5
        check = marglik.Check.at_most("error", se, 0.1, "")
        value = np.log(weights.mean())
        return marglik.Estimate(value=value, se=se, kind="consistent", method="own", checks=[check])

    model = build(normal_mean)
    assert_right(result := run(model, from_prior, max_evaluations=5e3), -4.0750)
    assert spent(result) == 5000
    with pytest.raises(marglik.EvidenceError, match="more than 5,000 evaluations"):
        run(model, from_prior, max_evaluations=5000, factor=2)
    with pytest.raises(marglik.EvidenceError, match="needs a budget"):
        run(model, from_prior)


def test_an_estimator_that_calls_estimate_is_charged_for_it():
    def wrapped(target, *, rng):
        return marglik.estimate(target, "prior_mc", n_draws=2000, random_seed=rng)

    assert spent(run(normal_mean, wrapped)) >= 2000


@pytest.mark.parametrize(
    ("method", "limit", "words"),
    [("auto", 0, "positive"), ("auto", "many", "real numbers"), ("kfold", 1e5, "max_seconds")],
)
def test_a_budget_that_cannot_be_kept_is_refused(method, limit, words):
    with pytest.raises(marglik.EvidenceError, match=words):
        run(normal_mean, method, max_evaluations=limit)
