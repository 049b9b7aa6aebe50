"""A bound on a latent value may be censored data or part of the prior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import Y, assert_right, build, location_evidence, log_quad, observe, run
from pymc.distributions import transforms
from scipy import stats

import marglik

LIMIT = 1.5


def by_transform():
    mu = pm.Normal("mu")
    pm.Normal("above", mu, 1, shape=2, transform=transforms.Interval(LIMIT, None))
    observe(mu)


def by_potential():
    mu = pm.Normal("mu")
    hidden = pm.Normal("hidden", mu, 1, shape=2, initval=[2, 2])
    pm.Potential("above", pt.switch(hidden > LIMIT, 0, -np.inf))
    observe(mu)


def tilted(mu):
    return stats.norm.pdf(mu) * stats.norm.sf(LIMIT, mu) ** 2


AS_DATA = log_quad(lambda mu: tilted(mu) * stats.norm.pdf(Y, mu).prod(), -8, 8)


@pytest.mark.parametrize("define", [by_transform, by_potential])
def test_censoring_by_latent_values_is_refused_until_the_user_says_what_it_is(define):
    model = build(define)
    with pytest.raises(marglik.EvidenceError, match=r"likelihood_potentials=\['above'\]"):
        run(model)
    assert_right(run(model, likelihood_potentials=["above"]), AS_DATA)
    assert_right(run(model, prior_potentials=["above"]), location_evidence(tilted, -8, 8))


def test_the_reading_reaches_every_model_of_a_comparison():
    model = build(by_transform)
    null = pm.do(model, {"mu": 0.0})
    options = {"likelihood_potentials": "above", "random_seed": 0, "progressbar": False}
    factor = marglik.bayes_factor(model, null, **options)
    under_null = stats.norm.logpdf(Y).sum() + 2 * stats.norm.logsf(LIMIT)
    assert factor.log_bf == pytest.approx(AS_DATA - under_null, abs=0.05)


def test_a_censored_predictor_is_recognised_by_its_observed_counterparts():
    def define():
        mu = pm.Normal("mu")
        pm.Normal("x", mu, 1, observed=[0.2, 0.9])
        observe(pm.Normal("low", mu, 1, transform=transforms.Interval(None, 0), initval=-1))

    with pytest.raises(marglik.EvidenceError, match="The bound 'low' could be data"):
        run(define)


def test_a_one_sided_effect_that_scales_with_the_noise_is_prior():
    def define():
        noise = pm.HalfNormal("noise")
        pm.Normal(
            "y", pm.Normal("d", 0, noise, transform=transforms.log, initval=1), noise, observed=Y
        )

    def folded():
        noise = pm.HalfNormal("noise")
        pm.Normal("y", pm.HalfNormal("d", noise), noise, observed=Y)

    assert run(define).value == pytest.approx(run(folded).value, abs=0.05)


def test_a_bound_that_cuts_nothing_off_needs_no_reading():
    def define():
        mu = pm.Normal("mu")
        pm.Normal("far", mu, 1, transform=transforms.Interval(-30, None))
        observe(mu)

    assert_right(run(define), location_evidence(stats.norm.pdf, -8, 8))


def test_bounds_can_be_the_only_data():
    """A probit model written with latent utilities, of which only the signs were seen."""

    def define():
        signs = transforms.Interval(0, None)
        pm.Normal("utility", pm.Normal("mu"), 1, shape=3, transform=signs, initval=np.ones(3))

    with pytest.raises(marglik.EvidenceError, match="list that variable in likelihood_potentials"):
        run(define)
    assert_right(run(define, likelihood_potentials="utility"), np.log(1 / 4))


def flat(value):
    return pt.zeros_like(value)


def test_a_placeholder_density_is_refused_and_not_called_improper():
    def draws(rng, size):
        return rng.normal(size=size)

    model = build(lambda: observe(pm.CustomDist("f", logp=flat, random=draws, shape=3)))
    for allowed in ([], ["f"]):
        with pytest.raises(marglik.EvidenceError, match="'f' is a placeholder") as refusal:
            run(model, allow_improper=allowed)
        assert "allow_improper" not in str(refusal.value)


def test_a_flat_density_without_draws_is_only_improper():
    result = run(lambda: observe(pm.CustomDist("x", logp=flat)), allow_improper="x")
    assert_right(result, log_quad(lambda x: stats.norm.pdf(Y, x).prod(), -10, 10))
