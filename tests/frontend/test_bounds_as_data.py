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


@pytest.mark.slow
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


def censored(name="c", limit=1.0, n=3, form="transform"):
    def define():
        observe(mu := pm.Normal("mu"))
        if form == "transform":
            pm.Normal(name, mu, 1, shape=n, transform=transforms.Interval(limit, None))
        elif form == "upper":
            pm.Normal(name, mu, 1, shape=n, transform=transforms.Interval(None, limit))
        elif form == "logarithm":
            pm.LogNormal(name, mu, 1, shape=n, transform=transforms.Interval(np.log(limit), None))
        elif form == "potential":
            hidden = pm.Normal("hidden", mu, 1, shape=n, initval=np.full(n, limit + 1))
            pm.Potential(name, pt.switch(hidden < limit, -np.inf, 0))
        elif form == "parameter":
            bound = transforms.Interval(bounds_fn=lambda *inputs: (inputs[-2] + limit, None))
            pm.Normal(name, mu, 1, shape=n, transform=bound)
        elif form == "integrated":
            pm.Potential(name, n * pt.log1mexp(pm.logcdf(pm.Normal.dist(mu), limit)))

    return build(define)


def declared(model):
    listed = [name for name in ("c", "d") if name in model.named_vars]
    return run(model, "prior_mc" if "hidden" in model else "laplace", likelihood_potentials=listed)


@pytest.fixture(scope="module")
def above_one():
    return declared(censored())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ({"limit": 3.0}, False),
        ({"n": 2}, False),
        ({"form": "upper"}, False),
        ({"form": None}, False),
        ({"form": "potential", "limit": 0.5}, False),
        ({"name": "d"}, True),
        ({"form": "potential"}, True),
        ({"form": "logarithm"}, True),
        ({"form": "integrated"}, True),
        ({"form": "parameter"}, True),
    ],
    ids=str,
)
def test_bounds_that_are_data_must_be_the_same(above_one, other, is_same):
    factor = marglik.bayes_factor(above_one, declared(censored(**other)))
    assert ("different bounds as data" not in str(factor)) == is_same
    assert is_same or not factor.reliable


def test_saved_results_and_sweeps_keep_their_bounds(above_one, tmp_path):
    above_one.to_netcdf(tmp_path / "a.nc")
    assert marglik.load(tmp_path / "a.nc").bounds_id == above_one.bounds_id
    options = {"likelihood_potentials": "c", "random_seed": 0, "progressbar": False}
    curves = marglik.sweep(
        lambda limit: censored(limit=limit), {"limit": [2]}, "laplace", **options
    )
    with pytest.raises(marglik.EvidenceError, match="different data"):
        marglik.bayes_factors(curves, above_one)


SEEN = np.array([0.3, 0.5, 0.8])
JOINS = {
    "concatenate": lambda low: pt.concatenate([SEEN, low]),
    "set_subtensor": lambda low: pt.set_subtensor(pt.as_tensor(np.r_[SEEN, 0, 0])[[3, 4]], low),
    "switch": lambda low: pt.switch(np.arange(5) > 2, low[[0, 0, 0, 0, 1]], np.r_[SEEN, 0, 0]),
}


@pytest.mark.parametrize("sign", [*JOINS, "location", "parameters"])
def test_a_censored_predictor_is_recognised_by_any_one_sign(sign):
    def define():
        mu = pm.Normal("mu") if sign == "location" else 0.0
        if sign not in JOINS:
            (pm.LogNormal if sign == "location" else pm.Normal)("x", mu, 1, observed=SEEN)
        low = pm.Normal("low", mu, 1, shape=2, transform=transforms.Interval(None, -1))
        x = JOINS.get(sign, lambda low: low)(low)
        pm.Normal("y", pm.Normal("b") * x, 1, observed=np.ones(5 if sign in JOINS else 2))

    with pytest.raises(marglik.EvidenceError, match="The bound 'low' could be data"):
        run(define)


def student(name, mu, sigma, **options):
    return pm.StudentT(name, 4, mu=mu, sigma=sigma, **options)


@pytest.mark.slow
@pytest.mark.parametrize("family", [pm.Normal, student])
def test_a_positive_slope_that_scales_with_the_noise_is_prior(family):
    def define(bounded):
        noise = pm.HalfNormal("noise")
        if bounded:
            slope = family("b", 0, noise, transform=transforms.Interval(0, None))
        elif family is pm.Normal:
            slope = pm.HalfNormal("b", noise)
        else:
            slope = pm.HalfStudentT("b", 4, sigma=noise)
        family("y", slope * SEEN, noise, observed=Y)
        family("control", pm.Normal("level"), noise, observed=-Y)

    assert_right(run(lambda: define(True)), run(lambda: define(False), target_se=0.002).value)


def test_positive_effects_beside_a_reference_level_are_prior():
    def define():
        effects = pm.Normal("effects", shape=2, transform=transforms.Interval(0, None))
        observe(pt.concatenate([[0.0], effects]))

    each = np.log(2) + stats.norm.logpdf(Y[1:], 0, 2**0.5) + stats.norm.logcdf(Y[1:] / 2**0.5)
    assert_right(run(define), stats.norm.logpdf(Y[0]) + each.sum())
