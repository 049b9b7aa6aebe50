"""Annealed Langevin is right, or says that it is not."""

import numpy as np
import pymc as pm
import pytest
from cases import assert_right, failed, observe, run
from gradient_cases import PARABOLA, assert_near, conditioned, shared_parabola, with_density
from scipy import stats


def anneal(model, **options):
    return run(model, "annealed_langevin", **{"max_particles": 1024} | options)


def test_defaults_on_the_parabola():
    result = run(shared_parabola(), "annealed_langevin")
    assert result.kind == "consistent"
    assert_right(result, PARABOLA, largest_se=0.025)


def assert_mean_log_weight(result, expected):
    log_weights = result.details["log_weight"].to_numpy()
    assert float(result.details["bound"][-1]) == pytest.approx(log_weights.mean())
    assert_near(log_weights.mean(), stats.sem(log_weights), expected, 0.02)


@pytest.mark.parametrize(("n_steps", "gap"), [(100, 4.37), (1000, 0.41)])
def test_mean_log_weight_without_whitening(n_steps, gap):
    result = anneal(shared_parabola(), n_steps=n_steps, step_scale=0.5, whiten=False)
    assert_mean_log_weight(result, PARABOLA - gap)
    assert_near(result.value, result.se, PARABOLA)


def test_bad_conditioning_is_flagged_until_whitened():
    model, truth = conditioned(10_000)
    plain, whitened = (anneal(model, n_steps=1000, step_scale=0.5, whiten=w) for w in (False, True))
    assert "effective sample size" in failed(plain)
    assert_mean_log_weight(plain, truth - 82)
    assert_mean_log_weight(whitened, truth - 0.73)
    assert_right(whitened, truth, largest_se=0.1)


def test_a_kink_does_no_harm():
    assert_right(anneal(with_density(lambda w: -abs(w)), max_particles=4096), np.log(2))


def test_an_edge_of_the_prior_is_flagged():
    result = anneal(lambda: observe(pm.HalfNormal("x", default_transform=None)), n_steps=200)
    assert "share of paths outside the prior" in failed(result)
